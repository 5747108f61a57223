//! Writes that a replaced config had yet to send, left in shared data for the config that follows.
//!
//! A config leaves its writes in the *inbox*, which every worker looks at once a second. The first to
//! find them moves them to the *shelf* and raises the shelf's generation. A worker reads the shelf only
//! when that has changed, so writes that no config wants cost nothing while they wait to be given up.

use dripgate_core::algorithm::{Ban, BanTrigger, MAX_UNITS, Period, Rule, Step};
use dripgate_core::fleet::{MAX_COUNTERS_WITH_WRITES, UnsentWrite};
use dripgate_core::host::Metric;
use dripgate_core::policy::Policy;
use dripgate_core::time::{Duration, Instant, Now};
use foldhash::HashMap;

use crate::names::Record;
use crate::namespace::Namespace;
use crate::vm::Row;

/// A write that no config takes in this time belongs to a limit that is gone.
const KEEP_FOR: Duration = Duration::from_secs(600);
/// No config has a longer period or a larger number than these, so a row that does is corrupt.
const MAX_PERIOD: Duration = Duration::from_micros(1 << 45);
const MAX_NUMBER: u64 = 1 << 53;

#[derive(Clone, Copy)]
struct StoredWrite {
    expiry: Instant,
    /// This is the limit's identity.
    limit: u64,
    digest: u128,
    count: u64,
    period: Duration,
    capacity: u64,
    /// This is zero for no ban.
    ban: Duration,
    step: [u64; 3],
}

impl Row<11> for StoredWrite {
    fn from_words(words: [u64; 11]) -> Self {
        let [
            expiry,
            limit,
            low,
            high,
            count,
            period,
            capacity,
            ban,
            step @ ..,
        ] = words;
        Self {
            expiry: Instant::from_micros(expiry),
            limit,
            digest: u128::from(high) << 64 | u128::from(low),
            count,
            period: Duration::from_micros(period),
            capacity,
            ban: Duration::from_micros(ban),
            step,
        }
    }

    fn to_words(&self) -> [u64; 11] {
        let [code, amount, argument] = self.step;
        [
            self.expiry.as_micros(),
            self.limit,
            self.digest as u64,
            (self.digest >> 64) as u64,
            self.count,
            self.period.as_micros(),
            self.capacity,
            self.ban.as_micros(),
            code,
            amount,
            argument,
        ]
    }
}

impl StoredWrite {
    fn new(
        UnsentWrite {
            limit,
            digest,
            rule,
            step,
        }: &UnsentWrite,
        policy: &Policy,
        now: Now,
    ) -> Self {
        Self {
            expiry: now.monotonic + KEEP_FOR,
            limit: policy.limits[*limit].identity,
            digest: *digest,
            count: rule.count,
            period: rule.period.length(),
            capacity: rule.capacity,
            ban: rule.ban.map_or(Duration::ZERO, |ban| ban.duration),
            step: step.to_numbers(),
        }
    }

    /// Any plugin can write to shared data, so the numbers are checked.
    fn is_sound(&self) -> bool {
        let [_, amount, argument] = self.step;
        [self.count, self.capacity]
            .iter()
            .all(|units| (1..=MAX_UNITS).contains(units))
            && (Duration::MILLISECOND..MAX_PERIOD).contains(&self.period)
            && [self.ban.as_micros(), amount, argument]
                .iter()
                .all(|number| *number < MAX_NUMBER)
    }

