//! One worker's limiter, as a state machine that does no I/O.
//!
//! - In go a request's events: [`Limiter::on_request`], then perhaps [`Limiter::on_response`] and
//!   [`Limiter::on_trailers`], and always [`Limiter::on_end`]. In also go the store's replies
//!   ([`Limiter::on_reply`]) and ticks ([`Limiter::on_tick`]).
//! - Out come calls to the store ([`Limiter::poll_call`]) and the decisions for requests that had to
//!   wait ([`Limiter::poll_decision`]).
//!
//! After any input the host must drain both outputs if [`Limiter::has_output`] says so, and arrange
//! a tick for [`Limiter::wake_at`]. Every call must get exactly one reply, even if that is a failure.
//!
//! `opening.rs` finds a request's charges, `admission.rs` takes it through them to a decision, and
//! `settlement.rs` works out what they finally come to. `ledger.rs` passes each to local or fleet counting.
//! `bodies.rs` has the further events for a policy that reads bodies.

mod admission;
mod bodies;
mod decision;
mod exchange;
mod ledger;
mod open_request;
mod opening;
mod pricing;
mod queue;
mod settlement;
mod tracked_charge;
mod warnings;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use admission::Admission;
pub use bodies::ChunkDecision;
pub use decision::{Decision, LogEntry, LogKind, Quota, Quotas, Reason, Refusal};
use exchange::Exchange;
use foldhash::HashMap;
use ledger::Ledger;
use open_request::OpenRequest;
pub use open_request::ResponseHeaders;
pub use opening::Observer;
use queue::Queue;

use crate::body::BodyFields;
pub use crate::counting::RequestId;
use crate::counting::{AdmissionId, Part};
use crate::fleet::{Fleet, UnsentWrite};
use crate::host::Host;
use crate::operator::Operator;
use crate::policy::Policy;
use crate::request::{Metadata, Reader};
use crate::store::{self, Answer, CallId, Failure};
use crate::time::{Duration, Instant, Now, earliest};

/// Ticks are never further apart than this, which keeps the last reading of the clock fresh enough.
const MAX_TICK_INTERVAL: Duration = Duration::SECOND;

pub struct Limiter {
    ledger: Ledger,
    /// These requests have charges and have not ended, or have ended while the store had some of them.
    requests: HashMap<AdmissionId, OpenRequest>,
    /// This is `None` if no limit reads a body.
    body_fields: Option<Rc<BodyFields>>,
    exchanges: HashMap<RequestId, Box<Exchange>>,
    queue: Queue,
    decisions: VecDeque<(AdmissionId, Decision, Option<LogEntry>)>,
}

impl Limiter {
    pub fn new(policy: Arc<Policy>, host: Host) -> Self {
        Self {
            body_fields: policy
                .reads_bodies()
                .then(|| Rc::new(BodyFields::new(&policy))),
            exchanges: HashMap::default(),
            ledger: Ledger::new(policy, host),
            requests: HashMap::default(),
            queue: Queue::default(),
            decisions: VecDeque::new(),
        }
    }

    /// After [`Decision::Wait`], another decision comes from [`Self::poll_decision`].
    pub fn on_request(&mut self, id: RequestId, reader: &Reader) -> (Decision, Option<LogEntry>) {
        self.on_observed_request(id, reader, &mut |_, _| true)
    }

    /// Does the same as [`Self::on_request`], and gives an observer a say in which limits apply.
    pub fn on_observed_request(
        &mut self,
        id: RequestId,
        reader: &Reader,
        observer: Observer,
    ) -> (Decision, Option<LogEntry>) {
        if let Some(fleet) = &mut self.ledger.fleet {
            fleet.on_request();
        }
        if let Some(reply) = self
            .ledger
            .operator
            .as_mut()
            .and_then(|operator| operator.on_request(id, reader))
        {
            return (
                reply.map_or(Decision::Wait, |reply| Decision::Answer(reply.into())),
                None,
            );
        }
        let id = AdmissionId::head(id);
        if self.body_fields.is_none() {
            let request = opening::open(id, reader, observer, &mut self.ledger, &self.queue);
            return self.admit(request);
        }
        let request = self.open_with_bodies(id, reader, observer);
        let (decision, log_entry) = self.admit(request);
        self.move_gate(id, &decision);
        (decision, log_entry)
    }

