//! Finds the Dripgate configs in a file: bare, or inside one for Envoy, Istio or Envoy Gateway.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use dripgate_config::{Config, ConfigError, Field, Segment, decode};
use dripgate_core::policy::Policy;
use serde_json::Value;

use crate::plugin::{Plugin, has_a_limit};
use crate::walk::walk;
use crate::yaml::YamlFile;

/// A document with one of these is somebody else's, which may hold a config.
const HOST_FIELDS: [&str; 8] = [
    "kind",
    "static_resources",
    "dynamic_resources",
    "resources",
    "admin",
    "typed_config",
    "http_filters",
    "items",
];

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
    /// This has a line for each plugin that is some other program.
    pub skipped: Vec<String>,
}

pub struct Found {
    pub document: usize,
    pub field: Field,
    /// This is the config as the filter would get it, or why it would not.
    pub value: Result<Value, ConfigError>,
    /// This is known only where the file sets it.
    pub vm_id: Option<String>,
}

impl ConfigFile {
    /// Gives the file itself, and then each file that a ConfigMap in it holds.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let yaml = YamlFile::read(path)?;
        let embedded = embedded_files(&yaml)?;
        let is_bare = |value: &Value| {
            !value.is_null() && !HOST_FIELDS.iter().any(|field| value.get(field).is_some())
        };
        let mut files = vec![Self::search(yaml, is_bare)];
        // A ConfigMap may hold any program's config, so a bare one must look like Dripgate's.
        files.extend(
            embedded
                .into_iter()
                .map(|yaml| Self::search(yaml, has_a_limit)),
        );
        Ok(files)
    }

    /// Takes what [`Self::read`] gave.
    pub fn ensure_any_found(files: &[Self]) -> Result<()> {
        if files.iter().all(|file| file.found.is_empty()) {
            let skipped: String = files
                .iter()
                .flat_map(|file| &file.skipped)
                .map(|line| format!("\n{line}"))
                .collect();
            bail!(
                "{}: found no Dripgate config: neither `limits` at the top, nor a wasm plugin that has them{skipped}",
                files[0].yaml.name
            );
        }
        Ok(())
    }

    fn search(yaml: YamlFile, is_bare: fn(&Value) -> bool) -> Self {
        let mut plugins = Vec::new();
        let mut found = Vec::new();
        for (document, value) in yaml.documents.iter().enumerate() {
            let within = plugins_in(value);
            if is_bare(value) && !within.iter().any(|(_, plugin)| plugin.is_dripgate) {
                found.push(Found {
                    document,
                    field: Field::ROOT,
                    value: Ok(value.clone()),
                    vm_id: None,
                });
            } else {
                plugins.extend(
                    within
                        .into_iter()
                        .map(|(field, plugin)| (document, field, plugin)),
                );
            }
        }
        let mut skipped = Vec::new();
        for (document, field, plugin) in &plugins {
            let has_our_module = || {
                plugins
                    .iter()
                    .any(|(.., other)| other.is_dripgate && plugin.has_module_of(other))
            };
            if plugin.is_dripgate || has_our_module() {
                found.push(Found {
                    document: *document,
                    field: plugin
                        .within
                        .iter()
                        .fold(field.clone(), |field, key| field.key(key)),
                    value: plugin.config.clone(),
                    vm_id: plugin.vm_id.clone(),
                });
            } else {
                let line = yaml.line(*document, field);
                let module: String = plugin
                    .module
                    .to_string()
                    .chars()
                    .take(MAX_MODULE_CHARS)
                    .collect();
                skipped.push(format!(
                    "{}:{line}: skipped: a plugin that does not look like Dripgate, from {module}",
                    yaml.name
                ));
            }
        }
        found.sort_by_key(|found| found.document);
        Self {
            yaml,
            found,
            skipped,
        }
    }

    pub fn compile(&self, found: &Found) -> Result<Config> {
        self.try_compile(found)
            .map_err(|error| anyhow!(self.locate(found, &error)))
    }

    fn try_compile(&self, found: &Found) -> Result<Config, ConfigError> {
        let value = found.value.as_ref().map_err(ConfigError::clone)?;
        let config = Config::in_environment(decode(value.to_string().as_bytes())?, &environment)?;
        self.check_quoting(found, value)?;
        if let Some(vm_id) = &found.vm_id {
            config.check_vm_id(vm_id)?;
        }
        Ok(config)
    }

    /// YAML reads `NO` as false and `1.10` as 1.1, and Envoy and Kubernetes differ on which. In a
    /// match, such a value would never fit.
    fn check_quoting(&self, found: &Found, config: &Value) -> Result<(), ConfigError> {
        let mut unquoted = Vec::new();
        walk(config, &mut |value, field| {
            if (value.is_number() || value.is_boolean()) && field.0.iter().any(is_match_field) {
                unquoted.push((field.clone(), value.to_string()));
            }
            true
        });
        for (field, read) in unquoted {
            if let Some(written) = self.yaml.written(found.document, &found.in_file(&field))
                && written != read
            {
                return Err(field.error(format!(
                    "YAML may read {written} as {read}; put it in quotes"
                )));
            }
        }
        Ok(())
    }

    /// Returns the error as `FILE:LINE: FIELD = VALUE: FIX`.
    pub fn locate(&self, found: &Found, error: &ConfigError) -> String {
        let line = self.yaml.line(found.document, &found.in_file(&error.field));
        format!("{}:{line}: {error}", self.yaml.name)
    }
}

