//! What fallback has admitted under one counter, and the store has yet to hear.
//!
//! It runs out as it would have in the store, so a long outage does not end in a debt for
//! allowance that has long since come back.

use super::store_clock::StoreClock;
use crate::algorithm::{Counter, Holder, Period, Rule, Step};
use crate::time::{CounterTime, Instant, Now};

pub struct OutageUsage {
    counter: Counter,
    /// This is the limit's rule, except that a bucket may refill more slowly.
    rule: Rule,
    /// A final cost is among the usage. Nothing else may put a client in debt.
    may_overdraw: bool,
    /// By then all of it has run out.
    pub expiry: Instant,
}

impl OutageUsage {
    pub fn new(rule: &Rule, clock: &StoreClock, now: Now) -> Self {
        let counter = Counter::new(rule, usage_time(rule, clock, now));
        Self {
            counter,
            rule: *rule,
            may_overdraw: false,
            expiry: now.monotonic,
        }
    }

    /// A bucket's refill is split among `sharers` proxies, and this one counts on only its part.
    pub fn add(
        &mut self,
        units: u64,
        may_overdraw: bool,
        rule: &Rule,
        sharers: u64,
        clock: &StoreClock,
        now: Now,
    ) {
        self.rule = *rule;
        if rule.algorithm.is_bucket() {
            self.rule.period = Period::Every(rule.period.length() * sharers);
        }
        let time = usage_time(rule, clock, now);
        let step = if may_overdraw {
            Step::Overdraw { units }
        } else {
            Step::Record { units }
        };
        self.counter.apply(step, &self.rule, Holder::NOBODY, time);
        self.may_overdraw |= may_overdraw;
        self.expiry = now.monotonic + self.counter.time_to_live(time);
    }

    /// Returns the steps that add what is left of it to the store's counter. As many units as
    /// `in_doubt` has are left out, and taken off that, because the store may have counted them already.
    pub fn into_steps(mut self, in_doubt: &mut u64, clock: &StoreClock, now: Now) -> Vec<Step> {
        let time = usage_time(&self.rule, clock, now);
        let store_time = clock.at(now.monotonic).for_counter();
        self.counter.advance(&self.rule, time);
        self.counter.change_clock(time, store_time);
        let mut steps = Vec::new();
        for (units, charge) in self.counter.charges(store_time) {
            let counted = units.min(*in_doubt);
            *in_doubt -= counted;
            if units > counted {
                steps.push(Step::Backdate {
                    units: units - counted,
                    charge,
                    may_overdraw: self.may_overdraw,
                });
            }
        }
        steps
    }
}

/// Windows run on the store's clock, as far as that is known, so that they end when the store's do.
/// Everything else runs on the monotonic clock, which a better estimate does not move.
fn usage_time(rule: &Rule, clock: &StoreClock, now: Now) -> CounterTime {
    if rule.algorithm.is_window() {
        clock.at(now.monotonic).for_counter()
    } else {
        now.monotonic.for_counter()
    }
}
