use std::net::TcpStream;

use dripgate_tests::envoy::{Envoy, Setup, http2};
use dripgate_tests::eventually;
use dripgate_tests::process::{free_port, listens};
use dripgate_tests::upstream::Upstream;
use serde_json::json;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::in_both_scopes;

/// A plain Envoy that calls `back` over HTTP/2.
pub fn in_front_of(back: &Envoy) -> Setup {
    Setup::example("envoy")
        .upstream_port(back.port)
        .with(|setup| {
            setup.filters().remove(0);
            setup.cluster("upstream")["typed_extension_protocol_options"] = http2();
        })
}

#[test]
fn a_grpc_caller_gets_resource_exhausted_and_no_proxy_retries_it() {
    let (runtime, port) = (tokio::runtime::Runtime::new().unwrap(), free_port());
    runtime.spawn(
        tonic::transport::Server::builder()
            .add_service(tonic_health::server::health_reporter().1)
            .serve(([127, 0, 0, 1], port).into()),
    );
    eventually("the gRPC server listens", || listens(port));
    let setup = Setup::local("limits: {name: a, rate: 1/10s, response: {body: not for gRPC}}")
        .upstream_port(port);
    let back = setup
        .with(|setup| setup.cluster("upstream")["typed_extension_protocol_options"] = http2())
        .start();
    let retries = json!({"retry_on": "unavailable,resource-exhausted", "num_retries": 2});
    let front = in_front_of(&back)
        .with(|setup| setup.route()["retry_policy"] = retries)
        .start();

    let refusal = runtime.block_on(async {
        let channel = tonic::transport::Endpoint::new(format!("http://127.0.0.1:{}", front.port))
            .unwrap()
            .connect()
            .await
            .unwrap();
        let mut client = HealthClient::new(channel);
        client.check(HealthCheckRequest::default()).await.unwrap();
        client
            .check(HealthCheckRequest::default())
            .await
            .unwrap_err()
    });
    assert_eq!(
        (refusal.code(), refusal.message()),
        (
            tonic::Code::ResourceExhausted,
            "The limit a has been reached."
        )
    );
    let pushback_ms: u64 = refusal
        .metadata()
        .get("grpc-retry-pushback-ms")
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((5_000..=10_000).contains(&pushback_ms));
    assert_eq!(back.stat("dripgate.limit.a.refused"), 1);
}

#[test]
fn a_grpc_web_caller_gets_resource_exhausted_wherever_the_grpc_web_filter_stands() {
    let grpc_web = json!({"name": "web", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.grpc_web.v3.GrpcWeb"}});
    for place in [Some(0), Some(1), None] {
        let add = |setup: &mut Setup| {
            for at in place.into_iter() {
                setup.filters().insert(at, grpc_web.clone());
            }
        };
        in_both_scopes(
            "limits: {name: a, key: path, rate: 1/hour}",
            add,
            |envoy, _| {
                for kind in ["grpc-web+proto", "grpc-web-text"] {
                    let call = format!(
                        "POST /{kind} | content-type: application/{kind} | accept: application/{kind}"
                    );
                    envoy.send(&call);
                    let refusal = envoy.send(&call);
                    assert_eq!(
                        (refusal.status(), refusal.header("grpc-status")),
                        (200, Some("8")),
                        "{place:?} {refusal:?}"
                    );
                    assert_eq!(
                        refusal.header("grpc-message"),
                        Some("The limit a has been reached.")
                    );
                    assert!(
                        refusal
                            .header("content-type")
                            .is_some_and(|kind| kind.starts_with("application/grpc-web")),
                        "{refusal:?}"
                    );
                }
            },
        );
    }
}

#[test]
fn a_websocket_counts_once_and_its_frames_pass_freely() {
    let upstream = Upstream::start();
    let upgrade = |setup: &mut Setup| {
        setup.manager()["upgrade_configs"] = json!([{"upgrade_type": "websocket"}]);
        setup.manager()["http2_protocol_options"] = json!({"allow_connect": true});
    };
    let back = Setup::local("limits: {name: a, key: path, rate: 2/minute}")
        .upstream(&upstream)
        .with(upgrade)
        .start();
    let front = in_front_of(&back).with(upgrade).start();
    for (port, path) in [(back.port, "http1"), (front.port, "http2")] {
        let open = || {
            tungstenite::client(
                format!("ws://127.0.0.1:{port}/{path}"),
                TcpStream::connect(("127.0.0.1", port)).unwrap(),
            )
            .map_err(Box::new)
        };
        let (mut socket, response) = open().unwrap();
        for frame in (0..1_000).map(|number| tungstenite::Message::text(number.to_string())) {
            socket.send(frame.clone()).unwrap();
            assert_eq!(socket.read().unwrap(), frame);
        }
        assert_eq!([response.status(), open().unwrap().1.status()], [101, 101]);
        assert!(
            matches!(*open().unwrap_err(), tungstenite::HandshakeError::Failure(tungstenite::Error::Http(refusal)) if refusal.status() == 429)
        );
    }
}

#[test]
fn preflights_spend_nothing_wherever_the_cors_filter_stands() {
    for cors_at in [0, 2] {
        let setup = Setup::example("layered")
            .config("{client_ip: {trusted_hops: 0}, limits: {name: a, key: ip, rate: 2/minute}}");
        let envoy = setup
            .with(|setup| setup.filters()[..=cors_at].rotate_left(1))
            .start();
        let (preflight, get) = (
            "OPTIONS / | origin: http://localhost | access-control-request-method: GET",
            "GET / | origin: http://localhost",
        );
        assert_eq!(
            envoy.statuses([preflight, get, preflight, get, get]),
            [200, 200, 200, 200, 429]
        );
    }
}