    fn admit(&mut self, mut request: OpenRequest) -> (Decision, Option<LogEntry>) {
        let (decision, log_entry) = self.advance(&mut request);
        if !request.charges.is_empty() && !matches!(decision, Decision::Refuse(_)) {
            self.requests.insert(request.caller.id, request);
        }
        (decision, log_entry)
    }

    /// Returns the admissions that the request may have.
    fn admissions(&self, id: RequestId) -> impl Iterator<Item = AdmissionId> + use<> {
        let count = if self.body_fields.is_some() { 2 } else { 1 };
        AdmissionId::both(id).into_iter().take(count)
    }

    /// Returns what the response's quota headers should say.
    pub fn on_response(&mut self, id: RequestId, headers: ResponseHeaders) -> Option<Quotas> {
        let is_own_refusal = self.on_exchange_response(id, headers);
        let mut all: Option<Quotas> = None;
        for admission in self.admissions(id) {
            match (self.on_response_to(admission, headers), &mut all) {
                (Some(quotas), Some(all)) => all.list.extend(quotas.list),
                (quotas, None) => all = quotas,
                (None, Some(_)) => {}
            }
        }
        // A refusal has its own quota headers already.
        all.filter(|_| !is_own_refusal)
    }

    fn on_response_to(&mut self, id: AdmissionId, headers: ResponseHeaders) -> Option<Quotas> {
        let request = self.requests.get_mut(&id)?;
        // The upstream can answer while a body still waits for its decision.
        if id.part == Part::Body || request.is_admitted() {
            request.on_response(&self.ledger.policy, headers);
        }
        if !request.is_admitted() {
            return None;
        }
        let quotas = request.quotas(&self.ledger.policy, self.ledger.now);
        if request.status.is_some()
            && let Some(request) = self.requests.remove(&id)
        {
            self.resume(request);
        }
        quotas
    }

    pub fn on_trailers(&mut self, id: RequestId, trailers: ResponseHeaders) {
        for admission in self.admissions(id) {
            if let Some(request) = self.requests.get_mut(&admission) {
                request.on_trailers(&self.ledger.policy, trailers);
            }
        }
    }

    /// The request is over, whether it was answered or aborted.
    pub fn on_end(&mut self, id: RequestId, metadata: &dyn Metadata) {
        if let Some(operator) = &mut self.ledger.operator {
            operator.on_end(id);
        }
        self.end_exchange(id, metadata);
        for admission in self.admissions(id) {
            let Some(mut request) = self.requests.remove(&admission) else {
                continue;
            };
            if let Some(turn) = request.turn {
                self.queue.remove(turn, admission);
            }
            if !request.is_settled() {
                request.on_end(&self.ledger.policy, metadata);
                self.resume(request);
            }
        }
    }

    pub fn on_reply(&mut self, call: CallId, results: Vec<Result<Answer, Failure>>) {
        let now = self.ledger.read_clock();
        match (&mut self.ledger.operator, &mut self.ledger.fleet) {
            (Some(operator), _) if Operator::owns_call(call) => operator.on_reply(call, results),
            (_, Some(fleet)) => fleet.on_reply(call, results, now),
            (_, None) => {}
        }
        self.take_late_outcomes();
    }

    pub fn on_tick(&mut self) {
        self.ledger.on_tick();
        self.take_late_outcomes();
    }

