//! How a fleet counts in Redis: the commands, the Lua scripts in `lua/`, and the stored format.
//!
//! An [`Encoder`] turns a request to the store into commands. The host carries their bytes to Redis,
//! and [`Expected::read`] turns the replies into answers. This crate does no I/O.

// A panic would take a proxy's worker down, with every request on it.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod answer;
mod commands;
mod errors;
mod format;
mod names;
mod operation;
mod resp;
mod scripts;

pub use answer::{Expected, Shape};
pub use commands::{Commands, Encoder};
pub use errors::read_error;
pub use format::{decode_counter, encode_counter};
pub use names::{secret_key, tagged_key};
pub use resp::{Reply, read_reply, replies};

#[cfg(test)]
mod tests;
