//! Finds the Dripgate configs in a file: bare, or inside one for Envoy, Istio or Envoy Gateway.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use dripgate::config::{Config, ConfigError, Field, Policy, Segment};
use serde_json::Value;

use crate::plugin::{Plugin, has_a_limit};
use crate::yaml::YamlFile;

/// A document with one of these is somebody else's, which may hold a config.
const HOST_FIELDS: [&str; 8] =
    ["kind", "static_resources", "dynamic_resources", "resources", "admin", "typed_config", "http_filters", "items"];

const MAX_MODULE_CHARS: usize = 120;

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
    /// A line for each plugin that is some other program.
    pub skipped: Vec<String>,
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
    /// Gives the file itself, and then each file that a ConfigMap in it holds.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let yaml = YamlFile::read(path)?;
        let embedded = embedded_files(&yaml)?;
        let is_bare = |value: &Value| !value.is_null() && !HOST_FIELDS.iter().any(|field| value.get(field).is_some());
        let mut files = vec![Self::search(yaml, is_bare)];
        // A ConfigMap may hold any program's config, so a bare one must look like Dripgate's.
        files.extend(embedded.into_iter().map(|yaml| Self::search(yaml, has_a_limit)));
        if files.iter().all(|file| file.found.is_empty()) {
            let skipped: String = files.iter().flat_map(|file| &file.skipped).map(|line| format!("\n{line}")).collect();
            bail!(
                "{}: found no Dripgate config: neither `limits` at the top, nor a wasm plugin that has them{skipped}",
                files[0].yaml.name
            );
        }
        Ok(files)
    }

    fn search(yaml: YamlFile, is_bare: fn(&Value) -> bool) -> Self {
        let mut plugins = Vec::new();
        let (mut found, mut skipped) = (Vec::new(), Vec::new());
        for (document, value) in yaml.documents.iter().enumerate() {
            let before = plugins.len();
            walk(value, &mut Field::default(), &mut |value, field| {
                let plugin = Plugin::recognize(value);
                let is_other = plugin.is_none();
                plugins.extend(plugin.map(|plugin| (document, field.clone(), plugin)));
                is_other
            });
            if !plugins[before..].iter().any(|(.., plugin)| plugin.is_dripgate) && is_bare(value) {
                plugins.truncate(before);
                found.push(Found { document, field: Field::default(), value: Ok(value.clone()), vm_id: None });
            }
        }
        for (document, field, plugin) in &plugins {
            if plugin.is_dripgate || plugins.iter().any(|(.., other)| other.is_dripgate && plugin.has_module_of(other))
            {
                let field = plugin.within.iter().fold(field.clone(), |field, key| field.key(key));
                found.push(Found {
                    document: *document,
                    field,
                    value: plugin.config.clone(),
                    vm_id: plugin.vm_id.clone(),
                });
            } else {
                let (line, module) = (yaml.line(*document, field), plugin.module.to_string());
                let module: String = module.chars().take(MAX_MODULE_CHARS).collect();
                skipped.push(format!(
                    "{}:{line}: skipped: a plugin that does not look like Dripgate, from {module}",
                    yaml.name
                ));
            }
        }
        found.sort_by_key(|found| found.document);
        Self { yaml, found, skipped }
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
        let (files, mut policies) = (ConfigFile::read(&self.config)?, Vec::<(Policy, Value)>::new());
        for (file, found) in files.iter().flat_map(|file| file.found.iter().map(move |found| (file, found))) {
            if let (Config::Filter(policy), Ok(value)) = (file.compile(found)?, &found.value) {
                policies.push((*policy, value.clone()));
            }
        }
        let (name, count) = (&files[0].yaml.name, policies.len());
        match self.pick {
            _ if count == 0 => bail!("{name}: found only the Redis adapter's config, which has no limits"),
            None if policies.iter().all(|(_, value)| *value == policies[0].1) => Ok(policies.swap_remove(0)),
            Some(number) if (1..=count).contains(&number) => Ok(policies.swap_remove(number - 1)),
            _ => bail!("{name}: found {count} configs; choose one with --pick, from 1 to {count}"),
        }
    }
}

/// The values of the file's ConfigMaps that may hold a config. One that is no YAML is an error only if it names Dripgate.
fn embedded_files(yaml: &YamlFile) -> Result<Vec<YamlFile>> {
    let mut files = Vec::new();
    for (document, value) in yaml.documents.iter().enumerate() {
        walk(value, &mut Field::default(), &mut |value, field| {
            let is_config_map = value["kind"] == "ConfigMap";
            for (key, text) in value["data"].as_object().filter(|_| is_config_map).into_iter().flatten() {
                let text = text.as_str().unwrap_or_default();
                let in_lower_case = text.to_lowercase();
                let has = |word| in_lower_case.contains(word);
                let is_yaml = [".yaml", ".yml", ".json"].iter().any(|ending| key.ends_with(ending));
                if has("dripgate") || has("limit") {
                    let file = yaml.within(document, &field.key("data").key(key), text);
                    files.extend((file.is_ok() || is_yaml && has("dripgate")).then_some(file));
                }
            }
            !is_config_map
        });
    }
    files.into_iter().collect()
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
