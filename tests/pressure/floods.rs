//! No client can make a healthy store fail.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dripgate_tests::burst::{burst, one_key};
use dripgate_tests::envoy::{Envoy, fleet_of};
use dripgate_tests::redis::Redis;
use dripgate_tests::relay::Relay;
use dripgate_tests::{at_once, eventually, sleep_ms};

use crate::{alone, shipped};

fn one_worker(example: &str, fields: &str, redis: &Redis) -> Envoy {
    let envoy = shipped(example, fields, redis.port)
        .with(|setup| setup.workers = 1)
        .start();
    envoy.await_store(true);
    envoy
}

#[track_caller]
fn assert_store_never_failed(envoy: &Envoy) {
    // A busy worker adds to its metrics once a second.
    sleep_ms(1_100);
    assert_eq!(envoy.stat("dripgate.store.fallback"), 0);
    assert!(!envoy.process.log().contains("the store failed"));
}

#[test]
fn a_burst_on_one_key_gets_exactly_its_limit() {
    let (_alone, redis) = (alone(), Redis::start());
    let limit = "{on_store_failure: allow, limits: {name: a, key: header.k, rate: 1000/365d, algorithm: fixed_window}}";
    let envoy = one_worker("fleet", limit, &redis);
    assert_eq!(
        burst(envoy.port, "/direct", one_key("a", 10_000)),
        BTreeMap::from([(200, 1_000), (429, 9_000)])
    );
    assert_store_never_failed(&envoy);
    assert_eq!(redis.spent("a"), 1_000);
}

#[test]
fn a_burst_within_its_limit_is_admitted_whole() {
    let (_alone, redis) = (alone(), Redis::start());
    let limits = "{on_store_failure: deny, limits: [
        {name: a, match: {path: /direct/keyed}, key: header.k, rate: 1000000/day},
        {name: b, match: {path: /direct/keyless}, rate: 1000000/day},
        {name: c, match: {path: /direct/log}, key: header.k, rate: 1000/day, algorithm: sliding_log}]}";
    let envoy = one_worker("fleet", limits, &redis);
    let keys = |count: usize| (0..10_000).map(move |number| (number % count).to_string());
    assert_eq!(
        burst(envoy.port, "/direct/keyed", one_key("a", 2_000)),
        BTreeMap::from([(200, 2_000)])
    );
    for (path, count) in [
        ("/direct/keyless", 1),
        ("/direct/keyed", 10_000),
        ("/direct/log", 20),
        ("/direct/log", 10_000),
    ] {
        assert_eq!(
            burst(envoy.port, path, keys(count)),
            BTreeMap::from([(200, 10_000)]),
            "{path} {count}"
        );
    }
    assert_store_never_failed(&envoy);
}

#[test]
fn a_burst_of_new_keys_is_admitted_whole_by_a_cluster() {
    let (_alone, shards) = (alone(), Redis::cluster());
    let envoy = one_worker(
        "fleet-cluster",
        "{on_store_failure: deny, limits: {name: a, key: header.k, rate: 9/day}}",
        &shards[0],
    );
    assert_eq!(
        burst(
            envoy.port,
            "/direct",
            (0..10_000).map(|key| key.to_string())
        ),
        BTreeMap::from([(200, 10_000)])
    );
    assert_store_never_failed(&envoy);
    let calls = envoy.stat("dripgate.store.calls");
    assert!(
        calls < 2_000,
        "a shard's keys share calls, but there were {calls}"
    );
}

#[test]
fn a_key_that_was_spent_through_one_proxy_gets_nothing_from_a_burst_at_another() {
    let (_alone, redis) = (alone(), Redis::start());
    let limit = "limits: {name: a, key: header.k, rate: 1000/365d}";
    let [one, other] =
        fleet_of(&shipped("fleet", limit, redis.port).with(|setup| setup.workers = 1));
    assert_eq!(
        burst(one.port, "/direct", one_key("a", 1_000)),
        BTreeMap::from([(200, 1_000)])
    );
    assert_eq!(
        burst(other.port, "/direct", one_key("a", 6_000)),
        BTreeMap::from([(429, 6_000)])
    );
    assert_store_never_failed(&other);
}

