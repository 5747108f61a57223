//! The simulated world keeps its own time as plain microseconds on the store's clock.

use dripgate_core::time::{CounterTime, Duration};

pub const MILLISECOND_US: u64 = Duration::MILLISECOND.as_micros();
pub const SECOND_US: u64 = Duration::SECOND.as_micros();
pub const DAY_US: u64 = Duration::DAY.as_micros();

/// Gives a time of the world to one of the store's counters.
pub fn counter_time(us: u64) -> CounterTime {
    CounterTime::from_micros(us)
}
