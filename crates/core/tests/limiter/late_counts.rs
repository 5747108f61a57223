use super::*;

const BUDGET: &str =
    "limits: {name: a, rate: 1000/hour, cost: 400, final_cost: response.header.x-used}";
const LOGIN: &str =
    "limits: {name: a, key: header.k, rate: 3/minute, count_status: [401, 5xx], ban: 10m}";

/// What a further request would find, before its own reserve.
fn remaining(proxy: &mut Proxy) -> u64 {
    let seen = proxy.exchange("GET /", 200, &[("x-used", "0")]);
    seen.header("x-ratelimit-remaining")
        .unwrap()
        .parse::<u64>()
        .unwrap()
        + if seen.status == 200 { 400 } else { 0 }
}

#[test]
fn a_bad_final_cost_never_adds_allowance() {
    let costs = [
        ("100", 900),
        ("0", 1_000),
        ("99.1", 900),
        ("700", 300),
        ("-5", 600),
        ("lots", 600),
        ("", 600),
        ("nan", 600),
        ("1e300", 0),
        ("99999999999999999999999", 0),
    ];
    for (cost, expected) in costs {
        let mut proxy = Proxy::new(BUDGET);
        proxy.exchange("GET /", 200, &[("x-used", cost)]);
        assert_eq!(remaining(&mut proxy), expected, "{cost}");
    }
}

#[test]
fn an_aborted_request_pays_a_final_cost_that_is_complete() {
    for (headers, expected) in [
        (&[("x-used", "100")][..], 900),
        (&[("x-used", "900")], 100),
        (&[], 600),
    ] {
        let mut proxy = Proxy::new(BUDGET);
        proxy.metadata.was_cut_short = true;
        proxy.exchange("GET /", 200, headers);
        assert_eq!(remaining(&mut proxy), expected);
    }
}

#[test]
fn an_aborted_request_gets_no_refund_for_a_property_that_was_still_growing() {
    for (size, expected) in [("100", "200"), ("500", "100")] {
        let mut proxy =
            Proxy::new("limits: {name: a, rate: 1000/hour, cost: 400, final_cost: property.used}");
        proxy.metadata.was_cut_short = true;
        proxy.metadata.properties = json!({"used": size});
        proxy.send("GET /");
        assert_eq!(
            proxy.send("GET /").header("x-ratelimit-remaining"),
            Some(expected)
        );
    }
}

#[test]
fn a_final_cost_that_never_came_or_cannot_be_read_is_counted() {
    let mut proxy = Proxy::new(&BUDGET.replace("1000/", "9000/"));
    proxy.exchange("GET /", 200, &[("x-used", "5")]);
    assert_eq!(
        proxy
            .host
            .metrics
            .get(Metric::Limit(0, LimitMetric::MissingCost)),
        0
    );
    proxy.exchange("GET /", 200, &[]);
    proxy.exchange("GET /", 200, &[("x-used", "lots")]);
    assert_eq!(
        proxy
            .host
            .metrics
            .get(Metric::Limit(0, LimitMetric::MissingCost)),
        2
    );
}

#[test]
fn a_grpc_status_counts_as_the_http_status_that_it_maps_to() {
    const CALL: &str = "POST /a.B/C | content-type: application/grpc";
    let mut proxy = Proxy::new("limits: {name: a, rate: 2/hour, count_status: 401}");
    let mut answer = |status| proxy.exchange(CALL, 200, &[("grpc-status", status)]);
    let refused =
        ["0", "16", "7", "16", "0"].map(|status| answer(status).header("grpc-status") == Some("8"));
    assert_eq!(refused, [false, false, false, false, true]);
}

#[test]
fn an_attribute_may_hold_a_whole_rate() {
    let cases = [
        ("token_bucket", "3/hour", 3, 0),
        ("token_bucket", "2 / 15m", 2, 0),
        ("fixed_window", "3/hour", 3, 0),
        // A window's counter cannot change its period.
        ("fixed_window", "3/day", 10, 20),
        ("token_bucket", "3 an hour", 10, 20),
    ];
    for (algorithm, rate, passed, unreadable) in cases {
        let mut proxy = Proxy::new(&format!(
            "limits: {{name: a, algorithm: {algorithm}, rate: {{from: jwt.rate, default: 10/hour}}}}"
        ));
        assert_eq!(
            proxy.set_claims(json!({"rate": rate})).passes(20, "GET /"),
            passed,
            "{rate}"
        );
        assert_eq!(
            proxy
                .host
                .metrics
                .get(Metric::Limit(0, LimitMetric::BadNumber)),
            unreadable,
            "{rate}"
        );
    }
}

