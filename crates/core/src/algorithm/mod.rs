//! The algorithms, as pure steps on a counter.
//!
//! A *counter* is one client's state under one limit. Its *meter* records the units that are spent.
//! Six algorithms rest on three families of meter: a bucket that drains, a window that rolls, and a set
//! whose members expire. A *rule* has the numbers that govern a counter, and a *step* changes it.
//!
//! A fleet's store carries out the same steps on the same numbers, in the scripts of the crate
//! `dripgate-redis`. What a client is told is only ever worked out here.

mod bucket;
mod capacity;
mod counter;
mod encoding;
mod meter;
mod period;
mod rule;
mod set;
mod step;
mod wide;
mod window;

pub use counter::{
    Admitted, Counter, EvictionPriority, LEASE_PARTS, LEASE_RETURN_GRACE, Refused, Remaining,
};
pub use encoding::{Load, Save};
pub use meter::MeterKind;
pub use period::Period;
pub use rule::{Algorithm, Ban, BanTrigger, MAX_UNITS, Rule, SLOT_LIFE, SLOT_RENEWAL};
pub use set::MAX_MEMBERS;
pub use step::{ChargeId, Holder, Step, StepCode};
pub use window::DEBT_MARGIN_PARTS;

#[cfg(test)]
mod tests;
