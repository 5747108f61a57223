//! Finds the Dripgate configs in a file: bare, or inside one for Envoy, Istio or Envoy Gateway.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use dripgate::config::{self, Config, ConfigError, Field, Policy};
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
            search(value, &mut Field::default(), &mut |field, value, vm_id| {
                found.push(Found { document, field, value, vm_id })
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
        let checked = config
            .and_then(|config| found.vm_id.as_ref().map_or(Ok(()), |vm_id| config.check_vm_id(vm_id)).map(|()| config));
        checked.map_err(|error| anyhow!(self.locate(found, &error)))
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

fn search(value: &Value, field: &mut Field, found: &mut dyn FnMut(Field, Result<Value, ConfigError>, Option<String>)) {
    if let Some((within, config, vm_id)) = plugin_config(value) {
        return found(within.iter().fold(field.clone(), |field, key| field.key(key)), config, vm_id);
    }
    let keys = value.as_object().into_iter().flatten().map(|(key, child)| (config::Segment::Key(key.clone()), child));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(at, child)| (config::Segment::Index(at), child));
    for (segment, child) in keys.chain(items).filter(|(_, child)| child.is_object() || child.is_array()) {
        field.0.push(segment);
        search(child, field, found);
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
    let config = match within.iter().fold(plugin, |value, key| &value[key]) {
        Value::String(json) => config::decode(json.as_bytes()),
        other => Ok(other.clone()),
    };
    let is_named =
        fields.iter().any(|(key, value)| key != within[0] && value.to_string().to_lowercase().contains("dripgate"));
    let looks_ours = config.as_ref().is_ok_and(|config| config.get("limits").or(config.get("redis_adapter")).is_some());
    let vm_id = vm.map(|vm| vm.get("vm_id").or(vm.get("vmId")).and_then(Value::as_str).unwrap_or_default().to_owned());
    (is_named || looks_ours).then_some((within, config, vm_id))
}
