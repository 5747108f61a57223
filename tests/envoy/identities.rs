use dripgate_tests::certificates::certificates;
use dripgate_tests::envoy::Setup;
use dripgate_tests::jwt::{bearer, signed_with};
use dripgate_tests::upstream::Upstream;
use dripgate_tests::yaml;
use serde_json::json;

use crate::support::curl;

#[test]
fn the_address_behind_a_load_balancer_cannot_be_respelled() {
    for use_remote_address in [true, false] {
        let setup = Setup::local(
            "{client_ip: {trusted_hops: 1}, limits: {name: a, key: ip, rate: 2/minute}}",
        );
        let envoy = setup
            .with(|setup| setup.manager()["use_remote_address"] = use_remote_address.into())
            .start();
        let statuses = |entries: [&str; 4]| {
            entries.map(|entries| {
                envoy
                    .send(&format!("GET / | x-forwarded-for: {entries}"))
                    .status()
            })
        };
        assert_eq!(
            statuses([
                "192.0.2.1, 203.0.113.7",
                "192.0.2.2, 203.0.113.7",
                "junk, 203.0.113.7",
                "192.0.2.1, 203.0.113.8"
            ]),
            [200, 200, 429, 200]
        );
        assert_eq!(
            statuses([
                "2001:db8:0:1::1",
                "2001:DB8:0:1:0:0:0:2",
                "2001:db8:0:1::3",
                "2001:db8:0:2::1"
            ]),
            [200, 200, 429, 200]
        );
        assert_eq!(envoy.stat("dripgate.unknown_client"), 0);
    }
}

#[test]
fn an_address_that_envoy_took_from_a_header_is_unknown_and_warns_once() {
    let setup =
        Setup::local("{client_ip: {trusted_hops: 0}, limits: {name: a, key: ip, rate: 2/minute}}");
    let envoy = setup
        .with(|setup| setup.manager()["use_remote_address"] = false.into())
        .start();
    assert_eq!(
        (1..=12)
            .filter(|host| envoy
                .send(&format!("GET / | x-forwarded-for: 192.0.2.{host}"))
                .status()
                == 200)
            .count(),
        2
    );
    assert_eq!(envoy.statuses(["GET /"]), [200]);
    assert_eq!(
        (
            envoy.stat("dripgate.unknown_client"),
            envoy
                .process
                .log()
                .matches("set use_remote_address: true")
                .count()
        ),
        (12, 1)
    );
}

#[test]
fn a_verified_subject_is_one_client_and_a_forged_token_spends_nothing() {
    let envoy = Setup::example("layered")
        .config("limits: {name: a, key: jwt.sub, rate: 2/minute}")
        .start();
    let status = |header: String| envoy.send(&format!("GET / | {header}")).status();
    assert_eq!(
        [(); 3].map(|()| status(signed_with(b"forged", json!({"sub": "a"})))),
        [401; 3]
    );
    assert_eq!(
        [("a", 1), ("a", 2), ("a", 3), ("b", 4)]
            .map(|(sub, nonce)| status(bearer(json!({"sub": sub, "nonce": nonce})))),
        [200, 200, 429, 200]
    );
}

#[test]
fn claims_of_every_type_match_and_set_numbers() {
    let config =
        "limits: {name: a, key: jwt.sub, rate: {from: jwt.quota, default: 1/hour}, overrides: [
        {match: {jwt.org.tier: 3, jwt.paid: true}, rate: 2/hour},
        {match: {jwt.groups: [staff, 7]}, rate: 3/hour},
        {match: {'jwt.\"https://example.com/plan\"': 'platinum'}, rate: 4/hour}]}";
    let envoy = Setup::example("layered").config(config).start();
    let clients = [
        (json!({"org": {"tier": 3}, "paid": true}), 2),
        (json!({"groups": ["x", "staff"]}), 3),
        (json!({"groups": [7]}), 3),
        (json!({"https://example.com/plan": "platinum"}), 4),
        (json!({"quota": 5}), 5),
        (json!({"quota": "unlimited"}), 8),
        (
            json!({"quota": -5, "groups": null, "org": [null], "paid": {"a": 1}}),
            1,
        ),
    ];
    for (number, (mut claims, expected)) in clients.into_iter().enumerate() {
        claims["sub"] = number.to_string().into();
        assert_eq!(
            envoy.passes(8, &format!("GET / | {}", bearer(claims.clone()))),
            expected,
            "{claims}"
        );
    }
}

