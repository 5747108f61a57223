use std::process::Command;

use dripgate_tests::client::Connection;
use dripgate_tests::envoy::Setup;
use dripgate_tests::process::{Process, free_port};
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, in_repo, yaml};
use serde_json::{Value, json};

use crate::Desk;

#[test]
fn every_dashboard_query_and_alert_works_on_what_prometheus_scrapes() {
    let read = |name| std::fs::read_to_string(in_repo(&format!("envoy/monitoring/{name}"))).unwrap();
    let (desk, port, mut redis) = (Desk::new(), free_port(), Redis::start());
    let config = "{max_keys: 1, client_ip: {from: header.ip}, limits: [{name: keys, key: header.k, rate: 9/day}, {name: tight, match: {path: /tight}, key: ip, rate: 1/day}]}";
    let tagged = Setup::fleet(config, &redis).with(|setup| setup.bootstrap["stats_flush_interval"] = "0.2s".into());
    // As under Istio, which owns the bootstrap.
    let untagged = tagged.clone().with(|setup| setup.bootstrap["stats_config"] = json!({}));
    let fleet = [tagged.start(), untagged.start()];

    let mut prometheus = yaml(&read("prometheus.yaml"));
    prometheus["global"] = json!({"scrape_interval": "500ms", "evaluation_interval": "500ms"});
    prometheus["scrape_configs"][0]["static_configs"][0]["targets"] =
        fleet.iter().map(|envoy| format!("127.0.0.1:{}", envoy.admin_port)).collect();
    desk.write("prometheus.yaml", prometheus.to_string()).write("alerts.yaml", read("alerts.yaml"));
    let mut command = Command::new("prometheus");
    command.current_dir(desk.path("")).args([
        "--config.file=prometheus.yaml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    let _server = Process::serve(&mut command, &desk.path("log"), port);

    let get = |path: &str| {
        serde_json::from_slice::<Value>(&Connection::to(port).send(&format!("GET /api/v1/{path}")).body)
            .unwrap_or_default()["data"]
            .take()
    };
    let values = |query: &str| -> Vec<f64> {
        let encoded: String =
            query.replace("$__rate_interval", "1m").bytes().map(|byte| format!("%{byte:02x}")).collect();
        let series = get(&format!("query?query={encoded}"))["result"].take();
        series
            .as_array()
            .into_iter()
            .flatten()
            .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
            .collect()
    };
    let traffic = || {
        fleet.iter().for_each(|envoy| {
            drop(["/", "/tight"].map(|path| envoy.send(&format!("GET {path} | k: {}", fastrand::u32(..)))))
        })
    };
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        eventually(&format!("{target} has a value"), || {
            traffic();
            values(target["expr"].as_str().unwrap()).iter().any(|value| value.is_finite())
        });
    }
    for metric in ["allowed", "refused", "delayed", "shadow_refused", "missing_key"] {
        eventually(&format!("both proxies label {metric} alike"), || {
            values(&format!("count by (limit) (dripgate_limit_{metric})")) == [2.0, 2.0]
        });
        eventually(&format!("both proxies label {metric} of a namespace alike"), || {
            values(&format!("count by (limit) (dripgate_by_namespace_limit_{metric}{{dripgate_namespace='demo'}})"))
                == [2.0, 2.0]
        });
    }
    assert_eq!(values("count(dripgate_by_namespace_store_healthy{dripgate_namespace='demo'})"), [2.0]);

    redis.process.kill();
    eventually("every alert is on its way", || {
        (0..5).for_each(|_| traffic());
        let rules = get("rules")["groups"][0]["rules"].take();
        rules.as_array().is_some_and(|rules| {
            rules.len() == 5 && rules.iter().all(|rule| rule["health"] == "ok" && rule["state"] == "pending")
        })
    });
}
