use dripgate_tests::envoy::Setup;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{eventually, in_repo};
use serde_json::{Value, json};

use crate::{Desk, assert_has};

pub fn replay(desk: &Desk, arguments: &str) -> Value {
    serde_json::from_str(
        &desk
            .run(&format!("dripgate replay --json --top 999 {arguments}"))
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn a_replay_of_envoys_own_logs_agrees_with_the_filter() {
    let config = "{client_ip: {trusted_hops: 1}, exempt: {path: /healthz}, limits: [
        {name: door, key: ip, rate: 20/day},
        {name: search, match: {path: /search/**}, key: [ip, query.q], rate: 3/day, algorithm: sliding_log},
        {name: login, match: {path: /login, method: POST}, key: ip, rate: 2/day, count_status: 401, ban: 1h}]}";
    let istio = r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% - "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" %UPSTREAM_CLUSTER_RAW% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% %REQUESTED_SERVER_NAME% %ROUTE_NAME%"#;
    let as_json = json!({"json_format": {
        "start_time": "%START_TIME%", "method": "%REQ(:METHOD)%", "path": "%REQ(:PATH)%", "response_code": "%RESPONSE_CODE%", "duration": "%DURATION%",
        "x_forwarded_for": "%REQ(X-FORWARDED-FOR)%", "downstream_remote_address": "%DOWNSTREAM_REMOTE_ADDRESS%", "why": "%FILTER_STATE(wasm.dripgate:PLAIN)%",
    }});
    let (desk, upstream) = (Desk::new(), Upstream::start());
    let formats = [
        ("default", Value::Null),
        (
            "istio",
            json!({"text_format_source": {"inline_string": format!("{istio}\n")}}),
        ),
        ("json", as_json),
    ];
    let loggers = formats.map(|(name, format)| {
        json!({"name": "file", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog", "path": desk.path(name), "log_format": format}})
    });
    let envoy = Setup::local(config)
        .upstream(&upstream)
        .with(|setup| setup.manager()["access_log"] = json!(loggers))
        .start();
    let (mut rng, mut client) = (fastrand::Rng::with_seed(1), envoy.connect());
    for _ in 0..600 {
        let request = [
            "GET /",
            "GET /",
            "GET /healthz",
            "GET /search/x?q=a",
            "GET //SEARCH?q=b",
            "POST /login",
            "POST /login | x-status: 401",
        ][rng.usize(..7)];
        client.send(&format!(
            "{request} | x-forwarded-for: 192.0.2.1, 203.0.113.{} | user-agent: a \"b\" c",
            rng.u8(..12)
        ));
        // The log's times are whole milliseconds.
        dripgate_tests::sleep_ms(2);
    }
    eventually("the logs are written", || {
        ["default", "istio", "json"]
            .iter()
            .all(|name| desk.read(name).lines().count() == 600)
    });

    assert_has(&desk.read("istio"), &[" 429 - dripgate_refused "]);
    // Other wasm filters leave the details empty.
    desk.write("istio", desk.read("istio").replace("dripgate_refused", ""));
    let lines = desk.read("json");
    let whys: Vec<String> = lines
        .lines()
        .filter_map(|line| {
            serde_json::from_str::<Value>(line).unwrap()["why"]
                .as_str()
                .map(String::from)
        })
        .collect();
    let named = |limit: &str| {
        whys.iter()
            .filter(|why| why.contains(&format!("limit={limit} ")))
            .count() as u64
    };
    let limits = ["door", "search", "login"];
    assert!(limits.iter().all(|limit| named(limit) > 0));
    desk.write("c", config).run("gzip -k json").unwrap();
    for arguments in [
        "c default --use-remote-address",
        "c istio",
        "c json",
        "c json.gz",
        "c - < <(tac json | gzip)",
    ] {
        let report = replay(&desk, arguments);
        assert_eq!(
            (&report["notes"], &report["refused"]),
            (&json!([]), &json!(whys.len())),
            "{arguments}"
        );
        let clients = report["most_refused"].as_array().unwrap();
        let lists = |why: &String| {
            clients.iter().any(|client| {
                why.contains(&format!("limit={} ", client["limit"].as_str().unwrap()))
                    && why.ends_with(client["digest"].as_str().unwrap())
            })
        };
        assert!(whys.iter().all(lists), "{arguments}");
        for (at, limit) in limits.into_iter().enumerate() {
            let of_clients: u64 = clients
                .iter()
                .filter(|client| client["limit"] == limit)
                .map(|client| client["refused"].as_u64().unwrap())
                .sum();
            let over_time: u64 = report["timeline"]["steps"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|step| step["refused"][limit].as_u64())
                .sum();
            let [allowed, refused] = ["allowed", "refused"]
                .map(|metric| envoy.stat(&format!("dripgate.limit.{limit}.{metric}")));
            assert_eq!(
                (&report["limits"][at]["allowed"], of_clients, over_time),
                (&json!(allowed), refused, named(limit)),
                "{arguments}"
            );
        }
    }
}

fn combined(address: &str, second: u32, agent: &str) -> String {
    format!(
        "{address} - alice [01/Jan/2027:01:{:02}:{:02} +0100] \"GET /a HTTP/1.1\" 200 5 \"-\" \"{agent}\"\n",
        second / 60,
        second % 60
    )
}

#[test]
fn the_suggested_rates_pass_the_share_of_clients_that_they_claim() {
    // Of 1,000 clients, 985 send 2 requests and the others 3 to 17.
    let requests = |client: u32| {
        (0..2.max(client.saturating_sub(982)))
            .map(move |request| combined(&format!("2001:db8:{client:x}::1"), 50 + request, "-"))
    };
    let desk = Desk::new();
    desk.write("log", (0..1_000).flat_map(requests).collect::<String>());
    for algorithm in [
        "token_bucket",
        "fixed_window",
        "sliding_log",
        "sliding_counter",
    ] {
        let under = |rate: &Value| {
            desk.write("c", format!("{{client_ip: {{trusted_hops: 0}}, limits: {{name: a, key: ip, algorithm: {algorithm}, rate: {rate}}}}}"));
            replay(&desk, "c log")["limits"][0].take()
        };
        let found = under(&json!("1/minute"));
        assert_eq!(
            (&found["clients"], &found["refused_clients"]),
            (&json!(1_000), &json!(1_000))
        );
        assert!(
            under(&found["rate_for_99"])["refused_clients"].as_u64() <= Some(10)
                && under(&found["rate_for_99_9"])["refused_clients"].as_u64() <= Some(1),
            "{found}"
        );
        assert!(
            algorithm != "sliding_log"
                || (found["rate_for_99"] == "7/minute" && found["rate_for_99_9"] == "16/minute"),
            "{found}"
        );
    }
}

#[test]
fn the_advice_for_a_bucket_is_the_least_rate_that_would_do() {
    let (desk, mut rng) = (Desk::new(), fastrand::Rng::with_seed(3));
    let mut requests = Vec::new();
    for client in 0..100 {
        // Each client's pace wanders, so that its worst span may be of any length.
        let (mut at_ms, mut gap_ms) = (0, 300);
        for _ in 0..400 {
            gap_ms = if rng.u8(..40) == 0 {
                rng.u64(1..1_500)
            } else {
                gap_ms
            };
            at_ms += rng.u64(..=gap_ms);
            requests.push((at_ms, client));
        }
    }
    requests.sort_unstable();
    let line = |(at_ms, client): &(u64, u32)| {
        format!(
            "{}\n",
            json!({"ts": 1_798_761_600_000 + at_ms, "method": "GET", "k": client})
        )
    };
    desk.write("log", requests.iter().map(line).collect::<String>());
    let under = |count: u64| {
        desk.write(
            "c",
            format!("limits: {{name: a, key: header.k, rate: {count}/minute}}"),
        );
        replay(&desk, "c log")["limits"][0].take()
    };
    for (advice, refusable) in [("rate_for_99", 1), ("rate_for_99_9", 0)] {
        let count: u64 = under(1)[advice]
            .as_str()
            .unwrap()
            .strip_suffix("/minute")
            .unwrap()
            .parse()
            .unwrap();
        let [at_advice, below] =
            [count, count - 1].map(|count| under(count)["refused_clients"].as_u64().unwrap());
        assert!(
            at_advice <= refusable && below > refusable,
            "{count}: {at_advice}, {below}"
        );
    }
}

#[test]
fn it_names_what_the_log_lacks_and_locates_what_it_cannot_read() {
    let (desk, line) = (Desk::new(), combined("192.0.2.1", 0, "-"));
    desk.write("c", "limits: {name: a, key: jwt.sub, rate: 1/minute}");
    desk.write(
        "log",
        format!(
            "\u{feff}{line}\n\njunk\n{{\"path\": \"/\"}}\n{}\n{}",
            "x".repeat(2 << 20),
            line.replace('\n', "\r\n")
        ),
    );
    assert_has(
        &desk.run("dripgate replay c log").unwrap_err(),
        &["no limit can be replayed", "The log lacks jwt.sub"],
    );
    let text = desk
        .run("dripgate replay c log --field jwt.sub=remote_user")
        .unwrap();
    assert_has(
        &text,
        &[
            "1 of 2 requests would have been refused",
            "2027-01-01T00:00:00Z",
            "alice",
        ],
    );
    assert_has(
        &text,
        &[
            "Unreadable lines: 3 (line 4: not in a known format; line 5: no time",
            "line 6: longer than 1 MiB",
        ],
    );
    assert_has(
        &desk
            .write("cr", line.repeat(2).replace('\n', "\r"))
            .run("dripgate replay c cr")
            .unwrap_err(),
        &["CR alone"],
    );
    assert_has(
        &desk.run("dripgate replay c c").unwrap_err(),
        &["found no request"],
    );
    assert_has(
        &desk.run("dripgate replay c log --html log").unwrap_err(),
        &["would overwrite"],
    );
}

#[test]
fn late_counts_and_slots_follow_the_logs_durations() {
    let desk = Desk::new();
    desk.write("c", "limits: [{name: slots, match: {path: /s}, algorithm: concurrency, max: 1}, {name: cost, match: {path: /c}, rate: 100/day, final_cost: response.header.x-used}]");
    let lines = [
        ("/s", 0, 3_600_000),
        ("/s", 3_000, 1),
        ("/s", 3_601, 1),
        ("/c", 4_000, 5_000),
        ("/c", 4_001, 1),
        ("/c", 4_010, 1),
    ];
    desk.write(
        "log",
        lines
            .map(|(path, at, ms)| {
                format!(
                    "{}\n",
                    json!({"ts": 1_798_761_600 + at, "path": path, "duration": ms, "x-used": 60})
                )
            })
            .concat(),
    );
    let limits = replay(&desk, "c log")["limits"].take();
    assert_eq!(
        [0, 1].map(|at| (
            limits[at]["refused"].clone(),
            limits[at]["rate_for_99"].clone()
        )),
        [(json!(1), json!("2/at-once")), (json!(1), json!("180/day"))]
    );
}

#[test]
fn the_examples_own_log_can_be_replayed() {
    let (desk, envoy) = (Desk::new(), Setup::example("layered").start());
    assert!(envoy.passes(14, "GET /search") < 14);
    eventually("the log is written", || {
        envoy.process.log().matches("GET /search").count() == 14
    });
    let report = replay(
        desk.write("log", envoy.process.log()),
        &format!("{} log", in_repo("envoy/layered.yaml").display()),
    );
    assert_eq!(
        [&report["requests"], &report["limits"][0]["allowed"]],
        [14, 14]
    );
    assert!(
        report["not_replayed"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "search", "lacks": ["jwt.sub"]}))
    );
}
