//! Each CLI command, on small and large inputs, on two cores.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use dripgate_tests::envoy::Setup;
use dripgate_tests::in_repo;
use dripgate_tests::process::output;
use dripgate_tests::redis::Redis;
use serde_json::json;

use crate::{median, print_heading};

const CONFIG: &str = "
client_ip: {trusted_hops: 1}
limits:
  - {name: per-address, key: ip, rate: 30/minute}
  - {name: search, match: {path: /search/**}, key: ip, rate: 5/minute, algorithm: sliding_counter}
";

/// Seconds, and the peak memory in MB.
fn timed(folder: &Path, arguments: &str) -> (f64, f64) {
    let (mut command, start) = (Command::new("time"), Instant::now());
    command
        .current_dir(folder)
        .args(["-f", "%M", "-o", "peak", "taskset", "-c", "0,1"])
        .arg(in_repo("dist/dripgate"))
        .args(arguments.split(' '));
    output(&mut command);
    (
        start.elapsed().as_secs_f64(),
        fs::read_to_string(folder.join("peak"))
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap()
            / 1e3,
    )
}

/// A thousand requests a second from clients of whom a few are busy, in the order in which they ended.
fn write_log(path: &Path, format: &str, lines: u64, clients: u64) {
    let (mut out, mut rng) = (
        BufWriter::new(File::create(path).unwrap()),
        fastrand::Rng::with_seed(lines),
    );
    for line in 0..lines {
        let (client, duration) = (
            (rng.f64().powi(2) * clients as f64) as u64,
            rng.u64(..50) * rng.u64(..50),
        );
        let (ms, id) = (3_000 + line - duration, rng.u128(..));
        let (clock, ms) = (
            format!(
                "{:02}:{:02}:{:02}",
                ms / 3_600_000,
                ms / 60_000 % 60,
                ms / 1_000 % 60
            ),
            ms % 1_000,
        );
        let (address, agent) = (
            format!("2001:db8:{:x}:{:x}::1", client >> 16, client & 0xffff),
            "Mozilla/5.0 (X11; Linux x86_64) Example/1.0",
        );
        let path = format!(
            "/{}/{}?page=2",
            ["search", "items", "items", "users"][rng.usize(..4)],
            rng.u32(..99_999)
        );
        let (time, request) = (
            format!("2027-01-01T{clock}.{ms:03}Z"),
            format!("GET {path} HTTP/1.1"),
        );
        let combined = format!(
            r#"{address} - - [01/Jan/2027:{clock} +0000] "{request}" 200 512 "-" "{agent}""#
        );
        let istio = format!(
            r#"[{time}] "{request}" 200 - via_upstream - "-" 0 512 {duration} 3 "{address}" "{agent}" "{id:x}" "api.test" "192.0.2.1:80" inbound|80|| 127.0.0.6:1 192.0.2.1:80 [{address}]:0 - default"#
        );
        let line = match format {
            "Envoy" => format!(
                r#"[{time}] "{request}" 200 - 0 512 {duration} 3 "{address}" "{agent}" "{id:x}" "api.test" "192.0.2.1:80""#
            ),
            "Istio" => istio,
            "Istio, in CRI" => format!("{time} stdout F {istio}"),
            "Istio, in Docker's JSON" => {
                format!(
                    r#"{{"log":{},"stream":"stdout","time":"{time}"}}"#,
                    json!(istio + "\n")
                )
            }
            "combined" => combined,
            "Apache with hosts" => format!("api.test:443 {combined}"),
            "ingress-nginx" => {
                format!("{combined} 90 0.003 [shop-web-80] [] 192.0.2.1:80 512 0.003 200 {id:x}")
            }
            "Traefik" => {
                format!(r#"{combined} {line} "shop-web" "http://192.0.2.1:80" {duration}ms"#)
            }
            "AWS load balancer" => format!(
                r#"https {time} app/shop/1 {address}:5000 192.0.2.1:80 0.000 0.003 0.000 200 200 90 512 "GET https://api.test:443{path} HTTP/1.1" "{agent}" AES TLSv1.3 arn "Root=1-{id:x}" "api.test" "arn" 0 {time} "forward" "-" "-""#
            ),
            "Caddy" => format!(
                r#"{{"level":"info","ts":"{time}","msg":"handled request","request":{{"remote_ip":"{address}","client_ip":"{address}","method":"GET","host":"api.test","uri":"{path}","headers":{{"User-Agent":["{agent}"],"Accept":["*/*"]}}}},"duration":0.003,"size":512,"status":200}}"#
            ),
            _ => format!(
                r#"{{"start_time":"{time}","method":"GET","path":"{path}","response_code":200,"bytes_sent":512,"duration":{duration},"x_forwarded_for":"{address}","user_agent":"{agent}","request_id":"{id:x}","authority":"api.test"}}"#
            ),
        };
        writeln!(out, "{line}").unwrap();
    }
}

