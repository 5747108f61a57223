use dripgate_tests::envoy::Setup;
use dripgate_tests::eventually;
use dripgate_tests::redis::Redis;

use crate::{Desk, assert_has};

#[test]
fn usage_shows_and_reset_clears_one_client_in_redis_and_in_a_cluster() {
    let (alone, shards) = (Redis::start(), Redis::cluster());
    for (example, redis) in [("fleet", &alone), ("fleet-cluster", &shards[0])] {
        let limits = "limits: [{name: a, match: {path: /x}, key: header.k, rate: 2/day, ban: 1h}, {name: all, rate: 99/day}]";
        let mut setup = Setup::example(example)
            .redis(redis.port)
            .timeout_ms(5_000)
            .fields(limits);
        setup.plugin()["configuration"]["value"]["store"]["secret"] = "hush".into();
        let desk = Desk::new();
        desk.write("c", setup.bootstrap.to_string());
        let envoy = setup.start();
        let run = |command: &str, client: &str| {
            desk.run(&format!(
                "dripgate {command} c --redis {} {client}",
                redis.url()
            ))
        };
        for key in 0..6 {
            assert_eq!(envoy.passes(3, &format!("GET /x | k: {key}")), 2);
            assert_has(
                &run("usage", &format!("-H 'k: {key}'")).unwrap(),
                &["2 of 2 spent", "banned for 3"],
            );
        }
        let cleared = run("reset", "-H 'k: 0'").unwrap();
        assert_eq!(
            (cleared.lines().count(), cleared.contains("cleared: 2 of 2")),
            (1, true)
        );
        assert_has(
            &run("usage", &format!("--limit a --digest {}", &cleared[2..34])).unwrap(),
            &["nothing spent"],
        );
        assert_has(&run("usage", "--limit all").unwrap(), &["12 of 99 spent"]);
        assert_has(&run("reset", "").unwrap_err(), &["names no client"]);
        eventually("the client is let back in", || {
            envoy.send("GET /x | k: 0").status() == 200
        });
        assert_eq!(envoy.statuses(["GET /x | k: 1"]), [429]);
    }
}

#[test]
fn the_wrong_secret_or_server_is_an_error_and_never_nothing_spent() {
    let (redis, other, desk) = (Redis::start(), Redis::start(), Desk::new());
    let mut setup = Setup::fleet("limits: {name: a, key: header.k, rate: 1/day}", &redis);
    setup.plugin()["configuration"]["value"]["store"]["secret"] = "hush".into();
    desk.write("right", setup.bootstrap.to_string())
        .write("wrong", setup.bootstrap.to_string().replace("hush", "loud"));
    let envoy = setup.start();
    envoy.await_store(true);
    assert_eq!(envoy.passes(2, "GET / | k: a"), 1);
    for command in ["usage", "reset"] {
        let run = |config, redis: &Redis, key| {
            desk.run(&format!(
                "dripgate {command} {config} --redis {} -H k:{key}",
                redis.url()
            ))
        };
        assert_has(&run("wrong", &redis, "a").unwrap_err(), &["store.secret"]);
        assert_has(
            &run("right", &other, "a").unwrap_err(),
            &["the server which the proxies use"],
        );
        assert_has(&run("right", &redis, "b").unwrap(), &["nothing spent"]);
    }
    let by_digest = desk.run(&format!(
        "dripgate usage wrong --redis {} --digest 1",
        redis.url()
    ));
    assert_has(&by_digest.unwrap(), &["nothing spent"]);
    other.process.signal("STOP");
    let error = desk
        .run(&format!(
            "dripgate usage right --redis {} -H k:a",
            other.url()
        ))
        .unwrap_err();
    assert_has(&error, &["timed out"]);
}
