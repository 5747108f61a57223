//! The rate-limit services that fleet limits are compared with, each behind Envoy's `ratelimit` filter.
//!
//! `LIMITADOR` names Limitador's program, and `RATELIMIT` that of envoyproxy/ratelimit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use dripgate_tests::envoy::{cluster, http2};
use dripgate_tests::process::{Process, free_port};
use dripgate_tests::redis::Redis;
use serde_json::json;

use crate::contenders::{Contender, Nginx, descriptor_action, with_filter};

pub const PERIOD_S: u64 = 365 * 86_400;
pub const LIMITADOR: &str = "Limitador";
pub const RATELIMIT: &str = "envoyproxy/ratelimit";

/// A service counts this many requests for each key in Redis, keeps its files in this folder and listens on this port.
struct Job<'a> {
    count: u64,
    redis: &'a Redis,
    folder: PathBuf,
    port: u16,
}

fn program(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Starts each peer whose program was given.
pub fn start(nginx: &Nginx, count: u64, timeout_ms: u64) -> Vec<Contender> {
    let mut peers = Vec::new();
    if let Some(program) = program("LIMITADOR") {
        for (label, storage) in [(LIMITADOR, "redis"), ("Limitador, cached", "redis_cached")] {
            peers.push(behind_envoy(nginx, label, count, timeout_ms, |job| {
                limitador(&program, storage, job)
            }));
        }
    }
    if let Some(program) = program("RATELIMIT") {
        peers.push(behind_envoy(nginx, RATELIMIT, count, timeout_ms, |job| {
            ratelimit(&program, job)
        }));
    }
    peers
}

fn behind_envoy(
    nginx: &Nginx,
    label: &str,
    count: u64,
    timeout_ms: u64,
    command: impl FnOnce(&Job) -> Command,
) -> Contender {
    let (redis, port) = (Redis::start(), free_port());
    let mut setup = with_filter(json!({"name": "ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
        "domain": "bench",
        "timeout": format!("{}s", timeout_ms as f64 / 1e3),
        "failure_mode_deny": true,
        "rate_limit_service": {"transport_api_version": "V3", "grpc_service": {"envoy_grpc": {"cluster_name": "service"}}},
    }}));
    setup.manager()["route_config"]["virtual_hosts"][0]["rate_limits"] =
        json!([descriptor_action("x-api-key", "k")]);
    setup.add_cluster(cluster("service", port));
    setup.cluster("service")["typed_extension_protocol_options"] = http2();
    let contender = nginx.behind(label, setup, 1);

    // A service watches the folder of its limits, so its log must be elsewhere.
    let folder = contender.envoy.folder.path().join("limits");
    fs::create_dir_all(folder.join("config")).unwrap();
    let mut command = command(&Job {
        count,
        redis: &redis,
        folder,
        port,
    });
    let service = Process::serve(
        &mut command,
        &contender.envoy.folder.path().join("service.log"),
        port,
    );
    Contender {
        redis: Some(redis),
        service: Some(service),
        ..contender
    }
}

fn limitador(program: &Path, storage: &str, job: &Job) -> Command {
    let limits = json!([{"namespace": "bench", "max_value": job.count, "seconds": PERIOD_S, "conditions": [], "variables": ["descriptors[0].k"]}]);
    let file = job.folder.join("limits.yaml");
    fs::write(&file, limits.to_string()).unwrap();
    let mut command = Command::new(program);
    command.args(["--rls-ip", "127.0.0.1", "--rls-port", &job.port.to_string()]);
    command.args([
        "--http-ip",
        "127.0.0.1",
        "--http-port",
        &free_port().to_string(),
    ]);
    command.args(["--rate-limit-headers", "DRAFT_VERSION_03"]);
    command.arg(file).args([storage, &job.redis.url()]);
    command
}

fn ratelimit(program: &Path, job: &Job) -> Command {
    let limits = json!({"domain": "bench", "descriptors": [{"key": "k", "rate_limit": {"unit": "year", "requests_per_unit": job.count}}]});
    fs::write(job.folder.join("config/limits.yaml"), limits.to_string()).unwrap();
    let mut command = Command::new(program);
    for (prefix, port) in [
        ("", free_port()),
        ("DEBUG_", free_port()),
        ("GRPC_", job.port),
    ] {
        command
            .env(format!("{prefix}HOST"), "127.0.0.1")
            .env(format!("{prefix}PORT"), port.to_string());
    }
    command
        .env("RUNTIME_ROOT", &job.folder)
        .env("RUNTIME_WATCH_ROOT", "false");
    command
        .env("USE_STATSD", "false")
        .env("DISABLE_STATS", "true")
        .env("LIMIT_RESPONSE_HEADERS_ENABLED", "true");
    command
        .env("REDIS_SOCKET_TYPE", "tcp")
        .env("REDIS_URL", format!("127.0.0.1:{}", job.redis.port));
    for name in ["limit", "remaining", "reset"] {
        command.env(
            format!("LIMIT_{}_HEADER", name.to_uppercase()),
            format!("x-ratelimit-{name}"),
        );
    }
    // Its cache of exhausted keys is off by default, and helps it under a flood.
    command.env("LOCAL_CACHE_SIZE_IN_BYTES", "10000000");
    command
}
