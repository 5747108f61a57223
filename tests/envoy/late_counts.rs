use std::net::Shutdown;

use dripgate_tests::envoy::{Envoy, Setup, http2};
use dripgate_tests::{eventually, sleep_ms};
use serde_json::json;

use crate::support::in_both_scopes;

/// Waits until so much remains, asking with requests whose final cost is 0.
#[track_caller]
fn await_remaining(envoy: &Envoy, key: &str, units: u64) {
    let mut connection = envoy.connect();
    eventually(&format!("{units} remain for {key}"), || {
        let seen = connection
            .send(&format!(
                "GET / | k: {key} | reserve: 1 | x-reply: x-used: 0"
            ))
            .number("x-ratelimit-remaining");
        seen == Some(units.saturating_sub(1))
    });
}

fn accept_trailers(setup: &mut Setup) {
    let mut options = http2();
    options["envoy.extensions.upstreams.http.v3.HttpProtocolOptions"]["explicit_http_config"] =
        json!({"http_protocol_options": {"enable_trailers": true}});
    setup.cluster("upstream")["typed_extension_protocol_options"] = options;
}

const BUDGET: &str = "limits: {name: a, key: header.k, rate: 1000/365d, cost: {from: header.reserve, default: 400}, final_cost: response.header.x-used}";

#[test]
fn a_reserve_holds_back_parallel_calls_and_the_final_cost_replaces_it() {
    in_both_scopes(
        BUDGET,
        |_| (),
        |envoy, upstream| {
            let mut calls: Vec<_> = (0..5)
                .map(|id| {
                    envoy.start(
                        &format!("GET / | k: a | x-id: {id} | x-hold: 1 | x-reply: x-used: 100"),
                        b"",
                    )
                })
                .collect();
            eventually("two run", || {
                upstream.arrivals().len() == 2 && envoy.stat("dripgate.limit.a.refused") == 3
            });
            upstream.release();
            assert_eq!(
                calls
                    .iter_mut()
                    .map(|call| call.read().unwrap().status())
                    .filter(|status| *status == 200)
                    .count(),
                2
            );
            await_remaining(envoy, "a", 800);
            for (cost, remaining) in [("-900", 600), ("many", 600), ("1e99", 0)] {
                assert_eq!(
                    envoy.statuses([&format!("GET / | k: {cost} | x-reply: x-used: {cost}")]),
                    [200]
                );
                await_remaining(envoy, cost, remaining);
            }
        },
    );
}

#[test]
fn a_final_cost_comes_from_a_trailer_and_an_abort_pays_one_that_came() {
    in_both_scopes(BUDGET, accept_trailers, |envoy, _| {
        assert_eq!(
            envoy.statuses(["GET / | k: trailer | x-reply: x-used: 1 | x-trailer: x-used: 70"]),
            [200]
        );
        await_remaining(envoy, "trailer", 930);
        for (key, reply, remaining) in [("known", "x-used: 1", 999), ("unknown", "x-other: 1", 600)]
        {
            let mut aborted = envoy.start(
                &format!("GET / | k: {key} | x-stall: 1 | x-reply: {reply}"),
                b"",
            );
            assert_eq!(aborted.read_head().unwrap().status(), 200);
            drop(aborted);
            eventually("Envoy sees the client leave", || {
                envoy.stat("proxy.downstream_rq_active") == 0
            });
            sleep_ms(200);
            await_remaining(envoy, key, remaining);
        }
    });
}

#[test]
fn a_final_cost_comes_from_a_property() {
    // The upstream's body has two bytes.
    in_both_scopes(
        "limits: {name: a, rate: 7/365d, final_cost: property.response.size}",
        |setup| setup.workers = 1,
        |envoy, _| {
            assert_eq!(
                [(); 3].map(|()| envoy.send("GET /").number("x-ratelimit-remaining")),
                [Some(6), Some(4), Some(2)]
            );
        },
    );
}

