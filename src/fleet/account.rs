//! What the store has yet to hear about one counter.

use std::collections::VecDeque;

use crate::algorithm::{Counter, Period, Rule, SLOT_LIFE_US, SLOT_RENEWAL_US, Step};
use crate::table::Now;

/// The most writes in one command.
const MAX_WRITES: usize = 256;

#[derive(Default)]
pub struct Account {
    /// Refunds and settlements of charges that the store made. There are never more than those charges.
    pub writes: VecDeque<(Rule, Step)>,
    arrears: Option<Box<Arrears>>,
    /// The monotonic end of a ban that began in fallback.
    pub banned_until_us: u64,
    /// The slots that this worker holds. It always states its total, which is safe to repeat.
    slots: u64,
    slots_changed: bool,
    /// When held slots are next renewed; with none, when the store forgets them untold.
    slots_due_us: u64,
}

/// What was admitted in fallback. It runs out as it would have in the store, so a long outage does
/// not end in a debt for allowance that has long since come back.
struct Arrears {
    counter: Counter,
    rule: Rule,
    may_overdraw: bool,
}

impl Account {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.arrears.is_none() && self.banned_until_us == 0 && !self.slots_changed
    }

    pub fn is_from_outage(&self) -> bool {
        self.arrears.is_some() || self.banned_until_us > 0
    }

    /// Only a final cost may overdraw. A bucket refills at one of `proxies` shares of its rate.
    pub fn owe(&mut self, units: u64, may_overdraw: bool, rule: &Rule, proxies: u64, now: Now) {
        let shared = Period::Every { us: rule.period.us().saturating_mul(proxies) };
        let (rule, now_us) = (
            Rule { period: if rule.algorithm.is_bucket() { shared } else { rule.period }, ..*rule },
            now.for_rule(rule),
        );
        let arrears = self
            .arrears
            .get_or_insert_with(|| Box::new(Arrears { counter: Counter::new(&rule, now_us), rule, may_overdraw }));
        arrears.counter.apply(spend(units, may_overdraw), &rule, 0, now_us);
        arrears.rule = rule;
        arrears.may_overdraw |= may_overdraw;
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
        self.arrears.take_if(|arrears| arrears.counter.expiry_us() <= now.for_rule(&arrears.rule));
        if self.banned_until_us <= now.monotonic_us {
            self.banned_until_us = 0;
        }
        let is_due = now.monotonic_us >= self.slots_due_us;
        if is_due {
            self.slots_due_us = now.monotonic_us + SLOT_RENEWAL_US;
            self.slots_changed = self.slots > 0;
        }
        is_due && self.slots > 0
    }

    /// When [`Self::expire`] has something to do; 0 stands for never.
    pub fn timers_us(&self, now: Now) -> [u64; 3] {
        let left_us = |arrears: &Arrears| arrears.counter.expiry_us().saturating_sub(now.for_rule(&arrears.rule));
        let arrears_us = self.arrears.as_deref().map_or(0, |arrears| now.monotonic_us.saturating_add(left_us(arrears)));
        [arrears_us, self.banned_until_us, if self.slots > 0 || self.slots_changed { self.slots_due_us } else { 0 }]
    }

    /// Moves the writes that must happen at most once into `steps`.
    pub fn drain_writes(&mut self, steps: &mut Vec<(Rule, Step)>, rule: &Rule, now: Now) {
        steps.extend(self.writes.drain(..self.writes.len().min(MAX_WRITES)));
        if let Some(arrears) = self.arrears.take() {
            steps.push((*rule, spend(arrears.counter.spent(now.for_rule(rule)), arrears.may_overdraw)));
        }
        if let us @ 1.. = std::mem::take(&mut self.banned_until_us).saturating_sub(now.monotonic_us) {
            steps.push((*rule, Step::Ban { us }));
        }
    }
}

fn spend(units: u64, may_overdraw: bool) -> Step {
    if may_overdraw { Step::Overdraw { units } } else { Step::Record { units } }
}
