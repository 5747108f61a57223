//! Fallback decides charges while the store cannot, as `on_store_failure` says.
//!
//! It counts in this proxy's copy of each counter, which starts from what the store last said. What
//! it admits is noted among the counter's pending writes, for the store to add when it is back.

use super::context::FleetContext;
use super::outage_usage::OutageUsage;
use super::pending_writes::PendingWrites;
use super::snapshot::Snapshot;
use crate::algorithm::{Ban, BanTrigger, ChargeId, Counter, Holder, Step};
use crate::counting::{Charge, Outcome, Receipt, Settlement, Source};
use crate::host::Metric;
use crate::policy::{OnStoreFailure, Scope};
use crate::time::{CounterTime, Now, Offset};

/// Keeps the store's counter as this proxy's copy, on this proxy's clock.
pub fn keep_copy(
    charge: &Charge,
    Snapshot {
        mut counter,
        taken_at,
        ..
    }: Snapshot,
    context: &FleetContext,
    now: Now,
) {
    if !charge.rule.algorithm.is_window() {
        counter.change_clock(taken_at.for_counter(), now.monotonic.for_counter());
    }
    // If another worker writes at the same moment, its copy is as good.
    context
        .host
        .counters
        .put(charge.counter, &charge.rule, &counter, now);
}

/// Does to the copy what a settlement will do to the store's counter, once it gets there.
pub fn mirror(charge: &Charge, step: Step, context: &FleetContext, now: Now) {
    let store_time = context.store_clock.at(now.monotonic);
    let to_copy = Offset::between(store_time.for_counter(), now.monotonic.for_counter());
    context
        .host
        .counters
        .update(charge.counter, &charge.rule, |counter, time| {
            let mut step = step;
            if let Step::Refund { charge: id, .. } = &mut step
                && !charge.rule.algorithm.is_window()
            {
                *id = nearest_charge(counter, to_copy.convert(id.0), time);
            }
            counter.apply(step, &charge.rule, context.slots.holder, time);
        });
}

/// The two clocks are known only to within a round trip, so the nearest charge is the one meant.
fn nearest_charge(counter: &Counter, estimate: CounterTime, now: CounterTime) -> ChargeId {
    let ids = counter.charges(now).into_iter().map(|(_, id)| id);
    let nearest = ids.min_by_key(|id| id.0.since(estimate).max(estimate.since(id.0)));
    nearest.unwrap_or(ChargeId(estimate))
}

fn on_store_failure(charge: &Charge, context: &FleetContext) -> OnStoreFailure {
    match context.limit_of(charge).scope {
        Scope::Fleet(choice) => choice,
        Scope::Local => OnStoreFailure::Local,
    }
}

/// Returns how many units the copy counts for each one admitted here. Under `share` that is as if
/// every proxy did the same.
fn weight(charge: &Charge, context: &FleetContext) -> u64 {
    match on_store_failure(charge, context) {
        OnStoreFailure::Share => context.host.process.fleet_status().proxies,
        OnStoreFailure::Local => 1,
        OnStoreFailure::Allow | OnStoreFailure::Deny => 0,
    }
}

pub fn take(
    charge: &Charge,
    pending: &mut PendingWrites,
    context: &FleetContext,
    now: Now,
) -> Outcome {
    let outcome = match on_store_failure(charge, context) {
        OnStoreFailure::Deny => Outcome::Denied,
        OnStoreFailure::Allow => Outcome::Waived,
        OnStoreFailure::Share | OnStoreFailure::Local => {
            let weight = weight(charge, context);
            change_copy(charge, pending, context, now, |counter, time| {
                take_share(counter, charge, weight, context.slots.holder, time)
            })
        }
    };
    if outcome.is_admitted() {
        if charge.takes_slots() {
            pending.restate_slots(now);
        } else {
            pending.unsettled += 1;
        }
    }
    outcome
}

