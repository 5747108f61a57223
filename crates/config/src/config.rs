//! A config that has been checked and compiled.

use dripgate_core::policy::Policy;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode::{decode, tidy};
use crate::document::Document;
use crate::error::{ConfigError, Field};
use crate::secret::Environment;
use crate::top_level;

/// The Redis adapter needs a VM of its own. In the filter's, Envoy would call the adapter while the
/// filter is still on the stack, and replies would reach the wrong context.
const ADAPTER_VM_ID: &str = "dripgate-redis";

/// A config makes the module one of these two things.
#[derive(Debug, Deserialize, Serialize)]
pub enum Config {
    Filter {
        policy: Box<Policy>,
        /// These name top-level settings that no limit uses at present.
        warnings: Vec<ConfigError>,
    },
    RedisAdapter,
}

impl Config {
    /// Takes JSON, or a binary `google.protobuf.Struct`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::from_value(decode(bytes)?)
    }

    pub fn from_value(value: Value) -> Result<Self, ConfigError> {
        Self::in_environment(value, &|name| std::env::var(name).ok())
    }

    /// Takes each `{env: NAME}` from `environment`, in place of this process's own.
    pub fn in_environment(value: Value, environment: Environment) -> Result<Self, ConfigError> {
        let value = tidy(value, &Field::ROOT)?;
        Self::compile(&value, environment).map_err(|error| error.with_value_from(&value))
    }

    fn compile(value: &Value, environment: Environment) -> Result<Self, ConfigError> {
        let document = Document::read(value)?;
        if document.redis_adapter.is_some() {
            let has_other_fields = value.as_object().is_some_and(|fields| fields.len() > 1);
            Field::ROOT.refuse_if(
                has_other_fields,
                "redis_adapter",
                "stands alone in the network filter's config; \
                 move the other fields to the HTTP filter's",
            )?;
            return Ok(Self::RedisAdapter);
        }
        let policy = top_level::compile(&document, environment)?;
        Ok(Self::Filter {
            warnings: top_level::unused_settings(&document, &policy),
            policy: Box::new(policy),
        })
    }

    /// Returns the policy, unless this is the adapter's config.
    pub fn into_policy(self) -> Option<Policy> {
        match self {
            Self::Filter { policy, .. } => Some(*policy),
            Self::RedisAdapter => None,
        }
    }

    pub fn check_vm_id(&self, vm_id: &str) -> Result<(), ConfigError> {
        match (self, vm_id == ADAPTER_VM_ID) {
            (Self::RedisAdapter, false) => Err(Field::ROOT.key("redis_adapter").error(format!(
                "the adapter needs a VM of its own; set vm_config.vm_id to {ADAPTER_VM_ID}"
            ))),
            (Self::Filter { .. }, true) => Err(Field::ROOT.error(format!(
                "vm_id {ADAPTER_VM_ID} is for the Redis adapter alone; \
                 give the HTTP filter another, or none"
            ))),
            _ => Ok(()),
        }
    }
}
