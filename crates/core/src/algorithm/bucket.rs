//! The meter of token and leaky buckets, from which spent units drain at a constant rate.

use super::capacity::Capacity;
use super::encoding::{Load, Save};
use super::rule::Rule;
use super::step::ChargeId;
use super::wide::{divide, divide_up, multiply};
use crate::time::{CounterTime, Duration};

/// The state is the moment at which the bucket is full again. So it needs no write as time passes,
/// and a clock that steps back grants nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    full_at: CounterTime,
    /// `full_at` lost this many `count`ths of a microsecond to rounding. Keeping them prevents drift.
    remainder: u64,
    count: u64,
    period: Duration,
    /// It was last full in this second, so refilling has already repaid any older charge.
    last_full: CounterTime,
    pub capacity: Capacity,
}

impl Bucket {
    pub fn new(rule: &Rule, now: CounterTime) -> Self {
        Self {
            full_at: now,
            remainder: 0,
            count: rule.count,
            period: rule.period.length(),
            last_full: now.round_down(Duration::SECOND),
            capacity: Capacity::new(rule),
        }
    }

    /// The level is the spent units times the period's microseconds, which keeps it a whole number.
    fn level(&self, now: CounterTime) -> u128 {
        if self.full_at < now {
            return 0;
        }
        multiply(self.full_at.since(now).as_micros(), self.count) + u128::from(self.remainder)
    }

    fn set_level(&mut self, level: u128, now: CounterTime) {
        let (micros, remainder) = divide(level, self.count);
        self.full_at = now + Duration::from_micros(micros);
        self.remainder = remainder;
    }

    fn level_of(&self, units: u64) -> u128 {
        multiply(units, self.period.as_micros())
    }

    pub fn advance(&mut self, rule: &Rule, now: CounterTime) {
        if self.level(now) == 0 {
            *self = Self::new(rule, now);
        } else if self.count != rule.count
            || self.period != rule.period.length()
            || self.capacity.units != rule.capacity
        {
            self.change_rule(rule, now);
        }
    }

    /// Whole units carry over as they are, and the refilled part of the last one is rescaled.
    fn change_rule(&mut self, rule: &Rule, now: CounterTime) {
        let spent = self.spent(now);
        let refilled = self.level_of(spent).saturating_sub(self.level(now));
        let refilled = refilled * u128::from(rule.period.length().as_micros())
            / u128::from(self.period.as_micros());
        let spent = self.capacity.resize(spent, rule);
        self.count = rule.count;
        self.period = rule.period.length();
        self.set_level(self.level_of(spent).saturating_sub(refilled), now);
    }

    pub fn spent(&self, now: CounterTime) -> u64 {
        divide_up(self.level(now), self.period.as_micros())
    }

    pub fn add(&mut self, units: u64, now: CounterTime) {
        self.set_level(self.level(now) + self.level_of(units), now);
    }

    pub fn refund(&mut self, units: u64, ChargeId(charged_at): ChargeId, now: CounterTime) {
        if charged_at >= self.last_full {
            self.set_level(self.level(now).saturating_sub(self.level_of(units)), now);
        }
    }

    /// Returns the whole units that refill in this long.
    pub fn refill(&self, duration: Duration) -> u64 {
        let (units, _) = divide(
            multiply(duration.as_micros(), self.count),
            self.period.as_micros(),
        );
        units
    }

    pub fn wait(&self, spent: u64, now: CounterTime) -> Duration {
        let excess = self.level(now).saturating_sub(self.level_of(spent));
        Duration::from_micros(divide_up(excess, self.count))
    }

    pub fn expiry(&self) -> CounterTime {
        self.full_at + Duration::from_micros(u64::from(self.remainder > 0))
    }

    pub fn times(&mut self) -> [&mut CounterTime; 2] {
        [&mut self.full_at, &mut self.last_full]
    }

    pub fn save(&self, out: &mut impl Save) {
        out.time(self.full_at);
        out.number(self.remainder);
        out.number(self.count);
        out.duration(self.period);
        out.earlier_second(self.last_full);
        self.capacity.save(out);
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        Some(Self {
            full_at: from.time()?,
            remainder: from.number()?,
            count: from.divisor()?,
            period: from.period()?,
            last_full: from.earlier_second()?,
            capacity: Capacity::load(from)?,
        })
    }
}
