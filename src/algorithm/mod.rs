//! The algorithms, as pure steps on a counter.
//!
//! Six algorithms rest on three kinds of meter: a bucket that drains, a window that rolls and a set
//! whose members expire. `redis/counter.lua` carries out the same steps on the same numbers; the
//! verdict that a client sees is only ever worked out here.

mod bucket;
mod counter;
mod meter;
mod rule;
mod saved;
mod set;
mod step;
mod wide;
mod window;

pub use counter::{Counter, Standing, Verdict};
pub use rule::{Algorithm, Period, Rule};
pub use saved::{Load, Save};
pub use step::Step;

pub const MILLISECOND_US: u64 = 1_000;
pub const SECOND_US: u64 = 1_000_000;
pub const DAY_US: u64 = 86_400 * SECOND_US;

/// The largest count, burst or cost.
pub const MAX_UNITS: u64 = 1_000_000_000_000;
/// How long a concurrency slot outlives its holder's last word.
pub const SLOT_LIFE_US: u64 = 25 * SECOND_US;
/// How often a holder renews its slots: two renewals in a row may fail.
pub const SLOT_RENEWAL_US: u64 = 8 * SECOND_US;

#[cfg(test)]
mod tests;
