//! A flood of new keys costs only its own limit.

use std::time::{Duration, Instant};

use dripgate_tests::at_once;
use dripgate_tests::envoy::{Envoy, Setup};
use serde_json::json;

use crate::alone;

const CONNECTIONS: usize = 10;

fn start(config: &str) -> Envoy {
    Setup::local(config)
        .direct_route()
        .with(|setup| setup.manager()["access_log"] = json!([]))
        .start()
}

/// Sends requests with this many new values of the header `k` each, while `goes_on` says so for the
/// number sent on a connection. Returns how many were admitted.
fn flood(
    envoy: &Envoy,
    path: &str,
    keys_each: usize,
    goes_on: impl Fn(usize) -> bool + Sync,
) -> usize {
    let admitted = at_once(CONNECTIONS, |client| {
        let mut connection = envoy.connect();
        let passes = |number: &usize| {
            let keys: String = (0..keys_each)
                .map(|key| format!(" | k: {client}-{number}-{key}"))
                .collect();
            connection.send(&format!("GET {path}{keys}")).status() == 200
        };
        (0..)
            .take_while(|sent| goes_on(*sent))
            .filter(passes)
            .count()
    });
    admitted.iter().sum()
}

#[test]
fn a_limit_without_a_key_holds_through_a_flood_of_keys() {
    let _alone = alone();
    let envoy = start(
        "{max_keys: 2000, limits: [{name: all, rate: 1000/s, algorithm: fixed_window}, {name: each, key: header.k, rate: 2/hour},
                                   {name: other, match: {path: /direct/other}, key: header.k, rate: 2/hour}]}",
    );
    let begin = Instant::now();
    let admitted = flood(&envoy, "/direct", 4, |_| {
        begin.elapsed() < Duration::from_secs(5)
    });
    let windows = begin.elapsed().as_secs() as usize + 2;
    assert!(
        admitted <= 1_000 * windows && envoy.stat("dripgate.forgotten") > 0,
        "{admitted}"
    );
}

#[test]
fn a_spent_quota_outlasts_a_flood_on_another_limit() {
    let _alone = alone();
    let envoy = start(
        "{max_keys: 2000, limits: [{name: api, match: {path: /direct/api}, key: header.k, rate: 1000/month, algorithm: fixed_window},
                                   {name: otp, match: {path: /direct/otp}, key: header.k, rate: 1/hour}]}",
    );
    let mut customer = envoy.connect();
    assert_eq!(
        (0..1_001)
            .filter(|_| customer.send("GET /direct/api | k: customer").status() == 200)
            .count(),
        1_000
    );
    assert_eq!(
        flood(&envoy, "/direct/otp", 1, |sent| sent < 20_000 / CONNECTIONS),
        20_000
    );
    assert_eq!(customer.send("GET /direct/api | k: customer").status(), 429);
    assert!(envoy.stat("dripgate.forgotten") > 10_000);
}

#[test]
fn no_quota_starts_afresh_after_a_flood_of_logins_at_full_size() {
    let _alone = alone();
    let login = |name, rate| {
        format!("{{name: {name}, match: {{path: /direct/login}}, key: header.k, rate: {rate}}}")
    };
    let envoy = start(&format!(
        "limits: [{}, {}, {}, {{name: api, match: {{path: /direct/api}}, key: header.k, rate: 100000/month, algorithm: fixed_window}}]",
        login("a", "1/hour"),
        login("b", "2/day"),
        login("c", "3/week"),
    ));
    let mut connection = envoy.connect();
    let mut customers_with = |left| {
        let mut remaining = |key| {
            connection
                .send(&format!("GET /direct/api | k: {key}"))
                .number("x-ratelimit-remaining")
        };
        (0..5_000)
            .filter(|key| remaining(*key) == Some(left))
            .count()
    };
    assert_eq!(customers_with(99_999), 5_000);
    assert_eq!(
        flood(&envoy, "/direct/login", 4, |sent| sent
            < 330_000 / CONNECTIONS),
        330_000
    );
    assert_eq!(customers_with(99_998), 5_000);
    assert!(envoy.stat("dripgate.forgotten") > 900_000);
}
