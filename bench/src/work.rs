//! Allocations and instructions for each request in the limiter itself, built natively, on a host in memory.

use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;

use dripgate::{MemoryVm, Worker};
use dripgate_core::response::{Headers, add_quota_headers};
use serde_json::json;

use crate::{print_heading, setting};

const REQUESTS: u64 = 5_000;

struct Discard;

impl Headers for Discard {
    fn get(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn set(&mut self, _: &'static str, value: &[u8]) {
        black_box(value);
    }

    fn remove(&mut self, _: &str) {}
}

/// What valgrind watches: `REQUESTS` requests on 1,000 keys under `LIMITS` limits.
pub fn run_loop() {
    let limit = |name| json!({"name": name, "key": "header.k", "rate": "100/day"});
    let config = json!({"limits": (0..setting("LIMITS", 1)).map(limit).collect::<Vec<_>>()});
    let policy = Arc::new(dripgate_tests::policy(&config.to_string()));
    let keys: Vec<String> = (0..1_000).map(|key| format!("key-{key}")).collect();
    let mut worker = Worker::new(policy, "", MemoryVm::new(0).vm());
    for (id, key) in (0..setting("REQUESTS", REQUESTS) as u32).zip(keys.iter().cycle()) {
        let headers = [
            (&b":method"[..], &b"GET"[..]),
            (b":path", b"/"),
            (b"k", key.as_bytes()),
        ];
        worker.on_request(id, &headers, false, &|_| None);
        let quotas = worker.limiter.on_response(id, &|_| None).unwrap();
        add_quota_headers(&worker.policy, &quotas, None, &mut Discard);
        worker.on_end(id, &|_| None);
    }
}

/// The growth of the number that follows `label` in a tool's report, for each further request.
fn count(tool: &[&str], label: &str, limits: u64) -> f64 {
    let [few, more] = [REQUESTS, 2 * REQUESTS].map(|requests| {
        let mut valgrind = Command::new("valgrind");
        valgrind
            .args(tool)
            .arg(std::env::current_exe().unwrap())
            .arg("work-loop");
        let output = valgrind
            .env("LIMITS", limits.to_string())
            .env("REQUESTS", requests.to_string())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        let number = report
            .split_once(label)
            .and_then(|(_, rest)| rest.split_whitespace().next());
        number
            .unwrap_or_else(|| panic!("{report}"))
            .replace(',', "")
            .parse::<f64>()
            .unwrap()
    });
    (more - few) / REQUESTS as f64
}

pub fn per_request() {
    print_heading(
        "Work in the limiter for each request, built natively",
        &["Limits", "Allocations", "Instructions"],
    );
    for limits in [1, 3] {
        let allocations = count(&["--tool=memcheck"], "total heap usage:", limits);
        let instructions = count(
            &["--tool=callgrind", "--callgrind-out-file=/dev/null"],
            "Collected :",
            limits,
        );
        println!("| {limits} | {allocations:.1} | {instructions:.0} |");
    }
}
