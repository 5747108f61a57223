//! What requests ask of a remote counter: charges, and their settlement.

use super::state::RemoteCounter;
use crate::algorithm::{Rule, Step};
use crate::counting::{Charge, Outcome, Receipt, Settlement, Source};
use crate::fleet::context::{FleetContext, MAX_WAITERS, MAX_WAITERS_PER_KEY, Waiter};
use crate::fleet::shards::Shard;
use crate::fleet::{fallback, lease};
use crate::host::Metric;
use crate::time::Now;

impl RemoteCounter {
    /// Notes the demand, and answers from a lease or a remembered refusal if it can.
    pub fn take_without_call(
        &mut self,
        charge: &Charge,
        context: &FleetContext,
        now: Now,
    ) -> Option<Outcome> {
        if lease::is_leasable(context.limit_of(charge), &charge.rule) {
            let has_sent_waiters = self
                .in_flight()
                .is_some_and(|sent| !sent.waiters.is_empty());
            let overlaps = has_sent_waiters || !self.waiters.is_empty();
            self.demand
                .get_or_insert_default()
                .on_request(overlaps, now.monotonic);
        } else {
            self.demand = None;
        }
        self.known_outcome(charge, now)
    }

    /// Decides the charge by fallback, sheds it, or lets it wait for the store.
    pub fn take(
        &mut self,
        waiter: Waiter,
        shard: &Shard,
        context: &mut FleetContext,
        now: Now,
    ) -> Outcome {
        self.charge = waiter.charge;
        if self.is_copy_in_use(context, now) || shard.is_paused(now) {
            let outcome = fallback::take(&waiter.charge, &mut self.pending, context, now);
            context.slots.on_outcome(&waiter.charge, &outcome);
            return outcome;
        }
        let has_key = !context.limit_of(&waiter.charge).key.is_empty();
        if context.waiters >= MAX_WAITERS || (has_key && self.waiters.len() >= MAX_WAITERS_PER_KEY)
        {
            context.host.metrics.record(Metric::StoreShed, 1);
            return Outcome::Shed;
        }
        context.waiters += 1;
        let index = self
            .waiters
            .partition_point(|other| other.ticket.deadline <= waiter.ticket.deadline);
        self.waiters.insert(index, waiter);
        Outcome::Pending
    }

    pub fn settle(
        &mut self,
        charge: &Charge,
        receipt: &Receipt,
        settlement: Settlement,
        context: &FleetContext,
        now: Now,
    ) {
        if receipt.source.is_fallback() {
            fallback::settle(charge, receipt, settlement, &mut self.pending, context, now);
            return;
        }
        self.remembered = None;
        for step in settlement.steps(charge, receipt) {
            self.pending.push(charge.rule, step);
            if self.is_copy_in_use(context, now) {
                fallback::mirror(charge, step, context, now);
            }
        }
    }

    pub fn state_slots(
        &mut self,
        charge: &Charge,
        source: Source,
        context: &FleetContext,
        now: Now,
    ) {
        self.pending.restate_slots(now);
        if source.is_fallback() || self.is_copy_in_use(context, now) {
            fallback::state_slots(charge, context);
        }
    }

    /// The next reply brings this proxy's copy of the counter up to date, but while the store fails none will come.
    fn is_copy_in_use(&self, context: &FleetContext, now: Now) -> bool {
        self.has_failed(context, now) || self.is_overdue()
    }

    /// Takes over a write that an earlier limiter could not send.
    pub fn adopt(&mut self, rule: Rule, step: Step, now: Now) {
        match step {
            Step::Ban(duration) => self.pending.banned_until = Some(now.monotonic + duration),
            _ => self.pending.push(rule, step),
        }
    }

    /// Returns everything that it has yet to send, as no request will follow.
    pub fn close(&mut self, context: &FleetContext, now: Now) -> Vec<(Rule, Step)> {
        self.end_lease();
        if let Some(sent) = self.in_flight() {
            self.pending.add_doubt(sent.admitted_units);
        }
        let rule = self.charge.rule;
        let mut steps = self.pending.take_all(&rule, &context.store_clock, now);
        if self.charge.takes_slots() {
            steps.push((
                rule,
                Step::SetSlots {
                    units: 0,
                    holder: context.slots.holder,
                },
            ));
        }
        steps
    }
}
