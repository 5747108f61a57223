//! What the limiter keeps about one request, from its headers to its end.

use smallvec::SmallVec;

use super::decision::{Quota, Quotas};
use super::tracked_charge::{State, TrackedCharge};
use crate::counting::{AdmissionId, Caller, Charge};
use crate::policy::{FinalCost, Policy, parse_final_cost};
use crate::request::{Metadata, grpc};
use crate::time::{Instant, Now};

/// This reads a header or a trailer of the response. The status is the header `:status`.
pub type ResponseHeaders<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

pub struct OpenRequest {
    pub caller: Caller,
    /// The charges of one limit stand together.
    pub charges: Vec<TrackedCharge>,
    pub phase: Phase,
    pub is_grpc: bool,
    /// It is in the limiter's queue under this time.
    pub turn: Option<Instant>,
    /// It has been counted in the metric `store.fallback`.
    pub is_counted_as_fallback: bool,
    /// This is read only if a limit has `count_status`. For a gRPC call it is `grpc-status`, as an HTTP status.
    pub status: Option<u16>,
    /// A gRPC call's HTTP status stands only if the call ends with no `grpc-status`.
    transport_status: Option<u16>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The limits that can refuse it are being charged.
    Enforcing,
    /// It is admitted, and shadow limits now say what they would have done.
    Shadowing,
    Admitted,
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Complete,
    Aborted,
}

impl OpenRequest {
    pub fn new(id: AdmissionId, charges: Vec<TrackedCharge>, is_grpc: bool) -> Self {
        Self {
            caller: Caller { id, deadline: None },
            charges,
            phase: Phase::Enforcing,
            is_grpc,
            turn: None,
            is_counted_as_fallback: false,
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
        let is_done = |tracked: &TrackedCharge| {
            matches!(tracked.state, State::Settled | State::Refused { .. })
        };
        self.phase == Phase::Refused || self.charges.iter().all(is_done)
    }

    /// Returns the charges that the present phase decides.
    pub fn in_phase(&self) -> impl Iterator<Item = &TrackedCharge> {
        let is_shadow = self.phase == Phase::Shadowing;
        self.charges
            .iter()
            .filter(move |tracked| tracked.is_shadow == is_shadow)
    }

    pub fn in_phase_mut(&mut self) -> impl Iterator<Item = &mut TrackedCharge> {
        let is_shadow = self.phase == Phase::Shadowing;
        self.charges
            .iter_mut()
            .filter(move |tracked| tracked.is_shadow == is_shadow)
    }

    pub fn on_response(&mut self, policy: &Policy, headers: ResponseHeaders) {
        if self.is_settled() {
            return;
        }
        self.read_final_costs(policy, headers);
        if self
            .charges
            .iter()
            .all(|tracked| policy.limits[tracked.charge.limit].count_status.is_none())
        {
            return;
        }
        let status =
            headers(":status").and_then(|status| str::from_utf8(&status).ok()?.parse().ok());
        if self.is_grpc {
            self.transport_status = status;
            self.status = grpc_status(headers);
        } else {
            self.status = status;
        }
    }

    pub fn on_trailers(&mut self, policy: &Policy, trailers: ResponseHeaders) {
        self.read_final_costs(policy, trailers);
        if self.lacks_grpc_status() {
            self.status = grpc_status(trailers);
        }
    }

    fn lacks_grpc_status(&self) -> bool {
        self.status.is_none() && self.transport_status.is_some()
    }

    fn read_final_costs(&mut self, policy: &Policy, headers: ResponseHeaders) {
        for tracked in &mut self.charges {
            if let Some(FinalCost::Header(name)) = &policy.limits[tracked.charge.limit].final_cost
                && let Some(text) = headers(name)
            {
                tracked.final_cost = parse_final_cost(&text);
            }
        }
    }

    pub fn on_end(&mut self, policy: &Policy, metadata: &dyn Metadata) {
        // Asking how it ended is dear, so the host is asked only where the answer decides a refund.
        let mut may_refund = self.lacks_grpc_status();
        for tracked in &mut self.charges {
            if let Some(FinalCost::Property(path)) = &policy.limits[tracked.charge.limit].final_cost
            {
                let value = metadata.property(path);
                tracked.final_cost =
                    value.and_then(|value| parse_final_cost(value.into_texts().first()?));
                may_refund |= tracked
                    .final_cost
                    .is_some_and(|units| units < tracked.charge.cost);
            }
        }
        if may_refund && metadata.was_cut_short() {
            self.ending = Some(Ending::Aborted);
        } else {
            self.ending = Some(Ending::Complete);
            self.status = self.status.or(self.transport_status);
        }
    }

    /// For each limit that shows in headers, returns the quota of the key that was refused or has the least left.
    pub fn quotas(&self, policy: &Policy, now: Now) -> Option<Quotas> {
        let mut list = SmallVec::<[Quota; 3]>::new();
        for tracked in &self.charges {
            let Charge {
                limit, rule, cost, ..
            } = tracked.charge;
            let Some((mut remaining, as_of)) = tracked.remaining else {
                continue;
            };
            if tracked.is_shadow || policy.limits[limit].quota_styles.is_empty() {
                continue;
            }
            remaining.reset = remaining.reset - now.monotonic.since(as_of);
            let quota = Quota {
                limit,
                rule,
                cost,
                remaining,
                is_refused: tracked.is_refused(),
            };
            match list.last_mut() {
                Some(last) if last.limit == limit => {
                    if (!quota.is_refused, remaining.units)
                        < (!last.is_refused, last.remaining.units)
                    {
                        *last = quota;
                    }
                }
                _ => list.push(quota),
            }
        }
        if list.is_empty() {
            None
        } else {
            Some(Quotas { list, now })
        }
    }
}

fn grpc_status(headers: ResponseHeaders) -> Option<u16> {
    Some(grpc::http_status(&headers("grpc-status")?))
}