    /// `limit` is the index that its limit has in this policy.
    fn read(&self, limit: usize, policy: &Policy, now: Now) -> Option<UnsentWrite> {
        if !self.is_sound() {
            return None;
        }
        let step = match Step::from_numbers(self.step)? {
            Step::Take { .. } | Step::Lease { .. } => return None,
            // A ban has gone on running out while it lay here.
            Step::Ban(duration) => {
                Step::Ban(duration - (now.monotonic + KEEP_FOR).since(self.expiry))
            }
            step => step,
        };
        let mut rule = Rule::new(
            policy.limits[limit].algorithm,
            self.count,
            Period::from_stored_length(self.period),
        );
        rule.capacity = self.capacity;
        if !self.ban.is_zero() {
            rule.ban = Some(Ban {
                duration: self.ban,
                trigger: BanTrigger::Strikes,
            });
        }
        Some(UnsentWrite {
            limit,
            digest: self.digest,
            rule,
            step,
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Generation {
    number: u64,
    /// Everything that is on the shelf will have expired by then.
    clear_at: Option<Instant>,
}

impl Row<2> for Generation {
    fn from_words([number, clear_at]: [u64; 2]) -> Self {
        Self {
            number,
            clear_at: (clear_at != u64::MAX).then_some(Instant::from_micros(clear_at)),
        }
    }

    fn to_words(&self) -> [u64; 2] {
        [
            self.number,
            self.clear_at.map_or(u64::MAX, Instant::as_micros),
        ]
    }
}

pub fn leave(writes: &[UnsentWrite], policy: &Policy, namespace: &Namespace, now: Now) {
    let stored: Vec<_> = writes
        .iter()
        .map(|write| StoredWrite::new(write, policy, now))
        .collect();
    add(Record::HandoverInbox, &stored, namespace, now);
}

fn add(record: Record, new: &[StoredWrite], namespace: &Namespace, now: Now) {
    if new.is_empty() {
        return;
    }
    let dropped = namespace.update_list(record, |writes: &mut Vec<StoredWrite>| {
        writes.retain(|write| write.expiry > now.monotonic);
        let room = MAX_COUNTERS_WITH_WRITES.saturating_sub(writes.len());
        writes.extend(new.iter().take(room));
        new.len().saturating_sub(room)
    });
    namespace
        .vm
        .metrics
        .record(Metric::StoreDropped, dropped as u64);
}

/// Moves the inbox to the shelf, and returns the shelf's generation.
fn empty_inbox(namespace: &Namespace, now: Now) -> u64 {
    let arrivals: Vec<StoredWrite> = namespace.update_list(Record::HandoverInbox, std::mem::take);
    add(Record::HandoverShelf, &arrivals, namespace, now);
    namespace.update_list(Record::HandoverGeneration, |rows: &mut Vec<Generation>| {
        let current = rows.first().copied().unwrap_or_default();
        let clear_at = if !arrivals.is_empty() {
            Some(now.monotonic + KEEP_FOR)
        } else if current.clear_at.is_some_and(|time| time <= now.monotonic) {
            // A new generation makes this worker read the shelf, which drops what has expired.
            None
        } else {
            return current.number;
        };
        let number = current.number.wrapping_add(1);
        *rows = vec![Generation { number, clear_at }];
        number
    })
}

#[derive(Default)]
pub struct Handover {
    generation_read: u64,
}

impl Handover {
    /// Removes and returns the writes for this policy's fleet limits.
    pub fn take(&mut self, policy: &Policy, namespace: &Namespace, now: Now) -> Vec<UnsentWrite> {
        let generation = empty_inbox(namespace, now);
        if generation == self.generation_read {
            return Vec::new();
        }
        self.generation_read = generation;
        let fleet_limits = policy
            .limits
            .iter()
            .enumerate()
            .filter(|(_, limit)| limit.is_fleet());
        let indices: HashMap<u64, usize> = fleet_limits
            .map(|(index, limit)| (limit.identity, index))
            .collect();
        let ours: Vec<StoredWrite> =
            namespace.update_list(Record::HandoverShelf, |writes: &mut Vec<StoredWrite>| {
                writes.retain(|write| write.expiry > now.monotonic);
                writes
                    .extract_if(.., |write| indices.contains_key(&write.limit))
                    .collect()
            });
        ours.iter()
            .filter_map(|write| write.read(*indices.get(&write.limit)?, policy, now))
            .collect()
    }
}
