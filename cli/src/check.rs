//! `dripgate check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use dripgate::config::{Config, Field, Policy};
use serde_json::Value;

use crate::config_file::{ConfigFile, Found, walk};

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

/// What to say of each config in the file.
fn check(path: &Path) -> Vec<Result<String>> {
    match ConfigFile::read(path) {
        Ok(files) => files.iter().flat_map(describe_all).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn describe_all(file: &ConfigFile) -> impl Iterator<Item = Result<String>> {
    file.skipped.iter().cloned().map(Ok).chain(file.found.iter().map(|found| describe(file, found)))
}

fn describe(file: &ConfigFile, found: &Found) -> Result<String> {
    let Config::Filter(policy) = file.compile(found)? else {
        return Ok(format!("{}: ok: the Redis adapter", file.yaml.name));
    };
    check_store_cluster(file, found, &policy)?;
    let warnings = policy.warnings.iter().map(|warning| file.locate(found, warning));
    let warnings: String =
        warnings.chain(short_op_timeouts(file, &policy)).map(|text| format!("warning: {text}\n")).collect();
    let (limits, fleet) = (policy.limits.len(), policy.limits.iter().filter(|limit| limit.is_fleet()).count());
    Ok(format!(
        "{warnings}{}: ok: {limits} limit{}, {fleet} of fleet scope",
        file.yaml.name,
        if limits == 1 { "" } else { "s" }
    ))
}

/// The filter cannot see Envoy's clusters, but a static file shows them all.
fn check_store_cluster(file: &ConfigFile, found: &Found, policy: &Policy) -> Result<()> {
    let bootstrap = &file.yaml.documents[found.document];
    if let (Some(store), Some(clusters), None) =
        (&policy.store, bootstrap["static_resources"]["clusters"].as_array(), bootstrap.get("dynamic_resources"))
        && !clusters.iter().any(|cluster| cluster["name"] == store.cluster)
    {
        let problem = format!("this file has no cluster named {}; `dripgate init envoy` writes one", store.cluster);
        bail!(file.locate(found, &Field::default().key("store").key("cluster").error(problem)));
    }
    Ok(())
}

/// Warns of each `redis_proxy` behind the adapter that gives up on Redis before a request does.
fn short_op_timeouts(file: &ConfigFile, policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some(store) = &policy.store else {
        return warnings;
    };
    for (document, value) in file.yaml.documents.iter().enumerate() {
        walk(value, &mut Field::default(), &mut |value, field| {
            let Some([adapter, proxy]) = value["filters"].as_array().map(Vec::as_slice) else {
                return true;
            };
            let op_timeout = &proxy["typed_config"]["settings"]["op_timeout"];
            if adapter.to_string().contains("redis_adapter")
                && seconds(op_timeout).is_some_and(|seconds| seconds * 1e6 <= store.timeout_us as f64)
            {
                let field = field.key("filters").index(1).key("typed_config").key("settings").key("op_timeout");
                warnings.push(format!(
                    "{}:{}: op_timeout = {op_timeout}: is not above store.timeout, so a busy worker may take Redis for failed, \
                     and a late reply is lost; write {}s",
                    file.yaml.name,
                    file.yaml.line(document, &field),
                    crate::init::op_timeout_s(store),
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
