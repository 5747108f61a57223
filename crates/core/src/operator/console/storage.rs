//! Reads and changes counters and adjustments, whether this process or the store has them.

use super::{Console, Problem};
use crate::algorithm::Counter;
use crate::operator::adjustments::{Adjustment, Adjustments};
use crate::operator::records;
use crate::policy::Limit;
use crate::store::{Answer, Failure, MAX_BATCH_COUNTERS, Operation, counter_key};
use crate::time::{CounterTime, Duration};

/// A change is tried this often while other operators keep writing first.
const MAX_ATTEMPTS: usize = 16;

/// This is a counter with the time on its own clock, or `None` where nothing is spent.
pub type Reading = Option<(Counter, CounterTime)>;

impl Console {
    /// Each client is a limit's index and a digest. With `deletes`, it returns what the counters were.
    pub(in crate::operator) async fn counters(
        &self,
        clients: &[(usize, u128)],
        deletes: bool,
    ) -> Result<Vec<Reading>, Failure> {
        let limits = &self.policy.limits;
        let of_fleet = clients
            .iter()
            .filter(|(index, _)| limits[*index].is_fleet());
        let keys: Vec<String> = of_fleet
            .map(|(index, digest)| {
                counter_key(self.policy.store_namespace(), &limits[*index], *digest)
            })
            .collect();
        let mut answers = Vec::new();
        for keys in keys.chunks(MAX_BATCH_COUNTERS) {
            answers.extend(
                self.line
                    .ask(Operation::Counters {
                        keys: keys.to_vec(),
                        deletes,
                    })
                    .await?,
            );
        }
        let mut answers = answers.into_iter();
        let mut readings = Vec::new();
        for (index, digest) in clients {
            readings.push(if !limits[*index].is_fleet() {
                self.own_counter(*index, *digest, deletes)
            } else if let Some(Answer::Applied { at, before, .. }) = answers.next() {
                before.map(|counter| (counter, at.for_counter()))
            } else {
                return Err(Failure::unreadable());
            });
        }
        Ok(readings)
    }

    /// For a fleet limit, this is the process's copy of what the store last said.
    pub(in crate::operator) fn own_counter(
        &self,
        index: usize,
        digest: u128,
        deletes: bool,
    ) -> Reading {
        let counters = &self.host.counters;
        let (id, rule) = (
            counters.id(index, digest),
            self.policy.limits[index].plain_rule(),
        );
        let (counter, now) = if deletes {
            counters.update(id, &rule, |counter, now| {
                (std::mem::replace(counter, Counter::new(&rule, now)), now)
            })
        } else {
            let (counter, now) = counters.get(id, &rule);
            (counter, rule.local_time(now))
        };
        (!counter.time_to_live(now).is_zero()).then_some((counter, now))
    }

    /// Brings the process's copy up to date, unless it is of the version `known` and that is still the store's.
    pub(in crate::operator) async fn fetch_adjustments(&self, known: u64) -> Result<(), Failure> {
        let Some(Answer::Adjustments { version, bytes, .. }) = self
            .line
            .ask(Operation::ReadAdjustments { known })
            .await?
            .pop()
        else {
            return Err(Failure::unreadable());
        };
        if version != known {
            let list = if bytes.is_empty() {
                Some(Vec::new())
            } else {
                records::decode(&bytes)
            };
            self.keep_copy(known, version, &list.ok_or_else(Failure::unreadable)?);
        }
        Ok(())
    }

    /// An answer that was on its way while the copy changed is older than the copy, so it is dropped.
    fn keep_copy(&self, old: u64, new: u64, list: &[Adjustment]) {
        Adjustments::change(&self.policy, &self.host, |all| {
            if all.fleet_version == old {
                all.fleet_version = new;
                all.fleet = list.to_vec();
            }
        });
    }

    /// Returns them with the fleet's fresh from the store, if `asks_store`.
    pub(super) async fn adjustments(&self, asks_store: bool) -> Result<Adjustments, Failure> {
        if asks_store && self.policy.operator.is_some() {
            self.fetch_adjustments(Adjustments::read(&self.host).fleet_version)
                .await?;
        }
        Ok(Adjustments::read(&self.host))
    }

    /// Changes the list that has this limit's adjustments. Those that have run out are gone from it first.
    pub(super) async fn adjust(
        &self,
        limit: &Limit,
        change: impl Fn(&mut Vec<Adjustment>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let now = self.host.clock.now();
        let changed = |list: &[Adjustment]| {
            let mut list: Vec<_> = list
                .iter()
                .filter(|one| one.time_left(now).is_some())
                .copied()
                .collect();
            change(&mut list).map(|()| list)
        };
        if !limit.is_fleet() {
            let problem = Adjustments::change(&self.policy, &self.host, |all| {
                changed(&all.local).map(|list| all.local = list).err()
            });
            return problem.map_or(Ok(()), Err);
        }
        for _ in 0..MAX_ATTEMPTS {
            let Adjustments {
                fleet,
                fleet_version: old,
                ..
            } = self.adjustments(true).await?;
            let list = changed(&fleet)?;
            if list == fleet && self.adjustments(true).await?.fleet_version == old {
                return Ok(());
            }
            // A store holds numbers exactly only below 2⁵³, and 0 stands for no list.
            let new = self.host.random.next_u64() >> 12 | 1;
            let life = list
                .iter()
                .filter_map(|one| one.time_left(now))
                .max()
                .unwrap_or_default()
                + Duration::DAY;
            let swap = Operation::SwapAdjustments {
                old,
                new,
                bytes: records::encode(&list),
                life,
            };
            if matches!(self.line.ask(swap).await?.pop(), Some(Answer::Adjustments { version, .. }) if version == new)
            {
                self.keep_copy(old, new, &list);
                return Ok(());
            }
        }
        Err(Problem::new(
            409,
            "too many others are changing blocks and grants at once; try again",
        ))
    }
}
