//! What the store's answer to a change means for a remote counter and its waiting charges.

use super::state::{Backoff, InFlight, RemoteCounter, State};
use crate::algorithm::{Admitted, Counter, MeterKind, Rule, Step};
use crate::counting::{Outcome, Source};
use crate::fleet::context::FleetContext;
use crate::fleet::fallback;
use crate::fleet::lease::Lease;
use crate::fleet::remembered_refusal::RememberedRefusal;
use crate::fleet::shards::PAUSE;
use crate::fleet::snapshot::Snapshot;
use crate::store::{Answer, Change, Failure};
use crate::time::{Duration, Now};

const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A change may be repeated once because the store is a Cluster, once because the script is
/// missing, and twice because it came too late.
const MAX_RETRIES: u8 = 4;

impl RemoteCounter {
    /// `change` is what [`Self::send`] returned.
    pub fn on_reply(
        &mut self,
        change: Change,
        result: Result<Answer, Failure>,
        context: &mut FleetContext,
        now: Now,
    ) {
        let State::InFlight(sent) = std::mem::replace(&mut self.state, State::Ready) else {
            return;
        };
        let rule = self.charge.rule;
        let is_ours = |counter: &Counter| counter.kind() == MeterKind::of(rule.algorithm);
        let may_retry = sent.retries < MAX_RETRIES;
        match result {
            Ok(Answer::Applied { at, before, .. }) if before.as_ref().is_none_or(is_ours) => {
                let (first_rule, _) = &change.steps[0];
                let counter = before.unwrap_or_else(|| Counter::new(first_rule, at.for_counter()));
                let snapshot = Snapshot {
                    counter,
                    rule,
                    taken_at: at,
                    sent_at: sent.sent_at,
                    received_at: now.monotonic,
                };
                return self.on_applied(sent, change, snapshot, context, now);
            }
            // After a change that came too late, the store's clock and the worker's lag are better known.
            Ok(Answer::TooLate { .. }) | Err(Failure::CrossSlot | Failure::NoScript)
                if may_retry =>
            {
                self.retry(sent, &change, context, now);
            }
            Ok(Answer::TooLate { .. }) => self.fail(sent, &change, false, context, now),
            Ok(_) => self.fail(sent, &change, true, context, now),
            Err(failure) => self.fail(sent, &change, failure.is_in_doubt(), context, now),
        }
        if self.charge.takes_slots() {
            self.pending.restate_slots(now);
            fallback::state_slots(&self.charge, context);
        }
    }

    fn retry(&mut self, sent: InFlight, change: &Change, context: &FleetContext, now: Now) {
        // On a busy worker each round trip takes several of the turns that a request may wait.
        if !sent.is_overdue && context.wait_clock.is_busy(now) {
            self.earliest_deadline = context.wait_clock.deadline(now);
        }
        self.state = State::Retrying {
            retries: sent.retries + 1,
        };
        self.take_back(sent, change);
    }

    fn fail(
        &mut self,
        mut sent: InFlight,
        change: &Change,
        is_in_doubt: bool,
        context: &mut FleetContext,
        now: Now,
    ) {
        // These refunds were made while the store seemed well, so this proxy's copy has yet to see them.
        if sent.last_backoff.is_none() {
            for (_, step) in &change.steps[..sent.writes] {
                if step.is_refund() {
                    fallback::mirror(&self.charge, *step, context, now);
                }
            }
        }
        let delay = sent
            .last_backoff
            .map_or(PAUSE, |last| (last * 2).min(MAX_BACKOFF));
        self.state = State::BackingOff(Backoff::new(now.monotonic, delay, is_in_doubt));
        if !is_in_doubt {
            return self.take_back(sent, change);
        }
        // The change may have run, so neither its writes nor its charges are repeated.
        while let Some(waiter) = sent.waiters.pop_front() {
            sent.abandon(waiter, &mut self.pending, context, now);
        }
        self.pending.add_doubt(sent.admitted_units);
    }

