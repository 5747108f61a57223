//! Dripgate's rate limiter, with no host: it does no I/O and reads no clock of its own.
//!
//! A program gives a [`limiter::Limiter`] a compiled policy and a [`host::Host`], tells it of
//! requests, and carries out its decisions. To follow a request, start at
//! [`limiter::Limiter::on_request`].
//!
//! Each module uses only those that stand before it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | [`hex`] | It writes digests as text. |
//! | `headers` | It lets the core change the headers of a request or a response. |
//! | [`time`] | It has durations, and a type of instant for each clock. |
//! | [`algorithm`] | It has the algorithms, as pure steps on a counter. |
//! | [`request`] | It reads a request's attributes, matches them and makes keys of them. |
//! | [`policy`] | It holds the limits, and finds which apply to a request with which numbers. |
//! | [`body`] | It finds fields and usage in bodies, as they pass. |
//! | [`store`] | It has what a fleet asks of its store and is told, as plain values. |
//! | [`host`] | It names what a program must supply: clock, counters, metrics, process state. |
//! | [`memory`] | It supplies all of that in plain memory, for replays and tests. |
//! | `counting` | It defines a charge and its outcome, and keeps a worker's concurrency slots. |
//! | `local` | It counts in the host's own counters. |
//! | [`fleet`] | It counts in the store that a fleet shares. |
//! | [`operator`] | It ranks clients, blocks them and grants them rates, and answers for its own paths. |
//! | [`limiter`] | It takes each request through its charges, from its headers to its end. |
//! | [`response`] | It turns a decision into a status, headers, a body and a log entry. |

// A panic would take a proxy's worker down, with every request on it.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

pub mod algorithm;
pub mod body;
mod counting;
pub mod fleet;
mod headers;
pub mod hex;
pub mod host;
pub mod limiter;
mod local;
pub mod memory;
pub mod operator;
pub mod policy;
pub mod request;
pub mod response;
pub mod store;
pub mod time;
