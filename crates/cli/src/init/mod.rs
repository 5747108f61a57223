//! `dripgate init` writes a set-up around the user's config, from the templates in `dripgate-setup`.

mod kubernetes;
mod redis;

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use dripgate_core::policy::Policy;
use dripgate_setup::{Adapter, Address, Platform, Settings, Store, op_timeout_s, render};
use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::Value;

use crate::config_file::ConfigArguments;
use crate::needs::{denies_on_failure, field, lacks_jwt_payload, reads_claims, secret_variables};
use kubernetes::KubernetesArguments;
use redis::RedisArguments;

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
    #[command(flatten)]
    kubernetes: KubernetesArguments,
    #[command(flatten)]
    redis: RedisArguments,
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
    let settings = settings(arguments, &policy, config)?;
    let mut files = files(&settings)?;
    files.extend(arguments.redis.ca_file()?);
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
    for name in ["redis.yaml", "adapter.yaml", "kustomization.yaml"] {
        let path = arguments.out.join(name);
        if path.exists() && files.iter().all(|(written, _)| *written != name) {
            lines.push(format!(
                "{} is no part of this set-up; remove it if an earlier init wrote it.",
                path.display()
            ));
        }
    }
    lines.extend(secret_steps(&settings));
    lines.extend(next_steps(arguments, &policy, &settings));
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

fn check(arguments: &Arguments, policy: &Policy, config: &Value) -> Result<()> {
    ensure!(
        arguments.redis == RedisArguments::default() || policy.store.is_some(),
        "--redis does nothing: the config has no store"
    );
    ensure!(
        arguments.upstream.is_none() || arguments.platform == Platform::Envoy,
        "--upstream is for `init envoy`"
    );
    if let Some(store) = &policy.store
        && ["upstream", "dripgate_redis", "dripgate_redis_seeds"].contains(&store.cluster.as_str())
    {
        bail!(
            "store.cluster names the way to the adapter, and the set-up has another cluster \
             of that name; write dripgate_store"
        );
    }
    ensure!(
        arguments.platform != Platform::Gateway || !lacks_jwt_payload(policy, config),
        "Envoy Gateway keeps claims under their provider's name; \
         set jwt_payload to that name in your SecurityPolicy"
    );
    Ok(())
}

fn settings(arguments: &Arguments, policy: &Policy, mut config: Value) -> Result<Settings> {
    let mut settings = arguments.kubernetes.settings(arguments.platform)?;
    settings.upstream.clone_from(&arguments.upstream);
    settings.secret_variables = secret_variables(policy);
    settings.fails_open = !denies_on_failure(policy);
    if let Some(store) = &policy.store {
        let redis = arguments.redis.redis(arguments.platform)?;
        let adapter = arguments.redis.adapter(&settings, &redis)?;
        // Istio makes a cluster for the adapter's Service, with mutual TLS, and picks its name.
        let cluster = match (arguments.platform, adapter) {
            (Platform::Istio, Adapter::Service) => settings.istio_adapter_cluster(),
            (Platform::Istio, Adapter::Proxy) if store.cluster.starts_with("outbound|") => {
                "dripgate_store".into()
            }
            _ => store.cluster.clone(),
        };
        let store_field = field(&config, "store");
        let cluster_field = field(&config[&store_field], "cluster");
        config[store_field][cluster_field] = cluster.as_str().into();
        settings.store = Some(Store {
            cluster,
            op_timeout_s: op_timeout_s(store.timeout.into()),
            adapter,
            redis,
        });
    }
    let options =
        serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    settings.config = serde_saphyr::to_string_with_options(&config, options)?;
    Ok(settings)
}

fn has_adapter_service(settings: &Settings) -> bool {
    settings
        .store
        .as_ref()
        .is_some_and(|store| store.adapter == Adapter::Service)
}

