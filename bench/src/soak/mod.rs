//! Every feature at once on four workers, through bursts, pushes, upgrades and failovers. Half of `SOAK_SECONDS`
//! is spent on a primary with a replica, and half on a Cluster.

mod stores;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dripgate_tests::burst::{burst, one_key};
use dripgate_tests::client::{Connection, Message};
use dripgate_tests::envoy::Envoy;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, eventually, sleep_ms};

use crate::{median, setting};
use stores::{Cluster, Pair, Store};

/// Each has a local limit and a fleet one, on the path of its name: its fields, its rate a second, and its burst.
const LIMITS: [(&str, &str, u64, u64); 7] = [
    ("bucket", "rate: 20/s", 20, 20),
    ("leased", "rate: 10/s, burst: 300", 10, 303),
    (
        "leaky",
        "rate: 20/s, algorithm: leaky_bucket, queue: 2",
        20,
        3,
    ),
    ("window", "rate: 20/s, algorithm: fixed_window", 20, 40),
    ("log", "rate: 20/s, algorithm: sliding_log", 20, 20),
    ("sliding", "rate: 20/s, algorithm: sliding_counter", 20, 40),
    (
        "late",
        "rate: 40/s, cost: 3, final_cost: response.header.x-used, count_status: 200",
        20,
        20,
    ),
];
const SLOTS: u64 = 2;

fn config(push: u64) -> String {
    let in_scope = |scope: &'static str| {
        let rows = LIMITS
            .iter()
            .map(|(name, fields, ..)| (*name, fields.to_string()));
        let others = [
            ("slots", format!("algorithm: concurrency, max: {SLOTS}")),
            // It overflows the table, with counters that have spent more than a window just begun.
            (
                "churn",
                format!(
                    "key: header.k, rate: 2/minute, ban: 5s{}",
                    if scope == "fleet" {
                        ", on_store_failure: share"
                    } else {
                        ""
                    }
                ),
            ),
        ];
        rows.chain(others).map(move |(name, fields)| {
            format!("{{name: {scope}-{name}, scope: {scope}, match: {{path: /{scope}-{name}}}, {fields}}}")
        })
    };
    let mut limits: Vec<String> = ["local", "fleet"].into_iter().flat_map(in_scope).collect();
    limits
        .push("{name: burst, match: {path: /direct}, key: header.k, rate: 1000/365d, algorithm: fixed_window}".into());
    format!(
        "{{max_keys: 20000, on_store_failure: deny, exempt: {{path: /push-{push}}}, limits: [{}]}}",
        limits.join(",")
    )
}

#[derive(Default)]
struct Tally {
    /// By limit: requests answered, and those admitted.
    answers: Mutex<BTreeMap<String, (u64, u64)>>,
    /// For the local and the fleet limit: slots held now, and the most at once.
    slots: [(AtomicU64, AtomicU64); 2],
}

impl Tally {
    fn add(&self, limit: &str, response: &Message) -> bool {
        let is_refusal = matches!(response.status(), 429 | 503)
            && response.header("x-envoy-ratelimited").is_some();
        assert!(
            response.status() == 200 || is_refusal,
            "{limit}: {response:?}"
        );
        let mut answers = self.answers.lock().unwrap();
        let (answered, admitted) = answers.entry(limit.into()).or_default();
        (*answered, *admitted) = (*answered + 1, *admitted + u64::from(!is_refusal));
        !is_refusal
    }
}

fn client(role: usize, port: u16, end: Instant, tally: &Tally) {
    let (mut rng, mut kept, large) = (
        fastrand::Rng::with_seed(role as u64),
        Connection::to(port),
        vec![b'x'; 3 << 20],
    );
    while Instant::now() < end {
        let fleet = rng.bool();
        let named = |name| format!("{}-{name}", if fleet { "fleet" } else { "local" });
        match role {
            0..6 => {
                let limit = named(LIMITS[rng.usize(..LIMITS.len())].0);
                tally.add(
                    &limit,
                    &kept.send(&format!("GET /{limit} | x-reply: x-used: 2")),
                );
            }
            6..8 => {
                tally.add(
                    &named("churn"),
                    &kept.send(&format!(
                        "GET /{} | k: {}",
                        named("churn"),
                        rng.u32(..500_000)
                    )),
                );
            }
            // Holds a slot, and leaves in the middle of the response.
            8..14 => {
                let (mut connection, (held, most)) =
                    (Connection::to(port), &tally.slots[usize::from(fleet)]);
                connection
                    .write(&format!("GET /{} | x-stall: 1", named("slots")), b"")
                    .unwrap();
                if tally.add(&named("slots"), &connection.read_head().unwrap()) {
                    most.fetch_max(held.fetch_add(1, Relaxed) + 1, Relaxed);
                    sleep_ms(10);
                    held.fetch_sub(1, Relaxed);
                }
                drop(connection);
                sleep_ms(20);
            }
            // Leaves while its request is held, or waits for Redis.
            14 => {
                Connection::to(port)
                    .write(
                        &format!(
                            "POST /{} | k: {}",
                            named(["leaky", "churn"][rng.usize(..2)]),
                            rng.u32(..)
                        ),
                        b"body",
                    )
                    .unwrap();
                sleep_ms(100);
            }
            _ => {
                kept.write(
                    &format!("POST /{} | k: large-{}", named("churn"), rng.u64(..)),
                    &large,
                )
                .unwrap();
                assert!(tally.add(&named("churn"), &kept.read().unwrap()));
                sleep_ms(100);
            }
        }
    }
}

