//! What the targets share: a limiter, and a request's whole way through it.

use std::sync::Arc;

use dripgate::{MemoryVm, Worker};
use dripgate_config::Config;
use dripgate_core::limiter::Decision;
use dripgate_core::policy::Policy;
use dripgate_core::request::Header;
use dripgate_core::response::{self, Response};
use dripgate_core::time::{Duration, Instant, UnixTime};

pub struct Proxy {
    pub vm: MemoryVm,
    pub worker: Worker,
    requests: u32,
}

pub fn policy(json: &[u8]) -> Arc<Policy> {
    Config::from_bytes(json)
        .unwrap()
        .into_policy()
        .unwrap()
        .into()
}

impl Proxy {
    pub fn new(policy: Arc<Policy>) -> Self {
        let vm = MemoryVm::new(0);
        vm.clock.set(Instant::ORIGIN + Duration::from_secs(5));
        vm.clock
            .set_unix(UnixTime::ORIGIN + Duration::from_secs(1_798_761_605));
        Self {
            worker: Worker::new(policy, "fuzz", vm.vm()),
            vm,
            requests: 0,
        }
    }

    /// `value` is every property, and every header of the response.
    pub fn exchange(&mut self, headers: &[Header], value: &[u8]) {
        let properties = |_: &[&str]| Some(value.to_vec());
        self.requests += 1;
        let (decision, log_entry) =
            self.worker
                .on_request(self.requests, headers, false, &properties);
        let policy = &self.worker.policy;
        if let Some(entry) = log_entry {
            assert!(response::log_text(policy, &entry).is_ascii());
        }
        if let Decision::Refuse(refusal) = decision {
            let headers = response::refusal(policy, &refusal).headers;
            assert!(
                headers
                    .iter()
                    .all(|(_, value)| !value.contains(['\r', '\n', '\0']))
            );
        }
        if let Some(quotas) = self
            .worker
            .limiter
            .on_response(self.requests, &|_| Some(value.to_vec()))
        {
            let mut response = Response {
                status: 200,
                headers: Vec::new(),
                body: "".into(),
            };
            response::add_quota_headers(policy, &quotas, None, &mut response);
        }
        self.worker.on_end(self.requests, &properties);
    }

    pub fn wait_ms(&mut self, ms: u64) {
        self.vm.clock.advance(Duration::from_millis(ms));
        self.worker.on_tick();
    }
}

/// Returns one fleet limit of each kind of counter, with all that settles late.
pub fn every_algorithm() -> Arc<Policy> {
    thread_local!(static POLICY: Arc<Policy> = compile_every_algorithm());
    POLICY.with(Arc::clone)
}

fn compile_every_algorithm() -> Arc<Policy> {
    let store = r#""namespace": "n", "store": {"cluster": "c"}, "on_store_failure": "share","#;
    let late =
        r#""key": "header.k", "ban": "1m", "count_status": 200, "final_cost": "property.cost""#;
    let rates = [
        "token_bucket",
        "fixed_window",
        "sliding_counter",
        "sliding_log",
    ]
    .map(|name| format!(r#"{{"name": "{name}", "algorithm": "{name}", "rate": "3/m", {late}}}"#));
    let others = r#"{"name": "slots", "algorithm": "concurrency", "max": 2}, {"name": "month", "algorithm": "fixed_window", "rate": "900/month"}"#;
    policy(
        format!(
            r#"{{{store} "max_keys": 1, "quota_headers": ["github", "ietf"], "limits": [{}, {others}]}}"#,
            rates.join(",")
        )
        .as_bytes(),
    )
}
