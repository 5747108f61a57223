use dripgate_tests::certificates::certificates;
use dripgate_tests::envoy::{Envoy, Setup, fleet_of};
use dripgate_tests::process::free_port;
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, eventually, sleep_ms};

#[test]
fn a_fleet_admits_exactly_its_limit_however_the_traffic_is_spread() {
    let redis = Redis::start();
    let limits = "limits: [{name: many, key: header.a, missing_key: skip, rate: 100/hour}, {name: few, key: header.b, missing_key: skip, rate: 2/hour}]";
    let fleet: [Envoy; 3] = fleet_of(&Setup::fleet(limits, &redis));
    for (header, limit) in [("a", 100), ("b", 2)] {
        for proxies in [3, 1] {
            let passed = at_once(6, |client| {
                fleet[client % proxies].passes(30, &format!("GET / | {header}: client-{proxies}"))
            });
            assert_eq!(passed.iter().sum::<usize>(), limit);
        }
    }
    let keys: Vec<String> = redis.query("KEYS *");
    assert!(
        keys.len() == 6
            && keys.iter().all(|key| !key.contains("client") && redis.query::<i64>(&format!("TTL {key}")) > 0),
        "{keys:?}"
    );
}

#[test]
fn local_and_fleet_limits_are_all_or_nothing_together() {
    let redis = Redis::start();
    let limits = "limits: [{name: here, scope: local, key: header.a, rate: 3/hour}, {name: there, key: header.b, rate: 2/day}]";
    let envoy = Setup::fleet(limits, &redis).start();
    assert_eq!(
        [1, 2].map(|key| envoy.passes(4, &format!("GET / | a: 1 | b: {key}"))),
        [2, 1]
    );
    assert_eq!(redis.spent("there"), 3);
    assert!(
        envoy
            .send("GET / | a: 1 | b: 1")
            .number("retry-after")
            .unwrap()
            > 40_000,
        "the longest wait is the fleet limit's"
    );
}

#[test]
fn a_busy_key_and_a_refused_one_cost_redis_little() {
    let redis = Redis::start();
    let limits = "limits: [{name: busy, match: {path: /busy}, rate: 1e6/365d, algorithm: fixed_window}, {name: tight, match: {path: /tight}, rate: 1/hour}]";
    let envoy = Setup::fleet(limits, &redis)
        .with(|setup| setup.workers = 2)
        .start();
    for (path, admitted) in [("busy", 4_000), ("tight", 1)] {
        let before = envoy.stat("dripgate.store.changes");
        let passed = at_once(8, |_| {
            let mut connection = envoy.connect();
            (0..500)
                .filter(|_| connection.send(&format!("GET /{path}")).status() == 200)
                .count()
        });
        assert_eq!(passed.iter().sum::<usize>(), admitted);
        assert!(
            envoy.stat("dripgate.store.changes") - before < 800,
            "{path}"
        );
        eventually("what is unspent goes back", || {
            redis.spent(path) == admitted as u64
        });
    }
}

#[test]
fn a_killed_proxy_loses_at_most_its_lease_and_its_slots_lapse() {
    let (redis, upstream) = (Redis::start(), Upstream::start());
    let limits = "limits: [{name: leased, match: {path: /}, rate: 2000/365d}, {name: slots, match: {path: /slot}, key: header.k, algorithm: concurrency, max: 1}]";
    let [mut doomed, survivor] = fleet_of(&Setup::fleet(limits, &redis).upstream(&upstream).with(
        |setup| {
            setup.workers = 1;
            setup.route()["timeout"] = "0s".into();
        },
    ));
    let _live = survivor.start("GET /slot | k: live | x-id: 1 | x-hold: 1", b"");
    let _dead = doomed.start("GET /slot | k: dead | x-id: 2 | x-hold: 1", b"");
    upstream.await_arrivals(2);
    let mut connection = doomed.connect();
    assert!((0..500).all(|_| connection.send("GET /").status() == 200));
    doomed.process.kill();
    let killed = std::time::Instant::now();

    let mut connection = survivor.connect();
    let passed = (0..1_600)
        .filter(|_| connection.send("GET /").status() == 200)
        .count();
    assert!((1_480..=1_500).contains(&passed), "{passed}");
    assert_eq!(survivor.statuses(["GET /slot | k: dead"]), [429]);
    sleep_ms(30_000u64.saturating_sub(killed.elapsed().as_millis() as u64));
    assert_eq!(
        survivor.statuses(["GET /slot | k: dead", "GET /slot | k: live"]),
        [200, 429]
    );
}

#[test]
fn a_ban_holds_on_every_proxy() {
    let redis = Redis::start();
    let [one, other] = fleet_of(&Setup::fleet(
        "limits: {name: a, key: header.k, rate: 1/2s, ban: 1h}",
        &redis,
    ));
    eventually("it is refused", || one.send("GET / | k: a").status() == 429);
    sleep_ms(2_100);
    assert!(other.send("GET / | k: a").number("retry-after").unwrap() > 3_500);
}

