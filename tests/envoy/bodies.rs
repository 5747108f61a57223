//! Limits that read bodies, locally and with Redis, over HTTP/1.1 and HTTP/2.

use std::io::{Read, Write};

use dripgate_tests::client::{Connection, Message};
use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::llm::Llm;
use dripgate_tests::redis::Redis;
use dripgate_tests::{at_once, eventually};
use serde_json::json;

use crate::protocols::in_front_of;

const CHAT: &str = "POST /v1/chat/completions";
const JSON: &str = "content-type: application/json";
const STREAM: &str = r#"{"model":"m","stream":true}"#;

/// Each route has a key of its own, and leads to Dripgate by one version of HTTP.
struct Route<'a> {
    port: u16,
    key: &'a str,
    envoy: &'a Envoy,
    llm: &'a Llm,
}

impl Route<'_> {
    fn start(&self, request: &str, body: &str) -> Connection {
        let mut connection = Connection::to(self.port);
        connection
            .write(&format!("{request} | k: {}", self.key), body.as_bytes())
            .unwrap();
        connection
    }

    fn post(&self, request: &str, body: &str) -> Message {
        self.start(request, body).read().unwrap()
    }

    /// Asks with a request that has no body, and so reserves one token for a moment.
    #[track_caller]
    fn await_spent(&self, tokens: u64) {
        eventually(&format!("{tokens} tokens are spent"), || {
            let reply = self.post("GET /v1/models", "");
            reply.number("x-ratelimit-limit").unwrap()
                - reply.number("x-ratelimit-remaining").unwrap()
                - 1
                == tokens
        });
    }
}

/// The listener has Envoy Gateway's buffer limit.
fn on_every_route(limits: &str, test: impl Fn(&Route)) {
    let redis = Redis::start();
    for setup in [
        Setup::local(limits),
        Setup::fleet(limits, &redis).store_secret("hush"),
    ] {
        let llm = Llm::start();
        let envoy = setup
            .upstream_port(llm.port)
            .with(|setup| {
                setup.listener("proxy")["per_connection_buffer_limit_bytes"] = 32_768.into()
            })
            .start();
        let front = in_front_of(&envoy).start();
        for (port, key) in [(envoy.port, "http1"), (front.port, "http2")] {
            println!(
                "{key}, with {} calls to Redis so far",
                envoy.stat("dripgate.store.calls")
            );
            llm.requests().clear();
            test(&Route {
                port,
                key,
                envoy: &envoy,
                llm: &llm,
            });
        }
        assert_eq!(envoy.stat("dripgate.store.fallback"), 0);
    }
}

fn budget(tokens: u64) -> String {
    format!(
        "limits: {{name: a, key: header.k, algorithm: fixed_window, rate: {tokens}/366d, cost: tokens}}"
    )
}

#[test]
fn two_calls_that_report_half_the_budget_spend_it() {
    on_every_route(&budget(100_000), |route| {
        let call = || {
            route
                .post(&format!("{CHAT} | x-usage: 40000 10000"), "{}")
                .status()
        };
        assert_eq!(call(), 200);
        route.await_spent(50_000);
        assert_eq!(call(), 200);
        eventually("the budget is spent", || {
            route.post("GET /v1/models", "").status() == 429
        });
        assert_eq!((call(), route.llm.requests().len()), (429, 2));
    });
}

