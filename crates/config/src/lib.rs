//! From the bytes of a config, to the document that users write, to the policy that a limiter runs.
//!
//! `decode.rs` makes JSON of the bytes, `document.rs` reads that into typed fields, and `top_level.rs`
//! checks and compiles them. A [`ConfigError`] names the field, its value and what to write instead.

// A panic would take a proxy's worker down, with every request on it.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod choice;
mod client_ip;
mod config;
mod cost;
mod decode;
mod document;
mod error;
mod identity;
mod limit;
mod list;
mod matches;
mod operator;
mod response;
mod scalar;
#[cfg(feature = "schema")]
mod schema;
mod secret;
mod terms;
mod text;
mod top_level;

pub use config::Config;
pub use decode::{MAX_BYTES, UniqueKeys, decode};
pub use error::{ConfigError, Field, Segment};
#[cfg(feature = "schema")]
pub use schema::json_schema;

#[cfg(test)]
mod tests;
