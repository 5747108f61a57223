//! What the store has yet to hear about one counter.

use std::collections::VecDeque;

use super::outage_usage::OutageUsage;
use super::store_clock::StoreClock;
use crate::algorithm::{Rule, SLOT_LIFE_US, SLOT_RENEWAL_US, Step};
use crate::table::Now;

#[derive(Default)]
pub struct PendingWrites {
    /// Steps that must be carried out at most once, in order.
    pub writes: VecDeque<(Rule, Step)>,
    pub usage: Option<Box<OutageUsage>>,
    /// Units that fallback admitted after their commands had left, and of which no reply came.
    units_in_doubt: u64,
    /// How many requests fallback has admitted that are not yet settled, and so not yet in `usage`.
    pub unsettled: usize,
    /// The monotonic end of a ban that began in fallback.
    pub banned_until_us: Option<u64>,
    /// The slots that this worker holds. It always states its total, which is safe to repeat.
    slots: u64,
    slots_changed: bool,
    /// When held slots are next renewed; with none, when the store forgets them untold.
    slots_due_us: u64,
}

impl PendingWrites {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && !self.is_from_outage() && !self.slots_changed
    }

    pub fn is_from_outage(&self) -> bool {
        self.usage.is_some() || self.banned_until_us.is_some()
    }

    pub fn awaits_settlement(&self) -> bool {
        self.unsettled > 0
    }

    /// The store may have counted these units, so fallback must not report them as well.
    pub fn note_doubt(&mut self, units: u64) {
        self.units_in_doubt += units;
    }

    /// Refunds of charges that were made together become one, since each makes Redis read a whole log.
    pub fn push(&mut self, rule: Rule, step: Step) {
        if let (Step::Refund { units, mark }, Some((last_rule, Step::Refund { units: sum, mark: last_mark }))) =
            (step, self.writes.back_mut())
            && (rule, mark) == (*last_rule, *last_mark)
        {
            *sum += units;
        } else {
            self.writes.push_back((rule, step));
        }
    }

    /// Keeps a write that was taken out at this monotonic time and not carried out. A ban goes on running out.
    pub fn restore(&mut self, rule: Rule, step: Step, taken_us: u64) {
        match step {
            Step::Ban { us } => self.banned_until_us = Some(taken_us + us),
            _ => self.writes.push_front((rule, step)),
        }
    }

    pub fn slots(&self) -> u64 {
        self.slots
    }

    pub fn take_slots(&mut self, units: u64, now: Now) {
        if self.slots == 0 {
            self.slots_due_us = now.monotonic_us + SLOT_RENEWAL_US;
        }
        self.slots += units;
    }

    pub fn free_slots(&mut self, units: u64, now: Now) {
        self.slots = self.slots.saturating_sub(units);
        self.slots_changed &= self.slots > 0;
        self.restate_slots(now);
    }

    /// The store's count of this worker's slots may be wrong.
    pub fn restate_slots(&mut self, now: Now) {
        if self.slots == 0 && !self.slots_changed {
            self.slots_due_us = now.monotonic_us + SLOT_LIFE_US;
        }
        self.slots_changed = true;
    }

    pub fn slots_to_state(&mut self) -> Option<u64> {
        std::mem::take(&mut self.slots_changed).then_some(self.slots)
    }

    /// Drops what has run out, and says whether the slots are due for renewal.
    pub fn expire(&mut self, now: Now) -> bool {
        self.usage.take_if(|usage| usage.expiry_us <= now.monotonic_us);
        self.banned_until_us.take_if(|until_us| *until_us <= now.monotonic_us);
        if self.usage.is_none() && !self.awaits_settlement() {
            self.units_in_doubt = 0;
        }
        let is_due = now.monotonic_us >= self.slots_due_us;
        if is_due {
            self.slots_due_us = now.monotonic_us + SLOT_RENEWAL_US;
            self.slots_changed = self.slots > 0;
        }
        is_due && self.slots > 0
    }

    /// The monotonic time at which [`Self::expire`] next has something to do.
    pub fn next_timer_us(&self) -> Option<u64> {
        let usage_us = self.usage.as_ref().map(|usage| usage.expiry_us);
        let slots_us = (self.slots > 0 || self.slots_changed).then_some(self.slots_due_us);
        [usage_us, self.banned_until_us, slots_us].into_iter().flatten().min()
    }

    /// Removes and returns up to `most` of the writes that must happen at most once, with up to
    /// `most_refunds` refunds among them.
    pub fn drain(
        &mut self,
        (most, most_refunds): (usize, usize),
        rule: &Rule,
        clock: &StoreClock,
        now: Now,
    ) -> Vec<(Rule, Step)> {
        if let Some(usage) = self.usage.take() {
            let steps = usage.into_steps(&mut self.units_in_doubt, clock, now);
            self.writes.extend(steps.into_iter().map(|step| (*rule, step)));
        }
        if let Some(until_us) = self.banned_until_us.take() {
            self.writes.push_front((*rule, Step::Ban { us: until_us.saturating_sub(now.monotonic_us) }));
        }
        let (mut steps, mut refunds) = (Vec::with_capacity(self.writes.len().min(most) + 1), 0);
        while steps.len() < most
            && refunds < most_refunds
            && let Some((rule, step)) = self.writes.pop_front()
        {
            refunds += usize::from(matches!(step, Step::Refund { .. }));
            steps.push((rule, step));
        }
        steps
    }
}
