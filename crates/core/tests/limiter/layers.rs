use super::*;

#[test]
fn retry_after_is_rounded_up_to_the_moment_of_success() {
    let mut daily = Proxy::new("limits: {name: a, rate: 1/day}");
    assert_eq!(daily.passes(1, "GET /"), 1);
    assert_eq!(daily.at(86_399.0).retry_after("GET /"), Some(1));
    assert_eq!(daily.at(86_400.0).passes(2, "GET /"), 1);

    let mut proxy = Proxy::new("limits: {name: a, rate: 1/10s}");
    assert_eq!(proxy.passes(1, "GET /"), 1);
    assert_eq!(
        [0.4, 9.7].map(|seconds| proxy.at(seconds).retry_after("GET /")),
        [Some(10), Some(1)]
    );
}

#[test]
fn retry_after_is_the_longest_wait_among_all_limits() {
    let mut proxy = Proxy::new(
        "limits: [{name: s, rate: 2/s, algorithm: fixed_window}, {name: m, rate: 5/minute, algorithm: fixed_window}]",
    );
    assert_eq!(proxy.statuses(["GET /"; 3]), [200, 200, 429]);
    assert_eq!(proxy.at(1.0).statuses(["GET /"; 2]), [200, 200]);
    assert_eq!(proxy.at(2.0).passes(1, "GET /"), 1);
    assert_eq!(proxy.retry_after("GET /"), Some(58));

    let mut queued =
        Proxy::new("limits: [{name: s, rate: 2/s}, {name: q, rate: 1/hour, queue: 1}]");
    assert_eq!(queued.statuses(["GET /"; 2]), [200, 0]);
    assert_eq!(queued.retry_after("GET /"), Some(3_600));
}

#[test]
fn a_refused_request_keeps_nothing_in_either_order_of_the_limits() {
    let (user, org) = (
        "{name: user, key: header.user, rate: 5/minute}",
        "{name: org, key: header.org, rate: 10/minute}",
    );
    // One page for all makes the second charge race with the first.
    for config in [
        format!("limits: [{user}, {org}]"),
        format!("limits: [{org}, {user}]"),
        format!("{{max_keys: 9, limits: [{org}, {user}]}}"),
    ] {
        let mut proxy = Proxy::new(&config);
        let passed = [("A", 8), ("B", 5), ("C", 1)]
            .map(|(user, times)| proxy.passes(times, &format!("GET / | user: {user} | org: o")));
        assert_eq!(passed, [5, 5, 0]);
        assert_eq!(proxy.passes(9, "GET / | user: C | org: other"), 5);
    }
}

#[test]
fn a_full_queue_hands_back_what_other_limits_took() {
    let mut proxy = Proxy::new(
        "limits: [{name: all, rate: 5/hour}, {name: q, match: {path: /q}, rate: 1/hour, queue: 1}]",
    );
    assert_eq!(proxy.statuses(["GET /q"; 4]), [200, 0, 429, 429]);
    assert_eq!(proxy.passes(9, "GET /"), 3);
}

#[test]
fn where_no_wait_helps_there_is_no_retry_after() {
    assert_eq!(
        Proxy::new("limits: {name: a, rate: 0/s}").retry_after("GET /"),
        None
    );
    assert_eq!(
        Proxy::new("limits: {name: a, rate: 5/s, cost: 6}").retry_after("GET /"),
        None
    );
}

#[test]
fn held_requests_leave_in_order_and_never_early() {
    let mut proxy = Proxy::new("limits: {name: a, algorithm: leaky_bucket, rate: 2/s, queue: 3}");
    assert_eq!(proxy.statuses(["POST /"; 5]), [200, 0, 0, 0, 429]);
    proxy.end(3);
    assert_eq!(
        proxy.limiter.wake_at(),
        Instant::ORIGIN + Duration::SECOND / 2
    );
    assert_eq!(
        [0.499, 0.5, 1.0].map(|seconds| proxy.at(seconds).released()),
        [vec![], vec![2], vec![]]
    );
    proxy
        .host
        .clock
        .set(Instant::ORIGIN + Duration::from_secs(9));
    assert_eq!(
        proxy.send("POST /").status,
        0,
        "it may not overtake one whose tick is late"
    );
    assert_eq!(proxy.released(), [4, 6]);
    assert_eq!(
        proxy
            .host
            .metrics
            .get(Metric::Limit(0, LimitMetric::Delayed)),
        3
    );
}

