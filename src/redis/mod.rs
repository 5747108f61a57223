//! Speaking to Redis: the protocol, the scripts, and the adapter that lets an HTTP call carry them.

mod adapter;
mod answer;
mod format;
mod resp;
mod script;

pub use adapter::{Adapter, AdapterError, COMMANDS_HEADER};
pub use answer::{Answer, Failure};
pub use format::{counter_key, decode_counter, encode_counter};
pub use resp::{Reply, replies};
pub use script::{Changes, Commands, ROSTER_TAGS, Scripts};

/// The most counters in one call, and so the most commands.
pub const MAX_COUNTERS: usize = 256;

#[cfg(test)]
mod tests;
