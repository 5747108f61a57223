//! A real Prometheus that scrapes some proxies, with the shipped scrape config and alerts.

use std::process::Command;

use serde_json::{Value, json};

use crate::client::Connection;
use crate::desk::Desk;
use crate::process::{Process, free_port};
use crate::{in_repo, yaml};

pub struct Prometheus {
    port: u16,
    _process: Process,
    _folder: Desk,
}

fn shipped(name: &str) -> String {
    std::fs::read_to_string(in_repo(&format!("envoy/monitoring/{name}"))).unwrap()
}

/// Returns the query of every graph on the shipped dashboard.
pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            queries.push(
                target["expr"]
                    .as_str()
                    .unwrap()
                    .replace("$__rate_interval", "1m"),
            );
        }
    }
    queries
}

impl Prometheus {
    pub fn scraping(ports: &[u16]) -> Self {
        let (folder, port) = (Desk::new(), free_port());
        let mut config = yaml(&shipped("prometheus.yaml"));
        config["global"] = json!({"scrape_interval": "500ms", "evaluation_interval": "500ms"});
        config["scrape_configs"][0]["static_configs"][0]["targets"] = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        folder.write("prometheus.yaml", config.to_string());
        folder.write("alerts.yaml", shipped("alerts.yaml"));
        let mut command = Command::new("prometheus");
        command.current_dir(folder.path("")).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        Self {
            port,
            _process: Process::serve(&mut command, &folder.path("log"), port),
            _folder: folder,
        }
    }

    /// Returns the current value of each series that the query gives.
    pub fn values(&self, query: &str) -> Vec<f64> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let result = self.get(&format!("query?query={encoded}"))["result"].take();
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        result.as_array().into_iter().flatten().map(value).collect()
    }

    pub fn alerts(&self) -> Vec<Value> {
        let rules = &self.get("rules")["groups"][0]["rules"];
        rules.as_array().cloned().unwrap_or_default()
    }

    pub fn query_of_alert(&self, name: &str) -> String {
        let mut alert = None;
        crate::eventually("the rules are loaded", || {
            alert = self
                .alerts()
                .into_iter()
                .find(|alert| alert["name"] == name);
            alert.is_some()
        });
        alert.unwrap()["query"].as_str().unwrap().into()
    }

    /// Returns null while the server is still starting.
    fn get(&self, path: &str) -> Value {
        let reply = Connection::to(self.port).send(&format!("GET /api/v1/{path}"));
        serde_json::from_slice::<Value>(&reply.body).unwrap_or_default()["data"].take()
    }
}
