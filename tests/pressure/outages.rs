//! An outage punishes nobody.

use dripgate_tests::envoy::{Envoy, fleet_of};
use dripgate_tests::process::free_port;
use dripgate_tests::redis::Redis;
use dripgate_tests::{at_once, eventually, sleep_ms};

use crate::{alone, shipped};

fn four_proxies_without_redis(limits: &str, redis: &mut Redis) -> [Envoy; 4] {
    let fleet = fleet_of(&shipped("fleet", limits, redis.port).with(|setup| setup.workers = 1));
    redis.process.kill();
    for envoy in fleet.iter() {
        envoy.await_store(false);
    }
    fleet
}

#[test]
fn a_client_that_passes_only_one_proxys_share_is_not_banned() {
    let (_alone, mut redis) = (alone(), Redis::start());
    let fleet = four_proxies_without_redis(
        "limits: {name: a, key: header.k, rate: 40/minute, ban: 1h}",
        &mut redis,
    );
    assert_eq!(fleet[0].passes(14, "GET / | k: a"), 10);
    assert!(fleet[0].send("GET / | k: a").number("retry-after") < Some(60));
    redis.restart();
    for envoy in fleet.iter() {
        envoy.await_store(true);
    }
    eventually("the counts arrive", || redis.spent("a") > 0);
    assert_eq!(
        fleet
            .each_ref()
            .map(|envoy| envoy.send("GET / | k: a").status()),
        [200; 4]
    );
}

#[test]
fn good_logins_cost_nothing_while_redis_is_down() {
    let (_alone, mut redis) = (alone(), Redis::start());
    let login = "limits: {name: a, key: header.k, algorithm: sliding_log, rate: 2/15m, count_status: [401, 403], ban: 1h}";
    let fleet = four_proxies_without_redis(login, &mut redis);
    assert_eq!(fleet[0].passes(5, "POST /login | k: a"), 5);
}

#[test]
fn a_local_limit_sheds_a_flood_while_redis_is_down_and_then_gives_all_back() {
    let (_alone, mut redis) = (alone(), Redis::start());
    let limits = "{on_store_failure: deny, limits: [{name: door, rate: 5/day, scope: local}, {name: plan, rate: 99/day}]}";
    let envoy = shipped("fleet", limits, redis.port).start();
    redis.process.kill();
    let mut connection = envoy.connect();
    let refused = (0..200)
        .filter(|_| connection.send("GET /").status() == 429)
        .count();
    assert!(refused >= 150, "{refused}");
    redis.restart();
    envoy.await_store(true);
    sleep_ms(1_500);
    assert_eq!(envoy.passes(7, "GET /"), 5);
}

#[test]
fn envoy_starts_and_serves_while_redis_is_down() {
    let _alone = alone();
    for example in ["fleet", "fleet-cluster", "fleet-tls"] {
        let mut setup = shipped(example, "limits: {name: a, rate: 3/day}", free_port());
        if example == "fleet-tls" {
            setup.cluster("dripgate_redis")["transport_socket"]["typed_config"]["common_tls_context"].take();
            setup.environment.push(("REDIS_PASSWORD", "unused".into()));
        }
        assert_eq!(setup.start().passes(5, "GET /"), 3, "{example}");
    }
}

#[test]
fn a_full_redis_goes_on_counting_the_clients_that_it_knows() {
    let (_alone, redis) = (alone(), Redis::with(&["--maxmemory-policy", "noeviction"]));
    let envoy = shipped(
        "fleet",
        "{on_store_failure: deny, limits: {name: a, key: header.k, rate: 50/365d}}",
        redis.port,
    )
    .start();
    assert_eq!(envoy.passes(2, "GET / | k: customer"), 2);
    redis.query::<()>(&format!(
        "CONFIG SET maxmemory {}",
        redis.info("used_memory") + 300_000
    ));
    let flood = |client: usize, requests| {
        let mut connection = envoy.connect();
        let statuses = (0..requests).map(|_| {
            connection
                .send(&format!("GET / | k: {client}-{}", fastrand::u64(..)))
                .status()
        });
        statuses.filter(|status| *status == 503).count()
    };
    eventually("Redis is full", || flood(0, 500) > 400);
    envoy.await_log("the store has no memory left");

    // The customer's commands now share calls with those of new keys.
    let counts = at_once(5, |client| {
        if client == 0 {
            envoy.passes(60, "GET / | k: customer")
        } else {
            flood(client, 500)
        }
    });
    assert_eq!(counts[0], 48);
    assert!(counts[1..].iter().sum::<usize>() > 1_000, "{counts:?}");
    redis.query::<()>("CONFIG SET maxmemory 0");
    envoy.await_store(true);
    assert_eq!(flood(0, 50), 0);
}

#[test]
fn a_stalled_shard_holds_up_no_other_shards_keys() {
    let (_alone, shards) = (alone(), Redis::cluster());
    let setup = shipped(
        "fleet-cluster",
        "{on_store_failure: deny, limits: {name: a, key: header.k, rate: 99/365d}}",
        shards[0].port,
    );
    let envoy = setup.with(|setup| setup.workers = 1).start();
    envoy.await_store(true);
    let round = || -> usize {
        let passed = at_once(30, |client| {
            let mut connection = envoy.connect();
            (0..5)
                .filter(|key| {
                    connection
                        .send(&format!("GET / | k: {client}-{key}"))
                        .status()
                        == 200
                })
                .count()
        });
        passed.iter().sum()
    };
    assert_eq!(round(), 150);
    let stalled = shards[1].spent("a");
    shards[1].process.signal("STOP");
    for _ in 0..10 {
        assert_eq!(round() as u64, 150 - stalled);
        sleep_ms(100);
    }
    envoy.await_log("part of the store failed");
    shards[1].process.signal("CONT");
    envoy.await_store(true);
    assert_eq!(
        shards[1].spent("a"),
        stalled,
        "what was refused stays uncharged"
    );
    eventually("the shard is in use again", || round() == 150);
}

#[test]
fn the_set_up_of_the_first_release_still_counts_and_recovers() {
    let (_alone, redis) = (alone(), Redis::start());
    let mut setup = shipped(
        "fleet",
        "{on_store_failure: deny, limits: {name: a, rate: 9/365d}}",
        redis.port,
    );
    setup.redis_proxy()["settings"]["op_timeout"] = "0.08s".into();
    setup.redis_proxy()["custom_commands"].take();
    let envoy = setup.start();
    envoy.await_store(true);
    let mut connection = envoy.connect();
    assert_eq!(connection.send("GET /").status(), 200);
    redis.process.signal("STOP");
    assert_eq!(connection.send("GET /").status(), 503);
    envoy.await_store(false);
    sleep_ms(1_000);
    redis.process.signal("CONT");
    envoy.await_store(true);
    sleep_ms(1_000);
    assert_eq!((redis.spent("a"), envoy.passes(10, "GET /")), (1, 8));
}
