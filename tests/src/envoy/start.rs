//! Starts Envoy from a set-up, and delivers its filter by ECDS if the set-up asks for that.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Envoy, Setup, address, envoy_program};
use crate::client::{Connection, Message};
use crate::process::{Process, free_port, listens};
use crate::{at_once, eventually};

const WASM_FILTER: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";

impl Setup {
    #[track_caller]
    pub fn start(self) -> Envoy {
        self.try_start()
            .unwrap_or_else(|log| panic!("Envoy did not start: {log}"))
    }

    /// On failure, returns Envoy's log.
    pub fn try_start(mut self) -> Result<Envoy, String> {
        let (folder, port, admin_port) = (TempDir::new().unwrap(), free_port(), free_port());
        let file = |name: &str| folder.path().join(name);
        self.bootstrap["admin"]["address"] = address(admin_port);
        self.bootstrap["node"] = json!({"id": "test", "cluster": "test"});
        self.listener("proxy")["address"] = address(port);
        let plugin = if self.pushable {
            self.plugin().clone()
        } else {
            Value::Null
        };
        if self.pushable {
            write_extension(&plugin, folder.path());
            let source = json!({"path_config_source": {"path": file("extension.json")}});
            *self.filter() = json!({"name": "dripgate", "config_discovery": {"config_source": source, "type_urls": [WASM_FILTER]}});
        }
        fs::write(file("envoy.json"), self.bootstrap.to_string()).unwrap();

        let mut command = Command::new(envoy_program());
        command
            .current_dir(&self.directory)
            .envs(self.environment)
            .arg("-c")
            .arg(file("envoy.json"))
            .args(self.arguments);
        command.args([
            "--disable-hot-restart",
            "-l",
            "warn",
            "--file-flush-interval-msec",
            "50",
            "--concurrency",
            &self.workers.to_string(),
        ]);
        let mut process = Process::spawn(&mut command, &file("log"));
        eventually("Envoy is ready", || {
            let is_ready = |reply: Message| reply.text().contains("workers_started: 1");
            !process.is_running()
                || (listens(admin_port)
                    && Connection::to(admin_port)
                        .try_send("GET /stats?filter=workers_started")
                        .is_ok_and(is_ready))
        });
        if process.is_running() {
            Ok(Envoy {
                port,
                admin_port,
                process,
                plugin,
                folder,
            })
        } else {
            Err(process.log())
        }
    }
}

/// Starts this many proxies, and waits until each has seen all of them in Redis.
pub fn fleet_of<const N: usize>(setup: &Setup) -> [Envoy; N] {
    let fleet: [Envoy; N] = at_once(N, |_| setup.clone().start())
        .try_into()
        .ok()
        .unwrap();
    eventually("they see each other", || {
        fleet
            .iter()
            .all(|envoy| envoy.stat("dripgate.store.proxies") == N as u64)
    });
    fleet
}

pub(super) fn write_extension(plugin: &Value, folder: &Path) {
    let mut plugin = plugin.clone();
    plugin["configuration"] = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": plugin["configuration"]["value"].to_string()});
    let extension = json!({
        "@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
        "name": "dripgate",
        "typed_config": {"@type": WASM_FILTER, "config": plugin},
    });
    // Envoy watches for a move.
    fs::write(
        folder.join("next.json"),
        json!({"resources": [extension]}).to_string(),
    )
    .unwrap();
    fs::rename(folder.join("next.json"), folder.join("extension.json")).unwrap();
}