/// Returns each file's name and bytes.
fn files(settings: &Settings) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut templates = match settings.platform {
        Platform::Envoy => vec![("envoy.yaml", "envoy.yaml")],
        Platform::Istio => vec![
            ("dripgate.yaml", "istio/plugin.yaml"),
            ("redis.yaml", "istio/redis.yaml"),
        ],
        Platform::Gateway => vec![
            ("policy.yaml", "gateway/policy.yaml"),
            ("redis.yaml", "gateway/redis.yaml"),
        ],
    };
    if settings.store.is_none() {
        templates.retain(|(name, _)| *name != "redis.yaml");
    }
    if settings.platform != Platform::Envoy && !settings.secret_variables.is_empty() {
        templates.push(("secrets.patch", "secrets.patch"));
    }
    if has_adapter_service(settings) {
        templates.extend(["adapter.yaml", "kustomization.yaml"].map(|name| (name, name)));
    }
    let mut files = Vec::new();
    for (name, template) in templates {
        files.push((name, render(template, settings)?.into()));
    }
    if settings.platform == Platform::Envoy {
        files.push(("dripgate.wasm", MODULE.into()));
    } else if has_adapter_service(settings) {
        let mut compressed = Vec::new();
        GzEncoder::new(MODULE, Compression::default()).read_to_end(&mut compressed)?;
        files.push(("dripgate.wasm.gz", compressed));
    }
    Ok(files)
}

/// `init` never makes a secret, because it would then be in a file or on the screen.
fn secret_steps(settings: &Settings) -> Vec<String> {
    let names = &settings.secret_variables;
    let (namespace, patch) = match settings.platform {
        _ if names.is_empty() => return Vec::new(),
        Platform::Envoy => {
            let step = |name| {
                format!(
                    "Set {name} for Envoy. To make a value: export {name}=$(openssl rand -hex 32)"
                )
            };
            return names.iter().map(step).collect();
        }
        Platform::Istio => (
            settings.namespace.as_str(),
            format!("-n {} patch deployment PROXY", settings.namespace),
        ),
        Platform::Gateway => (
            "envoy-gateway-system",
            "patch envoyproxy NAME --type merge".into(),
        ),
    };
    let values: String = names
        .iter()
        .map(|name| format!(" --from-literal {name}=$(openssl rand -hex 32)"))
        .collect();
    vec![
        "First give the proxies their secrets, and wait until they have restarted:".into(),
        format!("  kubectl -n {namespace} create secret generic dripgate{values}"),
        format!("  kubectl {patch} --patch-file secrets.patch"),
    ]
}

fn next_steps(arguments: &Arguments, policy: &Policy, settings: &Settings) -> Vec<String> {
    let has_store = policy.store.is_some();
    let mut steps = Vec::new();
    if reads_claims(policy) {
        steps.push(
            "The config reads JWT claims: verify tokens in a filter before Dripgate, \
             or every claim will be missing.",
        );
    }
    if has_store && !arguments.redis.has_address() {
        steps.push("Set the address of your Redis, at port_value: 6379, or give it with --redis.");
    }
    match settings.platform {
        Platform::Istio if has_adapter_service(settings) => {
            steps.push("The Redis adapter runs as a Deployment, and store.cluster now has Istio's name for it.");
        }
        Platform::Gateway if has_store => {
            steps.push("Enable EnvoyPatchPolicy in Envoy Gateway's own config.")
        }
        _ => {}
    }
    if settings.platform != Platform::Envoy && !settings.fails_open {
        steps.push(
            "A limit has on_store_failure: deny, so a proxy that cannot load the module \
             refuses all traffic.",
        );
    }
    steps.push(match settings.platform {
        Platform::Envoy => "Run it from that folder: envoy -c envoy.yaml",
        _ if has_adapter_service(settings) => {
            "Check which proxies it names, then from that folder: kubectl apply --server-side -k ."
        }
        _ => "Check which proxies it names, then from that folder: kubectl apply -f .",
    });
    steps.into_iter().map(String::from).collect()
}
