//! What fallback has admitted under one counter, and the store has yet to hear.
//!
//! It runs out as it would have in the store, so a long outage does not end in a debt for
//! allowance that has long since come back.

use super::store_clock::StoreClock;
use crate::algorithm::{Counter, Period, Rule, Step};
use crate::table::Now;

pub struct OutageUsage {
    counter: Counter,
    /// The limit's rule, except that a bucket may refill more slowly.
    rule: Rule,
    /// Whether a final cost is among it. Nothing else may put a client in debt.
    may_overdraw: bool,
    /// The monotonic time by which all of it has run out.
    pub expiry_us: u64,
}

impl OutageUsage {
    pub fn new(rule: &Rule, clock: &StoreClock, now: Now) -> Self {
        Self { counter: Counter::new(rule, read(rule, clock, now)), rule: *rule, may_overdraw: false, expiry_us: 0 }
    }

    /// A bucket's refill is split among `sharers` proxies, and this one counts on only its part.
    pub fn add(&mut self, units: u64, may_overdraw: bool, rule: &Rule, sharers: u64, clock: &StoreClock, now: Now) {
        self.rule = *rule;
        if rule.algorithm.is_bucket() {
            self.rule.period = Period::Every { us: rule.period.us().saturating_mul(sharers) };
        }
        let now_us = read(rule, clock, now);
        let step = if may_overdraw { Step::Overdraw { units } } else { Step::Record { units } };
        self.counter.apply(step, &self.rule, 0, now_us);
        self.may_overdraw |= may_overdraw;
        self.expiry_us = now.monotonic_us.saturating_add(self.counter.expiry_us().saturating_sub(now_us));
    }

    /// The steps that add what is left of it to the store's counter. As many units as `in_doubt`
    /// has are left out, and taken off that, because the store may have counted them already.
    pub fn into_steps(mut self, in_doubt: &mut u64, clock: &StoreClock, now: Now) -> Vec<Step> {
        let now_us = read(&self.rule, clock, now);
        self.counter.advance(&self.rule, now_us);
        self.counter.shift(clock.store_us(now.monotonic_us).cast_signed() - now_us.cast_signed());
        let mut steps = Vec::new();
        for (units, mark) in self.counter.charges(clock.store_us(now.monotonic_us)) {
            let counted = units.min(*in_doubt);
            *in_doubt -= counted;
            if units > counted {
                steps.push(Step::Backdate { units: units - counted, mark, may_overdraw: self.may_overdraw });
            }
        }
        steps
    }
}

/// Windows run on the store's clock, as far as that is known, so that they end when the store's do.
/// Everything else runs on the monotonic clock, which a better estimate does not move.
fn read(rule: &Rule, clock: &StoreClock, now: Now) -> u64 {
    if rule.algorithm.is_aligned() { clock.store_us(now.monotonic_us) } else { now.monotonic_us }
}
