//! What the algorithms have in common: units are added, handed back, and run out with time.

use super::bucket::Bucket;
use super::saved::positive;
use super::set::Set;
use super::window::Window;
use super::{Algorithm, Load, Rule, SECOND_US, Save};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Meter {
    Bucket(Bucket),
    Window(Window),
    Log(Set),
    Slots(Set),
}

impl Algorithm {
    /// The number that names its kind of meter in a store.
    pub fn kind(self) -> u64 {
        match self {
            Self::TokenBucket | Self::LeakyBucket => 1,
            Self::FixedWindow => 2,
            Self::SlidingCounter => 3,
            Self::SlidingLog => 4,
            Self::Concurrency => 5,
        }
    }
}

impl Meter {
    pub fn new(rule: &Rule, now_us: u64) -> Self {
        match rule.algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => Self::Bucket(Bucket::new(rule, now_us)),
            Algorithm::FixedWindow => Self::Window(Window::new(false, rule, now_us)),
            Algorithm::SlidingCounter => Self::Window(Window::new(true, rule, now_us)),
            Algorithm::SlidingLog => Self::Log(Set::new(rule)),
            Algorithm::Concurrency => Self::Slots(Set::new(rule)),
        }
    }

    pub fn kind(&self) -> u64 {
        let algorithm = match self {
            Self::Bucket(_) => Algorithm::TokenBucket,
            Self::Window(window) if window.sliding => Algorithm::SlidingCounter,
            Self::Window(_) => Algorithm::FixedWindow,
            Self::Log(_) => Algorithm::SlidingLog,
            Self::Slots(_) => Algorithm::Concurrency,
        };
        algorithm.kind()
    }

    pub fn load(kind: u64, from: &mut impl Load) -> Option<Self> {
        match kind {
            1 => Bucket::load(from).map(Self::Bucket),
            2 | 3 => Window::load(kind == 3, from).map(Self::Window),
            4 => Set::load(from).map(Self::Log),
            5 => Set::load(from).map(Self::Slots),
            _ => None,
        }
    }

    pub fn save(&self, out: &mut impl Save) {
        match self {
            Self::Bucket(bucket) => bucket.save(out),
            Self::Window(window) => window.save(out),
            Self::Log(set) | Self::Slots(set) => set.save(out),
        }
    }

    /// Brings it to this time and under this rule's numbers. Every change starts with this.
    pub fn advance(&mut self, rule: &Rule, now_us: u64) {
        match self {
            Self::Bucket(bucket) => bucket.advance(rule, now_us),
            Self::Window(window) => window.advance(rule, now_us),
            Self::Log(set) | Self::Slots(set) => set.advance(rule, now_us),
        }
    }

    pub fn capacity(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.capacity.units,
            Self::Window(window) => window.capacity.units,
            Self::Log(set) | Self::Slots(set) => set.capacity,
        }
    }

    /// Rounded up to whole units.
    pub fn spent(&self, now_us: u64) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.spent(now_us),
            Self::Window(window) => window.spent(now_us),
            Self::Log(set) | Self::Slots(set) => set.spent(now_us),
        }
    }

    /// Adds without a check.
    pub fn add(&mut self, units: u64, rule: &Rule, holder: u64, now_us: u64) {
        match self {
            Self::Bucket(bucket) => bucket.add(units, now_us),
            Self::Window(window) => window.add(units),
            Self::Log(set) => set.log(units, now_us + rule.period.us(), rule.period.us(), now_us),
            Self::Slots(set) => set.hold(holder, now_us + rule.period.us(), |held| held + units),
        }
    }

    /// How a refund finds the units that are added now.
    pub fn mark(&self, rule: &Rule, now_us: u64) -> u64 {
        match self {
            Self::Bucket(_) => now_us,
            Self::Window(window) => window.end_us,
            Self::Log(_) | Self::Slots(_) => now_us + rule.period.us(),
        }
    }

    /// Adds as much of `units` as fits under `bound`.
    pub fn add_up_to(&mut self, units: u64, bound: u64, rule: &Rule, holder: u64, now_us: u64) {
        self.add(units.min(bound.saturating_sub(self.spent(now_us))), rule, holder, now_us);
    }

    /// Adds what would be left of `units` had they been added with this mark, as far as it fits under `bound`.
    pub fn backdate(&mut self, units: u64, mark: u64, bound: u64, rule: &Rule, now_us: u64) {
        let room = bound.saturating_sub(self.spent(now_us));
        match self {
            Self::Bucket(bucket) => {
                let refilled = bucket.refill(now_us.saturating_sub(mark));
                bucket.add(units.saturating_sub(refilled).min(room), now_us);
            }
            Self::Window(window) if mark >= window.end_us => window.add(units.min(room)),
            Self::Window(window) => window.add_to_previous(units, mark),
            Self::Log(set) if mark > now_us => {
                let period_us = rule.period.us();
                set.log(units.min(room), mark.min(now_us + period_us), period_us, now_us);
            }
            Self::Log(_) | Self::Slots(_) => {}
        }
    }

    pub fn charges(&self, now_us: u64) -> Vec<(u64, u64)> {
        match self {
            Self::Bucket(bucket) => vec![(bucket.spent(now_us), now_us)],
            Self::Window(window) => window.charges().into(),
            Self::Log(set) | Self::Slots(set) => set.charges().collect(),
        }
    }

    pub fn refund(&mut self, units: u64, mark: u64, now_us: u64) {
        match self {
            Self::Bucket(bucket) => bucket.refund(units, mark, now_us),
            Self::Window(window) => window.refund(units, mark),
            Self::Log(set) => set.refund(units, mark),
            // A holder gives slots back by stating its new total.
            Self::Slots(_) => {}
        }
    }

    /// How long until at most `spent` units are spent.
    pub fn wait_us(&self, spent: u64, rule: &Rule, now_us: u64) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.wait_us(spent, now_us),
            Self::Window(window) => window.wait_us(spent, rule, now_us),
            Self::Log(set) => set.wait_us(spent, now_us),
            // Nobody knows when a request will end; a second is a fair guess.
            Self::Slots(set) => u64::from(set.spent(now_us) > spent) * SECOND_US,
        }
    }

    /// From this time on it equals a fresh meter.
    pub fn expiry_us(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.expiry_us(),
            Self::Window(window) => window.expiry_us(),
            Self::Log(set) | Self::Slots(set) => set.expiry_us(),
        }
    }

    pub fn shift(&mut self, by_us: i64) {
        let shift = |time_us: &mut u64| *time_us = time_us.saturating_add_signed(by_us);
        match self {
            Self::Bucket(bucket) => bucket.times().into_iter().for_each(shift),
            Self::Window(window) => shift(&mut window.end_us),
            Self::Log(set) | Self::Slots(set) => set.times().for_each(shift),
        }
    }
}

/// The capacity under which a meter was last written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capacity {
    pub units: u64,
    /// Spent units that a smaller capacity cut off. A larger one brings them back, so a client
    /// that switches between two plans gains nothing by it.
    pub hidden: u64,
}

impl Capacity {
    pub fn new(rule: &Rule) -> Self {
        Self { units: rule.capacity, hidden: 0 }
    }

    /// What counts as spent under the rule's capacity. A debt stays a debt.
    pub fn resize(&mut self, spent: u64, rule: &Rule) -> u64 {
        let total = spent + self.hidden;
        let visible = match rule.capacity.checked_sub(self.units) {
            Some(gain) => spent + gain.min(self.hidden),
            None => spent.min(rule.capacity + spent.saturating_sub(self.units)),
        };
        *self = Self { units: rule.capacity, hidden: (total - visible).min(super::MAX_UNITS) };
        visible.min(rule.ceiling())
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.units);
        out.number(self.hidden);
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        Some(Self { units: positive(from.number())?, hidden: from.number()? })
    }
}
