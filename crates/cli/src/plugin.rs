//! A wasm plugin in a file for Envoy, Istio or Envoy Gateway, and whether it is Dripgate.

use dripgate_config::{ConfigError, Field, decode};
use serde_json::Value;

pub struct Plugin {
    /// This is the path from the plugin to its config.
    pub within: &'static [&'static str],
    /// This is its config as the filter would get it, or why it would not.
    pub config: Result<Value, ConfigError>,
    pub vm_id: Option<String>,
    /// This says where its module comes from. Plugins that have the same are the same program.
    pub module: Value,
    /// Its own fields show it to be Dripgate.
    pub is_dripgate: bool,
}

impl Plugin {
    pub fn recognize(plugin: &Value) -> Option<Self> {
        let fields = plugin.as_object()?;
        let vm = fields.get("vm_config").or(fields.get("vmConfig"));
        let vm = vm.filter(|vm| vm.get("code").is_some() || fields.contains_key("configuration"));
        let is_istios = fields.contains_key("url") && !fields.contains_key("type")
            || fields.contains_key("pluginConfig");
        let (within, module): (&[&str], _) = match vm {
            Some(vm) => (&["configuration", "value"], &vm["code"]),
            None if is_istios => (&["pluginConfig"], &plugin["url"]),
            None if plugin["code"].is_object() => (&["config"], &plugin["code"]),
            None => return None,
        };
        let config = config_in(plugin, within);
        let is_named = fields.iter().any(|(key, value)| {
            key != within[0] && value.to_string().to_lowercase().contains("dripgate")
        });
        let has_our_fields = |config: &Value| {
            config
                .get("limits")
                .or(config.get("redis_adapter"))
                .is_some()
                || has_a_limit(config)
        };
        Some(Self {
            within,
            is_dripgate: is_named || config.as_ref().is_ok_and(has_our_fields),
            config,
            vm_id: vm.map(|vm| {
                vm.get("vm_id")
                    .or(vm.get("vmId"))
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            }),
            module: module.clone(),
        })
    }

    pub fn has_module_of(&self, other: &Self) -> bool {
        let is_given = self.module.is_string()
            || self
                .module
                .as_object()
                .is_some_and(|fields| !fields.is_empty());
        is_given && self.module == other.module
    }
}

/// Says whether `limits` holds something with a name, or `limit`, by a slip, something with a name and a rate.
pub fn has_a_limit(config: &Value) -> bool {
    config
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, limits)| {
            let is_limit = |limit: &Value| match key.to_lowercase().as_str() {
                "limits" => limit.get("name").is_some(),
                "limit" => {
                    limit.get("name").is_some() && limit.get("rate").or(limit.get("max")).is_some()
                }
                _ => false,
            };
            is_limit(limits)
                || limits
                    .as_array()
                    .is_some_and(|limits| limits.iter().any(is_limit))
        })
}

fn config_in(plugin: &Value, within: &[&str]) -> Result<Value, ConfigError> {
    let is_typed = |name| {
        plugin["configuration"]["@type"]
            .as_str()
            .is_some_and(|url| url.ends_with(name))
    };
    match within.iter().fold(plugin, |value, key| &value[key]) {
        Value::String(_) if is_typed("Struct") => Err(Field::ROOT
            .error("a Struct takes YAML, not a string; for JSON, use google.protobuf.StringValue")),
        Value::Object(_) if is_typed("StringValue") => {
            Err(Field::ROOT
                .error("a StringValue takes a string; for YAML, use google.protobuf.Struct"))
        }
        Value::String(json) => decode(json.as_bytes()),
        other => Ok(other.clone()),
    }
}
