//! Fleet limits beside Envoy's `ratelimit` filter with Limitador, whose program `LIMITADOR` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use dripgate_tests::envoy::{Setup, cluster, http2};
use dripgate_tests::process::{Process, free_port};
use dripgate_tests::redis::Redis;
use dripgate_tests::simulation;
use serde_json::json;

use crate::compare::{compare, compare_admitted, keys};
use crate::contenders::{Contender, Nginx, descriptor_action, no_filter, with_filter};
use crate::load::Load;
use crate::print_heading;

/// Limitador's throughput against no filter in an earlier measurement, for runs without it.
const RECORDED_PEER: f64 = 0.30;
pub const AMPLE: u64 = 100_000_000;
/// It is long enough that neither limiter ever gives up on its store.
const PATIENT_MS: u64 = 5_000;
/// Each has a name, its keys, the limit's count and the connections.
pub const SCENARIOS: [(&str, u64, u64, usize); 4] = [
    ("10 busy keys", 10, AMPLE, 32),
    ("100000 spread keys", 100_000, AMPLE, 32),
    ("flood on a refused key", 1, 5, 32),
    ("lone requests", 100_000, AMPLE, 1),
];
const PERIOD_S: u64 = 365 * 86_400;

pub fn dripgate(nginx: &Nginx, count: u64, change: impl FnOnce(Setup) -> Setup) -> Contender {
    let redis = Redis::start();
    let limit = format!(
        "limits: {{name: a, key: header.x-api-key, algorithm: fixed_window, rate: {count}/{PERIOD_S}s}}"
    );
    let contender = nginx.behind("Dripgate", change(Setup::fleet(&limit, &redis)), 1);
    Contender {
        redis: Some(redis),
        ..contender
    }
}

fn limitador(
    nginx: &Nginx,
    program: &Path,
    (label, storage): (&str, &str),
    count: u64,
    timeout_ms: u64,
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

    // It watches the folder of its limits, so its log must be elsewhere.
    let folder = contender.envoy.folder.path().join("limits");
    let limits = json!([{"namespace": "bench", "max_value": count, "seconds": PERIOD_S, "conditions": [], "variables": ["descriptors[0].k"]}]);
    std::fs::create_dir(&folder)
        .and_then(|()| std::fs::write(folder.join("limits.yaml"), limits.to_string()))
        .unwrap();
    let mut command = Command::new(program);
    command.args([
        "--rls-ip",
        "127.0.0.1",
        "--rls-port",
        &port.to_string(),
        "--http-ip",
        "127.0.0.1",
        "--http-port",
        &free_port().to_string(),
    ]);
    command
        .args(["--rate-limit-headers", "DRAFT_VERSION_03"])
        .arg(folder.join("limits.yaml"))
        .args([storage, &redis.url()]);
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

/// Dripgate, and then the peer's two set-ups if it is there. All refuse a request when their store times out.
pub fn limiters(nginx: &Nginx, peer: Option<&Path>, count: u64, timeout_ms: u64) -> Vec<Contender> {
    let storages = [
        ("Limitador", "redis"),
        ("Limitador, cached", "redis_cached"),
    ];
    let peers = peer.into_iter().flat_map(|program| {
        storages.map(|storage| limitador(nginx, program, storage, count, timeout_ms))
    });
    let ours = dripgate(nginx, count, |setup| {
        setup
            .timeout_ms(timeout_ms)
            .fields("on_store_failure: deny")
    });
    std::iter::once(ours).chain(peers).collect()
}

pub fn peer() -> Option<PathBuf> {
    std::env::var_os("LIMITADOR")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Those that its clients sent, without those that their scripts made.
fn commands(contender: &Contender) -> u64 {
    contender
        .redis
        .as_ref()
        .map_or(0, |redis| redis.calls(&["eval", "evalsha"]))
}

pub fn against_the_peer() {
    let (nginx, peer) = (Nginx::start(), peer());
    if peer.is_none() {
        println!(
            "\nNo LIMITADOR=PATH was given. The peer stands at its recorded {RECORDED_PEER:.2} of no filter, which was not measured here."
        );
    }
    limiters(&nginx, peer.as_deref(), 5, PATIENT_MS)
        .into_iter()
        .for_each(Contender::prove);

    let columns = [
        "Traffic",
        "Filter",
        "Requests/s",
        "Against none",
        "Against Limitador",
        "CPU µs",
        "p50 ms",
        "p99 ms",
        "Redis scripts per request",
    ];
    print_heading("Fleet limits", &columns);
    for (traffic, key_count, count, connections) in SCENARIOS {
        let mut contenders = vec![nginx.behind("no filter", no_filter(), 1)];
        contenders.extend(limiters(&nginx, peer.as_deref(), count, PATIENT_MS));
        for contender in contenders.iter_mut() {
            contender.load = Load::connect(contender.envoy.port, connections)
        }
        let measure = if count == AMPLE {
            compare_admitted
        } else {
            compare
        };
        let measurements = measure(&nginx, &mut contenders, keys(key_count));
        for (at, (contender, measurement)) in contenders.iter().zip(&measurements).enumerate() {
            let no_filter = measurement.against(&measurements[0]);
            let peer = measurements
                .get(2)
                .map_or(no_filter / RECORDED_PEER, |peer| measurement.against(peer));
            let per_request = commands(contender) as f64
                / contender.envoy.stat("http.proxy.downstream_rq_total") as f64;
            println!(
                "| {} | {} | {:.0} | {no_filter:.2} | {peer:.2} | {:.1} | {:.2} | {:.2} | {per_request:.4} |",
                if at == 0 { traffic } else { "" },
                contender.label,
                measurement.rate(),
                measurement.cpu_us_per_request(),
                measurement.latency_ms(50),
                measurement.latency_ms(99),
            );
        }
    }

    print_heading(
        "60000 requests on 10 keys with a limit of 2000 each",
        &["Filter", "Admitted", "From the limit"],
    );
    for mut contender in limiters(&nginx, peer.as_deref(), 2_000, PATIENT_MS) {
        let admitted = contender.send("", (0..60_000).map(|number| number % 10));
        println!(
            "| {} | {admitted} | {:+} |",
            contender.label,
            admitted.cast_signed() - 20_000
        );
    }
}

pub fn store_load() {
    let columns = ["Proxies", "Idle", "10 busy keys", "100000 spread keys"];
    print_heading(
        "Scripts a second that a Cluster must carry, simulated at 1000 requests a second for each proxy of two workers",
        &columns,
    );
    for proxies in [10, 100, 1_000] {
        let loads = [(0, 1), (1_000, 10), (1_000, 100_000)]
            .map(|(rate, keys)| simulation::store_load(proxies, rate, keys).to_string());
        println!("| {proxies} | {} |", loads.join(" | "));
    }
}
