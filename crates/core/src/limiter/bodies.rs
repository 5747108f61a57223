//! The limiter's events for bodies.
//!
//! A request whose body some limit needs is admitted twice: at its headers under the limits that need
//! no body, and at its body's end under the rest. In between, all but the body's end goes upstream.
//!
//! After `on_request` the host asks [`Limiter::prepare_request`]. If that says so, it also passes on
//! each chunk of both bodies, the request's trailers, and [`Limiter::prepare_response`].

use super::decision::{Decision, LogEntry};
use super::exchange::{Exchange, Gate};
use super::open_request::{Ending, OpenRequest, ResponseHeaders};
use super::{Limiter, opening, pricing, settlement};
use crate::body::{ResponseBodyReader, may_need_usage_option};
use crate::counting::{AdmissionId, Part, RequestId};
use crate::headers::Headers;
use crate::policy::Match;
use crate::request::{Metadata, Reader};

/// This says what to do with a chunk of a request's body.
pub struct ChunkDecision {
    /// The host puts these bytes in the chunk's place, whatever the decision.
    pub replacement: Option<Vec<u8>>,
    /// After [`Decision::Wait`] it holds this chunk and all later ones, until [`Limiter::poll_decision`] speaks.
    pub decision: Decision,
    pub log_entry: Option<LogEntry>,
}

impl Limiter {
    /// Opens a request's first admission, and starts an exchange if some limit will read a body.
    pub(super) fn open_with_bodies(
        &mut self,
        id: AdmissionId,
        reader: &Reader,
        observer: opening::Observer,
    ) -> OpenRequest {
        let policy = self.ledger.policy.clone();
        let mut weights = Vec::new();
        let mut needs_body = false;
        let mut reads_response = false;
        let mut counts_tokens = false;
        let mut may_refuse = false;
        let mut observe = |index: usize, found: &Match| {
            if !observer(index, found) {
                return false;
            }
            let limit = &policy.limits[index];
            if matches!(found, Match::Applies(_) | Match::NeedsBody) {
                reads_response |= limit.reads_response_body();
                counts_tokens |= limit.counts_tokens;
            }
            if matches!(found, Match::NeedsBody) {
                needs_body = true;
                may_refuse |= !limit.is_shadow;
            }
            weights.extend(found.weights_chosen().map(|weights| (index, weights)));
            true
        };
        let request = opening::open(id, reader, &mut observe, &mut self.ledger, &self.queue);
        if needs_body || reads_response {
            let mut exchange = Exchange::new(
                &reader.request,
                self.body_fields.as_ref().filter(|_| needs_body),
            );
            exchange.reads_response = reads_response;
            exchange.weights = weights;
            if let Some(request_body) = &mut exchange.request_body {
                request_body.withholds = may_refuse;
                request_body.wants_usage = counts_tokens && may_need_usage_option(&reader.request);
            }
            self.exchanges.insert(id.request, Box::new(exchange));
        }
        request
    }

    /// Changes the request's headers as its limits need, and says whether those read a body.
    pub fn prepare_request(&self, id: RequestId, headers: &mut dyn Headers) -> bool {
        let Some(exchange) = self.exchanges.get(&id) else {
            return false;
        };
        if exchange.reads_response {
            headers.set("accept-encoding", b"identity");
        }
        if exchange
            .request_body
            .as_ref()
            .is_some_and(|body| body.wants_usage)
        {
            headers.remove("content-length");
        }
        true
    }

    /// Says whether [`Self::on_request_chunk`] would look at a chunk's bytes. If not, it may be given none.
    pub fn reads_request_body(&self, id: RequestId) -> bool {
        self.exchanges
            .get(&id)
            .is_some_and(|exchange| exchange.gate == Gate::Reading)
    }

    pub fn on_request_chunk(
        &mut self,
        id: RequestId,
        chunk: &[u8],
        is_last: bool,
        metadata: &dyn Metadata,
    ) -> ChunkDecision {
        let mut replacement = None;
        if let Some(exchange) = self.exchanges.get_mut(&id)
            && let (Gate::Reading, Some(body)) = (exchange.gate, &mut exchange.request_body)
        {
            replacement = body.on_chunk(chunk, is_last);
        }
        let (decision, log_entry) = self.decide_on_body(id, metadata);
        ChunkDecision {
            replacement,
            decision,
            log_entry,
        }
    }

    pub fn on_request_trailers(
        &mut self,
        id: RequestId,
        metadata: &dyn Metadata,
    ) -> (Decision, Option<LogEntry>) {
        if let Some(exchange) = self.exchanges.get_mut(&id)
            && let (Gate::Reading, Some(body)) = (exchange.gate, &mut exchange.request_body)
        {
            body.on_trailers();
        }
        self.decide_on_body(id, metadata)
    }

    fn decide_on_body(
        &mut self,
        id: RequestId,
        metadata: &dyn Metadata,
    ) -> (Decision, Option<LogEntry>) {
        let Some(exchange) = self.exchanges.get(&id) else {
            return (Decision::Pass, None);
        };
        match exchange.gate {
            Gate::Reading
                if exchange
                    .request_body
                    .as_ref()
                    .is_some_and(|body| body.is_done()) => {}
            Gate::Reading | Gate::Open => return (Decision::Pass, None),
            Gate::Deciding | Gate::Refused => return (Decision::Wait, None),
        }
        let Some(request) = self.open_body(id, metadata) else {
            return (Decision::Pass, None);
        };
        let admission = request.caller.id;
        let (decision, log_entry) = self.admit(request);
        self.move_gate(admission, &decision);
        (decision, log_entry)
    }

