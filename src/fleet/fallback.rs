//! Deciding without the store, on the table's copy of what it last said.

use super::outage_usage::OutageUsage;
use super::pending_writes::PendingWrites;
use super::{FleetContext, MAX_COUNTERS_WITH_WRITES};
use crate::algorithm::{Algorithm, Counter, Rule, Step, Verdict};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::config::OnStoreFailure;
use crate::host::Metric;
use crate::table::{Now, Table};

/// Keeps the store's counter in the table, on this proxy's clock.
pub fn copy(claim: &Claim, mut counter: Counter, store_us: u64, table: &Table, now: Now) {
    if !counter.is_aligned() {
        counter.shift(now.monotonic_us.cast_signed() - store_us.cast_signed());
    }
    let mut page = table.open(claim.counter, &claim.rule);
    table.put(&mut page, claim.counter, &counter, now);
    // If another worker wrote first, its copy is as good.
    let _ = table.commit(&page);
}

/// Does to the copy what a settlement will do to the store's counter, once it gets there.
pub fn mirror(claim: &Claim, step: Step, context: &FleetContext, table: &Table, now: Now) {
    let store_ahead_us = context.store_clock.store_us(now.monotonic_us).cast_signed() - now.monotonic_us.cast_signed();
    table.update(claim.counter, &claim.rule, |counter, now_us| {
        let mut step = step;
        if let Step::Refund { mark, .. } = &mut step
            && !counter.is_aligned()
        {
            // The two clocks are known only to within a round trip, so the nearest charge is the one meant.
            let estimate = mark.saturating_add_signed(-store_ahead_us);
            let marks = counter.charges(now_us).into_iter().map(|(_, mark)| mark);
            *mark = marks.min_by_key(|mark| mark.abs_diff(estimate)).unwrap_or(estimate);
        }
        counter.apply(step, &claim.rule, context.holder, now_us);
    });
}

fn choice(claim: &Claim, context: &FleetContext) -> OnStoreFailure {
    context.policy.limits[claim.limit].on_store_failure.unwrap_or(OnStoreFailure::Deny)
}

/// How many units the copy counts for each one admitted here, which under `share` is as if every
/// proxy did the same. `allow` and `deny` count none.
fn weight(claim: &Claim, context: &FleetContext, table: &Table) -> u64 {
    match choice(claim, context) {
        OnStoreFailure::Share => table.proxy().proxies,
        OnStoreFailure::Local => 1,
        OnStoreFailure::Allow | OnStoreFailure::Deny => 0,
    }
}

pub fn take(claim: &Claim, pending: &mut PendingWrites, context: &FleetContext, table: &Table, now: Now) -> Outcome {
    let outcome = match choice(claim, context) {
        OnStoreFailure::Deny => Outcome::Denied,
        OnStoreFailure::Allow => Outcome::Waived(Source::Fallback { weight: 0, taken: 0 }),
        OnStoreFailure::Share | OnStoreFailure::Local => {
            let weight = weight(claim, context, table);
            let (outcome, new_ban_us) = watching_for_ban(claim, table, |counter, now_us| {
                take_share(counter, claim, weight, context.holder, now_us)
            });
            carry_ban(claim, new_ban_us, pending, context, table, now);
            outcome
        }
    };
    if outcome.is_admitted() {
        if claim.rule.algorithm == Algorithm::Concurrency {
            pending.take_slots(claim.cost, now);
            pending.restate_slots(now);
        } else {
            pending.unsettled += 1;
        }
    }
    outcome
}

