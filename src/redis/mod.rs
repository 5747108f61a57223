//! Speaking to Redis: the protocol, the scripts, and the adapter that lets an HTTP call carry them.

mod adapter;
mod answer;
mod commands;
mod format;
mod resp;

pub use adapter::{Adapter, AdapterError, COMMANDS_HEADER};
pub use answer::{CallError, read_error};
pub use commands::{Commands, Encoder, Expected};
pub use format::{decode_counter, encode_counter};
pub use resp::{Reply, replies};

#[cfg(test)]
mod tests;