fn pause() {
    sleep_ms(1_500);
}

/// While the store is healthy, none of a burst may get the 503 of `on_store_failure: deny`.
fn send_bursts(envoy: &Envoy, round: u64) {
    let on_one_key = burst(envoy.port, "/direct", one_key(&round.to_string(), 10_000));
    let admitted = on_one_key.get(&200).copied().unwrap_or(0);
    // The last units may be in another worker's lease.
    assert!(
        (950..=1_000).contains(&admitted) && on_one_key[&429] == 10_000 - admitted,
        "{on_one_key:?}"
    );
    let on_new_keys = burst(
        envoy.port,
        "/direct",
        (0..10_000).map(|key| format!("{round}-{key}")),
    );
    assert_eq!(on_new_keys, BTreeMap::from([(200, 10_000)]));
}

/// Returns how many rounds of trouble there were, and Envoy's resident MB after each.
fn make_trouble(envoy: &mut Envoy, store: &mut dyn Store, end: Instant) -> (u64, Vec<f64>) {
    let (mut rounds, mut megabytes) = (0, Vec::new());
    while Instant::now() < end {
        rounds += 1;
        envoy.await_store(true);
        assert!(envoy.push(&config(2 * rounds)));
        pause();
        send_bursts(envoy, rounds);
        store.server().process.signal("STOP");
        pause();
        store.server().process.signal("CONT");
        pause();
        envoy.upgrade_module(rounds as u8);
        assert!(envoy.push(&config(2 * rounds + 1)));
        pause();
        store.fail_over();
        for _ in 0..3 {
            pause();
        }
        megabytes.push(envoy.process.resident_bytes() as f64 / 1e6);
    }
    (rounds, megabytes)
}

pub fn run() {
    let half = Duration::from_secs(setting("SOAK_SECONDS", 900) / 2);
    println!("A primary and a replica:");
    soak(&mut Pair::start(), half);
    println!("A Cluster:");
    soak(&mut Cluster::start(), half);
}

fn soak(store: &mut dyn Store, duration: Duration) {
    let (upstream, tally) = (Upstream::start(), Tally::default());
    let setup = store
        .setup()
        .fields(&config(0))
        .direct_route()
        .upstream(&upstream)
        .pushable();
    let mut envoy = setup
        .with(|setup| setup.manager()["access_log"] = serde_json::json!([]))
        .start();
    let (port, start) = (envoy.port, Instant::now());
    let end = start + duration;
    let (rounds, megabytes) = std::thread::scope(|scope| {
        scope.spawn(|| at_once(16, |role| client(role, port, end, &tally)));
        make_trouble(&mut envoy, store, end)
    });
    eventually("every request has its answer", || {
        envoy.stat("proxy.downstream_rq_active") == 0
    });
    envoy.await_store(true);

    let answers = tally.answers.into_inner().unwrap();
    let seconds = (end - start).as_secs() + 1;
    for (scope, fresh_starts) in [("local", 1), ("fleet", 1 + 2 * rounds)] {
        for (name, _, rate, burst) in LIMITS {
            let ((answered, admitted), most) = (
                answers[&format!("{scope}-{name}")],
                rate * seconds + burst * fresh_starts,
            );
            println!("{scope}-{name}: {admitted} of {answered} admitted, at most {most}");
            assert!(admitted <= most && admitted > rate * seconds / 5 && admitted < answered);
        }
    }
    assert!(
        envoy.stat("dripgate.forgotten") > 0,
        "the table never overflowed"
    );
    // A Redis that restarts empty does not know the slots that are out.
    let most_slots = tally.slots.each_ref().map(|(_, most)| most.load(Relaxed));
    assert!(
        (1..=SLOTS).contains(&most_slots[0]) && (1..=2 * SLOTS).contains(&most_slots[1]),
        "{most_slots:?}"
    );
    let quarter = megabytes.len().div_ceil(4);
    let (early, late) = (
        median(megabytes[megabytes.len() / 4..][..quarter].into()),
        median(megabytes[megabytes.len() - quarter..].into()),
    );
    let requests: u64 = answers.values().map(|(answered, _)| answered).sum();
    println!(
        "{requests} requests, {rounds} rounds of trouble; Envoy had {early:.0} MB in the second quarter and {late:.0} MB in the last"
    );
    assert!(late < early * 1.1 + 20.0, "{megabytes:.0?}");
    assert!(envoy.process.terminate(), "Envoy did not stop cleanly");
}
