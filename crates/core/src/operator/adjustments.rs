//! An adjustment is a block or a grant. They are kept apart from counters, so that no flood can push one out.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::records::{self, Record, Signals};
use crate::algorithm::{Period, Rule};
use crate::host::{Clock, Host, OperatorRecord};
use crate::policy::{Limit, Policy};
use crate::time::{Duration, Now, UnixTime};

/// A proxy has at most this many for its local limits, and a fleet as many for its own. Each change rewrites the whole list.
pub const MAX_ADJUSTMENTS: usize = 2_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Adjustment {
    /// This is the limit's identity.
    pub identity: u64,
    pub digest: u128,
    pub effect: Effect,
    /// This is in Unix microseconds.
    pub until: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Effect {
    Block,
    Grant { count: u64, period: Period },
}

impl Adjustment {
    /// A client has at most one block and one grant under a limit, so this names it.
    pub fn place(&self) -> (u64, u128, bool) {
        (self.identity, self.digest, self.effect == Effect::Block)
    }

    pub fn time_left(&self, now: Now) -> Option<Duration> {
        Some(UnixTime::from_micros(self.until).since(now.unix)).filter(|left| !left.is_zero())
    }

    /// Returns a grant's rate as a config would write it.
    pub fn rate(&self, limit: &Limit) -> Option<String> {
        let Effect::Grant { count, period } = self.effect else {
            return None;
        };
        Some(Rule::new(limit.algorithm, count, period).to_string())
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Adjustments {
    pub local: Vec<Adjustment>,
    /// This is the process's copy of the store's, which stays in force while the store is down.
    pub fleet: Vec<Adjustment>,
    /// The copy is of this version.
    pub fleet_version: u64,
}

impl Record for Adjustments {
    const NAME: OperatorRecord = OperatorRecord::Adjustments;
}

impl Adjustments {
    pub fn read(host: &Host) -> Self {
        records::update(host, |all: &mut Self| all.clone())
    }

    /// Changes them, logs each difference and tells the other workers.
    pub fn change<T: Default>(
        policy: &Policy,
        host: &Host,
        mut change: impl FnMut(&mut Self) -> T,
    ) -> T {
        let (before, after, result) = records::update(host, |all: &mut Self| {
            let before = all.clone();
            let result = change(all);
            (before, all.clone(), result)
        });
        records::update(host, |signals: &mut Signals| {
            signals.changes += 1;
            signals.fleet_version = after.fleet_version;
        });
        let now = host.clock.now();
        log_differences(&before.local, &after.local, policy, now);
        log_differences(&before.fleet, &after.fleet, policy, now);
        result
    }
}

fn log_differences(before: &[Adjustment], after: &[Adjustment], policy: &Policy, now: Now) {
    let limits: HashMap<u64, &Limit> = policy
        .limits
        .iter()
        .map(|limit| (limit.identity, limit))
        .collect();
    let old: HashSet<&Adjustment> = before.iter().collect();
    let kept: HashSet<_> = after.iter().map(Adjustment::place).collect();
    let added = after
        .iter()
        .filter(|one| !old.contains(one))
        .map(|one| (one, true));
    let lifted = before
        .iter()
        .filter(|one| !kept.contains(&one.place()))
        .map(|one| (one, false));
    for (one, is_new) in added.chain(lifted) {
        let (Some(limit), Some(left)) = (limits.get(&one.identity), one.time_left(now)) else {
            continue;
        };
        let what = one
            .rate(limit)
            .map_or("block".into(), |rate| format!("grant of {rate}"));
        let how = if is_new {
            format!("for {} s", left.secs_rounded_up())
        } else {
            "lifted".into()
        };
        log::warn!(
            "dripgate: operator: {what} {how}, limit={} key={:032x}",
            limit.name,
            one.digest
        );
    }
}

/// This is one worker's copy, arranged for a quick look on every request.
#[derive(Default)]
pub struct InForce {
    /// The copy was made after this many changes.
    changes: u64,
    by_client: HashMap<(usize, u128), Vec<Adjustment>>,
}

impl InForce {
    pub fn refresh(&mut self, changes: u64, policy: &Policy, host: &Host) {
        if changes == self.changes {
            return;
        }
        self.changes = changes;
        self.by_client.clear();
        let indices: HashMap<_, _> = policy
            .limits
            .iter()
            .zip(0..)
            .map(|(limit, index)| ((limit.identity, limit.is_fleet()), index))
            .collect();
        let all = Adjustments::read(host);
        for (list, is_fleet) in [(all.local, false), (all.fleet, true)] {
            for one in list {
                if let Some(index) = indices.get(&(one.identity, is_fleet)) {
                    self.by_client
                        .entry((*index, one.digest))
                        .or_default()
                        .push(one);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// Returns what is in force for the client under the limit with this index.
    pub fn of(&self, index: usize, digest: u128, clock: &dyn Clock) -> Standing {
        let mut standing = Standing::default();
        for one in self.by_client.get(&(index, digest)).into_iter().flatten() {
            match (one.effect, one.time_left(clock.now())) {
                (Effect::Block, left) => standing.blocked_for = left,
                (Effect::Grant { count, period }, Some(_)) => {
                    standing.grant = Some((count, period))
                }
                (Effect::Grant { .. }, None) => {}
            }
        }
        standing
    }
}

#[derive(Default)]
pub struct Standing {
    pub blocked_for: Option<Duration>,
    grant: Option<(u64, Period)>,
}

impl Standing {
    /// Returns the rule under a grant, if there is one. Like an override, it keeps a burst that the limit sets.
    pub fn granted(&self, limit: &Limit, rule: Rule) -> Option<Rule> {
        let (count, period) = self.grant?;
        let mut granted = Rule {
            count,
            period,
            capacity: count,
            ..rule
        };
        if let Some(burst) = limit.terms.burst {
            granted.capacity = rule.capacity.max(burst.default).min(granted.ceiling());
        }
        Some(granted)
    }
}
