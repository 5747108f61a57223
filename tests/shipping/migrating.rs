//! The translations in `docs/migrating.md`, beside the limiters that they come from.

use std::time::{Duration, Instant};

use dripgate_tests::client::Connection;
use dripgate_tests::envoy::Setup;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{at_once, nginx, yaml};
use serde_json::json;

use crate::docs::{blocks, page};

/// Of 40 requests that are sent together, how many pass at once and how many after a wait.
fn passes(port: u16) -> [usize; 2] {
    let waits = at_once(40, |_| {
        let start = Instant::now();
        (Connection::to(port).send("GET /").status() == 200).then(|| start.elapsed())
    });
    // At 30 a minute, the first request that is held waits for two seconds.
    let (prompt, held): (Vec<_>, Vec<_>) = waits
        .into_iter()
        .flatten()
        .partition(|wait| *wait < Duration::from_millis(1_500));
    [prompt.len(), held.len()]
}

fn dripgate_passes(fields: &str) -> [usize; 2] {
    let config =
        format!("{{client_ip: {{trusted_hops: 0}}, limits: {{name: a, key: ip, {fields}}}}}");
    passes(Setup::local(&config).start().port)
}

#[test]
fn each_nginx_translation_passes_what_nginx_does() {
    let text = page("migrating");
    let rows: Vec<Vec<&str>> = text
        .lines()
        .filter(|line| line.starts_with("| `limit_req zone=a"))
        .map(|line| {
            line.split('|')
                .skip(1)
                .map(|cell| cell.trim().trim_matches('`'))
                .collect()
        })
        .collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        let zone = "limit_req_zone $binary_remote_addr zone=a:1m rate=30r/m;";
        let server = nginx::start(zone, &format!("location / {{ {}; empty_gif; }}", row[0]));
        let documented: [usize; 2] = [row[2], row[3]].map(|count| count.parse().unwrap());
        assert_eq!(
            [passes(server.port), dripgate_passes(row[1])],
            [documented; 2],
            "{row:?}"
        );
    }
    assert_eq!(dripgate_passes("rate: 30/minute"), [30, 0]);
}

#[test]
fn the_local_ratelimit_translation_passes_what_envoy_does() {
    let (text, upstream) = (page("migrating"), Upstream::start());
    let [bucket, config] = blocks(text.split_once("## From Envoy's").unwrap().1, "yaml")[..2]
    else {
        panic!()
    };
    let always = json!({"default_value": {"numerator": 100}, "runtime_key": "a"});
    let filter = json!({"name": "native", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
        "stat_prefix": "a", "token_bucket": yaml(bucket)["token_bucket"], "filter_enabled": always, "filter_enforced": always,
    }});
    let native = Setup::example("envoy").with(|setup| *setup.filter() = filter);
    let passed =
        [native, Setup::local(config)].map(|setup| passes(setup.upstream(&upstream).start().port));
    assert_eq!(passed, [[20, 0]; 2]);
}
