//! What the store has yet to hear about one counter.

use std::collections::VecDeque;

use super::outage_usage::OutageUsage;
use super::store_clock::StoreClock;
use crate::algorithm::{Rule, SLOT_LIFE, Step};
use crate::time::{Instant, Now, earliest};

/// One change has at most this many writes.
const MAX_WRITES: usize = 256;
/// Each refund makes the store read a whole log, and one change must not keep it busy for long.
const MAX_REFUNDS_TO_A_LOG: usize = 16;

#[derive(Default)]
pub struct PendingWrites {
    /// These steps must be carried out at most once, in order.
    writes: VecDeque<(Rule, Step)>,
    pub usage: Option<Box<OutageUsage>>,
    /// Fallback admitted these units after their changes had left, and no reply to those came.
    units_in_doubt: u64,
    /// Fallback has admitted this many requests that are not yet settled, and so not yet in `usage`.
    pub unsettled: usize,
    /// A ban that began in fallback ends then.
    pub banned_until: Option<Instant>,
    /// This is set while the store may have the wrong total of this worker's slots. By this time it
    /// will have forgotten them untold, unless the worker still has some and so renews them.
    pub slots_lapse_at: Option<Instant>,
}

impl PendingWrites {
    pub fn is_empty(&self) -> bool {
        !self.has_writes() && !self.is_from_outage() && self.slots_lapse_at.is_none()
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn is_from_outage(&self) -> bool {
        self.usage.is_some() || self.banned_until.is_some()
    }

    /// The store may have counted these units, so fallback must not report them as well.
    pub fn add_doubt(&mut self, units: u64) {
        self.units_in_doubt += units;
    }

    /// Refunds of charges that were made together become one, since each makes the store read a whole log.
    pub fn push(&mut self, rule: Rule, step: Step) {
        if let Step::Refund { units, charge } = step
            && let Some((
                last_rule,
                Step::Refund {
                    units: sum,
                    charge: last_charge,
                },
            )) = self.writes.back_mut()
            && rule == *last_rule
            && charge == *last_charge
        {
            *sum += units;
        } else {
            self.writes.push_back((rule, step));
        }
    }

    /// Keeps a write that was taken out at this time and not carried out. A ban goes on running out.
    pub fn restore(&mut self, rule: Rule, step: Step, taken_at: Instant) {
        match step {
            Step::Ban(duration) => self.banned_until = Some(taken_at + duration),
            _ => self.writes.push_front((rule, step)),
        }
    }

    /// Has the next change state the worker's total of slots.
    pub fn restate_slots(&mut self, now: Now) {
        self.slots_lapse_at = Some(now.monotonic + SLOT_LIFE);
    }

    pub fn take_slots_to_restate(&mut self) -> bool {
        self.slots_lapse_at.take().is_some()
    }

    /// Drops what has run out.
    pub fn expire(&mut self, now: Now) {
        self.usage.take_if(|usage| usage.expiry <= now.monotonic);
        self.banned_until.take_if(|until| *until <= now.monotonic);
        self.slots_lapse_at.take_if(|lapse| *lapse <= now.monotonic);
        if self.usage.is_none() && self.unsettled == 0 {
            self.units_in_doubt = 0;
        }
    }

    /// Returns when some of what an outage has left next runs out.
    pub fn outage_expiry(&self) -> Option<Instant> {
        earliest([
            self.usage.as_ref().map(|usage| usage.expiry),
            self.banned_until,
        ])
    }

    /// Removes and returns as many writes as one change may have.
    pub fn take_for_change(
        &mut self,
        rule: &Rule,
        clock: &StoreClock,
        now: Now,
    ) -> Vec<(Rule, Step)> {
        self.queue_outage(rule, clock, now);
        let max_refunds = if rule.algorithm.is_set() {
            MAX_REFUNDS_TO_A_LOG
        } else {
            MAX_WRITES
        };
        let mut steps = Vec::with_capacity(self.writes.len().min(MAX_WRITES) + 1);
        let mut refunds = 0;
        while steps.len() < MAX_WRITES
            && refunds < max_refunds
            && let Some((rule, step)) = self.writes.pop_front()
        {
            refunds += usize::from(step.is_refund());
            steps.push((rule, step));
        }
        steps
    }

    pub fn take_all(&mut self, rule: &Rule, clock: &StoreClock, now: Now) -> Vec<(Rule, Step)> {
        self.queue_outage(rule, clock, now);
        std::mem::take(&mut self.writes).into()
    }

    /// Turns what an outage has left into writes.
    fn queue_outage(&mut self, rule: &Rule, clock: &StoreClock, now: Now) {
        if let Some(usage) = self.usage.take() {
            for step in usage.into_steps(&mut self.units_in_doubt, clock, now) {
                self.writes.push_back((*rule, step));
            }
        }
        if let Some(until) = self.banned_until.take() {
            self.writes
                .push_front((*rule, Step::Ban(until.since(now.monotonic))));
        }
    }
}