fn take_share(counter: &mut Counter, claim: &Claim, weight: u64, holder: u64, now_us: u64) -> Outcome {
    // A client that has used up one proxy's share may be well within its limit.
    let rule = Rule { bans_on_refusal: claim.rule.bans_on_refusal && weight == 1, ..claim.rule };
    let mut verdict = counter.take(claim.cost, &rule, holder, now_us);
    let mut taken = 0;
    if let Verdict::Admitted { standing, .. } = &mut verdict {
        // Only a bucket goes into debt for the other proxies, which is how its rate is shared. A debt
        // in a window or a log would outlast the charge's mark, and no refund could reach it.
        let units = claim.cost.saturating_mul(weight - 1);
        let step = if rule.algorithm.is_bucket() { Step::Overdraw { units } } else { Step::Record { units } };
        let spent_before = counter.spent(now_us);
        counter.apply(step, &rule, holder, now_us);
        taken = claim.cost + counter.spent(now_us) - spent_before;
        *standing = counter.standing(&rule, now_us);
        standing.remaining = standing.remaining.div_ceil(weight);
    }
    Outcome::Counted(verdict, Source::Fallback { weight, taken })
}

/// Changes the copy, and also returns the length of a ban that the change began, or 0.
fn watching_for_ban<T>(claim: &Claim, table: &Table, mut change: impl FnMut(&mut Counter, u64) -> T) -> (T, u64) {
    table.update(claim.counter, &claim.rule, |counter, now_us| {
        let was_banned = counter.ban_left_us(now_us) > 0;
        let result = change(counter, now_us);
        (result, if was_banned { 0 } else { counter.ban_left_us(now_us) })
    })
}

/// Whether there is memory to note what the store must hear of this counter.
fn may_note(claim: &Claim, pending: &PendingWrites, context: &FleetContext, table: &Table) -> bool {
    let even_share = MAX_COUNTERS_WITH_WRITES / context.policy.limits.len();
    let has_room = context.counters <= MAX_COUNTERS_WITH_WRITES
        || context.counters_by_limit[claim.limit] <= even_share
        || pending.is_from_outage();
    if !has_room {
        table.host.record(Metric::StoreDropped, 1);
    }
    has_room
}

fn carry_ban(claim: &Claim, ban_us: u64, pending: &mut PendingWrites, context: &FleetContext, table: &Table, now: Now) {
    if ban_us > 0 && may_note(claim, pending, context, table) {
        pending.banned_until_us = Some(now.monotonic_us + ban_us);
    }
}

/// Settles a charge that was made in fallback, and notes what the store must add when it is back.
pub fn settle(
    claim: &Claim,
    receipt: &Receipt,
    settlement: Settlement,
    pending: &mut PendingWrites,
    context: &FleetContext,
    table: &Table,
    now: Now,
) {
    pending.unsettled = pending.unsettled.saturating_sub(1);
    let steps = settlement.steps(claim, receipt);
    if choice(claim, context) != OnStoreFailure::Allow && steps.clone().next().is_some() {
        let ((), new_ban_us) = watching_for_ban(claim, table, |counter, now_us| {
            for step in steps.clone() {
                counter.apply(step, &claim.rule, context.holder, now_us);
            }
        });
        carry_ban(claim, new_ban_us, pending, context, table, now);
    }
    if settlement.units == 0 || !may_note(claim, pending, context, table) {
        return;
    }
    // With a part of the refill, a client that stayed with this proxy is reported as having spent more
    // than it has. That is right for evenly spread traffic, but must not lead to a ban.
    let is_spread = choice(claim, context) != OnStoreFailure::Local && claim.rule.ban_us == 0;
    let sharers = if is_spread { table.proxy().proxies } else { 1 };
    let clock = &context.store_clock;
    let usage = pending.usage.get_or_insert_with(|| Box::new(OutageUsage::new(&claim.rule, clock, now)));
    usage.add(settlement.units, settlement.units > claim.cost, &claim.rule, sharers, clock, now);
}

/// Brings the copy in line with the slots that this worker holds.
pub fn hold(claim: &Claim, pending: &PendingWrites, context: &FleetContext, table: &Table) {
    let units = pending.slots().saturating_mul(weight(claim, context, table)).min(claim.rule.ceiling());
    table.apply(claim.counter, &claim.rule, context.holder, [Step::Hold { units, holder: context.holder }]);
}
