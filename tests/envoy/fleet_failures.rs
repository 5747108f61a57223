use std::io::{Read, Write};
use std::net::TcpListener;

use dripgate_tests::envoy::{Envoy, Setup, fleet_of};
use dripgate_tests::process::free_port;
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, sleep_ms};
use serde_json::json;

const LIMIT: &str = "limits: {name: a, rate: 10/day}";
/// After a failure shows in the gauge, the time in which every other worker's own beat finds it.
const BEAT_MS: u64 = 2_000;

fn lines(envoy: &Envoy) -> [usize; 2] {
    ["the store failed", "the store is back"].map(|text| envoy.process.log().matches(text).count())
}

/// Spends 3, spends 4 more during the outage, and expects Redis to know of 7 afterwards.
fn outage(fail: impl Fn(&mut Redis), mend: impl Fn(&mut Redis), cause: &str) {
    let mut redis = Redis::start();
    let envoy = Setup::fleet(LIMIT, &redis).timeout_ms(600).start();
    envoy.await_store(true);
    assert_eq!(envoy.passes(3, "GET /"), 3);
    fail(&mut redis);
    envoy.await_store(false);
    sleep_ms(BEAT_MS);
    assert_eq!(
        (
            envoy.passes(4, "GET /"),
            envoy.stat("dripgate.store.fallback")
        ),
        (4, 4)
    );
    mend(&mut redis);
    envoy.await_store(true);
    eventually("the counts arrive", || redis.spent("a") >= 7);
    sleep_ms(BEAT_MS);
    assert_eq!(
        (redis.spent("a"), envoy.passes(6, "GET /"), lines(&envoy)),
        (7, 3, [1, 1])
    );
    envoy.await_log(&format!("the store failed: {cause}"));
}

#[test]
fn counts_arrive_once_after_redis_refused_connections() {
    let kill = |redis: &mut Redis| {
        redis.query::<()>("SAVE");
        redis.process.kill();
    };
    outage(kill, Redis::restart, "time-out, or no connection");
}

#[test]
fn counts_arrive_once_after_redis_was_stopped() {
    outage(
        |redis| redis.process.signal("STOP"),
        |redis| redis.process.signal("CONT"),
        "time-out",
    );
}

#[test]
fn counts_arrive_once_after_redis_refused_writes() {
    let replicas = |count| {
        move |redis: &mut Redis| redis.query(&format!("CONFIG SET min-replicas-to-write {count}"))
    };
    outage(replicas(1), replicas(0), "too few replicas");
}

#[test]
fn a_write_that_timed_out_does_nothing_when_redis_wakes() {
    let redis = Redis::start();
    let envoy = Setup::fleet(LIMIT, &redis)
        .timeout_ms(600)
        .fields("on_store_failure: deny")
        .start();
    let mut client = envoy.connect();
    assert_eq!(client.send("GET /").status(), 200);
    redis.process.signal("STOP");
    let denied = client.send("GET /");
    assert_eq!(
        (denied.status(), denied.number("retry-after")),
        (503, Some(1))
    );
    sleep_ms(300);
    redis.process.signal("CONT");
    eventually("Redis has seen the write", || {
        redis.calls(&["evalsha"]) == 2
    });
    assert_eq!(redis.spent("a"), 1);
}

#[test]
fn counting_goes_on_after_redis_restarts_empty() {
    let mut redis = Redis::start();
    let envoy = Setup::fleet(LIMIT, &redis).start();
    assert_eq!(envoy.passes(11, "GET /"), 10);
    redis.restart();
    sleep_ms(BEAT_MS);
    assert_eq!((envoy.passes(11, "GET /"), redis.spent("a")), (10, 10));
}

/// A server that answers whatever it is sent with these bytes.
fn babbler(answer: &'static [u8]) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                while matches!(stream.read(&mut [0; 65_536]), Ok(1..))
                    && stream.write_all(answer).is_ok()
                {}
            });
        }
    });
    port
}

#[test]
fn a_store_that_never_works_leaves_each_proxy_limiting_alone() {
    let base = || {
        Setup::example("fleet")
            .redis(free_port())
            .timeout_ms(300)
            .fields(LIMIT)
    };
    let no_endpoints = |name: &'static str| {
        base().with(|setup| setup.cluster(name)["load_assignment"]["endpoints"] = json!([]))
    };
    let direct = |port| {
        base().with(|setup| {
            *setup.cluster("dripgate_store") =
                dripgate_tests::envoy::cluster("dripgate_store", port)
        })
    };
    let setups = [
        base().redis(babbler(b"\xff\xfe garbage\r\n")),
        base().redis(babbler(b"$16\r\nsixteen bytes ok\r\n")),
        direct(babbler(
            b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n:1\r\n*",
        )),
        no_endpoints("dripgate_redis"),
        no_endpoints("dripgate_store"),
        base().fields("store: {cluster: misspelt}"),
    ];
    for (number, setup) in setups.into_iter().enumerate() {
        let envoy = setup.start();
        assert_eq!(envoy.passes(14, "GET /"), 10, "{number}");
        envoy.await_log("the store failed");
        assert_eq!(
            (
                envoy.stat("dripgate.store.healthy"),
                envoy.stat("dripgate.store.fallback"),
                lines(&envoy)
            ),
            (0, 14, [1, 0]),
            "{number}"
        );
    }
}

#[test]
fn each_choice_for_a_failed_store_goes_on_from_the_last_known_usage() {
    let mut redis = Redis::start();
    let choices = ["share", "local", "allow", "deny"];
    let limits = choices
        .map(|name| {
            format!(
                "{{name: {name}, match: {{path: /{name}}}, rate: 15/day, on_store_failure: {name}}}"
            )
        })
        .join(",");
    let fleet: [Envoy; 3] = fleet_of(&Setup::fleet(&format!("limits: [{limits}]"), &redis));
    assert!(
        choices
            .iter()
            .all(|choice| fleet[0].passes(3, &format!("GET /{choice}")) == 3)
    );
    redis.process.kill();
    let admitted = choices.map(|choice| {
        (0..20)
            .filter(|_| fleet[0].send(&format!("GET /{choice}")).status() == 200)
            .count()
    });
    assert_eq!(admitted, [4, 12, 20, 0]);
    fleet[0].await_log("outcome=refused limit=share rate=15/day scope=fallback");
}