impl Found {
    /// Returns the path from the document to this field of the config.
    fn in_file(&self, field: &Field) -> Field {
        Field([&self.field.0[..], &field.0].concat())
    }
}

/// A config can be checked on a machine that lacks its secrets. A command that needs one asks for it by name.
fn environment(name: &str) -> Option<String> {
    Some(crate::needs::variable(name).unwrap_or("unset".repeat(8)))
}

fn is_match_field(segment: &Segment) -> bool {
    let Segment::Key(key) = segment else {
        return false;
    };
    ["match", "unless", "exempt"]
        .iter()
        .any(|name| key.eq_ignore_ascii_case(name))
}

fn plugins_in(document: &Value) -> Vec<(Field, Plugin)> {
    let mut plugins = Vec::new();
    walk(document, &mut |value, field| {
        let Some(plugin) = Plugin::recognize(value) else {
            return true;
        };
        plugins.push((field.clone(), plugin));
        false
    });
    plugins
}

impl ConfigArguments {
    /// Returns the file's one filter config, compiled and as it was written.
    pub fn load(&self) -> Result<(Policy, Value)> {
        let files = ConfigFile::read(&self.config)?;
        ConfigFile::ensure_any_found(&files)?;
        let mut policies = Vec::new();
        for file in &files {
            for found in &file.found {
                if let (Some(policy), Ok(value)) =
                    (file.compile(found)?.into_policy(), &found.value)
                {
                    policies.push((policy, value.clone()));
                }
            }
        }
        let name = &files[0].yaml.name;
        let count = policies.len();
        match self.pick {
            _ if count == 0 => {
                bail!("{name}: found only the Redis adapter's config, which has no limits")
            }
            None if policies.iter().all(|(_, value)| *value == policies[0].1) => {
                Ok(policies.swap_remove(0))
            }
            Some(number) if (1..=count).contains(&number) => Ok(policies.swap_remove(number - 1)),
            _ => bail!("{name}: found {count} configs; choose one with --pick, from 1 to {count}"),
        }
    }
}

/// Returns the values of the file's ConfigMaps that may hold a config.
fn embedded_files(yaml: &YamlFile) -> Result<Vec<YamlFile>> {
    let mut files = Vec::new();
    for (document, value) in yaml.documents.iter().enumerate() {
        walk(value, &mut |value, field| {
            if value["kind"] != "ConfigMap" {
                return true;
            }
            for (key, text) in value["data"].as_object().into_iter().flatten() {
                let text = text.as_str().unwrap_or_default();
                files.extend(embedded_file(key, text, || {
                    yaml.within(document, &field.key("data").key(key), text)
                }));
            }
            false
        });
    }
    files.into_iter().collect()
}

/// A value that is no YAML is an error only if its name says that it should be, and it names Dripgate.
fn embedded_file(
    key: &str,
    text: &str,
    parse: impl FnOnce() -> Result<YamlFile>,
) -> Option<Result<YamlFile>> {
    let text = text.to_lowercase();
    if !text.contains("dripgate") && !text.contains("limit") {
        return None;
    }
    let file = parse();
    let is_yaml = [".yaml", ".yml", ".json"]
        .iter()
        .any(|ending| key.ends_with(ending));
    (file.is_ok() || (is_yaml && text.contains("dripgate"))).then_some(file)
}
