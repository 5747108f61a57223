//! Finds the Dripgate configs in a file: bare, or inside one for Envoy, Istio or Envoy Gateway.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use dripgate::config::{self, Config, ConfigError, Field, Policy, Segment};
use serde_json::Value;

use crate::yaml::YamlFile;

/// A document with one of these is somebody else's, which may hold a config.
const HOST_FIELDS: [&str; 8] =
    ["kind", "static_resources", "dynamic_resources", "resources", "admin", "typed_config", "http_filters", "items"];

#[derive(clap::Args)]
pub struct ConfigArguments {
    /// A config in YAML or JSON, bare or inside an Envoy, Istio or Envoy Gateway file
    pub config: PathBuf,
    /// Which config to use, counted from 1, if the file has several
    #[arg(long, value_name = "N")]
    pub pick: Option<usize>,
}

pub struct ConfigFile {
    pub yaml: YamlFile,
    pub found: Vec<Found>,
}

pub struct Found {
    pub document: usize,
    pub field: Field,
    /// As the filter would get it, or why it would not.
    pub value: Result<Value, ConfigError>,
    /// Where the file sets it.
    pub vm_id: Option<String>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (yaml, mut found) = (YamlFile::read(path)?, Vec::new());
        for (document, value) in yaml.documents.iter().enumerate() {
            let before = found.len();
            walk(value, &mut Field::default(), &mut |value, field| {
                let Some((within, value, vm_id)) = plugin_config(value) else {
                    return true;
                };
                found.push(Found {
                    document,
                    field: within.iter().fold(field.clone(), |field, key| field.key(key)),
                    value,
                    vm_id,
                });
                false
            });
            let is_bare = found.len() == before
                && !value.is_null()
                && !HOST_FIELDS.iter().any(|field| value.get(field).is_some());
            found.extend(is_bare.then(|| Found {
                document,
                field: Field::default(),
                value: Ok(value.clone()),
                vm_id: None,
            }));
        }
        ensure!(
            !found.is_empty(),
            "{}: found no Dripgate config: neither `limits` at the top, nor a wasm plugin that has them",
            yaml.name
        );
        Ok(Self { yaml, found })
    }

    pub fn compile(&self, found: &Found) -> Result<Config> {
        let config = found.value.clone().and_then(|value| Config::from_bytes(value.to_string().as_bytes()));
        let config = config.and_then(|config| self.check_quoting(found).map(|()| config));
        let checked = config
            .and_then(|config| found.vm_id.as_ref().map_or(Ok(()), |vm_id| config.check_vm_id(vm_id)).map(|()| config));
        checked.map_err(|error| anyhow!(self.locate(found, &error)))
    }

    /// YAML reads `NO` as false and `1.10` as 1.1, and Envoy and Kubernetes differ on which. In a
    /// match, such a value would never fit.
    fn check_quoting(&self, found: &Found) -> Result<(), ConfigError> {
        let is_match = |segment: &Segment| matches!(segment, Segment::Key(key) if ["match", "unless", "exempt"].contains(&key.to_lowercase().as_str()));
        let mut unquoted = Vec::new();
        if let Ok(config) = &found.value {
            walk(config, &mut Field::default(), &mut |value, field| {
                unquoted.extend(
                    ((value.is_number() || value.is_boolean()) && field.0.iter().any(is_match))
                        .then(|| (field.clone(), value.to_string())),
                );
                true
            });
        }
        let misread = unquoted.into_iter().find_map(|(field, read)| {
            let written = self.yaml.written(found.document, &Field([&found.field.0[..], &field.0].concat()))?;
            (written != read).then(|| field.error(format!("YAML may read {written} as {read}; put it in quotes")))
        });
        misread.map_or(Ok(()), Err)
    }

    /// `FILE:LINE: FIELD = VALUE: MEND`.
    pub fn locate(&self, found: &Found, error: &ConfigError) -> String {
        let field = Field([&found.field.0[..], &error.field.0].concat());
        format!("{}:{}: {error}", self.yaml.name, self.yaml.line(found.document, &field))
    }
}

impl ConfigArguments {
    /// The file's one filter config, compiled and as it was written.
    pub fn load(&self) -> Result<(Policy, Value)> {
        let (file, mut policies) = (ConfigFile::read(&self.config)?, Vec::<(Policy, Value)>::new());
        for found in &file.found {
            if let (Config::Filter(policy), Ok(value)) = (file.compile(found)?, &found.value) {
                policies.push((*policy, value.clone()));
            }
        }
        let (name, count) = (&file.yaml.name, policies.len());
        match self.pick {
            _ if count == 0 => bail!("{name}: found only the Redis adapter's config, which has no limits"),
            None if policies.iter().all(|(_, value)| *value == policies[0].1) => Ok(policies.swap_remove(0)),
            Some(number) if (1..=count).contains(&number) => Ok(policies.swap_remove(number - 1)),
            _ => bail!("{name}: found {count} configs; choose one with --pick, from 1 to {count}"),
        }
    }
}

/// Visits the value, and what is inside each for which `visit` returns true.
pub fn walk(value: &Value, field: &mut Field, visit: &mut dyn FnMut(&Value, &Field) -> bool) {
    if !visit(value, field) {
        return;
    }
    let keys = value.as_object().into_iter().flatten().map(|(key, child)| (Segment::Key(key.clone()), child));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, child)| (Segment::Index(at), child));
    for (segment, child) in keys.chain(items) {
        field.0.push(segment);
        walk(child, field, visit);
        field.0.pop();
    }
}

type PluginConfig = (&'static [&'static str], Result<Value, ConfigError>, Option<String>);

/// If this is a wasm plugin and it is Dripgate: the path to its config, the config, and its `vm_id`.
fn plugin_config(plugin: &Value) -> Option<PluginConfig> {
    let fields = plugin.as_object()?;
    let vm = fields
        .get("vm_config")
        .or(fields.get("vmConfig"))
        .filter(|vm| vm.get("code").is_some() || fields.contains_key("configuration"));
    let within: &[&str] = match vm {
        Some(_) => &["configuration", "value"],
        None if fields.contains_key("url") && !fields.contains_key("type") || fields.contains_key("pluginConfig") => {
            &["pluginConfig"]
        }
        None if fields.get("code").is_some_and(Value::is_object) => &["config"],
        None => return None,
    };
    let is_typed = |name| plugin["configuration"]["@type"].as_str().is_some_and(|url| url.ends_with(name));
    let config = match within.iter().fold(plugin, |value, key| &value[key]) {
        Value::String(_) if is_typed("Struct") => {
            Err(Field::default().error("a Struct takes YAML, not a string; for JSON, use google.protobuf.StringValue"))
        }
        Value::Object(_) if is_typed("StringValue") => {
            Err(Field::default().error("a StringValue takes a string; for YAML, use google.protobuf.Struct"))
        }
        Value::String(json) => config::decode(json.as_bytes()),
        other => Ok(other.clone()),
    };
    let is_named =
        fields.iter().any(|(key, value)| key != within[0] && value.to_string().to_lowercase().contains("dripgate"));
    let looks_ours = config.as_ref().is_ok_and(|config| config.get("limits").or(config.get("redis_adapter")).is_some());
    let vm_id = vm.map(|vm| vm.get("vm_id").or(vm.get("vmId")).and_then(Value::as_str).unwrap_or_default().to_owned());
    (is_named || looks_ours).then_some((within, config, vm_id))
}
