//! Logs as people really have them.

use serde_json::{Value, json};

use crate::replay::replay;
use crate::{Desk, assert_has};

/// Each line is written for the clients 1, 2, 3 and 1 again, which stand for `@`, in seconds that stand for `~`.
fn log(template: &str) -> String {
    let line = |(second, client): (usize, &str)| {
        template
            .replace('~', &second.to_string())
            .replace('@', client)
            + "\n"
    };
    ["1", "2", "3", "1"]
        .into_iter()
        .enumerate()
        .map(line)
        .collect()
}

fn istio(cluster: &str) -> String {
    format!(
        r#"[2027-01-01T09:00:0~.250Z] "POST /login HTTP/1.1" 401 - via_upstream - "-" 0 9 5000 4 "-" "app/1" "id" "shop.test" "192.0.2.8:80" {cluster} 127.0.0.6:7 192.0.2.8:80 198.51.100.@:5000 - default"#
    )
}

const COMBINED: &str =
    r#"198.51.100.@ - - [01/Jan/2027:09:00:0~ +0000] "POST /login HTTP/1.1" 401 9 "-" "app/1""#;
const ENVOY_JSON: &str = r#"{"start_time":"2027-01-01T09:00:0~.5Z","method":"POST","path":"/login","response_code":401,"duration":5000,"user_agent":"app/1","authority":"shop.test","downstream_remote_address":"198.51.100.@:5000"}"#;
const CADDY: &str = r#"{"level":"info","ts":179879400~.5,"request":{"remote_ip":"198.51.100.@","client_ip":"198.51.100.@","method":"POST","host":"shop.test","uri":"/login","headers":{"User-Agent":["app/1"],"Authorization":["REDACTED"]}},"duration":5.0,"status":401}"#;
const LOAD_BALANCER: &str = r#"lb 198.51.100.@:5000 192.0.2.8:80 0.001 5.000 0.001 401 401 0 9 "POST https://shop.test:443/login HTTP/1.1" "app/1""#;

/// Each limit refuses a known number of the four requests, but only if its fields are read rightly.
const LIMITS: [&str; 3] = [
    "match: {method: POST, path: /login, header.user-agent: app/1}, key: ip, rate: 1/minute, count_status: 401",
    "match: {host: shop.test}, rate: 2/minute",
    "algorithm: concurrency, max: 1",
];

/// What each of those limits refuses by itself, or null where the log lacks what it needs.
fn refusals(desk: &Desk, log: &str) -> Value {
    let of_limit = |fields| {
        let limits = format!("[{{name: open, rate: 9/s}}, {{name: a, {fields}}}]");
        desk.write(
            "c",
            format!("{{client_ip: {{trusted_hops: 0}}, limits: {limits}}}"),
        );
        let mut report = replay(desk.write("log", log), "c log");
        assert_eq!(
            [&report["requests"], &report["unreadable"]["count"]],
            [4, 0],
            "{log}"
        );
        assert_eq!(report["first"], "2027-01-01T09:00:00Z", "{log}");
        report["limits"]
            .get_mut(1)
            .map(|limit| limit["refused"].take())
    };
    json!(LIMITS.map(of_limit))
}

