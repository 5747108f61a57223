//! `dripgate init` writes a set-up around the user's config, from the templates in `dripgate-setup`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use dripgate_core::policy::Policy;
use dripgate_core::request::Attribute;
use dripgate_setup::{Address, Platform, Redis, Settings, Store, op_timeout_s, render};
use serde_json::Value;

use crate::config_file::ConfigArguments;

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dripgate.wasm"));

#[derive(clap::Args)]
pub struct Arguments {
    platform: Platform,
    /// The limits
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Which config to use, counted from 1, if the file has several
    #[arg(long, value_name = "N")]
    pick: Option<usize>,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Overwrite files that are there
    #[arg(long)]
    force: bool,
    /// For envoy: your service, in place of the demo upstream
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    upstream: Option<Address>,
    /// For a config with a store: Redis
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    redis: Option<Address>,
    /// For istio and gateway: where you pushed the module's image
    #[arg(long, value_name = "REGISTRY/NAME:TAG")]
    image: Option<String>,
}

fn address(text: &str) -> Result<Address> {
    let (host, port) = text.rsplit_once(':').context("write HOST:PORT")?;
    ensure!(!host.is_empty() && !host.contains('/'), "write HOST:PORT");
    Ok(Address {
        host: host.trim_matches(['[', ']']).into(),
        port: port.parse().context("write HOST:PORT")?,
    })
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let source = ConfigArguments {
        config: arguments.config.clone(),
        pick: arguments.pick,
    };
    let (policy, config) = source.load()?;
    check(arguments, &policy, &config)?;
    let files = files(&settings(arguments, &policy, &config)?)?;
    for (name, _) in &files {
        let path = arguments.out.join(name);
        if !arguments.force && path.symlink_metadata().is_ok() {
            bail!(
                "{} is there already, so nothing was written; --force overwrites it",
                path.display()
            );
        }
    }
    fs::create_dir_all(&arguments.out).with_context(|| arguments.out.display().to_string())?;
    // Nothing is printed until all are written, since the reader of the output may have gone.
    let mut lines = Vec::new();
    for (name, bytes) in &files {
        let path = arguments.out.join(name);
        fs::write(&path, bytes).with_context(|| path.display().to_string())?;
        lines.push(format!("wrote {}", path.display()));
    }
    lines.extend(next_steps(arguments, &policy));
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

fn check(arguments: &Arguments, policy: &Policy, config: &Value) -> Result<()> {
    let is_envoy = arguments.platform == Platform::Envoy;
    ensure!(
        arguments.redis.is_none() || policy.store.is_some(),
        "--redis does nothing: the config has no store"
    );
    ensure!(
        arguments.upstream.is_none() || is_envoy,
        "--upstream is for `init envoy`"
    );
    ensure!(
        arguments.image.is_none() || !is_envoy,
        "--image is for `init istio` and `init gateway`"
    );
    if let Some(store) = &policy.store
        && ["upstream", "dripgate_redis"].contains(&store.cluster.as_str())
    {
        bail!(
            "store.cluster names the way to the adapter, and the set-up has another cluster \
             of that name; write dripgate_store"
        );
    }
    let mut fields = config.as_object().into_iter().flatten();
    let names_payload = fields.any(|(key, _)| key.eq_ignore_ascii_case("jwt_payload"));
    if arguments.platform == Platform::Gateway && reads_claims(policy) && !names_payload {
        bail!(
            "Envoy Gateway keeps claims under their provider's name; \
             set jwt_payload to that name in your SecurityPolicy"
        );
    }
    Ok(())
}

fn settings(arguments: &Arguments, policy: &Policy, config: &Value) -> Result<Settings> {
    let options =
        serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    let mut settings = Settings::new(
        arguments.platform,
        &serde_saphyr::to_string_with_options(config, options)?,
    );
    settings.upstream.clone_from(&arguments.upstream);
    if let Some(image) = &arguments.image {
        settings.image = image.trim_start_matches("oci://").into();
    }
    if let Some(store) = &policy.store {
        let redis = arguments
            .redis
            .clone()
            .map_or(Redis::placeholder(arguments.platform), Redis::at);
        settings.store = Some(Store {
            cluster: store.cluster.clone(),
            op_timeout_s: op_timeout_s(store.timeout.into()),
            redis,
        });
    }
    Ok(settings)
}

/// Returns each file's name and bytes.
fn files(settings: &Settings) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let has_store = settings.store.is_some();
    let templates: &[_] = match settings.platform {
        Platform::Envoy => &[("envoy.yaml", "envoy.yaml")],
        Platform::Istio if has_store => &[
            ("dripgate.yaml", "istio/plugin.yaml"),
            ("redis.yaml", "istio/redis.yaml"),
        ],
        Platform::Istio => &[("dripgate.yaml", "istio/plugin.yaml")],
        Platform::Gateway if has_store => &[
            ("policy.yaml", "gateway/policy.yaml"),
            ("redis.yaml", "gateway/redis.yaml"),
            ("adapter.yaml", "gateway/adapter.yaml"),
            ("kustomization.yaml", "gateway/kustomization.yaml"),
        ],
        Platform::Gateway => &[("policy.yaml", "gateway/policy.yaml")],
    };
    let mut files = Vec::new();
    for (name, template) in templates {
        files.push((*name, render(template, settings)?.into()));
    }
    if settings.platform == Platform::Envoy || (settings.platform == Platform::Gateway && has_store)
    {
        files.push(("dripgate.wasm", MODULE.into()));
    }
    Ok(files)
}

fn reads_claims(policy: &Policy) -> bool {
    policy
        .attributes
        .list
        .iter()
        .any(|attribute| matches!(attribute, Attribute::Jwt(_)))
}

fn next_steps(arguments: &Arguments, policy: &Policy) -> Vec<String> {
    let has_store = policy.store.is_some();
    let mut steps = Vec::new();
    if reads_claims(policy) {
        steps.push(
            "The config reads JWT claims: verify tokens in a filter before Dripgate, \
             or every claim will be missing.",
        );
    }
    if has_store && arguments.redis.is_none() {
        steps.push("Set the address of your Redis, at port_value: 6379, or give it with --redis.");
    }
    if arguments.platform != Platform::Envoy && arguments.image.is_none() {
        steps.push("Set the address of the module's image, or give it with --image.");
    }
    steps.push(match arguments.platform {
        Platform::Envoy => "Run it from that folder: envoy -c envoy.yaml",
        Platform::Istio => {
            "Check the namespace and the selector, then from that folder: kubectl apply -f ."
        }
        Platform::Gateway if has_store => {
            "Check the Gateway's name, enable EnvoyPatchPolicy, \
             then from that folder: kubectl apply --server-side -k ."
        }
        Platform::Gateway => "Check the Gateway's name, then from that folder: kubectl apply -f .",
    });
    steps.into_iter().map(String::from).collect()
}
