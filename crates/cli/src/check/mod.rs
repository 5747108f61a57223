//! `dripgate check` says whether each config in some files would load, and what its platform will make of it.

mod gateway;
mod istio;
mod manifest;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dripgate_config::{Config, Field};
use dripgate_core::policy::{Policy, StoreSettings};
use dripgate_setup::op_timeout_s;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config_file::{ConfigFile, Found};
use crate::walk::walk;
use manifest::Manifest;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON; - for standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

/// This is what is said of a config that would load.
#[derive(Serialize)]
struct Verdict {
    file: String,
    summary: String,
    warnings: Vec<String>,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let mut errors = Vec::new();
    let mut inputs = Vec::new();
    let mut skipped = Vec::new();
    let mut verdicts = Vec::new();
    for path in &arguments.files {
        match ConfigFile::read(path) {
            Ok(files) => inputs.push(files),
            Err(error) => errors.push(error),
        }
    }
    let manifests: Vec<Manifest> = inputs.iter().flatten().flat_map(Manifest::all_in).collect();
    let has_a_config = inputs.iter().flatten().any(|file| !file.found.is_empty());
    for files in &inputs {
        // Other manifests may stand beside a plugin's, since they bear on what it does.
        let is_context = has_a_config && !Manifest::all_in(&files[0]).is_empty();
        if !is_context && let Err(error) = ConfigFile::ensure_any_found(files) {
            errors.push(error);
            continue;
        }
        for file in files {
            skipped.extend(&file.skipped);
            for found in &file.found {
                match describe(file, found, &manifests) {
                    Ok(verdict) => verdicts.push(verdict),
                    Err(error) => errors.push(error),
                }
            }
        }
    }
    let errors: Vec<String> = errors.iter().map(|error| format!("{error:#}")).collect();
    if arguments.json {
        writeln!(
            out,
            "{:#}",
            json!({"ok": verdicts, "skipped": skipped, "errors": errors})
        )?;
    } else {
        for line in skipped {
            writeln!(out, "{line}")?;
        }
        for Verdict {
            file,
            summary,
            warnings,
        } in verdicts
        {
            for warning in warnings {
                writeln!(out, "warning: {warning}")?;
            }
            writeln!(out, "{file}: ok: {summary}")?;
        }
    }
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}

fn platform_warnings(
    file: &ConfigFile,
    found: &Found,
    policy: &Policy,
    all: &[Manifest],
) -> Vec<String> {
    for manifest in all {
        let pointer = manifest.pointer_to_plugin(file, found);
        let Some(module) = pointer.and_then(|pointer| manifest.value.pointer(&pointer)) else {
            continue;
        };
        if manifest.is("WasmPlugin") || manifest.is("TrafficExtension") {
            return istio::warnings(manifest, module, policy, all);
        } else if manifest.is("EnvoyExtensionPolicy") {
            return gateway::warnings(manifest, module, policy, all);
        }
    }
    Vec::new()
}

fn describe(file: &ConfigFile, found: &Found, manifests: &[Manifest]) -> Result<Verdict> {
    let verdict = |summary, warnings| Verdict {
        file: file.yaml.name.clone(),
        summary,
        warnings,
    };
    let Config::Filter { policy, warnings } = file.compile(found)? else {
        return Ok(verdict("the Redis adapter".into(), Vec::new()));
    };
    let mut warnings: Vec<String> = warnings
        .iter()
        .map(|warning| file.locate(found, warning))
        .collect();
    if let Some(store) = &policy.store {
        check_store_cluster(file, found, store)?;
        warnings.extend(short_op_timeouts(file, store));
    }
    warnings.extend(platform_warnings(file, found, &policy, manifests));
    warnings.extend(unpassed_variables(file, found, &policy));
    Ok(verdict(summary(&policy), warnings))
}

/// A plugin sees only the variables that its own settings name. A bare config has no such settings.
fn unpassed_variables(file: &ConfigFile, found: &Found, policy: &Policy) -> Vec<String> {
    let document = file.yaml.documents[found.document].to_string();
    let is_unpassed =
        |name: &String| !found.field.0.is_empty() && document.matches(name.as_str()).count() < 2;
    let warn = |name| {
        let problem = format!(
            "nothing passes the variable {name} to the plugin, so the proxy will refuse it; `dripgate init` writes that"
        );
        file.locate(found, &Field::ROOT.error(problem))
    };
    crate::needs::secret_variables(policy)
        .into_iter()
        .filter(is_unpassed)
        .map(warn)
        .collect()
}

fn summary(policy: &Policy) -> String {
    let limits = policy.limits.len();
    let noun = if limits == 1 { "limit" } else { "limits" };
    let fleet = policy
        .limits
        .iter()
        .filter(|limit| limit.is_fleet())
        .count();
    format!("{limits} {noun}, {fleet} of fleet scope")
}

/// The filter cannot see Envoy's clusters, but a static file shows them all.
fn check_store_cluster(file: &ConfigFile, found: &Found, store: &StoreSettings) -> Result<()> {
    let bootstrap = &file.yaml.documents[found.document];
    if bootstrap.get("dynamic_resources").is_none()
        && let Some(clusters) = bootstrap["static_resources"]["clusters"].as_array()
        && !clusters
            .iter()
            .any(|cluster| cluster["name"] == store.cluster)
    {
        let problem = format!(
            "this file has no cluster named {}; `dripgate init envoy` writes one",
            store.cluster
        );
        bail!(file.locate(
            found,
            &Field::ROOT.key("store").key("cluster").error(problem)
        ));
    }
    Ok(())
}

/// Warns of each `redis_proxy` behind the adapter that gives up on Redis before a request does.
fn short_op_timeouts(file: &ConfigFile, store: &StoreSettings) -> Vec<String> {
    let timeout = Duration::from(store.timeout);
    let mut warnings = Vec::new();
    for (document, value) in file.yaml.documents.iter().enumerate() {
        walk(value, &mut |value, field| {
            let Some([adapter, proxy]) = value["filters"].as_array().map(Vec::as_slice) else {
                return true;
            };
            let op_timeout = &proxy["typed_config"]["settings"]["op_timeout"];
            let is_short =
                seconds(op_timeout).is_some_and(|seconds| seconds <= timeout.as_secs_f64());
            if is_short && adapter.to_string().contains("redis_adapter") {
                let settings = field
                    .key("filters")
                    .index(1)
                    .key("typed_config")
                    .key("settings");
                warnings.push(format!(
                    "{}:{}: op_timeout = {op_timeout}: is not above store.timeout, so a busy \
                     worker may take Redis for failed, and a late reply is lost; write {}s",
                    file.yaml.name,
                    file.yaml.line(document, &settings.key("op_timeout")),
                    op_timeout_s(timeout),
                ));
            }
            true
        });
    }
    warnings
}

fn seconds(duration: &Value) -> Option<f64> {
    duration.as_str()?.strip_suffix('s')?.parse().ok()
}