fn take_share(
    counter: &mut Counter,
    charge: &Charge,
    weight: u64,
    holder: Holder,
    now: CounterTime,
) -> Outcome {
    let mut rule = charge.rule;
    if weight > 1 {
        // A client that has used up one proxy's share may be well within its limit.
        rule.ban = rule.ban.map(|ban| Ban {
            trigger: BanTrigger::Strikes,
            ..ban
        });
    }
    let mut admitted = match counter.take(charge.cost, &rule, holder, now) {
        Ok(admitted) => admitted,
        Err(refused) => return Outcome::Refused(refused, Source::Fallback { weight, taken: 0 }),
    };
    // Only a bucket goes into debt for the other proxies, which is how its rate is shared. A debt
    // in a window or a log would outlast the charge, and no refund could reach it.
    let units = charge.cost.saturating_mul(weight - 1);
    let step = if rule.algorithm.is_bucket() {
        Step::Overdraw { units }
    } else {
        Step::Record { units }
    };
    let spent_before = counter.spent(now);
    counter.apply(step, &rule, holder, now);
    let taken = charge.cost + counter.spent(now) - spent_before;
    admitted.remaining = counter.remaining(&rule, now);
    admitted.remaining.units = admitted.remaining.units.div_ceil(weight);
    Outcome::Admitted(admitted, Source::Fallback { weight, taken })
}

/// Changes the copy. If that begins a ban, the store is to hear of it.
fn change_copy<T>(
    charge: &Charge,
    pending: &mut PendingWrites,
    context: &FleetContext,
    now: Now,
    mut change: impl FnMut(&mut Counter, CounterTime) -> T,
) -> T {
    let (result, new_ban) =
        context
            .host
            .counters
            .update(charge.counter, &charge.rule, |counter, time| {
                let was_banned = counter.ban_left(time).is_some();
                let result = change(counter, time);
                (
                    result,
                    if was_banned {
                        None
                    } else {
                        counter.ban_left(time)
                    },
                )
            });
    if let Some(duration) = new_ban
        && reserve_memory(charge, pending, context)
    {
        pending.banned_until = Some(now.monotonic + duration);
    }
    result
}

/// Says whether there is memory to note what the store must hear of this counter, and counts it if there is none.
fn reserve_memory(charge: &Charge, pending: &PendingWrites, context: &FleetContext) -> bool {
    let has_room = pending.is_from_outage() || context.has_room_for_writes(charge.limit);
    if !has_room {
        context.host.metrics.record(Metric::StoreDropped, 1);
    }
    has_room
}

/// Settles a charge that fallback admitted, and notes what the store must add when it is back.
pub fn settle(
    charge: &Charge,
    receipt: &Receipt,
    settlement: Settlement,
    pending: &mut PendingWrites,
    context: &FleetContext,
    now: Now,
) {
    pending.unsettled = pending.unsettled.saturating_sub(1);
    let choice = on_store_failure(charge, context);
    let steps = settlement.steps(charge, receipt);
    if choice != OnStoreFailure::Allow && !steps.is_empty() {
        change_copy(charge, pending, context, now, |counter, time| {
            for step in &steps {
                counter.apply(*step, &charge.rule, context.slots.holder, time);
            }
        });
    }
    if settlement.units == 0 || !reserve_memory(charge, pending, context) {
        return;
    }
    // With a part of the refill, a client that stayed with this proxy is reported as having spent more
    // than it has. That is right for evenly spread traffic, but must not lead to a ban.
    let is_spread = choice != OnStoreFailure::Local && charge.rule.ban.is_none();
    let sharers = if is_spread {
        context.host.process.fleet_status().proxies
    } else {
        1
    };
    let clock = &context.store_clock;
    let usage = pending
        .usage
        .get_or_insert_with(|| Box::new(OutageUsage::new(&charge.rule, clock, now)));
    let may_overdraw = settlement.units > charge.cost;
    usage.add(
        settlement.units,
        may_overdraw,
        &charge.rule,
        sharers,
        clock,
        now,
    );
}

/// Brings the copy in line with the slots that this worker holds.
pub fn state_slots(charge: &Charge, context: &FleetContext) {
    let holder = context.slots.holder;
    let units = context
        .slots
        .total(charge.counter)
        .saturating_mul(weight(charge, context));
    let step = Step::SetSlots {
        units: units.min(charge.rule.ceiling()),
        holder,
    };
    context
        .host
        .counters
        .apply(charge.counter, &charge.rule, holder, &[step]);
}
