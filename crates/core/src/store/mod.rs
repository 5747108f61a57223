//! What a worker asks of its fleet's store and what it is told, as plain values.
//!
//! [`crate::fleet`] decides what to ask. The host carries each [`Request`] to the store, and brings
//! back an [`Answer`] or a [`Failure`] for each part of it.

mod answer;
mod names;
mod operation;
mod request;

pub use answer::{Answer, Failure};
pub use names::{cluster_slot, counter_key};
pub use operation::{Measure, Operation, Ranking, Score};
pub use request::{
    Batch, CALL_GRACE, CallId, Change, Heartbeat, MAX_BATCH_COUNTERS, MEMBER_COPIES, Request, Route,
};