#[test]
fn an_authorization_service_sets_a_customers_rate() {
    let upstream = Upstream::start();
    let authorization = yaml(
        "{name: envoy.filters.http.ext_authz, typed_config: {
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz,
          allowed_headers: {patterns: [{exact: x-api-key}]},
          http_service: {server_uri: {uri: auth, cluster: upstream, timeout: 20s}, path_prefix: /auth,
            authorization_response: {dynamic_metadata_from_headers: {patterns: [{exact: plan-rate}]}}}}}",
    );
    let from = r#"property.metadata.filter_metadata."envoy.filters.http.ext_authz".plan-rate"#;
    let setup = Setup::local(&format!(
        "limits: {{name: a, key: header.x-api-key, rate: {{from: '{from}', default: 2/hour}}}}"
    ));
    let envoy = setup
        .upstream(&upstream)
        .with(|setup| setup.filters().insert(0, authorization))
        .start();
    assert_eq!(
        ["gold", "tin | plan-rate: 9"]
            .map(|key| envoy.passes(8, &format!("GET / | x-api-key: {key}"))),
        [5, 2]
    );
}

#[test]
fn an_mtls_peer_is_a_client_over_both_versions_of_http() {
    let folder = tempfile::tempdir().unwrap();
    certificates(
        folder.path(),
        &["IP:127.0.0.1", "URI:spiffe://test/a", "URI:spiffe://test/b"],
    );
    let file = |name: &str| folder.path().join(name).display().to_string();
    let tls = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        "require_client_certificate": true,
        "common_tls_context": {
            "alpn_protocols": ["h2", "http/1.1"],
            "tls_certificates": [{"certificate_chain": {"filename": file("0.pem")}, "private_key": {"filename": file("0.key")}}],
            "validation_context": {"trusted_ca": {"filename": file("ca.pem")}},
        },
    }});
    let setup = Setup::local(
        "limits: {name: a, key: peer, match: {peer: 'spiffe://test/*', route: everything}, rate: 2/minute}",
    );
    let envoy = setup
        .with(|setup| setup.listener("proxy")["filter_chains"][0]["transport_socket"] = tls)
        .start();
    let url = format!("https://127.0.0.1:{}/", envoy.port);
    let call = |(peer, version)| {
        curl(&[
            version,
            "--cacert",
            &file("ca.pem"),
            "--cert",
            &file(&format!("{peer}.pem")),
            "--key",
            &file(&format!("{peer}.key")),
            &url,
        ])
    };
    assert_eq!(
        [
            (1, "--http2"),
            (1, "--http1.1"),
            (1, "--http2"),
            (2, "--http2")
        ]
        .map(call),
        [200, 200, 429, 200]
    );
    assert_eq!(envoy.stat("proxy.downstream_rq_http2_total"), 3);
}

#[test]
fn the_layered_example_does_what_it_says() {
    let upstream = Upstream::start();
    let setup = Setup::example("layered").upstream(&upstream);
    // A test's requests come faster than the door allows.
    let envoy = setup
        .with(|setup| setup.plugin()["configuration"]["value"]["limits"][0]["burst"] = 500.into())
        .start();
    let example = std::fs::read_to_string(dripgate_tests::in_repo("envoy/layered.yaml")).unwrap();
    let token = |plan: &str| {
        format!(
            "authorization: Bearer {}",
            example
                .split(plan)
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
        )
    };
    let plan_of = |header: String| {
        envoy
            .send(&format!("GET / | {header}"))
            .number("x-ratelimit-limit")
    };
    assert_eq!(
        [
            token("free plan:"),
            token("pro plan:"),
            bearer(json!({"sub": "billing"}))
        ]
        .map(plan_of),
        [Some(1_000), Some(50_000), None]
    );
    assert_eq!(envoy.send("GET /healthz").header("x-ratelimit-limit"), None);
    assert!(
        (10..=11).contains(&envoy.passes(14, &format!("GET /search/x | {}", token("pro plan:"))))
    );
    assert_eq!(envoy.statuses(["PUT /files/a"; 2]), [200; 2]);
    assert_eq!(
        envoy.statuses(["POST /login | x-status: 401"; 6]),
        [401, 401, 401, 401, 401, 429]
    );
    assert!(envoy.send("POST /LOGIN/").number("retry-after").unwrap() > 3_500);
}
