use dripgate_tests::envoy::Setup;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, eventually};

#[test]
fn the_first_example_refuses_with_everything_that_a_client_and_an_operator_need() {
    let envoy = Setup::example("envoy")
        .with(|setup| {
            setup.plugin()["configuration"]["value"]["limits"][0]["rate"] = "2/minute".into()
        })
        .start();
    let first = envoy.send("GET / | x-api-key: s3cret");
    assert_eq!(
        (
            first.text().as_str(),
            first.number("x-ratelimit-limit"),
            first.number("x-ratelimit-remaining")
        ),
        ("Hello from upstream\n", Some(10), Some(9))
    );
    assert_eq!(envoy.passes(10, "GET / | x-api-key: s3cret"), 9);

    let refused = envoy.send("GET /?s3cret | x-api-key: s3cret");
    assert!((20..=30).contains(&refused.number("retry-after").unwrap()));
    assert_eq!(
        refused.lines("x-ratelimit-reset").collect::<Vec<_>>(),
        [refused.header("retry-after").unwrap()]
    );
    assert_eq!(
        (
            refused.header("content-type"),
            refused.header("x-envoy-ratelimited")
        ),
        (Some("application/problem+json"), Some("true"))
    );
    assert!(refused.text().contains(r#""limit":"per-key""#));

    let metrics = envoy.admin("/stats/prometheus");
    assert!(
        metrics.contains("dripgate_limit_allowed{limit=\"per-key\"} 10\n")
            && metrics.contains("dripgate_limit_refused{limit=\"per-key\"} 2\n")
    );
    eventually("the log shows why", || {
        envoy
            .process
            .log()
            .matches("\"outcome=refused limit=per-key rate=2/minute scope=local key=")
            .count()
            == 2
    });
    assert!(!envoy.process.log().contains("s3cret") && !metrics.contains("s3cret"));
}

#[test]
fn a_key_is_remembered_among_thousands_of_others() {
    let envoy = Setup::local("limits: {name: a, key: header.k, rate: 2/hour}").start();
    assert_eq!(envoy.statuses(["GET / | k: A"; 3]), [200, 200, 429]);
    let mut connection = envoy.connect();
    assert!((0..5_000).all(|key| connection.send(&format!("GET / | k: {key}")).status() == 200));
    assert_eq!(envoy.statuses(["GET / | k: A"]), [429]);
}

#[test]
fn memory_levels_off_under_a_flood_of_keys() {
    // Four keys a request, none of which goes upstream or to the log.
    let setup = Setup::local("{max_keys: 10000, limits: {name: a, key: header.k, rate: 2/hour}}");
    let envoy = setup
        .with(|setup| setup.manager()["access_log"] = serde_json::json!([]))
        .start();
    assert_eq!(envoy.passes(3, "GET / | k: exhausted"), 2);
    let flood = |round: usize, keys: usize| {
        at_once(8, |thread| {
            let mut connection = envoy.connect();
            for request in 0..keys / 32 {
                let padding = "x".repeat(if request % 50 == 0 { 8_192 } else { 0 });
                let lines: String = (0..4)
                    .map(|line| format!(" | k: {round}-{thread}-{request}-{line}{padding}"))
                    .collect();
                assert_eq!(connection.send(&format!("GET /{lines}")).status(), 200);
            }
        });
        (envoy.heap_bytes(), envoy.process.resident_bytes())
    };
    let (empty, full, flooded) = (flood(0, 1_600), flood(1, 100_000), flood(2, 400_000));
    // 30,000 counters of at most 32 bytes, and Envoy's own buffers.
    assert!(
        flooded.0 < empty.0 + 30_000 * 32 + 1_500_000 && flooded.0 < full.0 + 1_000_000,
        "{empty:?} {full:?} {flooded:?}"
    );
    assert!(flooded.1 < full.1 + 8_000_000, "{full:?} {flooded:?}");
    assert!(envoy.stat("dripgate.forgotten") > 470_000);
    assert_eq!(envoy.statuses(["GET / | k: exhausted"]), [429]);
}

#[test]
fn exactly_one_passes_when_workers_race_for_a_new_key() {
    let envoy = Setup::local("limits: {name: a, key: header.k, rate: 1/hour}").start();
    let barrier = std::sync::Barrier::new(8);
    let passed = at_once(8, |_| {
        let mut connection = envoy.connect();
        let race = |key| {
            barrier.wait();
            connection.send(&format!("GET / | k: {key}")).status() == 200
        };
        (0..200).map(race).collect::<Vec<_>>()
    });
    assert!((0..200).all(|key| passed.iter().filter(|of_thread| of_thread[key]).count() == 1));
}

#[test]
fn requests_without_the_key_share_a_counter() {
    let envoy = Setup::local("limits: {name: a, key: header.k, rate: 2/minute}").start();
    assert_eq!(
        envoy.statuses(["GET /", "GET / | k: ", "GET /"]),
        [200, 200, 429]
    );
    assert_eq!(envoy.stat("dripgate.limit.a.missing_key"), 3);
}

#[test]
fn any_bytes_and_any_length_make_a_key() {
    let envoy = Setup::local("limits: [{name: a, key: header.k, rate: 1/minute}, {name: b, key: [path, query.q, cookie.c, host], rate: 9/s}]").start();
    assert_eq!(
        envoy.statuses([
            "GET / | k: \u{c0}\u{a7}",
            "GET / | k: \u{c0}\u{a7}",
            "GET / | k: plain"
        ]),
        [200, 429, 200]
    );
    let long = format!(
        "GET /{}?q=%ff%&q | k: {} | cookie: \u{ff};c;=;c=\"",
        "%/../".repeat(4_000),
        "\u{ff}".repeat(30_000)
    );
    assert_eq!(envoy.statuses([&long, &long]), [200, 429]);
}

#[test]
fn a_repeated_key_header_is_charged_under_each_value() {
    let envoy = Setup::local("limits: {name: a, key: header.k, rate: 1/minute}").start();
    assert_eq!(
        envoy.statuses([
            "GET / | k: a | K: b",
            "GET / | k: new | k: b",
            "GET / | k: new",
            "GET / | k: 1 | k: 2 | k: 3 | k: 4 | k: 5"
        ]),
        [200, 429, 200, 400]
    );
}

#[test]
fn quota_headers_merge_with_the_upstreams() {
    let upstream = Upstream::start();
    let envoy =
        Setup::local("limits: {name: a, rate: 10/hour, quota_headers: [x-ratelimit, ietf]}")
            .upstream(&upstream)
            .start();
    let stricter = envoy.send(
        "GET / | x-reply: x-ratelimit-remaining: 2 | x-reply: ratelimit: \"u\";r=2 | x-reply: ratelimit: \"v\";r=3",
    );
    assert_eq!(
        (
            stricter.number("x-ratelimit-remaining"),
            stricter.header("x-ratelimit-limit")
        ),
        (Some(2), None)
    );
    assert_eq!(
        stricter.lines("ratelimit").collect::<Vec<_>>(),
        [r#""u";r=2, "v";r=3, "a";a=9;w=360;r=9;t=360"#]
    );
    let looser = envoy
        .send("GET / | x-reply: x-ratelimit-remaining: 99 | x-reply: x-ratelimit-limit: \u{ff}");
    assert_eq!(
        ["x-ratelimit-remaining", "x-ratelimit-limit"]
            .map(|name| looser.lines(name).collect::<Vec<_>>()),
        [["8"], ["10"]]
    );
}