#[test]
fn every_format_gives_its_client_request_status_host_and_duration() {
    let desk = Desk::new();
    let (all, no_host) = (json!([1, 2, 3]), json!([1, null, 3]));
    let formats = [
        (istio("inbound|80||"), &all),
        (ENVOY_JSON.into(), &all),
        (ENVOY_JSON.replace("401", "401.0").replace("T09", " 10").replace(".5Z", ".5+01:00"), &all),
        (ENVOY_JSON.replace("401", r#"200,"grpc_status":"Unauthenticated""#), &all),
        (ENVOY_JSON.replace("401", r#"200,"grpc_status":16.0"#), &all),
        (ENVOY_JSON.replace('{', r#"{"log":"access","url":"/x","remote_ip":"192.0.2.9","attributes":{"ip":"192.0.2.9"},"#), &all),
        (ENVOY_JSON.replace("response_code", r#"status":"info","status_code"#), &all),
        (COMBINED.into(), &json!([1, null, null])),
        (COMBINED.replace("/login", "http://shop.test/login"), &json!([1, 2, null])),
        (format!("shop.test:443 {COMBINED}"), &json!([1, 2, null])),
        (format!("{COMBINED} 80 5.000 [shop-web-80] [] 192.0.2.8:80 9 5.000 401 0f0f"), &no_host),
        (format!(r#"{COMBINED} 17 "shop-web" "http://192.0.2.8:80" 5000ms"#), &no_host),
        (CADDY.into(), &all),
        (
            r#"{"ClientHost":"198.51.100.@","DownstreamStatus":401,"Duration":5000000000,"RequestHost":"shop.test","RequestMethod":"POST","RequestPath":"/login","StartUTC":"2027-01-01T09:00:0~.5Z","request_User-Agent":"app/1","time":"2027-01-01T09:01:00Z"}"#.into(),
            &all,
        ),
        (
            r#"{"timestamp":"2027-01-01T09:00:0~Z","client":{"ip":"198.51.100.@"},"url":{"original":"http://shop.test/login"},"duration":"5s","http":{"request":{"method":"POST","headers":{"user-agent":"app/1"}},"response":{"status_code":401,"headers":{"user-agent":"x"}}}}"#.into(),
            &all,
        ),
        (
            format!(r#"https 2027-01-01T09:01:00.1Z {LOAD_BALANCER} AES TLSv1.3 arn "Root=1" "shop.test" "arn" 0 2027-01-01T09:00:0~.1Z "forward""#),
            &all,
        ),
        (format!("2027-01-01T09:00:0~.1Z {LOAD_BALANCER} - -"), &all),
    ];
    for (template, expected) in formats {
        assert_eq!(&refusals(&desk, &log(&template)), expected, "{template}");
    }
}

#[test]
fn a_wrapped_line_reads_like_a_bare_one() {
    const TIME: &str = "2027-01-01T09:00:09.123456789Z";
    let docker = |text: &str| json!({"log": text, "stream": "stdout", "time": TIME}).to_string();
    let desk = Desk::new();
    for line in [istio("inbound|80||"), ENVOY_JSON.into()] {
        let (start, end) = line.split_at(line.find([' ', ',']).unwrap() + 1);
        let wrapped = [
            format!("{TIME} {line}"),
            format!("[pod/shop-1/istio-proxy] {TIME} {line}"),
            format!("envoy-1  | {line}\r"),
            format!("{TIME} stdout F {line}"),
            format!("{TIME} stdout P {start}\n{TIME} stderr F\n{TIME} stdout F {end}"),
            docker(&format!("{line}\n")),
            docker(&line),
            format!(
                "{}\n{}",
                docker(&format!("{}{start}", " ".repeat(16_384 - start.len()))),
                docker(&format!("{end}\r\n"))
            ),
        ];
        for template in wrapped {
            assert_eq!(
                refusals(&desk, &log(&template)),
                json!([1, 2, 3]),
                "{template}"
            );
        }
    }
}

#[test]
fn lines_that_the_filter_would_not_see_are_reported_and_left_out() {
    let desk = Desk::new();
    desk.write("c", "limits: {name: a, rate: 4/minute}");
    let outbound = istio("outbound|80||cart.shop.svc.cluster.local");
    let others = [
        (r#"{"level":"info","time":"2027-01-01T09:00:0~Z","msg":"cache warmed"}"#.into(), "no_requests"),
        (r#"{"time":"2027-01-01T09:00:0~Z","msg":"read","path":"/etc/app.yaml","ip":"192.0.2.1"}"#.into(), "no_requests"),
        (
            r#"{"start_time":"2027-01-01T09:00:0~Z","method":null,"path":null,"response_code":0,"downstream_remote_address":"192.0.2.8:1"}"#.into(),
            "no_requests",
        ),
        (outbound.replace(r#""POST /login HTTP/1.1" 401"#, r#""- - -" 0"#), "no_requests"),
        (outbound.clone(), "outbound"),
    ];
    for (other, counted_as) in others {
        let report = replay(
            desk.write("log", log(&other) + &log(&istio("inbound|80||"))),
            "c log",
        );
        assert_eq!(
            [&report["requests"], &report["refused"], &report[counted_as]],
            [4, 0, 4],
            "{other}"
        );
        assert!(
            report["notes"][0].as_str().unwrap().ends_with(": 4."),
            "{report}"
        );
    }
    let gateway = replay(desk.write("log", log(&outbound).repeat(2)), "c log");
    assert_eq!(
        [
            &gateway["requests"],
            &gateway["refused"],
            &gateway["outbound"]
        ],
        [8, 4, 0]
    );

    desk.write(
        "log",
        log(&outbound).repeat(25_001) + &log(&istio("inbound|80||")),
    );
    assert_has(
        &desk.run("dripgate replay c log").unwrap_err(),
        &["add --sidecar"],
    );
    assert_eq!(replay(&desk, "c log --sidecar")["requests"], 4);
}

#[test]
fn a_status_with_a_point_is_still_that_status() {
    let desk = Desk::new();
    desk.write("c", "limits: {name: a, rate: 1/minute, count_status: 401}");
    let line = ENVOY_JSON.replace("5000,", "1,");
    let refused = ["200.0", "401.0"].map(|status| {
        replay(
            desk.write("log", log(&line.replace("401", status))),
            "c log",
        )["refused"]
            .take()
    });
    assert_eq!(refused, [0, 3]);
}

#[test]
fn a_log_with_no_forwarded_address_is_counted_by_its_peers() {
    let desk = Desk::new();
    desk.write(
        "log",
        log(&format!(
            "{COMBINED} 80 0.001 [shop-web-80] [] 192.0.2.8:80 9 0.001 401 0f0f"
        )),
    );
    for client_ip in ["trusted_hops: 1", "trusted_proxies: 10.0.0.0/8"] {
        desk.write(
            "c",
            format!("{{client_ip: {{{client_ip}}}, limits: {{name: a, key: ip, rate: 1/minute}}}}"),
        );
        assert_eq!(replay(&desk, "c log")["refused"], 1);
    }
}

#[test]
fn a_web_servers_peer_may_be_a_trusted_proxy() {
    let desk = Desk::new();
    desk.write(
        "c",
        "{client_ip: {trusted_proxies: [127.0.0.1, 10.0.0.0/8]}, limits: {name: a, key: ip, rate: 1/minute}}",
    );
    for peer in ["127.0.0.1", "10.0.0.1"] {
        let line = COMBINED.replace("198.51.100.@", peer) + r#" "192.0.2.1, 198.51.100.@""#;
        assert_eq!(replay(desk.write("log", log(&line)), "c log")["refused"], 1);
    }
}

#[test]
fn a_limit_whose_key_the_log_lacks_has_no_figures_and_changes_no_others() {
    let desk = Desk::new();
    desk.write(
        "c",
        "limits: [{name: a, key: header.authorization, rate: 1/minute}, {name: b, rate: 3/minute}]",
    );
    let report = replay(desk.write("log", log(CADDY)), "c log");
    assert_eq!(
        report["not_replayed"],
        json!([{"name": "a", "lacks": ["header.authorization"]}])
    );
    assert_eq!(
        [&report["refused"], &report["limits"][0]["allowed"]],
        [1, 3]
    );
    assert_has(
        &desk.run("dripgate replay c log").unwrap(),
        &["by the limits that could be replayed", "a has no figures"],
    );
}

#[test]
fn a_chosen_field_replaces_the_usual_ones_and_may_be_nested() {
    let desk = Desk::new();
    desk.write(
        "c",
        "limits: {name: a, match: {path: /login}, key: jwt.sub, rate: 1/minute}",
    );
    desk.write("log", log(r#"{"ts":179879400~,"orig":"/login","path":"/x","method":"GET","auth":{"user":{"id":@}}}"#));
    let report = replay(
        &desk,
        "c log --field path=orig --field jwt.sub=auth.user.id",
    );
    assert_eq!(
        [
            &report["limits"][0]["allowed"],
            &report["limits"][0]["refused"]
        ],
        [3, 1]
    );
}