#[test]
fn failed_logins_earn_a_ban_and_good_ones_never_do() {
    in_both_scopes(
        "limits: {name: a, key: header.k, rate: 3/minute, count_status: 401, ban: 10m}",
        |_| (),
        |envoy, upstream| {
            let mut client = envoy.connect();
            assert!((0..20).all(|_| client.send("POST / | k: a | x-id: good").status() == 200));
            assert!((0..3).all(|_| {
                client
                    .send("POST / | k: a | x-id: bad | x-status: 401")
                    .status()
                    == 401
            }));
            assert!(
                (590..=600).contains(
                    &client
                        .send("POST / | k: a | x-id: more")
                        .number("retry-after")
                        .unwrap()
                )
            );
            assert!(
                (590..=600).contains(&envoy.send("POST / | k: a").number("retry-after").unwrap())
            );
            assert_eq!(upstream.arrivals().len(), 23);

            let mut logins: Vec<_> = (0..6)
                .map(|_| envoy.start("POST / | k: b | x-id: good | x-hold: 1", b""))
                .collect();
            eventually("three run", || {
                upstream.arrivals().len() == 26 && envoy.stat("dripgate.limit.a.refused") == 5
            });
            upstream.release();
            assert!(
                logins
                    .iter_mut()
                    .all(|login| login.read().unwrap().number("retry-after") <= Some(20))
            );
            eventually("their charges are back", || {
                client.send("POST / | k: b").number("x-ratelimit-remaining") == Some(2)
            });
        },
    );
}

#[test]
fn a_slot_comes_back_however_its_request_ends() {
    let short_timeout = |setup: &mut Setup| {
        let routes = setup.manager()["route_config"]["virtual_hosts"][0]["routes"]
            .as_array_mut()
            .unwrap();
        routes.insert(0, json!({"match": {"prefix": "/short"}, "route": {"cluster": "upstream", "timeout": "1s"}}));
        setup.manager()["upgrade_configs"] = json!([{"upgrade_type": "websocket"}]);
    };
    in_both_scopes(
        "limits: {name: a, algorithm: concurrency, max: 2}",
        short_timeout,
        |envoy, upstream| {
            let socket =
                "GET / | connection: upgrade | upgrade: websocket | sec-websocket-key: a2V5";
            let endings = [
                ("GET /", Some(200)),
                ("GET /", None),
                ("GET / | x-reset: 1", Some(503)),
                ("GET /short", Some(504)),
                (socket, None),
            ];
            for (round, (request, status)) in endings.into_iter().enumerate() {
                let mut both =
                    [(); 2].map(|()| envoy.start(&format!("{request} | x-id: 1 | x-hold: 1"), b""));
                upstream.await_arrivals(2 * round + 2);
                if status != Some(504) {
                    let third = envoy.send("GET /");
                    assert_eq!(
                        (third.status(), third.number("retry-after")),
                        (429, Some(1)),
                        "{request}"
                    );
                }
                if matches!(status, Some(200 | 503)) {
                    upstream.release();
                }
                for connection in &mut both {
                    match status {
                        Some(status) => assert_eq!(connection.read().unwrap().status(), status),
                        None => connection.0.get_ref().shutdown(Shutdown::Both).unwrap(),
                    }
                }
                // Far sooner than a slot would lapse.
                let start = std::time::Instant::now();
                eventually("both slots are free", || {
                    envoy.send("GET /").number("x-ratelimit-remaining") == Some(1)
                });
                assert!(start.elapsed().as_secs() < 15, "{request}");
                sleep_ms(200);
            }
        },
    );
}

#[test]
fn a_grpc_status_counts_in_headers_and_in_trailers() {
    in_both_scopes(
        "limits: {name: a, key: header.k, rate: 2/hour, count_status: 401}",
        accept_trailers,
        |envoy, _| {
            for place in ["x-reply", "x-trailer"] {
                let mut client = envoy.connect();
                let refused = [0, 0, 16, 0, 16, 0].map(|status| {
                // A refund is made once the response has gone.
                sleep_ms(100);
                let call = format!(
                    "POST /a.B/C | content-type: application/grpc | k: {place} | {place}: grpc-status: {status}"
                );
                client.send(&call).header("grpc-status") == Some("8")
            });
                assert_eq!(
                    refused,
                    [false, false, false, false, false, true],
                    "{place}"
                );
            }
        },
    );
}

#[test]
fn each_fallback_raises_a_counter_and_warns_once() {
    let fields = "limits: {name: a, rate: {from: header.r, default: 99/hour}, final_cost: response.header.x-used}";
    in_both_scopes(
        fields,
        |_| (),
        |envoy, _| {
            assert_eq!(envoy.passes(12, "GET / | r: many"), 12);
            eventually("both are counted", || {
                ["bad_number", "missing_cost"]
                    .map(|name| envoy.stat(&format!("dripgate.limit.a.{name}")))
                    == [12, 12]
            });
            for warning in ["cannot use the number in header.r", "got no final_cost"] {
                envoy.await_log(warning);
                assert_eq!(envoy.process.log().matches(warning).count(), 1);
            }
        },
    );
}
