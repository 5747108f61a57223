//! What the limiter keeps about one request, from its headers to its end.

use smallvec::SmallVec;

use super::{Quota, Quotas, Reason, ResponseHeaders};
use crate::algorithm::{SECOND_US, Standing, Verdict};
use crate::claim::{self, Claim, Outcome, Receipt, Source};
use crate::config::{FinalCost, Policy};
use crate::fleet::WaitTime;
use crate::request::{Properties, grpc, property};
use crate::table::Now;

pub struct Stream {
    /// Those of one limit stand together.
    pub charges: Vec<Charge>,
    pub phase: Phase,
    pub grpc: bool,
    /// When it stops waiting for the store; set by the first claim that goes there.
    pub deadline: Option<WaitTime>,
    /// Its place among the held requests.
    pub turn_us: Option<u64>,
    pub fell_back: bool,
    /// The response's status, which for a gRPC call is its `grpc-status` as an HTTP one.
    pub status: Option<u16>,
    /// A gRPC call's HTTP status, which stands only if the call ends with no `grpc-status`.
    transport_status: Option<u16>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Enforcing,
    /// Admitted; shadow limits now say what they would have done.
    Shadowing,
    Admitted,
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Complete,
    Aborted,
}

/// The order of charging. Local limits go before the store, which they can spare a call. Queues go
/// last, because a turn that is handed back may be given out twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    pub queued: bool,
    pub fleet: bool,
}

pub struct Charge {
    pub claim: Claim,
    pub shadow: bool,
    pub stage: Stage,
    pub state: State,
    pub source: Source,
    /// What was left, and the monotonic time at which that was so.
    pub standing: Option<(Standing, u64)>,
    pub final_cost: Option<u64>,
}

pub enum State {
    Open,
    /// The store has it.
    Asked,
    Paid {
        receipt: Receipt,
        delay_us: u64,
        turn_us: u64,
    },
    Refused {
        reason: Reason,
        retry_us: Option<u64>,
    },
    Settled,
}

impl Charge {
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.state, State::Refused { .. })
    }

    pub fn decide(&mut self, outcome: Outcome, now: Now) {
        let paid = |source, mark, delay_us, reset_us: u64| State::Paid {
            receipt: Receipt { source, mark, whole_at_us: now.monotonic_us.saturating_add(reset_us) },
            delay_us,
            turn_us: now.monotonic_us.saturating_add(delay_us),
        };
        let standing;
        (self.source, standing, self.state) = match outcome {
            Outcome::Counted(Verdict::Admitted { standing, delay_us, mark }, source) => {
                (source, Some(standing), paid(source, mark, delay_us, standing.reset_us))
            }
            Outcome::Counted(Verdict::Refused { standing, retry_us }, source) => {
                (source, Some(standing), State::Refused { reason: Reason::Exhausted, retry_us: Some(retry_us) })
            }
            Outcome::Waived(source) => (source, None, paid(source, 0, 0, 0)),
            Outcome::Denied => {
                let source = Source::Fallback { weight: 0, taken: 0 };
                (source, None, State::Refused { reason: Reason::StoreFailed, retry_us: Some(SECOND_US) })
            }
            Outcome::Shed => (Source::Fleet, None, State::Refused { reason: Reason::Shed, retry_us: Some(SECOND_US) }),
        };
        self.standing = standing.map(|standing| (standing, now.monotonic_us));
    }

    /// It would have fitted, but another limit refused.
    pub fn pass_over(&mut self, mut standing: Standing, now: Now) {
        standing.remaining += self.claim.cost;
        (self.state, self.standing) = (State::Settled, Some((standing, now.monotonic_us)));
    }

    pub fn take_receipt(&mut self) -> Option<Receipt> {
        match std::mem::replace(&mut self.state, State::Settled) {
            State::Paid { receipt, .. } => Some(receipt),
            other => {
                self.state = other;
                None
            }
        }
    }
}

impl Stream {
    pub fn new(charges: Vec<Charge>, grpc: bool) -> Self {
        Self {
            charges,
            phase: Phase::Enforcing,
            grpc,
            deadline: None,
            turn_us: None,
            fell_back: false,
            status: None,
            transport_status: None,
            ending: None,
        }
    }

