//! What the targets share: a limiter, and a request's whole way through it.

use std::rc::Rc;

use dripgate::config::{Config, Policy};
use dripgate::host::MemoryHost;
use dripgate::limiter::{Action, Limiter};
use dripgate::reply::{self, Reply};
use dripgate::request::{Header, Reader, Request};

pub struct Worker {
    pub policy: Rc<Policy>,
    pub host: Rc<MemoryHost>,
    pub limiter: Limiter,
    requests: u32,
}

pub fn policy(json: &[u8]) -> Option<Rc<Policy>> {
    match Config::from_bytes(json) {
        Ok(Config::Filter(policy)) => Some(policy.into()),
        _ => None,
    }
}

impl Worker {
    pub fn new(policy: Rc<Policy>, host: MemoryHost) -> Self {
        host.monotonic_us.set(5_000_000);
        host.wall_offset_us.set(1_798_761_600_000_000);
        let host = Rc::new(host);
        Self { limiter: Limiter::new(policy.clone(), "fuzz", host.clone()), policy, host, requests: 0 }
    }

    /// `value` is every property, and every header of the response.
    pub fn exchange(&mut self, headers: &[Header], value: &[u8]) {
        let (properties, response_headers) = (|_: &[&str]| Some(value.to_vec()), |_: &str| Some(value.to_vec()));
        self.requests += 1;
        let decision = self.limiter.on_request(
            self.requests,
            &Reader::new(&self.policy.attributes, Request { headers, properties: &properties }),
        );
        decision.note.iter().for_each(|note| assert!(reply::filter_state(&self.policy, note).is_ascii()));
        if let Action::Refuse(refusal) = decision.action {
            assert!(
                reply::refusal(&self.policy, &refusal)
                    .headers
                    .iter()
                    .all(|(_, value)| !value.contains(['\r', '\n', '\0']))
            );
        }
        if let Some(quotas) = self.limiter.on_response(self.requests, &response_headers) {
            reply::quota_headers(
                &self.policy,
                &quotas,
                &mut Reply { status: 200, headers: Vec::new(), body: "".into() },
            );
        }
        self.limiter.on_end(self.requests, &properties);
    }

    pub fn wait(&mut self, us: u64) {
        self.host.monotonic_us.update(|now_us| now_us + us);
        self.limiter.on_tick();
    }
}

/// One fleet limit of each kind of counter, with all that settles late.
pub fn every_algorithm() -> Rc<Policy> {
    thread_local!(static POLICY: Rc<Policy> = compile_every_algorithm());
    POLICY.with(Rc::clone)
}

fn compile_every_algorithm() -> Rc<Policy> {
    let store = r#""namespace": "n", "store": {"cluster": "c"}, "on_store_failure": "share","#;
    let late = r#""key": "header.k", "ban": "1m", "count_status": 200, "final_cost": "property.cost""#;
    let rates = ["token_bucket", "fixed_window", "sliding_counter", "sliding_log"]
        .map(|name| format!(r#"{{"name": "{name}", "algorithm": "{name}", "rate": "3/m", {late}}}"#));
    let others = r#"{"name": "slots", "algorithm": "concurrency", "max": 2}, {"name": "month", "algorithm": "fixed_window", "rate": "900/month"}"#;
    policy(
        format!(
            r#"{{{store} "max_keys": 1, "quota_headers": ["github", "ietf"], "limits": [{}, {others}]}}"#,
            rates.join(",")
        )
        .as_bytes(),
    )
    .unwrap()
}
