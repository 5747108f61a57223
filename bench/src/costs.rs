//! What Dripgate takes in memory, at start-up and for each request. These repeat where timings do not.

use std::time::Instant;

use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{in_repo, sleep_ms};

use crate::contenders::{
    AMPLE, Nginx, ONE_LIMIT, THREE_KEYS, THREE_LIMITS, dripgate, empty_filter, native, no_filter,
};
use crate::{median, print_heading};

const KEYS: u64 = 1_000_000;

pub fn memory() {
    let nginx = Nginx::start();
    let with = |fields: &str| {
        Setup::local(&format!(
            "limits: {{name: a, key: header.x-api-key, {fields}}}"
        ))
    };
    let rows = [
        ("native", native(ONE_LIMIT, AMPLE)),
        ("token_bucket", with("rate: 100/day")),
        (
            "token_bucket, a rate with no round interval",
            with("rate: 7/day, burst: 1000"),
        ),
        (
            "sliding_counter",
            with("rate: 1000/365d, algorithm: sliding_counter"),
        ),
    ];
    print_heading(
        "Envoy's heap at a million live keys",
        &["Limit", "Bytes per key"],
    );
    for (label, setup) in rows {
        let mut contender = nginx.behind(label, setup, 1);
        contender.send("/direct", 0..64);
        let before = contender.envoy.heap_bytes();
        assert_eq!(
            (
                contender.send("/direct", 0..KEYS),
                contender.envoy.stat("dripgate.forgotten")
            ),
            (KEYS, 0)
        );
        println!(
            "| {label} | {:.1} |",
            (contender.envoy.heap_bytes() - before) as f64 / KEYS as f64
        );
    }

    let start = |setup: Setup, workers| {
        let began = Instant::now();
        let contender = nginx.behind("", setup, workers);
        (
            began.elapsed().as_secs_f64(),
            contender.envoy.process.resident_bytes() as f64 / 1e6,
        )
    };
    let growth = |setup: fn() -> Setup| {
        let [two, ten] = [2, 10].map(|workers| [(); 3].map(|()| start(setup(), workers)));
        let megabytes = |runs: [(f64, f64); 3]| median(runs.map(|run| run.1).into());
        [
            median(two.map(|run| run.0).into()),
            megabytes(two),
            (megabytes(ten) - megabytes(two)) / 8.0,
        ]
    };
    let (plain, ours) = (growth(no_filter), growth(|| dripgate(ONE_LIMIT, AMPLE)));
    print_heading(
        "The module, over an Envoy with no filter",
        &[
            "Size",
            "Start-up",
            "Memory with two workers",
            "Each further worker",
        ],
    );
    let bytes = std::fs::metadata(in_repo("dist/dripgate.wasm"))
        .unwrap()
        .len();
    println!(
        "| {} KB | {:.2} s | {:.1} MB | {:.1} MB |",
        bytes / 1_000,
        ours[0] - plain[0],
        ours[1] - plain[1],
        ours[2] - plain[2]
    );
}

/// Counted from Envoy's trace of the VM.
pub fn per_request() {
    let (nginx, redis) = (Nginx::start(), Redis::start());
    let rows = [
        ("empty wasm filter", empty_filter()),
        ("1 limit", dripgate(ONE_LIMIT, AMPLE)),
        ("3 limits", dripgate(THREE_LIMITS, AMPLE)),
        ("3 limits on 3 keys", dripgate(THREE_KEYS, AMPLE)),
        ("1 limit, refused", dripgate(ONE_LIMIT, (1, 1))),
        (
            "fleet, leased",
            Setup::fleet(
                "limits: {name: a, key: header.x-api-key, rate: 1e9/day}",
                &redis,
            ),
        ),
    ];
    print_heading(
        "Crossings between Envoy and the VM for each request",
        &["Filter", "Entries", "Allocations for Envoy", "Host calls"],
    );
    for (label, mut setup) in rows {
        const REQUESTS: usize = 2_000;
        setup.arguments = vec!["--component-log-level", "wasm:trace"];
        let mut contender = nginx.behind(label, setup, 1);
        let mut count = |requests| {
            contender.send("", std::iter::repeat_n(1, requests));
            sleep_ms(100);
            let log = contender.envoy.process.log();
            [
                "[host->vm] ",
                "[host->vm] proxy_on_memory_allocate",
                "[vm->host] ",
            ]
            .map(|sign| log.matches(sign).count() as f64 / REQUESTS as f64)
        };
        let (before, after) = (count(500), count(REQUESTS));
        let [entries, allocations, calls] = [0, 1, 2].map(|at| after[at] - before[at]);
        println!(
            "| {label} | {:.1} | {allocations:.1} | {calls:.1} |",
            entries - allocations
        );
    }
}

/// Each turn is 7 ms after the one before, counted from the sending of the first request.
pub fn queue_lateness() {
    let upstream = Upstream::start();
    let setup =
        Setup::local("limits: {name: a, algorithm: leaky_bucket, rate: 1/7ms, queue: 1000}")
            .upstream(&upstream);
    let envoy = setup.with(|setup| setup.workers = 1).start();
    let mut connections: Vec<_> = (0..500).map(|_| envoy.connect()).collect();
    // Code that has yet to run is slow, and would delay the first turn and so every other.
    connections[..3]
        .iter_mut()
        .for_each(|connection| drop(connection.send("GET /")));
    sleep_ms(200);
    let start = Instant::now();
    connections[0].send("GET / | x-id: 1");
    connections[1..]
        .iter_mut()
        .for_each(|connection| connection.write("GET / | x-id: 1", b"").unwrap());
    upstream.await_arrivals(connections.len());
    let late_ms =
        |(turn, at): (usize, Instant)| (at - start).as_secs_f64() * 1e3 - 7.0 * turn as f64;
    let mut lateness: Vec<f64> = upstream
        .arrivals()
        .iter()
        .map(|arrival| arrival.at)
        .enumerate()
        .map(late_ms)
        .collect();
    lateness.sort_by(f64::total_cmp);
    print_heading(
        "How long after its turn a held request reaches the upstream, in ms",
        &["Least", "Median", "p99"],
    );
    println!(
        "| {:.1} | {:.1} | {:.1} |",
        lateness[0], lateness[250], lateness[495]
    );
}
