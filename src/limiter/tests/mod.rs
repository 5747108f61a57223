//! The limiter's local behaviour, from a config and a request to a reply, on a fake clock.

mod addresses;
mod groups;
mod headers;
mod late_counts;
mod layers;
mod patterns;
mod respelling;
mod sharing;
mod spelling;

use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::config::Config;
use crate::host::{LimitMetric, MemoryHost, Metric};
use crate::reply::{self, Headers, Reply};
use crate::request::{Request, property};

/// Midnight UTC on 1 January 2027.
const START_S: u64 = 1_798_761_600;

struct Proxy {
    host: Rc<MemoryHost>,
    limiter: Limiter,
    /// What `get_property` finds.
    properties: Value,
    last_id: StreamId,
}

/// What the client gets; a status of 0 means that the request is held.
#[derive(Debug, Default)]
struct Seen {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
    state: String,
}

impl Seen {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn from_reply(reply: &Reply) -> Self {
        let headers = reply.headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Self { status: reply.status, headers, body: reply.body.to_string(), state: String::new() }
    }
}

fn limiter(yaml: &str, host: &Rc<MemoryHost>) -> Limiter {
    let Config::Filter(policy) = Config::from_value(serde_saphyr::from_str(yaml).unwrap()).unwrap() else { panic!() };
    Limiter::new(Rc::new(*policy), "test", host.clone())
}

impl Proxy {
    fn new(yaml: &str) -> Self {
        let host = Rc::new(MemoryHost::new(1));
        host.wall_offset_us.set((START_S * SECOND_US).cast_signed());
        Self {
            limiter: limiter(yaml, &host),
            host,
            properties: json!({"response": {"code_details": "via_upstream"}}),
            last_id: 0,
        }
    }

    fn push(&mut self, yaml: &str) {
        self.limiter = limiter(yaml, &self.host);
    }

    fn at(&mut self, seconds: f64) -> &mut Self {
        self.host.monotonic_us.set((seconds * 1e6).round() as u64);
        self.limiter.on_tick();
        self
    }

    fn set_claims(&mut self, claims: Value) -> &mut Self {
        self.properties["metadata"] = json!({"filter_metadata": {"envoy.filters.http.jwt_authn": {"payload": claims}}});
        self
    }

    /// Sends `METHOD PATH | name: value | …`, and leaves the request in flight if it is admitted.
    fn start(&mut self, request: &str) -> (StreamId, Seen) {
        let mut parts = request.split(" | ");
        let (method, path) = parts.next().unwrap().split_once(' ').unwrap();
        let lines =
            [(":method", method), (":path", path)].into_iter().chain(parts.map(|line| line.split_once(": ").unwrap()));
        let headers: Vec<_> = lines.map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
        let (policy, properties) =
            (self.limiter.policy.clone(), |path: &[&str]| property::find(&self.properties, path));
        self.last_id += 1;
        let decision = self.limiter.on_request(
            self.last_id,
            &Reader::new(&policy.attributes, Request { headers: &headers, properties: &properties }),
        );
        let mut seen = match &decision.action {
            Action::Refuse(refusal) => Seen::from_reply(&reply::refusal(&policy, refusal)),
            Action::Wait => Seen::default(),
            Action::Pass | Action::Release => Seen { status: 200, ..Seen::default() },
        };
        seen.state = decision.note.map(|note| reply::filter_state(&policy, &note)).unwrap_or_default();
        (self.last_id, seen)
    }

    fn respond(&mut self, id: StreamId, status: u16, headers: &[(&'static str, &str)]) -> Seen {
        let headers = headers
            .iter()
            .map(|(name, value)| (*name, (*value).into()))
            .chain([(":status", status.to_string().into())])
            .collect();
        let mut response = Reply { status, headers, body: "".into() };
        if let Some(quotas) = self.limiter.on_response(id, &|name| response.get(name)) {
            reply::quota_headers(&self.limiter.policy, &quotas, &mut response);
        }
        self.end(id);
        Seen::from_reply(&response)
    }

    fn end(&mut self, id: StreamId) {
        self.limiter.on_end(id, &|path| property::find(&self.properties, path));
    }

    fn exchange(&mut self, request: &str, status: u16, headers: &[(&'static str, &str)]) -> Seen {
        match self.start(request) {
            // A gRPC refusal has status 200 too, and is told by its headers.
            (id, seen) if seen.status == 200 && seen.headers.is_empty() => {
                Seen { state: seen.state, ..self.respond(id, status, headers) }
            }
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
        (0..times).filter(|_| self.send(request).status == 200).count()
    }

    fn retry_after(&mut self, request: &str) -> Option<u64> {
        let seen = self.send(request);
        assert_eq!(seen.status, 429, "{request}");
        seen.header("retry-after").map(|seconds| seconds.parse().unwrap())
    }

    fn released(&mut self) -> Vec<StreamId> {
        std::iter::from_fn(|| self.limiter.poll_decision()).map(|(id, _)| id).collect()
    }
}
