//! Configs side by side, large ones, and those that replace another in an outage.

use dripgate_tests::client::Connection;
use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, sleep_ms};
use serde_json::{Value, json};

use crate::{alone, shipped};

fn passes(port: u16, times: usize) -> usize {
    (0..times)
        .filter(|_| Connection::to(port).send("GET /").status() == 200)
        .count()
}

#[test]
fn one_plugin_name_on_several_listeners_shares_counters_only_under_the_same_numbers() {
    let _alone = alone();
    let mut setup = Setup::local("limits: {name: a, rate: 5/hour}");
    let [loose, same] = ["100/s", "5/60m"]
        .map(|rate| setup.add_listener(&format!("limits: {{name: a, rate: {rate}}}")));
    let mut envoy = setup.pushable().start();
    let rounds = (0..30).map(|_| {
        sleep_ms(100);
        [passes(envoy.port, 2) + passes(same, 2), passes(loose, 2)]
    });
    assert_eq!(
        rounds.fold([0, 0], |sum, round| [sum[0] + round[0], sum[1] + round[1]]),
        [5, 60]
    );

    // The push keeps its counts. The listener that it did not replace then turns out to serve beside it.
    assert!(envoy.push("limits: {name: a, rate: 8/hour}"));
    assert_eq!(passes(envoy.port, 9), 3);
    eventually("the other listener has counters of its own", || {
        passes(same, 1) == 1
    });
    assert_eq!(passes(envoy.port, 9), 0);
}

#[test]
fn two_namespaces_have_their_own_metrics_and_health() {
    let (_alone, redis) = (alone(), Redis::start());
    let mut setup = shipped(
        "fleet",
        "{namespace: shop.eu, limits: {name: a, rate: 2/hour}}",
        redis.port,
    );
    let lost = setup.add_listener(
        "{namespace: lost, store: {cluster: none}, on_store_failure: local, limits: {name: a, rate: 3/hour}}",
    );
    let envoy = setup.start();
    assert_eq!([passes(envoy.port, 5), passes(lost, 5)], [2, 3]);
    envoy.await_log("(namespace lost)");
    let of = |metric: &str| {
        ["shop_eu", "lost"]
            .map(|name| envoy.stat(&format!("dripgate.by_namespace.{metric}.{name}")))
    };
    eventually("the gauges differ", || of("store.healthy") == [1, 0]);
    assert_eq!(
        (
            of("limit.a.allowed"),
            envoy.stat("dripgate.limit.a.allowed")
        ),
        ([2, 3], 5)
    );
}

#[test]
fn eight_workers_load_and_reload_a_hundred_thousand_overrides_in_little_memory_at_full_size() {
    let _alone = alone();
    let limits = |rate: u64| {
        let customer = |key| json!({"match": {"header.k": format!("customer-{key}")}, "rate": format!("{rate}/day")});
        json!({"name": "a", "key": "header.k", "rate": "1/day", "overrides": (0..100_000).map(customer).collect::<Value>()})
    };
    let setup = Setup::local("{}").pushable().with(|setup| {
        setup.workers = 8;
        setup.plugin()["configuration"]["value"]["limits"] = limits(3);
    });
    let mut envoy = setup.start();
    assert_eq!(
        [
            envoy.passes(9, "GET / | k: customer-99999"),
            envoy.passes(9, "GET / | k: other")
        ],
        [3, 1]
    );
    let at_start = envoy.process.resident_bytes() / 1_000_000;
    envoy.plugin["configuration"]["value"]["limits"] = limits(5);
    assert!(envoy.push("{}"));
    assert_eq!(envoy.passes(40, "GET / | k: customer-99999"), 2);
    let after_push = envoy.process.resident_bytes() / 1_000_000;
    println!("{at_start} MB at the start, and {after_push} MB after a push");
    assert!(at_start < 525 && after_push < 725);
}

#[test]
fn what_a_renamed_limit_left_in_an_outage_does_not_hold_up_the_new_one_and_arrives_if_it_returns() {
    let (_alone, mut redis) = (alone(), Redis::start());
    let limit = |name| format!("limits: {{name: {name}, key: header.k, rate: 9/365d}}");
    let mut envoy = shipped("fleet", &limit("old"), redis.port)
        .pushable()
        .start();
    envoy.await_store(true);
    redis.process.kill();
    envoy.await_store(false);
    sleep_ms(1_500);
    let mut connection = envoy.connect();
    assert!(
        (0..5_000).all(|key| connection.send(&format!("GET /direct | k: {key}")).status() == 200)
    );
    assert!(envoy.push(&limit("new")));
    assert_eq!(envoy.passes(20, "GET / | k: 0"), 9);
    sleep_ms(2_500);
    assert!(envoy.push(&limit("old")));
    redis.restart();
    eventually("the counts arrive", || redis.query::<u64>("DBSIZE") > 5_000);
    assert_eq!(redis.spent("old"), 5_000);
}
