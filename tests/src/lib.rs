//! The rig for tests and benchmarks: real Envoy, real Redis, an upstream and a client, all on loopback.

pub mod burst;
pub mod certificates;
pub mod client;
pub mod desk;
pub mod envoy;
pub mod jwt;
pub mod llm;
pub mod nginx;
pub mod process;
pub mod prometheus;
pub mod redis;
pub mod relay;
pub mod simulation;
pub mod upstream;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dripgate_config::Config;
use dripgate_core::policy::Policy;
use serde_json::Value;

/// A path in the checkout.
pub fn in_repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .join(path)
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn policy(config: &str) -> Policy {
    Config::from_value(yaml(config))
        .unwrap()
        .into_policy()
        .unwrap()
}

pub fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

/// Waits until the condition holds, for 40 s at most.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(40),
            "gave up waiting until {what}"
        );
        sleep_ms(20);
    }
}

/// Runs the job on this many threads, which start together.
pub fn at_once<T: Send>(threads: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, job) = (&std::sync::Barrier::new(threads), &job);
    std::thread::scope(|scope| {
        let run = |number| {
            scope.spawn(move || {
                barrier.wait();
                job(number)
            })
        };
        (0..threads)
            .map(run)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}
