//! The real limiter on a fake clock, with an upstream that answers as a step says.

use std::sync::Arc;

use anyhow::{Result, bail};
use dripgate_core::algorithm::SLOT_RENEWAL;
use dripgate_core::limiter::{Decision, Limiter, RequestId};
use dripgate_core::memory::MemoryHost;
use dripgate_core::policy::Policy;
use dripgate_core::request::Metadata;
use dripgate_core::response::{self, Headers, Response};
use dripgate_core::time::{Duration, UnixTime};

use super::file::{Step, text};
use crate::request::RequestArguments;

/// This is midnight UTC on 1 January 2027.
const START: Duration = Duration::from_secs(1_798_761_600);

pub struct Proxy {
    policy: Arc<Policy>,
    host: MemoryHost,
    limiter: Limiter,
    last_id: RequestId,
}

pub struct Outcome {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub refused_by: Option<String>,
}

impl Outcome {
    fn of(response: &Response, refused_by: Option<String>) -> Self {
        let headers = response
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        Self {
            status: response.status,
            headers: headers.collect(),
            refused_by,
        }
    }
}

impl Proxy {
    pub fn new(policy: Arc<Policy>) -> Self {
        let host = MemoryHost::new(0);
        host.clock.set_unix(UnixTime::ORIGIN + START);
        Self {
            limiter: Limiter::new(policy.clone(), host.host_for(&policy)),
            policy,
            host,
            last_id: 0,
        }
    }

    /// A request in flight must renew its concurrency slots meanwhile, so time then passes in steps.
    pub fn wait(&mut self, duration: Duration, has_requests_in_flight: bool) {
        let end = self.host.clock.monotonic() + duration;
        while has_requests_in_flight && self.host.clock.monotonic() + SLOT_RENEWAL < end {
            self.host.clock.advance(SLOT_RENEWAL);
            self.limiter.on_tick();
        }
        self.host.clock.set(end);
        self.limiter.on_tick();
    }

    fn tick(&mut self) {
        self.host.clock.set(self.limiter.wake_at());
        self.limiter.on_tick();
    }

    pub fn send(&mut self, request: &RequestArguments, step: &Step) -> Result<Outcome> {
        self.last_id += 1;
        let (id, policy) = (self.last_id, self.policy.clone());
        let (metadata, body) = (request.metadata()?, request.body_bytes()?);
        let (decision, _) =
            request.with_head(&policy, |reader| self.limiter.on_request(id, reader))?;
        let mut decision = self.await_turn(decision);
        if let (Decision::Pass, Some(body)) = (&decision, body) {
            let of_body = self
                .limiter
                .on_request_chunk(id, &body, true, &metadata)
                .decision;
            decision = self.await_turn(of_body);
        }
        let outcome = match decision {
            Decision::Refuse(refusal) => Outcome::of(
                &response::refusal(&policy, &refusal),
                Some(policy.limits[refusal.limit].name.clone()),
            ),
            Decision::Answer(reply) => Outcome::of(&response::own_reply(&reply), None),
            Decision::Pass if step.hold => {
                return Ok(Outcome {
                    status: 200,
                    headers: Vec::new(),
                    refused_by: None,
                });
            }
            Decision::Pass => self.answer(id, step, &metadata),
            Decision::Wait | Decision::Release => bail!("the request was never decided"),
        };
        self.limiter.on_end(id, &metadata);
        Ok(outcome)
    }

    /// With no store, a request can wait only for its turn in a queue.
    fn await_turn(&mut self, mut decision: Decision) -> Decision {
        while let Decision::Wait = decision {
            self.tick();
            decision = self
                .limiter
                .poll_decision()
                .map_or(Decision::Wait, |(_, decision, _)| decision);
        }
        if let Decision::Release = decision {
            Decision::Pass
        } else {
            decision
        }
    }

    fn answer(&mut self, id: RequestId, step: &Step, metadata: &dyn Metadata) -> Outcome {
        let status = step.upstream.status.unwrap_or(200);
        let given: Vec<_> = step
            .upstream
            .headers
            .iter()
            .map(|(name, value)| (name.to_ascii_lowercase(), text(value)))
            .collect();
        let mut response = Response {
            status,
            headers: vec![(":status", status.to_string().into())],
            body: "".into(),
        };
        response.headers.extend(
            given
                .iter()
                .map(|(name, value)| (name.as_str(), value.into())),
        );
        if let Some(quotas) = self.limiter.on_response(id, &|name| response.get(name)) {
            response::add_quota_headers(&self.policy, &quotas, None, &mut response);
        }
        self.limiter.prepare_response(id, &mut response);
        let body = step.upstream.body.as_ref().map(text).unwrap_or_default();
        self.limiter
            .on_response_chunk(id, body.as_bytes(), true, metadata);
        Outcome::of(&response, None)
    }
}
