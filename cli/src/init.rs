//! `dripgate init`: the examples in `envoy/`, with the user's config and addresses in them.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dripgate::algorithm::SECOND_US;
use dripgate::config::{Policy, Store};
use dripgate::request::Attribute;
use serde_json::Value;

use crate::config_file::ConfigArguments;

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dripgate.wasm"));
/// Ends the line under which an example has its config.
const CONFIG_MARK: &str = "# Dripgate's config";
/// The examples' `op_timeout`, which must stay some seconds above `store.timeout`.
const OP_TIMEOUT_S: u64 = 4;
const EXAMPLE_IMAGE: &str = "registry.example.com/dripgate:0.2.0";
const EXAMPLE_UPSTREAM: &str = "{envoy_internal_address: {server_listener_name: demo}}";

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../envoy/", $name))
    };
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Platform {
    /// envoy.yaml and the module, to run from the folder
    Envoy,
    /// A WasmPlugin for Istio's ingress gateway
    Istio,
    /// An EnvoyExtensionPolicy for Envoy Gateway
    Gateway,
}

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
    upstream: Option<String>,
    /// For a config with a store: Redis
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    redis: Option<String>,
    /// For istio and gateway: where you pushed the module's image
    #[arg(long, value_name = "REGISTRY/NAME:TAG")]
    image: Option<String>,
}

/// As the fields of a `socket_address`.
fn address(text: &str) -> Result<String> {
    let (host, port) =
        text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/')).context("write HOST:PORT")?;
    Ok(format!(
        "address: {}, port_value: {}",
        quoted(host.trim_matches(['[', ']'])),
        port.parse::<u16>().context("write HOST:PORT")?
    ))
}

pub fn op_timeout_s(store: &Store) -> u64 {
    OP_TIMEOUT_S + store.timeout_us / SECOND_US
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (policy, config) = ConfigArguments { config: arguments.config.clone(), pick: arguments.pick }.load()?;
    let is_envoy = arguments.platform == Platform::Envoy;
    ensure!(arguments.redis.is_none() || policy.store.is_some(), "--redis does nothing: the config has no store");
    ensure!(arguments.upstream.is_none() || is_envoy, "--upstream is for `init envoy`");
    ensure!(arguments.image.is_none() || !is_envoy, "--image is for `init istio` and `init gateway`");

    ensure!(
        policy.store.as_ref().is_none_or(|store| !["upstream", "dripgate_redis"].contains(&store.cluster.as_str())),
        "store.cluster names the way to the adapter, and the set-up has another cluster of that name; write dripgate_store"
    );
    let names_payload =
        config.as_object().is_some_and(|fields| fields.keys().any(|key| key.eq_ignore_ascii_case("jwt_payload")));
    ensure!(
        arguments.platform != Platform::Gateway || !reads_claims(&policy) || names_payload,
        "Envoy Gateway keeps claims under their provider's name; set jwt_payload to that name in your SecurityPolicy"
    );

    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (name, example) in examples(arguments.platform, policy.store.is_some()) {
        files.push((arguments.out.join(name), with_config(&fill_in(example, arguments, &policy), &config)?.into()));
    }
    if is_envoy || (arguments.platform == Platform::Gateway && policy.store.is_some()) {
        files.push((arguments.out.join("dripgate.wasm"), MODULE.into()));
    }
    if let Some((path, _)) = files.iter().find(|(path, _)| !arguments.force && path.symlink_metadata().is_ok()) {
        anyhow::bail!("{} is there already, so nothing was written; --force overwrites it", path.display());
    }
    fs::create_dir_all(&arguments.out).with_context(|| arguments.out.display().to_string())?;
    for (path, bytes) in &files {
        fs::write(path, bytes).with_context(|| path.display().to_string())?;
    }
    files.iter().try_for_each(|(path, _)| writeln!(out, "wrote {}", path.display()))?;
    Ok(next_steps(arguments, &policy).iter().try_for_each(|step| writeln!(out, "{step}"))?)
}

