use std::time::Instant;

use dripgate_tests::envoy::Setup;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, eventually, sleep_ms};

use crate::support::in_both_scopes;

#[test]
fn every_algorithm_is_exact_when_workers_race() {
    let algorithms = [
        "token_bucket",
        "fixed_window",
        "sliding_log",
        "sliding_counter",
    ];
    let limits = algorithms
        .map(|name| {
            format!("{{name: {name}, match: {{path: /{name}}}, algorithm: {name}, rate: 150/365d}}")
        })
        .join(",");
    in_both_scopes(
        &format!("limits: [{limits}]"),
        |_| (),
        |envoy, _| {
            for algorithm in algorithms {
                let passed = at_once(16, |_| {
                    let mut connection = envoy.connect();
                    (0..25)
                        .filter(|_| connection.send(&format!("GET /{algorithm}")).status() == 200)
                        .count()
                });
                assert_eq!(passed.iter().sum::<usize>(), 150, "{algorithm}");
            }
        },
    );
}

#[test]
fn layered_limits_are_all_or_nothing() {
    in_both_scopes(
        "limits: [{name: user, key: header.user, rate: 5/hour}, {name: org, key: header.org, rate: 10/hour}]",
        |setup| setup.workers = 1,
        |envoy, _| {
            let passed = [("A", 8), ("B", 5), ("C", 1)].map(|(user, times)| {
                envoy.passes(times, &format!("GET / | user: {user} | org: o"))
            });
            assert_eq!(passed, [5, 5, 0]);
            assert_eq!(envoy.passes(9, "GET / | user: C | org: other"), 5);
        },
    );
}

#[test]
fn a_leaky_bucket_paces_requests_with_their_bodies_whole() {
    in_both_scopes(
        "limits: {name: a, algorithm: leaky_bucket, rate: 2/s, queue: 3}",
        |_| (),
        |envoy, upstream| {
            let (body, start) = (
                (0..300_000).map(|byte| byte as u8).collect::<Vec<_>>(),
                Instant::now(),
            );
            let mut statuses = at_once(6, |id| {
                let mut connection = envoy.connect();
                // A refusal may close the connection before the body is all written.
                let _ = connection.write(&format!("POST / | x-id: {id}"), &body);
                (connection.read().unwrap().status(), start.elapsed())
            });
            statuses.sort_by_key(|(_, elapsed)| *elapsed);
            let statuses: Vec<u16> = statuses.into_iter().map(|(status, _)| status).collect();
            assert!(
                statuses.iter().filter(|status| **status == 429).count() == 2
                    && statuses[4..] == [200, 200],
                "{statuses:?}"
            );
            let arrivals = upstream.arrivals();
            assert!(arrivals.len() == 4 && arrivals.iter().all(|arrival| arrival.body == body));
            assert!(
                arrivals
                    .iter()
                    .zip(0..)
                    .all(|(arrival, turn)| (arrival.at - start).as_millis() >= 500 * turn)
            );
            assert_eq!(envoy.stat("dripgate.limit.a.delayed"), 3);
            envoy.await_log("outcome=delayed limit=a rate=2/second");
        },
    );
}

#[test]
fn held_requests_leave_in_order_and_one_whose_client_left_never_does() {
    let upstream = Upstream::start();
    let envoy = Setup::local("limits: {name: a, algorithm: leaky_bucket, rate: 2/s, queue: 9}")
        .upstream(&upstream)
        .start();
    let send = |id: u64| {
        let connection = envoy.start(&format!("POST / | x-id: {id}"), b"body");
        eventually("it is counted", || {
            envoy.stat("dripgate.limit.a.allowed") > id
        });
        connection
    };
    let mut connections: Vec<_> = (0..6).map(send).collect();
    drop(connections.remove(4));
    assert!(
        connections
            .iter_mut()
            .all(|connection| connection.read().unwrap().status() == 200)
    );
    assert_eq!(
        upstream
            .arrivals()
            .iter()
            .map(|arrival| arrival.id.as_str())
            .collect::<Vec<_>>(),
        ["0", "1", "2", "3", "5"]
    );
}

#[test]
fn two_thousand_held_requests_can_be_released_at_once() {
    let setup = Setup::local("limits: {name: a, rate: 500/s, burst: 1, queue: 2000}")
        .with(|setup| setup.workers = 1);
    let envoy = setup
        .with(|setup| {
            setup.cluster("upstream")["circuit_breakers"] =
                dripgate_tests::envoy::cluster("", 0)["circuit_breakers"].take()
        })
        .start();
    let mut connections: Vec<_> = (0..2_000).map(|_| envoy.start("POST /", b"body")).collect();
    eventually("all are counted", || {
        envoy.stat("dripgate.limit.a.allowed") == 2_000
    });
    // While Envoy stands still, every turn comes.
    envoy.process.signal("STOP");
    sleep_ms(4_000);
    envoy.process.signal("CONT");
    assert!(
        connections
            .iter_mut()
            .all(|connection| connection.read().unwrap().status() == 200)
    );
    assert!(envoy.stat("dripgate.limit.a.delayed") > 1_000);
}

#[test]
fn a_shadow_limit_shows_only_in_metrics_and_the_log() {
    in_both_scopes(
        "limits: {name: a, mode: shadow, rate: 1/hour}",
        |_| (),
        |envoy, _| {
            let responses = [(); 3].map(|()| envoy.send("GET / | x-delay-ms: 300"));
            assert!(responses.iter().all(|response| response.status() == 200
                && response.header("x-ratelimit-limit").is_none()));
            eventually("they are counted", || {
                envoy.stat("dripgate.limit.a.shadow_refused") == 2
            });
            envoy.await_log("outcome=shadow_refused limit=a");
        },
    );
}
