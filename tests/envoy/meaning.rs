//! Matches, keys and addresses mean the same once Envoy has handled the request's headers.

use dripgate_tests::envoy::Setup;

#[test]
fn no_spelling_escapes_a_limit() {
    let envoy = Setup::local(
        "limits: [
          {name: blocked, match: {path: /blocked}, rate: 99/hour,
           overrides: {match: [{header.authorization: Bearer evil}, {header.x-api-key: evil}], rate: 0/hour}},
          {name: token, match: {path: /token}, key: header.authorization, rate: 1/hour},
          {name: braces, match: {path: '/users/{id}'}, rate: 1/hour},
          {name: colon, match: {path: '/posts/:id'}, rate: 1/hour},
          {name: regex, match: {path: {regex: '/v[0-9]+/login'}}, rate: 1/hour},
          {name: get, match: {path: /get, method: GET}, rate: 1/hour},
          {name: whole, match: {path: /whole}, rate: {from: header.rate, default: 1000/hour}}]",
    )
    .start();
    for (lines, status) in [
        ("authorization: Bearer good", 200),
        ("authorization: bearer evil", 429),
        ("authorization: Bearer  evil", 429),
        ("x-api-key: evil | x-api-key: other", 429),
    ] {
        assert_eq!(
            envoy.send(&format!("GET /blocked | {lines}")).status(),
            status,
            "{lines}"
        );
    }
    for pair in [
        [
            "GET /token | authorization: Token K",
            "GET /token | authorization: token K",
        ],
        ["GET /users/1", "GET /users/2"],
        ["GET /posts/1", "GET /posts/2"],
        ["GET /v1/login", "GET /V22/login/"],
    ] {
        assert_eq!(envoy.statuses(pair), [200, 429], "{pair:?}");
    }
    assert_eq!(envoy.statuses(["GET /get"]), [200]);
    assert_eq!(
        envoy.start("HEAD /get", b"").read_head().unwrap().status(),
        429
    );
    assert_eq!(envoy.passes(9, "GET /whole | rate: 3/hour"), 3);
}

#[test]
fn clients_stay_apart_behind_nat64_and_in_each_header_format() {
    for (name, [one, other]) in [
        ("x-real-ip", ["64:ff9b::cb00:7115", "64:ff9b::c633:6401"]),
        (
            "forwarded",
            ["for=203.0.113.7;proto=https", "for=203.0.113.8;proto=https"],
        ),
        (
            "cloudfront-viewer-address",
            ["2001:db8:1:1:2:3:4:5:46532", "2001:db8:1:2:2:3:4:5:46532"],
        ),
    ] {
        let config = format!(
            "{{client_ip: {{from: header.{name}}}, limits: {{name: a, key: ip, rate: 1/hour}}}}"
        );
        let envoy = Setup::local(&config).start();
        let statuses =
            [one, other, one].map(|value| envoy.send(&format!("GET / | {name}: {value}")).status());
        assert_eq!(statuses, [200, 200, 429], "{name}");
    }
}

#[test]
fn a_limit_that_could_never_work_is_refused_at_load() {
    for (fields, fix) in [
        ("match: {method: POST.}", "is no HTTP method"),
        (
            "match: {path: '/a/[1-9]{1,2}'}",
            "looks like a regular expression",
        ),
        ("key: method, ban: 1h", "add a part that names the client"),
    ] {
        let log = Setup::local(&format!("limits: {{name: a, rate: 1/s, {fields}}}"))
            .try_start()
            .err()
            .unwrap();
        assert!(log.contains(fix), "{log}");
    }
}

#[test]
fn a_refusal_gives_a_daily_windows_reset_as_midnight() {
    let fields = "limits: {name: a, rate: 1/day, algorithm: fixed_window, quota_headers: github}";
    crate::support::in_both_scopes(
        fields,
        |_| (),
        |envoy, _| {
            // Midnight may pass between two requests.
            let refusal = (0..3)
                .map(|_| envoy.send("GET /"))
                .find(|reply| reply.status() == 429)
                .unwrap();
            assert_eq!(refusal.number("x-ratelimit-reset").unwrap() % 86_400, 0);
        },
    );
}