#[test]
fn a_cost_that_arrives_after_the_windows_end_goes_to_the_new_window_but_a_refund_does_not() {
    let mut proxy = Proxy::new(
        "limits: {name: a, algorithm: fixed_window, rate: 1000/minute, cost: 400, final_cost: response.header.x-used}",
    );
    let [first, second] = [(); 2].map(|()| proxy.start("GET /").0);
    proxy.at(61.0).respond(first, 200, &[("x-used", "650")]);
    proxy.respond(second, 200, &[("x-used", "1")]);
    assert_eq!(remaining(&mut proxy), 750);
}

#[test]
fn only_counted_responses_earn_a_ban_and_refusals_do_not_extend_it() {
    let mut proxy = Proxy::new(LOGIN);
    assert_eq!(proxy.passes(20, "POST / | k: a"), 20);
    assert_eq!(
        [401, 503, 401].map(|status| proxy.exchange("POST / | k: a", status, &[]).status),
        [401, 503, 401]
    );
    assert_eq!(
        [0.0, 100.0, 599.0].map(|seconds| proxy.at(seconds).retry_after("POST / | k: a")),
        [Some(600), Some(500), Some(1)]
    );
    assert_eq!(proxy.at(600.0).passes(1, "POST / | k: a"), 1);
}

#[test]
fn requests_in_flight_never_earn_a_ban() {
    let mut proxy = Proxy::new(LOGIN);
    let started = [(); 6].map(|()| proxy.start("POST / | k: a"));
    assert_eq!(
        started.each_ref().map(|(_, seen)| seen.status),
        [200, 200, 200, 429, 429, 429]
    );
    for ((id, _), status) in started.iter().zip([401, 200, 200]) {
        proxy.respond(*id, status, &[]);
    }
    assert_eq!(proxy.passes(5, "POST / | k: a"), 5);
}

#[test]
fn a_push_shortens_or_lifts_a_running_ban() {
    let mut proxy = Proxy::new("limits: {name: a, key: header.k, rate: 1/s, ban: 1h}");
    assert_eq!(
        (
            proxy.passes(1, "GET / | k: a"),
            proxy.retry_after("GET / | k: a")
        ),
        (1, Some(3_600))
    );
    proxy.push("limits: {name: a, key: header.k, rate: 1/s, ban: 1m}");
    assert_eq!(proxy.retry_after("GET / | k: a"), Some(60));
    proxy.push("limits: {name: a, key: header.k, rate: 1/s}");
    assert_eq!(proxy.at(1.0).passes(1, "GET / | k: a"), 1);
}

#[test]
fn a_live_stream_keeps_its_slot_for_an_hour_and_a_dead_workers_slot_lapses() {
    let config = "limits: {name: a, algorithm: concurrency, max: 1}";
    let mut proxy = Proxy::new(config);
    assert_eq!(proxy.start("GET /").1.status, 200);
    for second in 1..=3_600 {
        assert_eq!(proxy.at(second.into()).retry_after("GET /"), Some(1));
    }
    proxy.push(config);
    assert_eq!(
        [3_601.0, 3_630.0].map(|seconds| proxy.at(seconds).passes(3, "GET /")),
        [0, 3]
    );
}

#[test]
fn numbers_from_attributes_fall_back_to_their_defaults() {
    let mut proxy = Proxy::new(
        "limits: {name: a, key: jwt.sub, rate: {from: jwt.rate, default: 4/hour}, cost: {from: jwt.cost, default: 2}}",
    );
    let cases = [
        (json!(10), json!(1), 10),
        (json!("6"), json!("3"), 2),
        (json!("Unlimited"), json!(1), 20),
        (json!(0), json!(1), 0),
        (json!([8, 6]), json!([1, 3]), 2),
        (json!(-9), json!(-9), 2),
        (json!(1e30), json!(0.5), 2),
        (json!("inf"), json!(null), 2),
        (json!(10), json!(1e20), 0),
    ];
    for (client, (rate, cost, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            proxy
                .set_claims(json!({"sub": client, "rate": rate, "cost": cost}))
                .passes(20, "GET /"),
            expected,
            "{rate} {cost}"
        );
    }
}

#[test]
fn a_bucket_does_not_refund_what_it_has_already_refilled() {
    let mut proxy = Proxy::new(
        "limits: {name: a, rate: 10/10s, cost: {from: header.c, default: 1}, final_cost: response.header.x-used}",
    );
    let (slow, _) = proxy.start("GET / | c: 5");
    assert_eq!(proxy.at(4.0).passes(20, "GET /"), 9);
    proxy.respond(slow, 200, &[("x-used", "0")]);
    assert_eq!(proxy.passes(20, "GET /"), 1);
}

#[test]
fn leaving_out_one_part_of_a_key_escapes_no_ban() {
    let mut proxy =
        Proxy::new("limits: {name: a, key: [header.u, header.device, path], rate: 1/s, ban: 1h}");
    assert_eq!(
        ["GET / | u: a", "GET /"]
            .map(|request| (proxy.passes(1, request), proxy.retry_after(request))),
        [(1, Some(3_600)), (1, Some(1))]
    );
}