    /// Finds the charges under the limits that waited for the body.
    fn open_body(&mut self, id: RequestId, metadata: &dyn Metadata) -> Option<OpenRequest> {
        let exchange = self.exchanges.get_mut(&id)?;
        let policy = self.ledger.policy.clone();
        let mut weights = Vec::new();
        let mut observe = |index: usize, found: &Match| {
            weights.extend(found.weights_chosen().map(|weights| (index, weights)));
            policy.limits[index].waits_for_body
        };
        let mut request = exchange.with_reader(&policy, metadata, |reader| {
            let id = AdmissionId {
                request: id,
                part: Part::Body,
            };
            opening::open(id, &reader, &mut observe, &mut self.ledger, &self.queue)
        });
        exchange.weights = weights;
        request.status = exchange.status;
        if exchange
            .response_body
            .as_ref()
            .is_some_and(|body| body.report().is_over)
        {
            pricing::price(&mut request, exchange, metadata, &self.ledger);
        }
        Some(request)
    }

    /// Takes note of a decision that the host is being told.
    pub(super) fn move_gate(&mut self, id: AdmissionId, decision: &Decision) {
        let Some(exchange) = self.exchanges.get_mut(&id.request) else {
            return;
        };
        exchange.gate = match (decision, id.part) {
            (Decision::Refuse(_) | Decision::Answer(_), _) => Gate::Refused,
            (_, Part::Head) => return,
            (Decision::Pass | Decision::Release, Part::Body) => Gate::Open,
            // A log entry may come with `Wait` after the request has gone ahead.
            (Decision::Wait, Part::Body) if exchange.gate == Gate::Reading => Gate::Deciding,
            (Decision::Wait, Part::Body) => return,
        };
    }

    /// Gets ready for the response's body, and changes its headers if that body will be edited.
    pub fn prepare_response(&mut self, id: RequestId, headers: &mut dyn Headers) {
        let (Some(exchange), Some(fields)) = (self.exchanges.get_mut(&id), &self.body_fields)
        else {
            return;
        };
        if !exchange.reads_response || exchange.gate == Gate::Refused {
            return;
        }
        let [content_type, coding] =
            ["content-type", "content-encoding"].map(|name| headers.get(name).unwrap_or_default());
        let hides_usage = exchange
            .request_body
            .as_ref()
            .is_some_and(|body| body.has_added_option());
        let body = ResponseBodyReader::new(fields.clone(), &content_type, &coding, hides_usage);
        if body.edits() {
            headers.remove("content-length");
            headers.remove("content-encoding");
        }
        exchange.response_body = Some(body);
    }

    /// Notes the response's status, and says whether the response is our own refusal.
    pub(super) fn on_exchange_response(&mut self, id: RequestId, headers: ResponseHeaders) -> bool {
        let Some(exchange) = self.exchanges.get_mut(&id) else {
            return false;
        };
        exchange.status =
            headers(":status").and_then(|status| str::from_utf8(&status).ok()?.parse().ok());
        exchange.was_answered_early = matches!(exchange.gate, Gate::Reading | Gate::Deciding);
        exchange.gate == Gate::Refused
    }

    pub fn reads_response_body(&self, id: RequestId) -> bool {
        self.exchanges
            .get(&id)
            .is_some_and(|exchange| exchange.response_body.is_some())
    }

    /// Returns the bytes that take the chunk's place, unless it stays as it is.
    pub fn on_response_chunk(
        &mut self,
        id: RequestId,
        chunk: &[u8],
        is_last: bool,
        metadata: &dyn Metadata,
    ) -> Option<Vec<u8>> {
        let body = self.exchanges.get_mut(&id)?.response_body.as_mut()?;
        let was_over = body.report().is_over;
        let replacement = body.on_chunk(chunk, is_last);
        // Settling before the client has these bytes means that its next call meets the true count.
        if body.report().is_over && !was_over {
            self.price_both(id, metadata);
        }
        replacement
    }

    fn price_both(&mut self, id: RequestId, metadata: &dyn Metadata) {
        for admission in AdmissionId::both(id) {
            if let Some(exchange) = self.exchanges.get(&id)
                && let Some(request) = self.requests.get_mut(&admission)
            {
                pricing::price(request, exchange, metadata, &self.ledger);
                if request.is_admitted() {
                    settlement::settle_what_is_due(request, &mut self.ledger);
                }
            }
        }
    }

    pub(super) fn end_exchange(&mut self, id: RequestId, metadata: &dyn Metadata) {
        let Some(exchange) = self.exchanges.get_mut(&id) else {
            return;
        };
        let is_unpaid =
            exchange.was_answered_early && matches!(exchange.gate, Gate::Reading | Gate::Refused);
        if let Some(body) = exchange.request_body.as_mut().filter(|_| is_unpaid) {
            body.overlook_fault();
        }
        self.price_both(id, metadata);
        if is_unpaid
            && let Some(mut request) = self.open_body(id, metadata)
            && let Some(exchange) = self.exchanges.get(&id)
        {
            pricing::price(&mut request, exchange, metadata, &self.ledger);
            request.ending = Some(Ending::Aborted);
            settlement::charge_unasked(&request, &mut self.ledger);
        }
        self.exchanges.remove(&id);
    }
}
