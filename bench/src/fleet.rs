//! Fleet limits beside the rate-limit services in `peers.rs`.

use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;
use dripgate_tests::simulation;

use crate::compare::{compare, compare_admitted, keys};
use crate::contenders::{Contender, Nginx, no_filter};
use crate::load::Load;
use crate::peers::{self, LIMITADOR, PERIOD_S, RATELIMIT};
use crate::print_heading;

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

/// Starts Dripgate, and then each peer that is there. All refuse a request when their store times out.
pub fn limiters(nginx: &Nginx, count: u64, timeout_ms: u64) -> Vec<Contender> {
    let ours = dripgate(nginx, count, |setup| {
        setup
            .timeout_ms(timeout_ms)
            .fields("on_store_failure: deny")
    });
    let mut limiters = vec![ours];
    limiters.extend(peers::start(nginx, count, timeout_ms));
    limiters
}

/// Those that its clients sent, without those that their scripts made.
fn commands(contender: &Contender) -> u64 {
    let commands = if contender.label == RATELIMIT {
        ["incrby", "expire"]
    } else {
        ["eval", "evalsha"]
    };
    contender
        .redis
        .as_ref()
        .map_or(0, |redis| redis.calls(&commands))
}

pub fn against_the_peer() {
    let nginx = Nginx::start();
    for limiter in limiters(&nginx, 5, PATIENT_MS) {
        limiter.prove();
    }

    let columns = [
        "Traffic",
        "Filter",
        "Requests/s",
        "Against none",
        "Against Limitador",
        "Against ratelimit",
        "CPU µs",
        "p50 ms",
        "p99 ms",
        "Redis commands per request",
    ];
    print_heading("Fleet limits", &columns);
    for (traffic, key_count, count, connections) in SCENARIOS {
        let mut contenders = vec![nginx.behind("no filter", no_filter(), 1)];
        contenders.extend(limiters(&nginx, count, PATIENT_MS));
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
            let [limitador, ratelimit] = [LIMITADOR, RATELIMIT].map(|label| {
                match contenders.iter().position(|peer| peer.label == label) {
                    Some(peer) => format!("{:.2}", measurement.against(&measurements[peer])),
                    None => "not run".into(),
                }
            });
            let per_request = commands(contender) as f64
                / contender.envoy.stat("http.proxy.downstream_rq_total") as f64;
            println!(
                "| {} | {} | {:.0} | {no_filter:.2} | {limitador} | {ratelimit} | {:.1} | {:.2} | {:.2} | {per_request:.4} |",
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
    for mut contender in limiters(&nginx, 2_000, PATIENT_MS) {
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
