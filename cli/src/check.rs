//! `dripgate check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use dripgate::config::{Config, Field, Policy};

use crate::config_file::{ConfigFile, Found};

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
        Ok(file) => file.found.iter().map(|found| describe(&file, found)).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn describe(file: &ConfigFile, found: &Found) -> Result<String> {
    let Config::Filter(policy) = file.compile(found)? else {
        return Ok(format!("{}: ok: the Redis adapter", file.yaml.name));
    };
    check_store_cluster(file, found, &policy)?;
    let warnings: String =
        policy.warnings.iter().map(|warning| format!("warning: {}\n", file.locate(found, warning))).collect();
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
