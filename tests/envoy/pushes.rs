use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, eventually};

#[test]
fn a_push_as_istio_makes_it_keeps_counts_and_a_refused_one_changes_nothing() {
    let mut envoy = Setup::local("limits: {name: a, key: header.k, rate: 5/day}")
        .pushable()
        .start();
    assert_eq!(envoy.passes(7, "GET / | k: x"), 5);
    assert!(
        envoy.push("limits: [{name: first, rate: 1000/s}, {name: a, key: header.k, rate: 8/day}]")
    );
    assert_eq!(envoy.passes(7, "GET / | k: x"), 3);

    assert!(!envoy.push("limits: [{name: a, key: header.k, rate: 99/day, brust: 5}]"));
    envoy.await_log("config refused: limits[0].brust = 5: unknown field; did you mean burst?");
    assert_eq!(
        [
            envoy.passes(9, "GET / | k: x"),
            envoy.passes(9, "GET / | k: y")
        ],
        [0, 8]
    );
}

#[test]
fn a_new_module_keeps_counts() {
    let mut envoy = Setup::local("limits: {name: a, rate: 5/day}")
        .pushable()
        .start();
    assert_eq!(envoy.passes(2, "GET /"), 2);
    envoy.upgrade_module(1);
    assert!(envoy.push("{}"));
    assert_eq!(envoy.passes(7, "GET /"), 3);
}

#[test]
fn held_requests_outlive_a_push() {
    let mut envoy = Setup::local("limits: {name: a, algorithm: leaky_bucket, rate: 2/s, queue: 9}")
        .pushable()
        .start();
    let mut connections: Vec<_> = (0..6).map(|_| envoy.start("POST /", b"body")).collect();
    eventually("they are held", || {
        envoy.stat("dripgate.limit.a.allowed") == 6
    });
    assert!(envoy.push("limits: {name: b, rate: 1/s}"));
    assert!(
        connections
            .iter_mut()
            .all(|connection| connection.read().unwrap().status() == 200)
    );
}

#[test]
fn a_bad_config_stops_a_static_envoy_with_the_mend() {
    let refusal = |setup: Setup| setup.try_start().map(|_| ()).unwrap_err();
    assert!(
        refusal(Setup::local("limits: {name: a, rate: 10}"))
            .contains("limits.rate = 10: write a rate as COUNT/PERIOD")
    );
    let shared_vm = Setup::example("fleet").with(|setup| {
        setup.listener("dripgate_store")["filter_chains"][0]["filters"][0]["typed_config"]["config"]
            ["vm_config"]["vm_id"] = "".into();
    });
    assert!(refusal(shared_vm).contains("set vm_config.vm_id to dripgate-redis"));
}

#[test]
fn a_fleet_limit_stays_exact_through_pushes_under_load() {
    let redis = Redis::start();
    let limits = |number| {
        format!(
            "limits: [{{name: a, key: header.k, rate: 150/365d}}, {{name: b{number}, scope: local, rate: 1e6/s}}]"
        )
    };
    let mut envoy = Setup::fleet(&limits(0), &redis).pushable().start();
    let port = envoy.port;
    let passed = std::thread::scope(|scope| {
        let client = |_| {
            let mut connection = dripgate_tests::client::Connection::to(port);
            let statuses: Vec<u16> = (0..2_000)
                .map(|number| {
                    connection
                        .send(&format!("GET / | k: {}", number / 40))
                        .status()
                })
                .collect();
            assert!(statuses.iter().all(|status| [200, 429].contains(status)));
            statuses.into_iter().filter(|status| *status == 200).count()
        };
        let load = scope.spawn(move || at_once(8, client));
        for number in 1..=6 {
            assert!(envoy.push(&limits(number)));
        }
        load.join().unwrap()
    });
    assert_eq!(
        (passed.iter().sum::<usize>(), redis.spent("a")),
        (50 * 150, 50 * 150)
    );
}

#[test]
fn a_settlement_after_a_push_and_an_outage_arrives_once() {
    let (mut redis, upstream) = (Redis::start(), Upstream::start());
    let limits = |rate| {
        format!(
            "limits: {{name: a, rate: {rate}/365d, cost: 400, final_cost: response.header.x-used}}"
        )
    };
    let mut envoy = Setup::fleet(&limits(2_000), &redis)
        .upstream(&upstream)
        .pushable()
        .start();
    for (round, upgrade) in [(1, false), (2, true)] {
        let mut slow = envoy.start("GET / | x-id: slow | x-hold: 1 | x-reply: x-used: 150", b"");
        upstream.await_arrivals(round);
        redis.query::<()>("SAVE");
        redis.process.kill();
        envoy.await_store(false);
        if upgrade {
            envoy.upgrade_module(1);
        }
        assert!(envoy.push(&limits(2_000 + round)));
        // Every worker, the old config's too, has now seen its beat fail.
        dripgate_tests::sleep_ms(1_500);
        upstream.release();
        assert_eq!(slow.read().unwrap().status(), 200);
        redis.restart();
        eventually("the refund arrives", || {
            redis.spent("a") == 150 * round as u64
        });
        dripgate_tests::sleep_ms(1_500);
        assert_eq!(redis.spent("a"), 150 * round as u64);
    }
}

#[test]
fn envoy_stops_cleanly_while_the_store_is_owed() {
    let mut redis = Redis::start();
    let mut envoy = Setup::fleet("limits: {name: a, rate: 100/day}", &redis).start();
    envoy.await_store(true);
    redis.process.kill();
    assert_eq!(envoy.passes(20, "GET /"), 20);
    assert!(envoy.process.terminate(), "{}", envoy.process.log());
}

#[test]
fn a_plugin_that_fails_open_keeps_a_good_config_and_passes_traffic_if_it_has_none() {
    let setup = Setup::local("limits: {name: a, rate: 2/fortnight}");
    let mut envoy = setup
        .with(|setup| setup.plugin()["root_id"] = "fail_open".into())
        .pushable()
        .start();
    envoy.await_log("requests pass without limits");
    assert_eq!(
        (envoy.passes(5, "GET /"), envoy.stat("dripgate.alive")),
        (5, 0)
    );
    assert!(envoy.push("limits: {name: a, rate: 2/day}"));
    dripgate_tests::eventually("it shows that it runs", || envoy.stat("dripgate.alive") > 0);
    assert!(!envoy.push("limits: {name: a, rate: 3/fortnight}"));
    assert_eq!(envoy.passes(5, "GET /"), 2);
}
