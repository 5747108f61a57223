//! Speaking to Redis: the protocol, the scripts, and the adapter that lets an HTTP call carry them.

mod adapter;
mod resp;
mod script;

pub use adapter::{Adapter, AdapterError, COMMANDS_HEADER};
pub use resp::{Reply, replies};
pub use script::{Answer, Commands, Failure, ROSTER_TAGS, Scripts, counter_key, decode_counter, encode_counter};

/// The most commands in one call.
pub const MAX_COMMANDS: usize = 256;

#[cfg(test)]
mod tests;
