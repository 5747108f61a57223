//! Writes that a replaced config had yet to send, left in shared data for the config that follows.
//!
//! A config leaves its writes in the inbox, which every worker looks at once a second. The first to
//! find them moves them to the shelf and raises the shelf's generation. A worker reads the shelf only
//! when that has changed, so writes that no config wants cost nothing while they wait to be given up.

use foldhash::HashMap;

use super::MAX_COUNTERS_WITH_WRITES;
use crate::algorithm::{MAX_UNITS, MILLISECOND_US, Period, Rule, SECOND_US, Step};
use crate::claim::Claim;
use crate::config::Policy;
use crate::host::Metric;
use crate::table::{Now, Record, Table};

/// A row that no config takes belongs to a limit that is gone.
const KEEP_US: u64 = 600 * SECOND_US;

/// The time at which it is given up, the limit's identity, the key's digest in two halves, four
/// numbers of the rule, and the step.
type Row = [u64; 11];

pub fn leave(writes: &[(Claim, Step)], policy: &Policy, table: &Table, now: Now) {
    let rows: Vec<Row> = writes.iter().map(|(claim, step)| encode(claim, *step, policy, now)).collect();
    add_rows(Record::HandoverInbox, &rows, table, now);
}

fn add_rows(record: Record, new_rows: &[Row], table: &Table, now: Now) {
    if new_rows.is_empty() {
        return;
    }
    let dropped = table.update_rows(record, |rows: &mut Vec<Row>| {
        rows.retain(|[until_us, ..]| *until_us > now.monotonic_us);
        let room = MAX_COUNTERS_WITH_WRITES.saturating_sub(rows.len());
        rows.extend(new_rows.iter().take(room));
        new_rows.len().saturating_sub(room)
    });
    table.host.record(Metric::StoreDropped, dropped as u64);
}

#[derive(Default)]
pub struct Handover {
    generation_read: u64,
}

impl Handover {
    /// Removes and returns the writes for this policy's fleet limits.
    pub fn take(&mut self, policy: &Policy, table: &Table, now: Now) -> Vec<(Claim, Step)> {
        let arrivals: Vec<Row> = table.update_rows(Record::HandoverInbox, std::mem::take);
        add_rows(Record::HandoverShelf, &arrivals, table, now);
        let generation = table.update_rows(Record::HandoverGeneration, |rows: &mut Vec<[u64; 2]>| {
            let [generation, clear_at_us] = rows.first().copied().unwrap_or([0, u64::MAX]);
            if !arrivals.is_empty() {
                *rows = vec![[generation.wrapping_add(1), now.monotonic_us + KEEP_US]];
            } else if clear_at_us <= now.monotonic_us {
                // The new generation makes this worker read the shelf below, which drops what has expired.
                *rows = vec![[generation.wrapping_add(1), u64::MAX]];
            }
            rows.first().map_or(0, |[generation, _]| *generation)
        });
        if std::mem::replace(&mut self.generation_read, generation) == generation {
            return Vec::new();
        }

        let fleet_limits = policy.limits.iter().enumerate().filter(|(_, limit)| limit.is_fleet());
        let places: HashMap<u64, usize> = fleet_limits.map(|(at, limit)| (limit.identity, at)).collect();
        let ours: Vec<Row> = table.update_rows(Record::HandoverShelf, |rows: &mut Vec<Row>| {
            rows.retain(|[until_us, ..]| *until_us > now.monotonic_us);
            rows.extract_if(.., |[_, identity, ..]| places.contains_key(identity)).collect()
        });
        ours.into_iter().filter_map(|row| decode(row, *places.get(&row[1])?, policy, table, now)).collect()
    }
}

fn encode(Claim { limit, digest, rule, .. }: &Claim, step: Step, policy: &Policy, now: Now) -> Row {
    let [code, units, extra] = step.to_numbers();
    [
        now.monotonic_us + KEEP_US,
        policy.limits[*limit].identity,
        *digest as u64,
        (digest >> 64) as u64,
        rule.count,
        rule.period.us(),
        rule.capacity,
        rule.ban_us,
        code,
        units,
        extra,
    ]
}

/// Any plugin can write to shared data, so the numbers are checked.
fn decode(row: Row, limit: usize, policy: &Policy, table: &Table, now: Now) -> Option<(Claim, Step)> {
    let [until_us, _, low, high, count, period_us, capacity, ban_us, code, units, extra] = row;
    let is_sound = [count, capacity].iter().all(|units| (1..=MAX_UNITS).contains(units))
        && (MILLISECOND_US..1 << 45).contains(&period_us)
        && [ban_us, units, extra].iter().all(|number| *number < 1 << 53);
    let mut step = Step::from_numbers([code, units, extra])?;
    if let Step::Ban { us } = &mut step {
        *us = us.saturating_sub((now.monotonic_us + KEEP_US).saturating_sub(until_us));
    }
    if !is_sound || matches!(step, Step::Take { .. } | Step::Lease { .. }) {
        return None;
    }
    let digest = u128::from(high) << 64 | u128::from(low);
    let rule =
        Rule { capacity, ban_us, ..Rule::new(policy.limits[limit].algorithm, count, Period::from_us(period_us)) };
    Some((Claim { limit, digest, counter: table.id(limit, digest), rule, cost: 1 }, step))
}
