//! Each feature beside a plain limit.

use dripgate_tests::envoy::Setup;
use dripgate_tests::jwt::bearer;
use dripgate_tests::redis::Redis;
use dripgate_tests::yaml;
use serde_json::{Value, json};

use crate::compare::{compare_admitted, keys};
use crate::contenders::{Contender, Nginx, write_request};
use crate::print_heading;

/// A limit's fields, apart from those of the plain one. `COUNT` stands for its allowance.
pub const ALGORITHMS: [(&str, &str); 9] = [
    ("token_bucket", "{}"),
    ("fixed_window", "algorithm: fixed_window"),
    ("sliding_counter", "algorithm: sliding_counter"),
    ("sliding_log, 1000/s", "{algorithm: sliding_log, rate: LOG}"),
    (
        "concurrency",
        "{algorithm: concurrency, rate: null, max: COUNT}",
    ),
    (
        "final_cost",
        "{final_cost: response.header.x-used, cost: 3, burst: TRIPLE}",
    ),
    ("count_status, refunded", "{count_status: 401}"),
    (
        "count_status and ban, counted",
        "{count_status: 200, ban: 1h}",
    ),
    (
        "rate from an attribute",
        "rate: {from: query.page, default: COUNT/day}\nburst: COUNT",
    ),
];
pub const OTHERS: [(&str, &str); 10] = [
    (
        "leaky_bucket",
        "{algorithm: leaky_bucket, rate: 1e9/s, queue: 1000}",
    ),
    ("ban", "ban: 1h"),
    ("key: ip", "key: ip"),
    ("key: query.k", "key: query.k"),
    ("key: cookie.k", "key: cookie.k"),
    ("key: path.2", "key: path.2"),
    ("key: [host, method, path]", "key: [host, method, path]"),
    ("key: [route, header]", "key: [route, header.x-api-key]"),
    ("quota_headers: none", "quota_headers: none"),
    (
        "quota_headers: [github, ietf]",
        "quota_headers: [github, ietf]",
    ),
];

fn limit(fields: &str, count: u64) -> Value {
    let log = if count < 1_000 { "COUNT/day" } else { "1000/s" };
    let fields = fields
        .replace("LOG", log)
        .replace("TRIPLE", &(3 * count).to_string())
        .replace("COUNT", &count.to_string());
    let mut limit =
        json!({"name": "a", "key": "header.x-api-key", "rate": format!("{count}/365d")});
    limit
        .as_object_mut()
        .unwrap()
        .extend(yaml(&fields).as_object().unwrap().clone());
    limit
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    limit
}

fn config(limits: Value) -> String {
    json!({"client_ip": {"trusted_hops": 1}, "limits": limits}).to_string()
}

const AMPLE: u64 = 70_000;

/// The config of one limit with these fields, which no run exhausts.
pub fn config_with(fields: &str) -> String {
    config(limit(fields, AMPLE))
}

/// Each row's throughput against the first's.
fn print(
    title: &str,
    nginx: &Nginx,
    contenders: &mut [Contender],
    write: impl FnMut(&mut Vec<u8>),
) {
    let measurements = compare_admitted(nginx, contenders, write);
    print_heading(title, &["Limit", "Against the first", "CPU µs"]);
    for (contender, measurement) in contenders.iter().zip(&measurements) {
        assert!(
            contender.envoy.stat("dripgate.limit.*.allowed") >= measurement.requests,
            "{} counted too few",
            contender.label
        );
        assert_eq!(
            contender.envoy.stat("dripgate.limit.*.missing_key"),
            0,
            "{}",
            contender.label
        );
        println!(
            "| {} | {:.2} | {:.1} |",
            contender.label,
            measurement.against(&measurements[0]),
            measurement.cpu_us_per_request()
        );
    }
}

pub fn local() {
    let nginx = Nginx::start();
    let start = |(label, fields): &(&str, &str), count| {
        nginx.behind(label, Setup::local(&config(limit(fields, count))), 1)
    };
    for row in &ALGORITHMS[..4] {
        start(row, 5).prove();
    }
    let mut contenders: Vec<_> = ALGORITHMS
        .iter()
        .chain(&OTHERS)
        .map(|row| start(row, AMPLE))
        .collect();
    print(
        "Features, local, on 1000 keys",
        &nginx,
        &mut contenders,
        keys(1_000),
    );

    let behind_jwt = |key| {
        nginx.behind(
            &format!("key: {key}"),
            Setup::example("layered").config(&config(limit(&format!("key: {key}"), AMPLE))),
            1,
        )
    };
    let tokens: Vec<String> = (0..1_000)
        .map(|key| bearer(json!({"sub": format!("key-{key}")})) + "\r\n\r\n")
        .collect();
    print(
        "Behind jwt_authn",
        &nginx,
        &mut ["header.x-api-key", "jwt.sub"].map(behind_jwt),
        |out| {
            let key = fastrand::usize(..tokens.len());
            write_request(out, "", key as u64);
            out.splice(out.len() - 2.., tokens[key].bytes());
        },
    );
}

pub fn fleet() {
    let nginx = Nginx::start();
    let start = |(label, fields): &(&str, &str), count| {
        let redis = Redis::start();
        let contender = nginx.behind(
            label,
            Setup::fleet(&config(limit(fields, count)), &redis),
            1,
        );
        Contender {
            redis: Some(redis),
            ..contender
        }
    };
    for row in &ALGORITHMS[..4] {
        start(row, 5).prove();
    }
    print(
        "Features, fleet, on 100000 keys",
        &nginx,
        &mut ALGORITHMS.each_ref().map(|row| start(row, AMPLE)),
        keys(100_000),
    );
}

pub fn large_configs() -> [(&'static str, String); 8] {
    // `N` in the path stands for the limit's number.
    let on_paths = |count: usize, path: &str| {
        let on_path = |number: usize| {
            let mut limit = limit(
                &format!(
                    "match: {{method: GET, path: {}}}",
                    path.replace('N', &number.to_string())
                ),
                AMPLE,
            );
            limit["name"] = json!(number);
            limit
        };
        (0..count).map(on_path).collect()
    };
    let overridden = |customers| {
        let mut limit = limit("{}", AMPLE);
        limit["overrides"] = (0..customers)
            .map(|key| json!({"match": {"header.x-api-key": format!("key-{key}")}, "rate": "80000/365d"}))
            .collect();
        limit
    };
    let rows = [
        ("one limit", limit("{}", AMPLE)),
        ("500 limits on distinct paths", on_paths(500, "/rN/**")),
        (
            "500 limits on paths with `{name}`",
            on_paths(500, "'/rN/{key}'"),
        ),
        (
            "500 limits on paths with a partial `*`",
            on_paths(500, "'/*rN/u*'"),
        ),
        (
            "500 limits on regexes",
            on_paths(500, "{regex: '/rN/u[0-9]+'}"),
        ),
        ("5000 limits on distinct paths", on_paths(5_000, "/rN/**")),
        ("10000 overrides", overridden(10_000)),
        ("100000 overrides", overridden(100_000)),
    ];
    rows.map(|(label, limits)| (label, config(limits)))
}

/// Its key's path is among the first 500, and its override among the first 10,000.
pub fn write_request_at_scale(out: &mut Vec<u8>) {
    write_request(out, "", fastrand::u64(..500) + 5_000 * fastrand::u64(..2));
}

pub fn scale() {
    let nginx = Nginx::start();
    let mut contenders =
        large_configs().map(|(label, config)| nginx.behind(label, Setup::local(&config), 1));
    print(
        "Large configs, on 1000 keys",
        &nginx,
        &mut contenders,
        write_request_at_scale,
    );
}