#[test]
fn the_first_override_that_fits_wins_and_inherits_the_rest() {
    let mut proxy = Proxy::new(
        "limits: {name: a, key: jwt.sub, rate: 2/hour, cost: 2, overrides: [
           {match: {jwt.sub: [bot-*, indexer]}, rate: unlimited},
           {match: {jwt.org.tier: 3, jwt.paid: true}, rate: 8/hour},
           {match: {jwt.groups: staff}, cost: 1},
           {match: {'jwt.\"https://example.com/plan\"': '*'}, rate: 6/hour}]}",
    );
    let clients = [
        (json!({"sub": "bot-7", "groups": ["staff"]}), 9),
        (json!({"sub": "a", "org": {"tier": 3}, "paid": true}), 4),
        (json!({"sub": "b", "org": {"tier": 3}, "paid": false}), 1),
        (json!({"sub": 12_345_678, "groups": ["x", "staff"]}), 2),
        (json!({"sub": "12345678"}), 0),
        (json!({"sub": "d", "https://example.com/plan": "any"}), 3),
        (json!({"sub": "e", "groups": null}), 1),
    ];
    for (claims, expected) in clients {
        assert_eq!(
            proxy.set_claims(claims.clone()).passes(9, "GET /"),
            expected,
            "{claims}"
        );
    }
}

#[test]
fn an_index_of_many_limits_and_overrides_finds_the_right_ones() {
    let limits: Vec<_> = (1..=50).map(|n| json!({"name": n, "match": {"method": "GET", "path": format!("/v/*/r{n}/**")}, "rate": format!("{n}/h")})).collect();
    let mut proxy = Proxy::new(&json!({"limits": limits}).to_string());
    assert_eq!(
        [
            "GET /v/1/r7",
            "GET /V/2//r31/x/y",
            "PUT /v/1/r8",
            "GET /v/r8"
        ]
        .map(|request| proxy.passes(60, request)),
        [7, 31, 60, 60]
    );

    let overrides: Vec<_> = (1..=50)
        .map(|n| json!({"match": {"header.k": [format!("c{n}"), "any"]}, "rate": format!("{n}/h")}))
        .collect();
    proxy
        .push(&json!({"limits": {"name": "a", "key": "header.k", "rate": "55/h", "overrides": overrides}}).to_string());
    assert_eq!(
        ["c20", "any", "other"].map(|key| proxy.passes(60, &format!("GET / | k: {key}"))),
        [20, 1, 55]
    );
}

#[test]
fn a_shadow_limit_only_reports() {
    let mut proxy = Proxy::new(
        "limits: [{name: s, mode: shadow, rate: 1/hour, queue: 1}, {name: k, mode: shadow, match: {path: /k}, key: header.k, missing_key: reject, rate: 1/s}]",
    );
    let seen = ["GET /", "GET /", "GET /", "GET /k"].map(|request| proxy.send(request));
    assert!(
        seen.iter()
            .all(|seen| seen.status == 200 && seen.header("x-ratelimit-limit").is_none())
    );
    assert_eq!(
        (&seen[1].state[..], &seen[2].state[..51]),
        ("", "outcome=shadow_refused limit=s rate=1/hour scope=lo")
    );
    let counts = [
        (0, LimitMetric::Allowed),
        (0, LimitMetric::ShadowRefused),
        (0, LimitMetric::Refused),
        (1, LimitMetric::ShadowRefused),
    ];
    assert_eq!(
        counts.map(|(limit, metric)| proxy.host.metrics.get(Metric::Limit(limit, metric))),
        [2, 1, 0, 1]
    );
}

#[test]
fn a_push_that_raises_the_rate_is_felt_at_once() {
    let mut proxy = Proxy::new("limits: {name: a, rate: 1/day}");
    assert_eq!(proxy.passes(2, "GET /"), 1);
    proxy.push("limits: [{name: new, rate: 9/s}, {name: a, rate: 1/s}]");
    assert_eq!(proxy.retry_after("GET /"), Some(1));
    assert_eq!(proxy.at(1.0).passes(2, "GET /"), 1);
}
