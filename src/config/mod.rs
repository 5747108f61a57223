//! The config: from bytes, to the document that users write, to the policy that the limiter runs.

mod compile;
mod decode;
mod document;
mod error;
mod limit;
mod matches;
mod policy;
mod scalar;
#[cfg(feature = "schema")]
mod schema;
mod terms;

use serde_json::Value;

pub use decode::{Unique, decode};
pub use error::{ConfigError, Field, Segment};
pub use policy::{
    Amount, FinalCost, Limit, OnStoreFailure, Override, Policy, QuotaHeaders, Response, Store, Terms, UNLIMITED,
};
pub use scalar::parse_rate;
#[cfg(feature = "schema")]
pub use schema::json_schema;

pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 12;
pub const MAX_KEYS: u64 = 100_000_000;
pub const MAX_LIMITS: usize = 5_000;
pub const MAX_OVERRIDES: usize = 100_000;
pub const MAX_ATTRIBUTES: usize = 64;
pub const MAX_QUEUE: u64 = 100_000;
pub const MAX_LOG: u64 = 1_000;

/// The Redis adapter needs a VM of its own. In the filter's, Envoy would call the adapter while the
/// filter is still on the stack, and replies would reach the wrong context.
pub const ADAPTER_VM_ID: &str = "dripgate-redis";

/// The two things that the module can be.
#[derive(Debug)]
pub enum Config {
    Filter(Box<Policy>),
    RedisAdapter,
}

impl Config {
    /// Takes JSON, or a binary `google.protobuf.Struct`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::from_value(decode(bytes)?)
    }

    pub fn from_value(value: Value) -> Result<Self, ConfigError> {
        let value = decode::tidy(value, &Field::default())?;
        let compiled = document::Document::read(&value).and_then(compile::compile);
        compiled.map_err(|error| error.with_value_from(&value))
    }

    pub fn check_vm_id(&self, vm_id: &str) -> Result<(), ConfigError> {
        match (self, vm_id == ADAPTER_VM_ID) {
            (Self::RedisAdapter, false) => Err(Field::default()
                .key("redis_adapter")
                .error(format!("the adapter needs a VM of its own; set vm_config.vm_id to {ADAPTER_VM_ID}"))),
            (Self::Filter(_), true) => Err(Field::default().error(format!(
                "vm_id {ADAPTER_VM_ID} is for the Redis adapter alone; give the HTTP filter another, or none"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
