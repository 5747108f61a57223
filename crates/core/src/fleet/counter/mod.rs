//! A `RemoteCounter` is one worker's dealings with one counter in the store.
//!
//! It is a state machine (`state.rs`) with at most one change in flight.
//!
//! - In go charges and settlements (`charges.rs`). A charge that arrives while a change is in flight
//!   waits for the next, unless a lease or a remembered refusal answers it.
//! - Out comes a change, when the fleet has room for it in a call (`change.rs`).
//! - In goes the store's answer (`reply.rs`), or the news that time has run out (`timers.rs`).
//!   Either gives the waiting charges their outcomes, through the fleet's context.
//!
//! After each of these the fleet must reschedule the counter. Every change must get one reply.

mod change;
mod charges;
mod reply;
mod state;
mod timers;

pub use state::RemoteCounter;
