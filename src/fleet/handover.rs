//! Writes that a replaced config had yet to send, left in shared data for the config that follows.
//!
//! They are a version and then rows, all of 8-byte words. A row is the time at which it is given up,
//! the limit's identity, the key's digest, four numbers of the rule, and the step.

use foldhash::HashMap;

use super::MAX_LINES;
use crate::algorithm::{MAX_UNITS, MILLISECOND_US, Period, Rule, SECOND_US, Step};
use crate::claim::Claim;
use crate::config::Policy;
use crate::host::Metric;
use crate::table::{Now, Table};

/// A row that no config takes belongs to a limit that is gone.
const KEEP_US: u64 = 600 * SECOND_US;

type Row = [u64; 11];

fn change_rows<T>(table: &Table, now: Now, mut change: impl FnMut(&mut Vec<Row>) -> T) -> T {
    table.update_handover(|rows: &mut Vec<Row>| {
        rows.retain(|[until_us, ..]| *until_us > now.monotonic_us);
        change(rows)
    })
}

pub fn leave(writes: &[(Claim, Step)], policy: &Policy, table: &Table, now: Now) {
    let row = |(Claim { limit, digest, rule, .. }, step): &(Claim, Step)| {
        let (until_us, identity, [code, units, extra]) =
            (now.monotonic_us + KEEP_US, policy.limits[*limit].identity, step.to_numbers());
        [
            until_us,
            identity,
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
    };
    let dropped = change_rows(table, now, |rows| {
        let space = MAX_LINES.saturating_sub(rows.len());
        rows.extend(writes.iter().take(space).map(row));
        writes.len().saturating_sub(space)
    });
    table.host.record(Metric::StoreDropped, dropped as u64);
}

/// Removes and returns the writes for this policy's fleet limits.
pub fn take(policy: &Policy, table: &Table, now: Now) -> Vec<(Claim, Step)> {
    let mut places = HashMap::default();
    let ours: Vec<Row> = change_rows(table, now, |rows| {
        if !rows.is_empty() {
            places = policy
                .limits
                .iter()
                .enumerate()
                .filter(|(_, limit)| limit.is_fleet())
                .map(|(at, limit)| (limit.identity, at))
                .collect();
        }
        rows.extract_if(.., |[_, identity, ..]| places.contains_key(identity)).collect()
    });
    let write = |[_, identity, low, high, count, period_us, capacity, ban_us, code, units, extra]: Row| {
        let (limit, digest) = (*places.get(&identity)?, u128::from(high) << 64 | u128::from(low));
        let rule =
            Rule { capacity, ban_us, ..Rule::new(policy.limits[limit].algorithm, count, Period::from_us(period_us)) };
        // Any plugin can write to shared data.
        let is_sound = [count, capacity].iter().all(|units| (1..=MAX_UNITS).contains(units))
            && (MILLISECOND_US..1 << 45).contains(&period_us)
            && [ban_us, units, extra].iter().all(|number| *number < 1 << 53);
        let step = Step::from_numbers([code, units, extra])
            .filter(|step| is_sound && !matches!(step, Step::Take { .. } | Step::Lease { .. }))?;
        Some((Claim { limit, digest, counter: table.id(limit, digest), rule, cost: 1 }, step))
    };
    ours.into_iter().filter_map(write).collect()
}