    /// The change did nothing, so its writes and its waiters go back to the front.
    fn take_back(&mut self, sent: InFlight, change: &Change) {
        for (rule, step) in change.steps[..sent.writes].iter().rev() {
            self.pending.restore(*rule, *step, sent.sent_at);
        }
        for waiter in sent.waiters.into_iter().rev() {
            let index = self
                .waiters
                .partition_point(|other| other.ticket.deadline < waiter.ticket.deadline);
            self.waiters.insert(index, waiter);
        }
    }

    fn on_applied(
        &mut self,
        mut sent: InFlight,
        change: Change,
        mut snapshot: Snapshot,
        context: &mut FleetContext,
        now: Now,
    ) {
        let refused_under = self.replay(&mut sent, change, &mut snapshot, context, now);
        self.remembered = None;
        // A refund that is on its way may free the key, so then no refusal is remembered.
        if let Some(rule) = refused_under
            && !self.pending.has_writes()
        {
            let refusal =
                RememberedRefusal::new(snapshot.under(rule), context.limit_of(&self.charge));
            self.remembered = refusal.map(Box::new);
        }
        // This proxy's copy also has what fallback admitted, until the store has heard of that.
        if sent.abandoned == 0 && !self.pending.is_from_outage() {
            fallback::keep_copy(&self.charge, snapshot, context, now);
        }
        while let Some(charge) = self.waiters.front().map(|first| first.charge)
            && let Some(outcome) = self.known_outcome(&charge, now)
            && let Some(waiter) = self.waiters.pop_front()
        {
            context.resolve(waiter, outcome);
        }
    }

    /// Does to the snapshot's counter what the store did to its own, which gives each charge's outcome.
    /// If the last take was refused, this returns its rule.
    fn replay(
        &mut self,
        sent: &mut InFlight,
        change: Change,
        snapshot: &mut Snapshot,
        context: &mut FleetContext,
        now: Now,
    ) -> Option<Rule> {
        let holder = context.slots.holder;
        let time = snapshot.taken_at.for_counter();
        let mut takes = 0;
        let mut refused_under = None;
        for (rule, step) in change.steps {
            match step {
                Step::Take { units } => {
                    let result = snapshot.counter.take(units, &rule, holder, time);
                    refused_under = result.is_err().then_some(rule);
                    takes += 1;
                    if takes <= sent.abandoned {
                        self.undo(units, &rule, result.ok(), sent, now);
                    } else if let Some(waiter) = sent.waiters.pop_front() {
                        context.resolve(waiter, Outcome::counted(result, Source::Fleet));
                    }
                }
                Step::Lease { .. } => {
                    snapshot.counter.advance(&rule, time);
                    let before = snapshot.under(rule);
                    let units = snapshot.counter.apply(step, &rule, holder, time);
                    self.lease = (units > 0).then(|| Box::new(Lease::new(before, units)));
                }
                _ => {
                    snapshot.counter.apply(step, &rule, holder, time);
                }
            }
        }
        refused_under
    }

    /// The store's answer came after fallback had given its own. Fallback reports what it admitted,
    /// so whatever the store took goes back.
    fn undo(
        &mut self,
        mut units: u64,
        rule: &Rule,
        admitted: Option<Admitted>,
        sent: &mut InFlight,
        now: Now,
    ) {
        if self.charge.takes_slots() {
            return self.pending.restate_slots(now);
        }
        let Some(admitted) = admitted else {
            return;
        };
        if !admitted.delay.is_zero() {
            // A turn that went back would be given out twice. It stands instead, for a request that fallback admitted.
            let counted = units.min(sent.admitted_units);
            sent.admitted_units -= counted;
            return self.pending.add_doubt(counted);
        }
        // What a bucket has refilled since may have gone to others, and must not be granted twice.
        if rule.algorithm.is_bucket() {
            let whole_at = sent.sent_at + admitted.remaining.reset;
            units = units.min(rule.refill(whole_at.since(now.monotonic)));
        }
        self.pending.push(
            *rule,
            Step::Refund {
                units,
                charge: admitted.charge,
            },
        );
    }
}
