//! A test sends requests to a running Envoy, reads its statistics and pushes configs to it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::start::write_extension;
use crate::client::{Connection, Message};
use crate::process::Process;
use crate::{eventually, in_repo, yaml};

pub struct Envoy {
    pub port: u16,
    pub admin_port: u16,
    pub process: Process,
    /// What the next push delivers.
    pub plugin: Value,
    pub folder: TempDir,
}

impl Envoy {
    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    /// On a new connection, which any worker may get.
    #[track_caller]
    pub fn send(&self, request: &str) -> Message {
        self.connect().send(request)
    }

    /// Sends a request and leaves its answer unread.
    pub fn start(&self, request: &str, body: &[u8]) -> Connection {
        let mut connection = self.connect();
        connection.write(request, body).unwrap();
        connection
    }

    #[track_caller]
    pub fn statuses<const N: usize>(&self, requests: [&str; N]) -> [u16; N] {
        requests.map(|request| self.send(request).status())
    }

    /// How many of so many requests get 200. The rest must get 429.
    #[track_caller]
    pub fn passes(&self, times: usize, request: &str) -> usize {
        let statuses: Vec<u16> = (0..times).map(|_| self.send(request).status()).collect();
        assert!(
            statuses.iter().all(|status| [200, 429].contains(status)),
            "{statuses:?}"
        );
        statuses.into_iter().filter(|status| *status == 200).count()
    }

    pub fn admin(&self, path: &str) -> String {
        Connection::to(self.admin_port)
            .send(&format!("GET {path}"))
            .text()
    }

    /// The sum of the statistics whose names end like this.
    pub fn stat(&self, suffix: &str) -> u64 {
        self.admin(&format!("/stats?filter={suffix}$"))
            .lines()
            .filter_map(|line| line.rsplit(": ").next()?.parse::<u64>().ok())
            .sum()
    }

    pub fn heap_bytes(&self) -> u64 {
        let allocated = &yaml(&self.admin("/memory"))["allocated"];
        allocated.as_str().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn await_store(&self, healthy: bool) {
        eventually("the gauge shows the store's health", || {
            self.stat("dripgate.store.healthy") == u64::from(healthy)
        });
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || {
            self.process.log().contains(text)
        });
    }

    pub fn load_module_next(&mut self, path: &Path) {
        self.plugin["vm_config"]["code"]["local"]["filename"] = json!(path);
    }

    /// Has the next push bring a module with other bytes, and so a new VM.
    pub fn upgrade_module(&mut self, release: u8) {
        let (path, custom_section) = (
            self.folder.path().join(format!("{release}.wasm")),
            [0, 3, 1, b'r', release],
        );
        fs::write(
            &path,
            [
                &fs::read(in_repo("dist/dripgate.wasm")).unwrap(),
                &custom_section[..],
            ]
            .concat(),
        )
        .unwrap();
        self.load_module_next(&path);
    }

    /// Pushes these top-level fields, and says whether Envoy took them.
    pub fn push(&mut self, fields: &str) -> bool {
        let Value::Object(fields) = yaml(fields) else {
            panic!("{fields}")
        };
        self.plugin["configuration"]["value"]
            .as_object_mut()
            .unwrap()
            .extend(fields);
        let counts = || {
            [
                "extension_config_discovery.*config_reload",
                "extension_config_discovery.*config_fail",
            ]
            .map(|name| self.stat(name))
        };
        let before = counts();
        write_extension(&self.plugin, self.folder.path());
        eventually("Envoy answers the push", || counts() != before);
        counts()[1] == before[1]
    }
}

/// Every test is also a test that neither the VM nor Envoy failed.
impl Drop for Envoy {
    fn drop(&mut self) {
        let log = self.process.log();
        let trouble: Vec<&str> = log
            .lines()
            .filter(|line| {
                line.starts_with("[2")
                    && line.contains("][")
                    && !line.contains("global_downstream_max")
            })
            .take(30)
            .collect();
        if std::thread::panicking() {
            eprintln!("Envoy's log:\n{}", trouble.join("\n"));
        } else {
            assert!(
                !["panicked", "Function: ", "Caught ", "envoy bug"]
                    .iter()
                    .any(|sign| log.contains(sign)),
                "{}",
                trouble.join("\n")
            );
        }
    }
}
