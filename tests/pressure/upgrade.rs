//! What the first release counted, this one goes on with. `make first-release` builds that module.

use std::path::PathBuf;

use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{eventually, in_repo, sleep_ms};

use crate::{alone, shipped};

const ALGORITHMS: [&str; 4] = [
    "token_bucket",
    "fixed_window",
    "sliding_counter",
    "sliding_log",
];

fn first_release() -> PathBuf {
    in_repo(".tools/first-release/dripgate.wasm")
}

/// A limit of nine for each algorithm with a key and without one, a ban, and two slots.
fn limits() -> String {
    let limit =
        |name: &str, fields: &str| format!("{{name: {name}, match: {{path: /{name}}}, {fields}}}");
    let mut limits = vec![
        limit("ban", "key: header.k, rate: 1/s, ban: 1h"),
        limit("slots", "algorithm: concurrency, max: 2"),
    ];
    for algorithm in ALGORITHMS {
        limits.push(limit(
            algorithm,
            &format!("algorithm: {algorithm}, rate: 9/365d, key: header.k"),
        ));
        limits.push(limit(
            &format!("keyless-{algorithm}"),
            &format!("algorithm: {algorithm}, rate: 9/365d"),
        ));
    }
    format!("limits: [{}]", limits.join(", "))
}

fn passes_of_each(envoy: &Envoy, times: usize) -> Vec<usize> {
    let paths = ALGORITHMS
        .iter()
        .flat_map(|algorithm| [format!("/{algorithm}"), format!("/keyless-{algorithm}")]);
    paths
        .map(|path| envoy.passes(times, &format!("GET {path} | k: a")))
        .collect()
}

fn push_module(envoy: &mut Envoy, module: PathBuf) {
    envoy.load_module_next(&module);
    assert!(envoy.push("{}"));
}

#[test]
fn counts_bans_and_slots_carry_over_to_this_release_and_back() {
    let (_alone, redis) = (alone(), Redis::start());
    for setup in [Setup::local(&limits()), Setup::fleet(&limits(), &redis)] {
        let upstream = Upstream::start();
        let mut envoy = setup
            .upstream(&upstream)
            .module(&first_release())
            .pushable()
            .start();
        assert_eq!(passes_of_each(&envoy, 3), [3; 8]);
        eventually("a client is banned", || {
            envoy.send("GET /ban | k: a").status() == 429
        });
        let mut old_request = envoy.start("GET /slots | x-id: 1 | x-hold: 1", b"");
        upstream.await_arrivals(1);

        push_module(&mut envoy, in_repo("dist/dripgate.wasm"));
        assert_eq!(passes_of_each(&envoy, 2), [2; 8]);
        assert!(envoy.send("GET /ban | k: a").number("retry-after") > Some(3_500));
        let _new_request = envoy.start("GET /slots | x-id: 2 | x-stall: 1", b"");
        upstream.await_arrivals(2);
        assert_eq!(envoy.statuses(["GET /slots"]), [429]);
        // The old module now writes to a page that the new one has written.
        upstream.release();
        assert_eq!(old_request.read().unwrap().status(), 200);
        eventually("the old module's slot is free", || {
            envoy.send("GET /slots").status() == 200
        });

        push_module(&mut envoy, first_release());
        assert_eq!(passes_of_each(&envoy, 9), [4; 8]);
    }
}

#[test]
fn what_the_first_release_had_yet_to_send_to_redis_arrives() {
    let (_alone, mut redis) = (alone(), Redis::start());
    let mut envoy = shipped("fleet", &limits(), redis.port)
        .module(&first_release())
        .pushable()
        .start();
    envoy.await_store(true);
    redis.process.kill();
    envoy.await_store(false);
    sleep_ms(1_500);
    assert_eq!(passes_of_each(&envoy, 3), [3; 8]);
    push_module(&mut envoy, in_repo("dist/dripgate.wasm"));
    redis.restart();
    eventually("the counts arrive", || redis.spent("*") == 24);
    assert_eq!(passes_of_each(&envoy, 9), [6; 8]);
}

#[test]
fn old_and_new_proxies_keep_one_limit_in_redis_and_in_a_cluster() {
    let (_alone, redis, shards) = (alone(), Redis::start(), Redis::cluster());
    for (example, port) in [("fleet", redis.port), ("fleet-cluster", shards[0].port)] {
        let setup = shipped(example, &limits(), port).timeout_ms(2_000);
        let fleet = [
            setup.clone().module(&first_release()).start(),
            setup.start(),
        ];
        eventually("they see each other", || {
            fleet
                .iter()
                .all(|envoy| envoy.stat("dripgate.store.proxies") == 2)
        });
        let rounds = [(0, 2), (1, 3), (0, 1), (1, 9), (0, 9)]
            .map(|(proxy, times)| passes_of_each(&fleet[proxy], times));
        assert_eq!(
            rounds,
            [2, 3, 1, 3, 0].map(|passes| vec![passes; 8]),
            "{example}"
        );
    }
}