#[test]
fn two_thousand_waiting_requests_can_be_answered_at_once() {
    let redis = Redis::start();
    let setup =
        Setup::fleet("limits: {name: a, key: header.k, rate: 1/hour}", &redis).timeout_ms(10_000);
    let envoy = setup.with(|setup| setup.workers = 1).start();
    redis.process.signal("STOP");
    // Half on one key, and half on 500.
    let mut connections: Vec<_> = (0..2_000)
        .map(|number| {
            envoy.start(
                &format!("POST / | k: {}", (number % 2) * (number % 1_000)),
                b"body",
            )
        })
        .collect();
    eventually("all are waiting", || {
        envoy.stat("proxy.downstream_rq_active") == 2_000
    });
    redis.process.signal("CONT");
    let statuses: Vec<u16> = connections
        .iter_mut()
        .map(|connection| connection.read().unwrap().status())
        .collect();
    assert_eq!(
        [200, 429].map(|wanted| statuses.iter().filter(|status| **status == wanted).count()),
        [501, 1_499]
    );
}

#[test]
fn a_cluster_goes_on_counting_in_the_shards_that_are_left() {
    let mut shards = Redis::cluster();
    let setup = Setup::example("fleet-cluster")
        .redis(shards[0].port)
        .timeout_ms(3_000);
    let envoy = setup
        .fields("{on_store_failure: deny, limits: {name: a, key: header.k, rate: 3/day}}")
        .start();
    envoy.await_store(true);
    let round = || {
        (0..60)
            .map(|key| envoy.send(&format!("GET / | k: {key}")).status())
            .collect::<Vec<_>>()
    };
    assert_eq!(round(), [200; 60]);
    let lost = shards[2].spent("a") as usize;
    assert!(shards.iter().all(|shard| shard.spent("a") > 0));

    shards[2].process.kill();
    envoy.await_store(false);
    for admitted in [200, 200, 429] {
        let statuses = round();
        assert_eq!(
            [admitted, 503]
                .map(|wanted| statuses.iter().filter(|status| **status == wanted).count()),
            [60 - lost, lost]
        );
    }
    envoy.await_log("part of the store failed");
}

#[test]
fn a_proxy_that_starts_with_a_shard_lost_still_counts_in_the_others() {
    let mut shards = Redis::cluster();
    // Joint commands go to this one.
    shards[2].process.kill();
    let setup = Setup::example("fleet-cluster")
        .redis(shards[0].port)
        .timeout_ms(3_000);
    let envoy = setup
        .fields("{on_store_failure: deny, limits: {name: a, key: header.k, rate: 3/day}}")
        .start();
    envoy.await_log("part of the store failed");
    let admitted = (0..60)
        .filter(|key| envoy.send(&format!("GET / | k: {key}")).status() == 200)
        .count() as u64;
    assert!(admitted > 20);
    assert_eq!(shards[0].spent("a") + shards[1].spent("a"), admitted);
}

#[test]
fn a_key_has_one_counter_when_the_stores_name_has_several_servers() {
    let mut servers = [Redis::start(), Redis::start()];
    let setup = Setup::fleet("limits: {name: a, key: header.k, rate: 3/day}", &servers[0]);
    let envoy = setup
        .redis_servers(&[servers[0].port, servers[1].port])
        .start();
    let passes = |_| {
        (0..40)
            .filter(|key| envoy.send(&format!("GET / | k: {key}")).status() == 200)
            .count()
    };
    assert_eq!(at_once(16, passes).into_iter().sum::<usize>(), 120);
    assert_eq!(envoy.stat("dripgate.store.fallback"), 0);

    servers
        .iter_mut()
        .find(|server| server.spent("a") == 120)
        .unwrap()
        .process
        .kill();
    envoy.await_log("dripgate: the store failed");
}

#[test]
fn tls_and_an_acl_user_work_and_a_wrong_password_is_named() {
    let (folder, tls_port) = (tempfile::tempdir().unwrap(), free_port());
    certificates(folder.path(), &["DNS:redis.example.com"]);
    let file = |name: &str| folder.path().join(name).display().to_string();
    let (certificate, key, port) = (file("0.pem"), file("0.key"), tls_port.to_string());
    let redis = Redis::with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]);
    let example = std::fs::read_to_string(dripgate_tests::in_repo("envoy/fleet-tls.yaml")).unwrap();
    redis.query::<()>(
        example
            .lines()
            .find_map(|line| line.strip_prefix("#   "))
            .unwrap(),
    );

    let start = |password: &str| {
        let mut setup = Setup::example("fleet-tls")
            .redis(tls_port)
            .timeout_ms(5_000)
            .fields("on_store_failure: deny");
        setup.cluster("dripgate_redis")["transport_socket"]["typed_config"]["common_tls_context"]
            ["validation_context"]["trusted_ca"]["filename"] = file("ca.pem").into();
        setup.environment.push(("REDIS_PASSWORD", password.into()));
        setup.start()
    };
    redis.query::<()>("ACL SETUSER default >unknown");
    let envoy = start("PASSWORD");
    assert_eq!(envoy.passes(11, "GET /"), 10);
    envoy.await_store(true);

    let locked_out = start("wrong");
    assert_eq!(locked_out.statuses(["GET /"]), [503]);
    locked_out.await_log("the store failed: wrong password");
}

#[test]
fn a_client_that_sends_one_request_at_a_time_sees_remaining_fall_by_one() {
    // It is large enough to be leased, and refills nothing while the test runs.
    let redis = Redis::start();
    let envoy = Setup::fleet("limits: {name: a, key: header.k, rate: 50000/365d}", &redis).start();
    for expected in (49_700..50_000).rev() {
        assert_eq!(
            envoy.send("GET / | k: a").number("x-ratelimit-remaining"),
            Some(expected)
        );
    }
}
