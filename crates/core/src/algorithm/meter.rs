//! What the algorithms have in common: units are added, handed back, and run out with time.

use super::bucket::Bucket;
use super::encoding::{Load, Save};
use super::rule::{Algorithm, Rule};
use super::set::Set;
use super::step::{ChargeId, Holder};
use super::window::Window;
use crate::time::{CounterTime, Duration};

/// These numbers name the kinds of meter in stored formats and in a store's scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeterKind {
    Bucket = 1,
    FixedWindow = 2,
    SlidingWindow = 3,
    Log = 4,
    Slots = 5,
}

impl MeterKind {
    pub const ALL: [Self; 5] = [
        Self::Bucket,
        Self::FixedWindow,
        Self::SlidingWindow,
        Self::Log,
        Self::Slots,
    ];

    pub fn of(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => Self::Bucket,
            Algorithm::FixedWindow => Self::FixedWindow,
            Algorithm::SlidingCounter => Self::SlidingWindow,
            Algorithm::SlidingLog => Self::Log,
            Algorithm::Concurrency => Self::Slots,
        }
    }

    pub(super) fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u64 == number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meter {
    Bucket(Bucket),
    Window(Window),
    Log(Set),
    Slots(Set),
}

impl Meter {
    pub fn new(rule: &Rule, now: CounterTime) -> Self {
        match MeterKind::of(rule.algorithm) {
            MeterKind::Bucket => Self::Bucket(Bucket::new(rule, now)),
            MeterKind::FixedWindow => Self::Window(Window::new(false, rule, now)),
            MeterKind::SlidingWindow => Self::Window(Window::new(true, rule, now)),
            MeterKind::Log => Self::Log(Set::new(rule)),
            MeterKind::Slots => Self::Slots(Set::new(rule)),
        }
    }

    pub fn kind(&self) -> MeterKind {
        match self {
            Self::Bucket(_) => MeterKind::Bucket,
            Self::Window(window) if window.is_sliding => MeterKind::SlidingWindow,
            Self::Window(_) => MeterKind::FixedWindow,
            Self::Log(_) => MeterKind::Log,
            Self::Slots(_) => MeterKind::Slots,
        }
    }

    pub fn load(kind: MeterKind, from: &mut impl Load) -> Option<Self> {
        match kind {
            MeterKind::Bucket => Bucket::load(from).map(Self::Bucket),
            MeterKind::FixedWindow => Window::load(false, from).map(Self::Window),
            MeterKind::SlidingWindow => Window::load(true, from).map(Self::Window),
            MeterKind::Log => Set::load(from).map(Self::Log),
            MeterKind::Slots => Set::load(from).map(Self::Slots),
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
    pub fn advance(&mut self, rule: &Rule, now: CounterTime) {
        match self {
            Self::Bucket(bucket) => bucket.advance(rule, now),
            Self::Window(window) => window.advance(rule, now),
            Self::Log(set) | Self::Slots(set) => set.advance(rule, now),
        }
    }

    pub fn capacity(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.capacity.units,
            Self::Window(window) => window.capacity.units,
            Self::Log(set) | Self::Slots(set) => set.capacity,
        }
    }

    /// Returns the spent units, rounded up.
    pub fn spent(&self, now: CounterTime) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.spent(now),
            Self::Window(window) => window.spent(now),
            Self::Log(set) | Self::Slots(set) => set.spent(now),
        }
    }

    /// Adds the units without checking that they fit.
    pub fn add(&mut self, units: u64, rule: &Rule, holder: Holder, now: CounterTime) {
        let period = rule.period.length();
        match self {
            Self::Bucket(bucket) => bucket.add(units, now),
            Self::Window(window) => window.add(units),
            Self::Log(set) => set.log(units, now + period, period, now),
            Self::Slots(set) => set.add_slots(holder, units, now + period),
        }
    }

    /// Returns the id of a charge that is made now.
    pub fn charge_id(&self, rule: &Rule, now: CounterTime) -> ChargeId {
        ChargeId(match self {
            Self::Bucket(_) => now,
            Self::Window(window) => window.end,
            Self::Log(_) | Self::Slots(_) => now + rule.period.length(),
        })
    }

    /// Adds as many of the units as fit under `bound`.
    pub fn add_up_to(
        &mut self,
        units: u64,
        bound: u64,
        rule: &Rule,
        holder: Holder,
        now: CounterTime,
    ) {
        let room = bound.saturating_sub(self.spent(now));
        self.add(units.min(room), rule, holder, now);
    }

    /// Adds what would be left of the units had they been part of this charge, as far as it fits under `bound`.
    pub fn backdate(
        &mut self,
        units: u64,
        charge: ChargeId,
        bound: u64,
        rule: &Rule,
        now: CounterTime,
    ) {
        let room = bound.saturating_sub(self.spent(now));
        let ChargeId(time) = charge;
        match self {
            Self::Bucket(bucket) => {
                let refilled = bucket.refill(now.since(time));
                bucket.add(units.saturating_sub(refilled).min(room), now);
            }
            Self::Window(window) if time >= window.end => window.add(units.min(room)),
            Self::Window(window) => window.add_to_previous(units, charge),
            Self::Log(set) if time > now => {
                let period = rule.period.length();
                set.log(units.min(room), time.min(now + period), period, now);
            }
            Self::Log(_) | Self::Slots(_) => {}
        }
    }

    pub fn charges(&self, now: CounterTime) -> Vec<(u64, ChargeId)> {
        match self {
            Self::Bucket(bucket) => vec![(bucket.spent(now), ChargeId(now))],
            Self::Window(window) => window.charges().into(),
            Self::Log(set) | Self::Slots(set) => set.charges().collect(),
        }
    }

    pub fn refund(&mut self, units: u64, charge: ChargeId, now: CounterTime) {
        match self {
            Self::Bucket(bucket) => bucket.refund(units, charge, now),
            Self::Window(window) => window.refund(units, charge),
            Self::Log(set) => set.refund(units, charge),
            // A holder gives slots back by stating its new total.
            Self::Slots(_) => {}
        }
    }

    /// Returns how long it is until at most `spent` units are spent.
    pub fn wait(&self, spent: u64, rule: &Rule, now: CounterTime) -> Duration {
        match self {
            Self::Bucket(bucket) => bucket.wait(spent, now),
            Self::Window(window) => window.wait(spent, rule, now),
            Self::Log(set) => set.wait(spent, now),
            // Nobody knows when a request will end, and a second is a fair guess.
            Self::Slots(set) if set.spent(now) > spent => Duration::SECOND,
            Self::Slots(_) => Duration::ZERO,
        }
    }

    /// Returns how long it is until this meter equals a fresh one.
    pub fn time_to_live(&self, now: CounterTime) -> Duration {
        let expiry = match self {
            Self::Bucket(bucket) => Some(bucket.expiry()),
            Self::Window(window) => window.expiry(),
            Self::Log(set) | Self::Slots(set) => set.expiry(),
        };
        expiry.map_or(Duration::ZERO, |expiry| expiry.since(now))
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut CounterTime> {
        let (fixed, set) = match self {
            Self::Bucket(bucket) => (bucket.times().map(Some), None),
            Self::Window(window) => ([Some(&mut window.end), None], None),
            Self::Log(set) | Self::Slots(set) => ([None, None], Some(set)),
        };
        fixed
            .into_iter()
            .flatten()
            .chain(set.into_iter().flat_map(Set::times))
    }
}
