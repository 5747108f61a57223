use super::*;

fn x_ratelimit(seen: &Seen) -> [&str; 3] {
    ["limit", "remaining", "reset"]
        .map(|name| seen.header(&format!("x-ratelimit-{name}")).unwrap_or("-"))
}

#[test]
fn headers_speak_for_the_limit_with_the_fewest_requests_left() {
    let mut proxy = Proxy::new(
        "limits: [{name: a, rate: 5/minute}, {name: dear, rate: 100/100s, cost: 40}, {name: hidden, rate: 2/s, quota_headers: none}]",
    );
    assert_eq!(x_ratelimit(&proxy.send("GET /")), ["100", "60", "40"]);
    assert_eq!(x_ratelimit(&proxy.send("GET /")), ["100", "20", "80"]);
    let refused = proxy.send("GET /");
    assert_eq!(
        (x_ratelimit(&refused), refused.header("retry-after")),
        (["100", "20", "20"], Some("20"))
    );
    let problem: Value = serde_json::from_str(&refused.body).unwrap();
    assert_eq!(
        (
            &problem["limit"],
            &problem["status"],
            refused.header("content-type")
        ),
        (
            &json!("dear"),
            &json!(429),
            Some("application/problem+json")
        )
    );
}

#[test]
fn github_style_has_a_unix_time() {
    let seen = Proxy::new(
        "limits: {name: core, rate: 5/hour, algorithm: fixed_window, quota_headers: github}",
    )
    .at(7.0)
    .send("GET /");
    assert_eq!(
        x_ratelimit(&seen),
        ["5", "4", &(START_S + 3_600).to_string()]
    );
    assert_eq!(
        (
            seen.header("x-ratelimit-used"),
            seen.header("x-ratelimit-resource")
        ),
        (Some("1"), Some("core"))
    );
}

#[test]
fn ietf_headers_list_every_limit_as_structured_fields() {
    let mut proxy = Proxy::new(
        "{quota_headers: ietf, limits: [{name: plan, rate: 1000/hour}, {name: 2nd, rate: 5/100ms}, {name: slots, algorithm: concurrency, max: 3}]}",
    );
    let seen = proxy.exchange("GET /", 200, &[("ratelimit", r#""theirs";r=1"#)]);
    assert_eq!(
        seen.header("ratelimit-policy"),
        Some(r#""plan";q=1000;w=3600, "2nd";q=50;w=1, "slots";q=3;qu="concurrent-requests""#)
    );
    assert!(
        seen.header("ratelimit")
            .unwrap()
            .starts_with(r#""theirs";r=1, "plan";a=999;w=4;r=999;t=4, "2nd";a=4;"#)
    );
    let members = ["ratelimit-policy", "ratelimit"].map(|name| {
        sfv::Parser::new(seen.header(name).unwrap())
            .parse::<sfv::List>()
            .unwrap()
            .len()
    });
    assert_eq!((members, x_ratelimit(&seen)), ([3, 4], ["-"; 3]));
}

#[test]
fn the_stricter_set_stands_beside_an_upstreams_own() {
    let mut proxy = Proxy::new("limits: {name: a, rate: 10/10s}");
    let theirs = |remaining| {
        [
            ("x-ratelimit-limit", "50"),
            ("x-ratelimit-remaining", remaining),
            ("x-ratelimit-reset", "7"),
            ("x-ratelimit-used", "1"),
        ]
    };
    assert_eq!(
        x_ratelimit(&proxy.exchange("GET /", 200, &theirs("3"))),
        ["50", "3", "7"]
    );
    let ours = proxy.exchange("GET /", 200, &theirs("49"));
    assert_eq!(
        (x_ratelimit(&ours), ours.header("x-ratelimit-used")),
        (["10", "8", "2"], None)
    );
}

#[test]
fn a_refusal_can_be_restyled_and_jittered() {
    let mut proxy = Proxy::new(
        "{response: {status: 503, headers: {X-A: b}, jitter: 20s}, limits: {name: a, rate: 1/10s, response: {body: Slow down}}}",
    );
    assert_eq!(proxy.passes(1, "GET /"), 1);
    let mut waits = std::collections::BTreeSet::new();
    for seen in [(); 200].map(|()| proxy.send("GET /")) {
        assert_eq!(
            (
                seen.status,
                &seen.body[..],
                seen.header("x-a"),
                seen.header("retry-after")
            ),
            (503, "Slow down", Some("b"), Some(x_ratelimit(&seen)[2]))
        );
        waits.insert(x_ratelimit(&seen)[2].parse::<u64>().unwrap());
    }
    assert!(waits.len() > 15 && waits.iter().all(|wait| (10..=30).contains(wait)));
}

#[test]
fn the_filter_state_names_the_key_only_by_a_digest_that_never_changes() {
    let state = Proxy::new("limits: {name: a, key: header.k, rate: 0/15m}")
        .send("GET / | k: demo")
        .state;
    assert_eq!(
        state,
        "outcome=refused limit=a rate=0/15m scope=local key=e8fd2dd47db41354d1e93db75eca5240"
    );
}

#[test]
fn a_refusal_gives_a_daily_windows_reset_as_midnight() {
    let mut proxy = Proxy::new(
        "limits: {name: a, rate: 1/day, algorithm: fixed_window, quota_headers: github}",
    );
    let midnight = (START_S + 86_400).to_string();
    for (seconds, status) in [(7.25, 200), (8.75, 429)] {
        let seen = proxy.at(seconds).send("GET /");
        assert_eq!(
            (seen.status, x_ratelimit(&seen)[2]),
            (status, &midnight[..])
        );
    }
}
