//! `dripgate check` says whether each config in some files would load.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dripgate_config::{Config, Field};
use dripgate_core::policy::{Policy, StoreSettings};
use dripgate_setup::op_timeout_s;
use serde_json::Value;

use crate::config_file::{ConfigFile, Found};
use crate::walk::walk;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON; - for standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let mut errors = Vec::new();
    for path in &arguments.files {
        for result in check(path) {
            match result {
                Ok(lines) => writeln!(out, "{lines}")?,
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
    }
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}

/// Returns what to say of each config in the file.
fn check(path: &Path) -> Vec<Result<String>> {
    match ConfigFile::read(path) {
        Ok(files) => files.iter().flat_map(describe_all).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn describe_all(file: &ConfigFile) -> impl Iterator<Item = Result<String>> {
    file.skipped
        .iter()
        .cloned()
        .map(Ok)
        .chain(file.found.iter().map(|found| describe(file, found)))
}

fn describe(file: &ConfigFile, found: &Found) -> Result<String> {
    let name = &file.yaml.name;
    let Config::Filter { policy, warnings } = file.compile(found)? else {
        return Ok(format!("{name}: ok: the Redis adapter"));
    };
    let mut warnings: Vec<String> = warnings
        .iter()
        .map(|warning| file.locate(found, warning))
        .collect();
    if let Some(store) = &policy.store {
        check_store_cluster(file, found, store)?;
        warnings.extend(short_op_timeouts(file, store));
    }
    let warnings: String = warnings
        .iter()
        .map(|text| format!("warning: {text}\n"))
        .collect();
    Ok(format!("{warnings}{name}: ok: {}", summary(&policy)))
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
