//! Durations, and instants that name their clock, so that two clocks cannot be mixed by mistake.
//!
//! Everything is in whole microseconds. Arithmetic saturates, because a panic is never an option.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct Duration(u64);

impl Duration {
    pub const ZERO: Self = Self(0);
    pub const MILLISECOND: Self = Self::from_millis(1);
    pub const SECOND: Self = Self::from_secs(1);
    pub const MINUTE: Self = Self::from_secs(60);
    pub const HOUR: Self = Self::from_secs(3_600);
    pub const DAY: Self = Self::from_days(1);
    pub const WEEK: Self = Self::from_days(7);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000)
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1_000_000)
    }

    pub const fn from_days(days: u64) -> Self {
        Self::from_secs(days * 86_400)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    pub const fn as_millis(self) -> u64 {
        self.0 / Self::MILLISECOND.0
    }

    pub const fn as_secs(self) -> u64 {
        self.0 / Self::SECOND.0
    }

    pub const fn millis_rounded_up(self) -> u64 {
        self.0.div_ceil(Self::MILLISECOND.0)
    }

    pub const fn secs_rounded_up(self) -> u64 {
        self.0.div_ceil(Self::SECOND.0)
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub const fn is_multiple_of(self, unit: Self) -> bool {
        self.0.is_multiple_of(unit.0)
    }
}

impl Add for Duration {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Duration {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Duration {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Div<u64> for Duration {
    type Output = Self;

    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_micros(duration.0)
    }
}

/// These types only name the clocks.
pub mod clock {
    macro_rules! clocks {
        ($($name:ident),*) => {
            $(#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
            pub struct $name;)*
        };
    }

    clocks!(Monotonic, Unix, Store, Counter, Wait);
}

/// An instant is on the monotonic clock, which all the workers of one process share.
pub type Instant = Time<clock::Monotonic>;

/// This is the process's wall clock, to which windows are aligned.
pub type UnixTime = Time<clock::Unix>;

/// This is the wall clock of a fleet's store, which may differ from the process's own.
pub type StoreTime = Time<clock::Store>;

/// A counter runs on one of those three clocks, and the algorithms need not know which.
pub type CounterTime = Time<clock::Counter>;

/// This clock counts only the time that a worker spends waiting for the store.
pub type WaitTime = Time<clock::Wait>;

/// A reading of the clock `C` is the time since that clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time<C>(u64, PhantomData<C>);

impl<C> Time<C> {
    pub const ORIGIN: Self = Self::from_micros(0);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros, PhantomData)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Returns zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }

    pub fn round_down(self, unit: Duration) -> Self {
        Self::from_micros(self.0 - self.0 % unit.0)
    }

    /// Gives this reading to a counter that runs on this clock.
    pub const fn for_counter(self) -> CounterTime {
        Time::from_micros(self.0)
    }
}

impl<C> Add<Duration> for Time<C> {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(duration.0))
    }
}

impl<C> Sub<Duration> for Time<C> {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(duration.0))
    }
}

/// An offset says how much more the clock `To` reads than the clock `From`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset<From, To>(i64, PhantomData<(From, To)>);

impl<From, To> Offset<From, To> {
    /// Takes two readings of the same moment.
    pub fn between(from: Time<From>, to: Time<To>) -> Self {
        Self::from_micros(to.0.wrapping_sub(from.0).cast_signed())
    }

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros, PhantomData)
    }

    pub const fn as_micros(self) -> i64 {
        self.0
    }

    pub fn convert(self, time: Time<From>) -> Time<To> {
        Time::from_micros(time.0.saturating_add_signed(self.0))
    }
}

/// This is one moment, on both of the process's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Instant,
    /// The host sees to it that this never steps back, so that no window opens twice.
    pub unix: UnixTime,
}

/// Returns the earliest of the times that are set.
pub fn earliest<T: Ord, const N: usize>(times: [Option<T>; N]) -> Option<T> {
    times.into_iter().flatten().min()
}