    pub fn is_admitted(&self) -> bool {
        matches!(self.phase, Phase::Shadowing | Phase::Admitted)
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.phase == Phase::Refused
            || self.charges.iter().all(|charge| matches!(charge.state, State::Settled | State::Refused { .. }))
    }

    /// The charges that the present phase decides.
    pub fn deciding(&mut self) -> impl Iterator<Item = &mut Charge> {
        let shadow = self.phase == Phase::Shadowing;
        self.charges.iter_mut().filter(move |charge| charge.shadow == shadow)
    }

    /// Says whether the status may settle a charge.
    pub fn note_response(&mut self, policy: &Policy, headers: ResponseHeaders) -> bool {
        if self.is_settled() {
            return false;
        }
        self.note_final_costs(policy, headers);
        if self.charges.iter().any(|charge| !policy.limits[charge.claim.limit].count_status.is_empty()) {
            let status = headers(":status").and_then(|status| str::from_utf8(&status).ok()?.parse().ok());
            if self.grpc {
                self.transport_status = status;
                self.status = headers("grpc-status").map(|status| grpc::http_status(&status));
            } else {
                self.status = status;
            }
        }
        self.status.is_some()
    }

    pub fn note_trailers(&mut self, policy: &Policy, trailers: ResponseHeaders) {
        self.note_final_costs(policy, trailers);
        if self.status.is_none() && self.transport_status.is_some() {
            self.status = trailers("grpc-status").map(|status| grpc::http_status(&status));
        }
    }

    fn note_final_costs(&mut self, policy: &Policy, headers: ResponseHeaders) {
        for charge in &mut self.charges {
            if let Some(FinalCost::Header(name)) = &policy.limits[charge.claim.limit].final_cost
                && let Some(text) = headers(name)
            {
                charge.final_cost = claim::final_cost(&text);
            }
        }
    }

    pub fn note_end(&mut self, policy: &Policy, properties: Properties) {
        for charge in &mut self.charges {
            if let Some(FinalCost::Property(names)) = &policy.limits[charge.claim.limit].final_cost {
                let value = properties(&names.iter().map(String::as_str).collect::<Vec<_>>());
                charge.final_cost = value.and_then(|bytes| claim::final_cost(property::texts(bytes).first()?));
            }
        }
        // Asking Envoy is dear, so it is asked only where the answer decides a refund.
        let may_be_partial = |charge: &Charge| {
            matches!(policy.limits[charge.claim.limit].final_cost, Some(FinalCost::Property(_)))
                && charge.final_cost.is_some_and(|units| units < charge.claim.cost)
        };
        let may_refund =
            (self.status.is_none() && self.transport_status.is_some()) || self.charges.iter().any(may_be_partial);
        let was_cut_short = || {
            !matches!(properties(&["response", "code_details"]).as_deref(), Some(b"via_upstream" | b"direct_response"))
        };
        self.ending = Some(if may_refund && was_cut_short() { Ending::Aborted } else { Ending::Complete });
        if self.ending == Some(Ending::Complete) {
            self.status = self.status.or(self.transport_status);
        }
    }

    /// For each limit that shows in headers, the key with the least left.
    pub fn quotas(&self, policy: &Policy, now: Now) -> Option<Quotas> {
        let shown = |charge: &&Charge| {
            !charge.shadow && charge.standing.is_some() && policy.limits[charge.claim.limit].quota_headers.any()
        };
        let mut list = SmallVec::<[Quota; 3]>::new();
        for charge in self.charges.iter().filter(shown) {
            let (mut standing, at_us) = charge.standing?;
            standing.reset_us = standing.reset_us.saturating_sub(now.monotonic_us.saturating_sub(at_us));
            let Claim { limit, rule, cost, .. } = charge.claim;
            let quota = Quota { limit, rule, cost, standing, refused: charge.is_refused() };
            match list.last_mut().filter(|last| last.limit == limit) {
                Some(last) if (!quota.refused, standing.remaining) < (!last.refused, last.standing.remaining) => {
                    *last = quota
                }
                Some(_) => {}
                None => list.push(quota),
            }
        }
        (!list.is_empty()).then_some(Quotas { list, now })
    }
}
