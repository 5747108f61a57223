//! Token and leaky buckets: spent units drain at a constant rate.

use super::meter::Capacity;
use super::saved::positive;
use super::wide::{divide, divide_up, multiply};
use super::{Load, Rule, SECOND_US, Save};

/// The state is the moment at which the bucket is full again, so it needs no write as time passes
/// and a clock that steps back grants nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bucket {
    full_at_us: u64,
    /// What `full_at_us` lost to rounding, in `count`ths of a microsecond: there is no drift.
    rest: u64,
    count: u64,
    period_us: u64,
    /// The second in which it was last full. Refilling has already repaid any charge older than this.
    since_us: u64,
    pub capacity: Capacity,
}

impl Bucket {
    pub fn new(rule: &Rule, now_us: u64) -> Self {
        Self {
            full_at_us: now_us,
            rest: 0,
            count: rule.count,
            period_us: rule.period.us(),
            since_us: now_us - now_us % SECOND_US,
            capacity: Capacity::new(rule),
        }
    }

    /// What is spent, in `period_us`ths of a unit.
    fn level(&self, now_us: u64) -> u128 {
        match self.full_at_us.checked_sub(now_us) {
            Some(left_us) => multiply(left_us, self.count) + u128::from(self.rest),
            None => 0,
        }
    }

    fn set_level(&mut self, level: u128, now_us: u64) {
        let (left_us, rest) = divide(level, self.count);
        (self.full_at_us, self.rest) = (now_us + left_us, rest);
    }

    fn level_of(&self, units: u64) -> u128 {
        multiply(units, self.period_us)
    }

    pub fn advance(&mut self, rule: &Rule, now_us: u64) {
        let level = self.level(now_us);
        if level == 0 {
            *self = Self::new(rule, now_us);
        } else if (self.count, self.period_us, self.capacity.units) != (rule.count, rule.period.us(), rule.capacity) {
            // Whole units carry over as they are; the refilled part of the last one is rescaled.
            let spent = self.spent(now_us);
            let refilled =
                self.level_of(spent).saturating_sub(level) * u128::from(rule.period.us()) / u128::from(self.period_us);
            let spent = self.capacity.resize(spent, rule);
            (self.count, self.period_us) = (rule.count, rule.period.us());
            self.set_level(self.level_of(spent).saturating_sub(refilled), now_us);
        }
    }

    pub fn spent(&self, now_us: u64) -> u64 {
        divide_up(self.level(now_us), self.period_us)
    }

    pub fn add(&mut self, units: u64, now_us: u64) {
        self.set_level(self.level(now_us) + self.level_of(units), now_us);
    }

    pub fn refund(&mut self, units: u64, charged_us: u64, now_us: u64) {
        if charged_us >= self.since_us {
            self.set_level(self.level(now_us).saturating_sub(self.level_of(units)), now_us);
        }
    }

    /// Whole units that refill in this long.
    pub fn refill(&self, duration_us: u64) -> u64 {
        divide(multiply(duration_us, self.count), self.period_us).0
    }

    pub fn wait_us(&self, spent: u64, now_us: u64) -> u64 {
        divide_up(self.level(now_us).saturating_sub(self.level_of(spent)), self.count)
    }

    pub fn expiry_us(&self) -> u64 {
        self.full_at_us + u64::from(self.rest > 0)
    }

    pub fn times(&mut self) -> [&mut u64; 2] {
        [&mut self.full_at_us, &mut self.since_us]
    }

    pub fn save(&self, out: &mut impl Save) {
        out.time(self.full_at_us);
        out.number(self.rest);
        out.number(self.count);
        out.duration(self.period_us);
        out.earlier_second(self.since_us);
        self.capacity.save(out);
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        Some(Self {
            full_at_us: from.time()?,
            rest: from.number()?,
            count: positive(from.number())?,
            period_us: positive(from.duration())?,
            since_us: from.earlier_second()?,
            capacity: Capacity::load(from)?,
        })
    }
}