#[test]
fn quiet_clients_are_served_beside_a_noisy_one() {
    let (_alone, redis) = (alone(), Redis::start());
    let limits = "{on_store_failure: deny, limits: [
        {name: door, key: header.k, rate: 50/s, scope: local}, {name: plan, key: header.k, rate: 1000000/day}]}";
    let (envoy, is_done) = (one_worker("fleet", limits, &redis), AtomicBool::new(false));
    let statuses = at_once(502, |client| {
        let (mut connection, mut statuses) = (envoy.connect(), Vec::new());
        if client < 2 {
            statuses.extend((0..25).map(|number| {
                connection
                    .send(&format!("GET / | k: {client}-{number}"))
                    .status()
            }));
            is_done.store(true, Relaxed);
        } else {
            let noise = (0..2_000).take_while(|_| !is_done.load(Relaxed));
            statuses.extend(noise.map(|_| connection.send("GET / | k: noisy").status()));
        }
        statuses
    });
    assert_eq!(statuses[..2].concat(), [200; 50]);
    assert!(statuses[2..].concat().contains(&429));
    assert_store_never_failed(&envoy);
}

#[test]
fn past_the_bound_on_waiters_a_request_is_shed_and_neither_charged_nor_banned() {
    let (_alone, redis) = (alone(), Redis::start());
    let limit =
        "{on_store_failure: deny, limits: {name: a, key: header.k, rate: 9000/365d, ban: 1h}}";
    let envoy = shipped("fleet", limit, redis.port)
        .timeout_ms(10_000)
        .with(|setup| setup.workers = 1)
        .start();
    redis.process.signal("STOP");
    let statuses = std::thread::scope(|scope| {
        let flood = scope.spawn(|| burst(envoy.port, "/direct", one_key("a", 5_000)));
        eventually("all have arrived", || {
            envoy.stat("proxy.downstream_rq_total") == 5_000
        });
        let shed = envoy.send("GET / | k: a");
        assert_eq!((shed.status(), shed.number("retry-after")), (429, Some(1)));
        redis.process.signal("CONT");
        flood.join().unwrap()
    });
    assert!(
        statuses[&200] >= 4_000 && statuses[&200] + statuses[&429] == 5_000,
        "{statuses:?}"
    );
    assert_eq!(
        (redis.spent("a"), envoy.send("GET / | k: a").status()),
        (statuses[&200] as u64, 200)
    );
    eventually("they are counted", || {
        envoy.stat("dripgate.store.shed") == statuses[&429] as u64 + 1
    });
}

#[test]
fn a_store_that_is_sometimes_too_slow_is_charged_just_what_was_admitted() {
    let _alone = alone();
    for choice in ["deny", "allow"] {
        let redis = Redis::start();
        let relay = Relay::with_round_trip(redis.port, 20..111);
        let limit = format!(
            "{{on_store_failure: {choice}, limits: {{name: a, key: header.k, rate: 150/365d}}}}"
        );
        let envoy = shipped("fleet", &limit, relay.port)
            .with(|setup| setup.workers = 2)
            .start();
        envoy.await_store(true);
        let admitted = at_once(16, |client| {
            let mut connection = envoy.connect();
            let passes = |_: &u32| {
                sleep_ms(20);
                connection
                    .send(&format!("GET / | k: {}", client % 8))
                    .status()
                    == 200
            };
            (0..40).filter(passes).count() as u64
        });
        let admitted: u64 = admitted.iter().sum();
        eventually("late replies are settled", || redis.spent("a") == admitted);
        sleep_ms(1_500);
        assert_eq!(redis.spent("a"), admitted, "{choice}");
        assert!(
            admitted > 100 && envoy.stat("dripgate.store.fallback") > 0,
            "{choice}: {admitted}"
        );
    }
}