    /// Returns the next decision for a request that waits, or a log entry for one that has gone ahead.
    pub fn poll_decision(&mut self) -> Option<(RequestId, Decision, Option<LogEntry>)> {
        while let Some((id, decision, log_entry)) = self.decisions.pop_front() {
            if self
                .requests
                .get(&id)
                .is_some_and(|request| !request.has_ended())
            {
                self.move_gate(id, &decision);
                return Some((id.request, decision, log_entry));
            }
        }
        if let Some((id, reply)) = self
            .ledger
            .operator
            .as_mut()
            .and_then(|operator| operator.poll_reply())
        {
            return Some((id, Decision::Answer(reply.into()), None));
        }
        let id = self.queue.pop_due(self.ledger.now)?;
        self.move_gate(id, &Decision::Release);
        Some((id.request, Decision::Release, None))
    }

    pub fn poll_call(&mut self) -> Option<(CallId, &store::Request)> {
        if !self.has_call() {
            return None;
        }
        let now = self.ledger.read_clock();
        let fleet = self.ledger.fleet.as_mut()?;
        match &mut self.ledger.operator {
            Some(operator) if operator.has_call() => operator.poll_call(fleet.route().0),
            _ => fleet.poll_call(now),
        }
    }

    /// Says whether a `poll_*` method would have something now.
    pub fn has_output(&self) -> bool {
        let has_reply = self
            .ledger
            .operator
            .as_ref()
            .is_some_and(|operator| operator.has_reply());
        has_reply
            || !self.decisions.is_empty()
            || self.queue.is_due(self.ledger.now)
            || self.has_call()
    }

    /// Returns when [`Self::on_tick`] is next needed.
    pub fn wake_at(&self) -> Instant {
        let latest = self.ledger.now.monotonic + MAX_TICK_INTERVAL;
        earliest([self.queue.next_turn(), self.ledger.wake_at()])
            .map_or(latest, |time| time.min(latest))
    }

    /// Returns the latest reading of the clock, which spares the host one of its own.
    pub fn last_reading(&self) -> Now {
        self.ledger.now
    }

    /// Says whether this limiter has fleet limits, and has shown that it is on a thread which can reach the store.
    pub fn can_adopt(&self) -> bool {
        self.ledger.fleet.as_ref().is_some_and(Fleet::is_on_worker)
    }

    /// Takes over a write that an earlier limiter left, for one of this policy's fleet limits.
    pub fn adopt(&mut self, write: UnsentWrite) {
        if let Some(fleet) = &mut self.ledger.fleet {
            fleet.adopt(write, self.ledger.now);
        }
    }

    /// The host calls this once the config has been replaced and its last request has ended. It should
    /// give what this returns to a limiter of the next config.
    #[must_use]
    pub fn close(&mut self) -> Vec<UnsentWrite> {
        self.ledger.close()
    }

    fn has_call(&self) -> bool {
        self.ledger
            .fleet
            .as_ref()
            .is_some_and(|fleet| fleet.has_call(self.ledger.now))
            || self
                .ledger
                .operator
                .as_ref()
                .is_some_and(|operator| operator.has_call())
    }

    fn take_late_outcomes(&mut self) {
        while let Some((ticket, outcome)) = self.ledger.fleet.as_mut().and_then(Fleet::poll_outcome)
        {
            if let Some(mut request) = self.requests.remove(&ticket.request) {
                request.caller.deadline = request.caller.deadline.max(Some(ticket.deadline));
                request.charges[ticket.index].on_outcome(outcome, self.ledger.now);
                self.resume(request);
            }
        }
    }

    /// Takes a request as far as it can go without waiting.
    fn advance(&mut self, request: &mut OpenRequest) -> (Decision, Option<LogEntry>) {
        let result = Admission::new(request, &mut self.ledger, &mut self.queue).run();
        if request.is_admitted() {
            settlement::settle_what_is_due(request, &mut self.ledger);
        }
        result
    }

    /// Advances a request that has been taken out of the map, and puts it back unless it is finished.
    fn resume(&mut self, mut request: OpenRequest) {
        let id = request.caller.id;
        let (decision, log_entry) = self.advance(&mut request);
        let is_news = log_entry.is_some() || !matches!(decision, Decision::Wait);
        if is_news && !request.has_ended() {
            self.decisions.push_back((id, decision, log_entry));
        }
        if !(request.has_ended() && request.is_settled()) {
            self.requests.insert(id, request);
        }
    }
}