#[test]
fn every_shape_of_reply_is_charged_its_usage_and_reaches_the_client_as_it_would_have() {
    on_every_route(&budget(1_000_000), |route| {
        let asks = r#"{"model":"m","stream":true,"stream_options":{"include_usage":true}}"#;
        let mut spent = 0;
        for target in ["POST /v1/messages", CHAT] {
            for (body, how) in ["{}", STREAM, asks]
                .into_iter()
                .flat_map(|body| ["x-plain", "x-gzip", "x-drip"].map(|how| (body, how)))
            {
                let request = format!(
                    "{target} | {JSON} | accept-encoding: gzip | x-usage: 5000 200 | {how}: 1"
                );
                let mut direct = Connection::to(route.llm.port);
                direct.write(&request, body.as_bytes()).unwrap();
                let expected = text(&direct.read().unwrap());
                assert_eq!(
                    text(&route.post(&request, body)).replace(r#","usage":null"#, ""),
                    expected.replace(r#","usage":null"#, "")
                );
                assert_eq!(
                    route
                        .llm
                        .requests()
                        .last()
                        .unwrap()
                        .header("accept-encoding"),
                    Some("identity")
                );
                spent += 5_200;
                route.await_spent(spent);
            }
        }
        assert_eq!(route.envoy.stat("dripgate.limit.a.estimated"), 0);
        eventually("the metrics agree", || {
            let [input, output] = ["input", "output"]
                .map(|way| route.envoy.stat(&format!("dripgate.limit.a.{way}_tokens")));
            input >= 90_000 && input % 90_000 == 0 && input == output * 25
        });
    });
}

fn text(reply: &Message) -> String {
    if reply.header("content-encoding").is_none() {
        return reply.text();
    }
    std::io::read_to_string(flate2::read::GzDecoder::new(&reply.body[..])).unwrap()
}

#[test]
fn a_client_that_leaves_at_the_last_event_pays_the_usage_and_one_that_leaves_sooner_the_reserve() {
    on_every_route(&budget(100_000), |route| {
        let mut connection =
            route.start(&format!("{CHAT} | x-usage: 700 77 | x-linger: 1"), STREAM);
        let mut seen = Vec::new();
        while !seen.ends_with(b"[DONE]") {
            seen.push(connection.0.by_ref().bytes().next().unwrap().unwrap());
        }
        drop(connection);
        route.await_spent(777);

        let before = route.envoy.stat("dripgate.limit.a.estimated");
        let connection = route.start(&format!("{CHAT} | x-hold: 1"), STREAM);
        eventually("the call arrives", || route.llm.requests().len() == 2);
        drop(connection);
        eventually("it is counted as an estimate", || {
            route.envoy.stat("dripgate.limit.a.estimated") == before + 1
        });
        route.await_spent(777 + 1_007);
    });
}

#[test]
fn of_fifty_calls_at_once_only_those_that_fit_reach_the_upstream() {
    on_every_route(&budget(10_000), |route| {
        let before = route.envoy.stat("dripgate.limit.a.refused");
        let _calls = at_once(50, |_| {
            route.start(&format!("{CHAT} | x-hold: 1"), r#"{"max_tokens":4000}"#)
        });
        eventually("all are decided", || {
            route.envoy.stat("dripgate.limit.a.refused") - before
                + route.llm.requests().len() as u64
                == 50
        });
        assert_eq!(route.llm.requests().len(), 2);
    });
}

#[test]
fn a_model_after_a_large_prompt_is_found_and_a_refused_prompt_never_arrives_whole() {
    on_every_route(
        "limits: {name: a, key: [header.k, llm.model], rate: 1/day}",
        |route| {
            let prompt = json!("\"model\":\"c\" ".repeat(150_000));
            let body = |models: &str| format!(r#"{{"messages":{prompt},{models}}}"#);
            let statuses = [
                r#""model":"a""#,
                r#""model":"a""#,
                r#""model":"b","model":"c""#,
                r#""model":"b""#,
                r#""model":"c""#,
            ]
            .map(|models| {
                route
                    .post(&format!("{CHAT} | {JSON}"), &body(models))
                    .status()
            });
            assert_eq!(statuses, [200, 429, 200, 429, 429]);
            let requests = route.llm.requests();
            assert!(requests.len() == 2 && requests[0].text() == body(r#""model":"a""#));
        },
    );
}

/// Sends the body with no content length, in these chunks.
fn post_in_chunks(route: &Route, request: &str, chunks: &[&str]) -> Message {
    let mut connection = Connection::to(route.port);
    let head = format!(
        "POST /login HTTP/1.1\r\nhost: a\r\nk: {}\r\n{request}\r\ntransfer-encoding: chunked\r\n\r\n",
        route.key
    );
    connection.0.get_mut().write_all(head.as_bytes()).unwrap();
    for chunk in chunks.iter().chain(&[""]) {
        dripgate_tests::sleep_ms(10);
        // A refusal may close the connection first.
        let _ = connection
            .0
            .get_mut()
            .write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes());
    }
    connection.read().unwrap()
}

#[test]
fn a_user_name_counts_in_every_spelling_and_an_unreadable_body_gets_400() {
    let limits = "limits: [{name: door, rate: 1000/s}, {name: a, key: [header.k, {from: body.username, ignore_case: true}], missing_key: skip, rate: 3/hour}]";
    on_every_route(limits, |route| {
        let form = "content-type: application/x-www-form-urlencoded";
        let multipart = "content-type: multipart/form-data; boundary=b";
        let bodies: [(&str, &[&str]); 4] = [
            (JSON, &[r#"{"username":"Al"#, r#"ice"}"#, "\n"]),
            (form, &["username=al%6", "9ce", "&password=x"]),
            (
                multipart,
                &[
                    "--b\r\ncontent-disposition: form-data; name=username\r\n\r\nalice\r\n--b--",
                    "\r\n",
                ],
            ),
            (
                "content-type: application/json; charset=utf-8",
                &[r#"{"username":"ALICE"}"#],
            ),
        ];
        let send_all =
            || bodies.map(|(header, chunks)| post_in_chunks(route, header, chunks).status());
        assert_eq!([send_all(), send_all()], [[200, 200, 200, 429], [429; 4]]);
        let arrived: Vec<String> = route.llm.requests().iter().map(Message::text).collect();
        assert_eq!(
            arrived,
            bodies[..3]
                .iter()
                .map(|(_, chunks)| chunks.concat())
                .collect::<Vec<_>>()
        );

        let deep = "[".repeat(1_000);
        for (header, body, cause) in [
            (JSON, r#"{"username":"#, "not well-formed"),
            (JSON, &deep, "128 levels"),
            ("content-encoding: gzip", "x", "compressed"),
        ] {
            let reply = route.post(&format!("POST /login | {header}"), body);
            assert!(
                reply.status() == 400 && reply.text().contains(cause),
                "{reply:?}"
            );
        }
        assert_eq!(
            route
                .post(
                    "POST /login | content-type: image/png",
                    &"x".repeat(500_000)
                )
                .status(),
            200
        );
        assert_eq!(route.llm.requests().len(), 4);
    });
}

#[test]
fn trailers_cannot_carry_a_body_past_the_decision() {
    let llm = Llm::start();
    let setup =
        Setup::local("limits: {name: a, key: body.user, rate: 0/day}").upstream_port(llm.port);
    let envoy = setup
        .with(|setup| setup.manager()["http_protocol_options"] = json!({"enable_trailers": true}))
        .start();
    let mut connection = envoy.connect();
    let head = "POST / HTTP/1.1\r\nhost: a\r\ncontent-type: application/x-www-form-urlencoded\r\ntransfer-encoding: chunked";
    write!(
        connection.0.get_mut(),
        "{head}\r\n\r\n7\r\nuser=a&\r\n0\r\nx: y\r\n\r\n"
    )
    .unwrap();
    assert_eq!(
        (connection.read().unwrap().status(), llm.requests().len()),
        (400, 0)
    );
}

#[test]
fn a_config_that_reads_no_body_changes_none() {
    on_every_route("limits: {name: a, rate: 9/day}", |route| {
        let reply = route.post(&format!("{CHAT} | accept-encoding: gzip"), STREAM);
        let requests = route.llm.requests();
        assert_eq!(
            (
                requests[0].text().as_str(),
                requests[0].header("accept-encoding")
            ),
            (STREAM, Some("gzip"))
        );
        assert!(requests[0].header("content-length").is_some() && !reply.text().contains("usage"));
    });
}

#[test]
fn the_examples_budget_runs_out() {
    let envoy = Setup::example("llm").start();
    let statuses = [(); 6].map(|()| {
        envoy
            .start(&format!("{CHAT} | x-demo: 1"), br#"{"model":"demo"}"#)
            .read()
            .unwrap()
            .status()
    });
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);
}