fn examples(platform: Platform, has_store: bool) -> Vec<(&'static str, &'static str)> {
    let mut examples = match platform {
        Platform::Envoy => {
            return vec![("envoy.yaml", if has_store { example!("fleet.yaml") } else { example!("envoy.yaml") })];
        }
        Platform::Istio => vec![
            ("dripgate.yaml", example!("istio/wasm-plugin/gateway.yaml")),
            ("redis.yaml", example!("istio/redis.yaml")),
        ],
        Platform::Gateway => vec![
            ("policy.yaml", example!("gateway/policy.yaml")),
            ("redis.yaml", example!("gateway/redis.yaml")),
            ("adapter.yaml", example!("gateway/adapter.yaml")),
            ("kustomization.yaml", example!("gateway/kustomization.yaml")),
        ],
    };
    examples.truncate(if has_store { examples.len() } else { 1 });
    examples
}

fn fill_in(example: &str, arguments: &Arguments, policy: &Policy) -> String {
    let mut text = example.replace("dist/dripgate.wasm", "dripgate.wasm");
    if let Some(store) = &policy.store {
        text = text.replace(&format!("op_timeout: {OP_TIMEOUT_S}s"), &format!("op_timeout: {}s", op_timeout_s(store)));
        // The listener keeps its name, which no config refers to.
        text = text.replace("cluster_name: dripgate_store", &format!("cluster_name: {}", quoted(&store.cluster)));
        text = text.replace("name: dripgate_store # store.cluster", &format!("name: {}", quoted(&store.cluster)));
    }
    if let Some(redis) = &arguments.redis {
        text = ["127.0.0.1", "redis.default.svc.cluster.local"]
            .iter()
            .fold(text, |text, host| text.replace(&format!("address: {host}, port_value: 6379"), redis));
    }
    if let Some(upstream) = &arguments.upstream {
        text = text.replace(EXAMPLE_UPSTREAM, &format!("{{socket_address: {{{upstream}}}}}")).replace(
            "- name: upstream\n",
            "- name: upstream\n      type: STRICT_DNS\n      dns_lookup_family: V4_PREFERRED\n",
        );
    }
    if let Some(image) = arguments.image.as_ref().map(|image| image.trim_start_matches("oci://")) {
        text = text
            .replace(&format!("oci://{EXAMPLE_IMAGE}"), &quoted(&format!("oci://{image}")))
            .replace(&format!(" {EXAMPLE_IMAGE}"), &format!(" {}", quoted(image)));
    }
    text
}

/// Replaces the block under the marked line, if there is one.
fn with_config(example: &str, config: &Value) -> Result<String> {
    let Some((before, after)) = example.split_once(&format!("{CONFIG_MARK}\n")) else {
        return Ok(example.into());
    };
    let indent = &after[..after.len() - after.trim_start_matches(' ').len()];
    let config = serde_saphyr::to_string_with_options(
        config,
        serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false },
    )?;
    let block: String = config.lines().map(|line| format!("{indent}{line}\n")).collect();
    let rest: String = after.split_inclusive('\n').skip_while(|line| line.starts_with(indent)).collect();
    Ok(format!("{before}{CONFIG_MARK}\n{block}{rest}"))
}

fn reads_claims(policy: &Policy) -> bool {
    policy.attributes.list.iter().any(|attribute| matches!(attribute, Attribute::Jwt(_)))
}

fn next_steps(arguments: &Arguments, policy: &Policy) -> Vec<&'static str> {
    let (platform, has_store) = (arguments.platform, policy.store.is_some());
    let steps = [
        (
            reads_claims(policy),
            "The config reads JWT claims: verify tokens in a filter before Dripgate, or every claim will be missing.",
        ),
        (
            has_store && arguments.redis.is_none(),
            "Set the address of your Redis, at port_value: 6379, or give it with --redis.",
        ),
        (
            platform != Platform::Envoy && arguments.image.is_none(),
            "Set the address of the module's image, or give it with --image.",
        ),
        (platform == Platform::Envoy, "Run it from that folder: envoy -c envoy.yaml"),
        (
            platform == Platform::Istio,
            "Check the namespace and the selector, then from that folder: kubectl apply -f .",
        ),
        (
            platform == Platform::Gateway && !has_store,
            "Check the Gateway's name, then from that folder: kubectl apply -f .",
        ),
        (
            platform == Platform::Gateway && has_store,
            "Check the Gateway's name, enable EnvoyPatchPolicy, then from that folder: kubectl apply --server-side -k .",
        ),
    ];
    steps.into_iter().filter(|(applies, _)| *applies).map(|(_, step)| step).collect()
}
