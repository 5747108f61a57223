//! What a worker asks of the store and what it is told, as plain values.
//!
//! `fleet` decides what to ask, and `redis` turns that into commands and their replies into answers.

mod answer;
mod names;
mod request;

pub use answer::{Answer, Failure};
pub use names::{MEMBER_COPIES, counter_key, secret_key, slot, tagged_key};
pub use request::{Batch, Change, Heartbeat, Request, Route};

use crate::algorithm::SECOND_US;

/// The most counters in one call.
pub const MAX_COUNTERS: usize = 256;

/// How much longer than `store.timeout` a call lives, so that a late reply still tells what was charged.
pub const CALL_GRACE_US: u64 = 5 * SECOND_US;