pub fn commands() {
    let (folder, redis) = (
        tempfile::tempdir_in(in_repo("dist")).unwrap(),
        Redis::start(),
    );
    let folder = folder.path();
    fs::write(folder.join("limits.yaml"), CONFIG).unwrap();
    print_heading(
        "dripgate replay, with two limits",
        &["Log", "Lines", "Clients", "Lines/s", "Peak MB"],
    );
    let formats = [
        "Envoy",
        "Istio",
        "Istio, in CRI",
        "Istio, in Docker's JSON",
        "combined",
        "Apache with hosts",
        "ingress-nginx",
        "Traefik",
        "AWS load balancer",
        "JSON",
        "JSON, gzipped",
        "Caddy",
    ];
    let logs = formats
        .map(|format| (format, 1, 50))
        .into_iter()
        .chain([("Envoy", 10, 50), ("Envoy", 10, 500)]);
    for (format, millions, thousands) in logs {
        write_log(
            &folder.join("log"),
            format,
            millions * 1_000_000,
            thousands * 1_000,
        );
        let is_gzipped = format.ends_with("gzipped");
        if is_gzipped {
            output(Command::new("gzip").current_dir(folder).args(["-1", "log"]));
        }
        let (seconds, peak) = timed(
            folder,
            &format!(
                "replay limits.yaml {} --html page.html",
                if is_gzipped { "log.gz" } else { "log" }
            ),
        );
        assert!(
            fs::read_to_string(folder.join("page.html"))
                .unwrap()
                .contains(&format!(" of {millions}000000 requests"))
        );
        println!(
            "| {format} | {millions} million | {thousands}000 | {:.0} | {peak:.0} |",
            millions as f64 * 1e6 / seconds
        );
    }

    print_heading(
        "Other commands, in milliseconds",
        &[
            "Overrides in the config",
            "check",
            "explain",
            "init envoy",
            "usage",
            "reset",
        ],
    );
    // `usage` and `reset` make sure that a proxy is counting in this Redis.
    let proxy = Setup::fleet("namespace: shop", &redis).start();
    proxy.await_store(true);
    for overrides in [1, 10_000, 100_000] {
        let entries: String = (0..overrides)
            .map(|key| format!("      - {{match: {{header.k: key-{key}}}, rate: {key}/hour}}\n"))
            .collect();
        let store = "namespace: shop\nstore: {cluster: c}\non_store_failure: share\n";
        fs::write(
            folder.join("c.yaml"),
            format!("{store}limits:\n  - name: a\n    key: header.k\n    rate: 5/hour\n    overrides:\n{entries}"),
        )
        .unwrap();
        let [usage, reset] = ["usage", "reset"]
            .map(|command| format!("{command} c.yaml -H k:key-7 --redis {}", redis.url()));
        let commands = [
            "check c.yaml",
            "explain c.yaml -H k:key-7",
            "init envoy --config c.yaml --out out --force",
            &usage,
            &reset,
        ];
        let times = commands.map(|command| {
            format!(
                "{:.0}",
                1e3 * median((0..3).map(|_| timed(folder, command).0).collect())
            )
        });
        println!("| {overrides} | {} |", times.join(" | "));
    }
}
