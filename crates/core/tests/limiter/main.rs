//! The limiter's local behaviour, from a config and a request to a reply, on a fake clock.

mod addresses;
mod bodies;
mod headers;
mod late_counts;
mod layers;
mod operator;
mod patterns;
mod respelling;
mod spelling;

use std::sync::Arc;

use dripgate_config::Config;
use dripgate_core::host::{LimitMetric, Metric};
use dripgate_core::limiter::{Decision, Limiter, RequestId};
use dripgate_core::memory::{FixedMetadata, MemoryHost};
use dripgate_core::policy::Policy;
use dripgate_core::request::{Reader, Request};
use dripgate_core::response::{self, Headers, Response};
use dripgate_core::time::{Duration, Instant, UnixTime};
use serde_json::{Value, json};

/// This is midnight UTC on 1 January 2027.
const START_S: u64 = 1_798_761_600;

struct Proxy {
    host: MemoryHost,
    policy: Arc<Policy>,
    limiter: Limiter,
    metadata: FixedMetadata,
    last_id: RequestId,
}

/// This is what the client gets. A status of 0 means that the request is held.
#[derive(Debug, Default)]
struct Seen {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
    state: String,
}

impl Seen {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    fn from_response(response: &Response) -> Self {
        let headers = response
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        Self {
            status: response.status,
            headers,
            body: response.body.to_string(),
            state: String::new(),
        }
    }
}

fn policy(yaml: &str) -> Arc<Policy> {
    let config = Config::from_value(serde_saphyr::from_str(yaml).unwrap()).unwrap();
    Arc::new(config.into_policy().unwrap())
}

impl Proxy {
    fn new(yaml: &str) -> Self {
        let host = MemoryHost::new(1);
        host.clock
            .set_unix(UnixTime::ORIGIN + Duration::from_secs(START_S));
        let policy = policy(yaml);
        Self {
            limiter: Limiter::new(policy.clone(), host.host_for(&policy)),
            host,
            policy,
            metadata: FixedMetadata::default(),
            last_id: 0,
        }
    }

    fn push(&mut self, yaml: &str) {
        self.policy = policy(yaml);
        self.limiter = Limiter::new(self.policy.clone(), self.host.host_for(&self.policy));
    }

    fn at(&mut self, seconds: f64) -> &mut Self {
        self.host
            .clock
            .set(Instant::from_micros((seconds * 1e6).round() as u64));
        self.limiter.on_tick();
        self
    }

    fn set_claims(&mut self, claims: Value) -> &mut Self {
        self.metadata.claims = claims;
        self
    }

    /// Sends `METHOD PATH | name: value | …`, and leaves the request in flight if it is admitted.
    fn start(&mut self, request: &str) -> (RequestId, Seen) {
        let mut parts = request.split(" | ");
        let (method, path) = parts.next().unwrap().split_once(' ').unwrap();
        let lines = [(":method", method), (":path", path)]
            .into_iter()
            .chain(parts.map(|line| line.split_once(": ").unwrap()));
        let headers: Vec<_> = lines
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()))
            .collect();
        let request = Request {
            headers: &headers,
            metadata: &self.metadata,
        };
        let reader = Reader::new(&self.policy.attributes, request);
        self.last_id += 1;
        let (decision, log_entry) = self.limiter.on_request(self.last_id, &reader);
        let mut seen = match &decision {
            Decision::Refuse(refusal) => {
                Seen::from_response(&response::refusal(&self.policy, refusal))
            }
            Decision::Answer(reply) => Seen::from_response(&response::own_reply(reply)),
            Decision::Wait => Seen::default(),
            Decision::Pass | Decision::Release => Seen {
                status: 200,
                ..Seen::default()
            },
        };
        if let Some(entry) = log_entry {
            seen.state = response::log_text(&self.policy, &entry);
        }
        (self.last_id, seen)
    }

    fn respond(&mut self, id: RequestId, status: u16, headers: &[(&'static str, &str)]) -> Seen {
        let headers = headers
            .iter()
            .map(|(name, value)| (*name, (*value).into()))
            .chain([(":status", status.to_string().into())])
            .collect();
        let mut response = Response {
            status,
            headers,
            body: "".into(),
        };
        if let Some(quotas) = self.limiter.on_response(id, &|name| response.get(name)) {
            response::add_quota_headers(&self.policy, &quotas, None, &mut response);
        }
        self.end(id);
        Seen::from_response(&response)
    }

    fn end(&mut self, id: RequestId) {
        self.limiter.on_end(id, &self.metadata);
    }

    fn exchange(&mut self, request: &str, status: u16, headers: &[(&'static str, &str)]) -> Seen {
        match self.start(request) {
            // A gRPC refusal has status 200 too, and is told by its headers.
            (id, seen) if seen.status == 200 && seen.headers.is_empty() => Seen {
                state: seen.state,
                ..self.respond(id, status, headers)
            },
            (_, seen) => seen,
        }
    }

    fn send(&mut self, request: &str) -> Seen {
        self.exchange(request, 200, &[])
    }

    fn statuses<const N: usize>(&mut self, requests: [&str; N]) -> [u16; N] {
        requests.map(|request| self.send(request).status)
    }

    fn passes(&mut self, times: usize, request: &str) -> usize {
        (0..times)
            .filter(|_| self.send(request).status == 200)
            .count()
    }

    fn retry_after(&mut self, request: &str) -> Option<u64> {
        let seen = self.send(request);
        assert_eq!(seen.status, 429, "{request}");
        seen.header("retry-after")
            .map(|seconds| seconds.parse().unwrap())
    }

    fn released(&mut self) -> Vec<RequestId> {
        std::iter::from_fn(|| self.limiter.poll_decision())
            .map(|(id, ..)| id)
            .collect()
    }
}
