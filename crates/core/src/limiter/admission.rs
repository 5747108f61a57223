//! Takes a request through its charges to its admission or refusal, all or nothing.
//!
//! The enforcing limits go first, stage by stage, and then the shadow limits do the same among
//! themselves. If a charge has gone to the store, the run stops, and the limiter starts another when
//! that charge's outcome comes.

use std::cmp::Reverse;

use super::decision::{Decision, LogEntry, LogKind, Reason, Refusal};
use super::ledger::Ledger;
use super::open_request::{OpenRequest, Phase};
use super::queue::Queue;
use super::tracked_charge::{Stage, State, TrackedCharge};
use crate::algorithm::{Algorithm, Remaining};
use crate::counting::Settlement;
use crate::host::{LimitMetric, Metric};
use crate::policy::Policy;
use crate::time::Duration;

pub struct Admission<'a> {
    request: &'a mut OpenRequest,
    ledger: &'a mut Ledger,
    queue: &'a mut Queue,
    decision: Decision,
    log_entry: Option<LogEntry>,
}

/// Of several refusals, the client is told of the most severe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    RetryAfter(Duration),
    NoWaitHelps,
    BadKey,
}

impl<'a> Admission<'a> {
    pub fn new(request: &'a mut OpenRequest, ledger: &'a mut Ledger, queue: &'a mut Queue) -> Self {
        Self {
            request,
            ledger,
            queue,
            decision: Decision::Wait,
            log_entry: None,
        }
    }

    pub fn run(mut self) -> (Decision, Option<LogEntry>) {
        while matches!(self.request.phase, Phase::Enforcing | Phase::Shadowing) {
            if self
                .request
                .charges
                .iter()
                .any(|tracked| matches!(tracked.state, State::Pending))
            {
                break;
            } else if self.request.in_phase().any(TrackedCharge::is_refused) {
                self.refuse();
            } else if let Some(stage) = self.next_stage() {
                self.ledger.charge(self.request, stage);
            } else {
                self.admit();
            }
        }
        (self.decision, self.log_entry)
    }

    fn next_stage(&self) -> Option<Stage> {
        let open = self.request.in_phase().filter(|tracked| tracked.is_open());
        open.map(|tracked| tracked.stage).min()
    }

    fn admit(&mut self) {
        self.count(LimitMetric::Allowed, |_| true);
        self.tally_admission();
        if self.request.phase == Phase::Shadowing {
            self.request.phase = Phase::Admitted;
            return;
        }
        self.decision = Decision::Pass;
        self.hold_for_turn();
        let has_shadows = self.request.charges.iter().any(|tracked| tracked.is_shadow);
        self.request.phase = if has_shadows {
            Phase::Shadowing
        } else {
            Phase::Admitted
        };
    }

    /// Puts an admitted request in the queue, if the last of its turns has yet to come.
    fn hold_for_turn(&mut self) {
        let with_turns = self
            .request
            .in_phase()
            .filter_map(|tracked| Some((tracked.turn()?, tracked)));
        let Some(((is_delayed, turn), last)) = with_turns.max_by_key(|(turn, _)| *turn) else {
            return;
        };
        // A request whose turn is now must not overtake one whose tick is late.
        if self.request.has_ended() || !(is_delayed || self.queue.is_due(self.ledger.now)) {
            return;
        }
        if is_delayed {
            self.log_entry = Some(last.log_entry(LogKind::Delayed));
        }
        self.count(LimitMetric::Delayed, |tracked| {
            matches!(tracked.turn(), Some((true, _)))
        });
        self.queue.insert(turn, self.request.caller.id);
        self.request.turn = Some(turn);
        self.decision = Decision::Wait;
    }

    /// A charge whose cost may still change is tallied when it is settled.
    fn tally_admission(&mut self) {
        let Some(tally) = self
            .ledger
            .operator
            .as_mut()
            .and_then(|operator| operator.tally.as_mut())
        else {
            return;
        };
        for TrackedCharge { charge, .. } in self.request.in_phase() {
            if charge.takes_slots() || !self.ledger.policy.limits[charge.limit].settles_late() {
                tally.on_spent(charge, charge.cost);
            }
        }
    }

    fn refuse(&mut self) {
        self.hand_back();
        if let Some(tally) = self.ledger.tally() {
            for tracked in self.request.in_phase() {
                if matches!(
                    tracked.refusal_reason(),
                    Some(Reason::Exhausted | Reason::TooCostly)
                ) {
                    tally.on_refused(&tracked.charge);
                }
            }
        }
        if self.request.phase == Phase::Shadowing {
            self.refuse_in_shadow();
        } else {
            self.refuse_for_real();
        }
    }

    fn refuse_in_shadow(&mut self) {
        self.count(LimitMetric::ShadowRefused, TrackedCharge::is_refused);
        // What really happened to a request that was held for its turn matters more to the log.
        if self.request.turn.is_none()
            && let Some((_, worst)) = most_severe(self.request, &self.ledger.policy)
        {
            self.log_entry = Some(worst.log_entry(LogKind::ShadowRefused));
        }
        self.request.phase = Phase::Admitted;
    }

    fn refuse_for_real(&mut self) {
        self.count(LimitMetric::Refused, TrackedCharge::is_refused);
        self.request.phase = Phase::Refused;
        let Some((severity, worst)) = most_severe(self.request, &self.ledger.policy) else {
            return;
        };
        let limit = worst.charge.limit;
        let log_entry = worst.log_entry(LogKind::Refused);
        let retry_after = match severity {
            Severity::RetryAfter(wait) => Some(wait + self.jitter(limit)),
            Severity::NoWaitHelps | Severity::BadKey => None,
        };
        self.decision = Decision::Refuse(Box::new(Refusal {
            limit,
            reason: log_entry.reason,
            retry_after,
            is_grpc: self.request.is_grpc,
            quotas: self.request.quotas(&self.ledger.policy, self.ledger.now),
        }));
        self.log_entry = Some(log_entry);
    }

    fn jitter(&self, limit: usize) -> Duration {
        let Some(most) = self.ledger.policy.limits[limit].refusal.jitter else {
            return Duration::ZERO;
        };
        Duration::from_micros(self.ledger.host.random.next_u64() % (most.as_micros() + 1))
    }

    /// Refunds what was paid, and learns the wait under each limit that was not reached.
    fn hand_back(&mut self) {
        let mut has_bad_key = false;
        let mut has_store_failed = false;
        for reason in self
            .request
            .in_phase()
            .filter_map(TrackedCharge::refusal_reason)
        {
            has_bad_key |= matches!(reason, Reason::BadKey(_));
            has_store_failed |= reason == Reason::StoreFailed;
        }
        for tracked in self.request.in_phase_mut() {
            let is_unasked =
                tracked.is_open() || tracked.refusal_reason() == Some(Reason::TooCostly);
            if is_unasked && !has_bad_key {
                learn_remaining(tracked, self.ledger);
            }
            if tracked.is_open() {
                tracked.state = State::Settled;
            } else {
                refund(tracked, has_store_failed, self.ledger);
            }
        }
    }

    /// Counts the request once for each limit with such a charge, however many keys it has.
    fn count(&mut self, metric: LimitMetric, is_counted: impl Fn(&TrackedCharge) -> bool) {
        let metrics = &self.ledger.host.metrics;
        let mut last_counted = None;
        let mut has_fallen_back = false;
        for tracked in self.request.in_phase() {
            has_fallen_back |= tracked.source.is_fallback();
            let limit = tracked.charge.limit;
            if is_counted(tracked) && last_counted != Some(limit) {
                last_counted = Some(limit);
                metrics.record(Metric::Limit(limit, metric), 1);
            }
        }
        if has_fallen_back && !self.request.is_counted_as_fallback {
            self.request.is_counted_as_fallback = true;
            metrics.record(Metric::StoreFallback, 1);
        }
    }
}

/// Ties go by name, so that the order of the limits does not matter.
fn most_severe<'r>(
    request: &'r OpenRequest,
    policy: &Policy,
) -> Option<(Severity, &'r TrackedCharge)> {
    let refusals = request.in_phase().filter_map(|tracked| {
        let severity = match tracked.state {
            State::Refused {
                reason: Reason::BadKey(_),
                ..
            } => Severity::BadKey,
            State::Refused {
                retry_after: None, ..
            } => Severity::NoWaitHelps,
            State::Refused {
                retry_after: Some(wait),
                ..
            } => Severity::RetryAfter(wait),
            _ => return None,
        };
        Some((severity, tracked))
    });
    refusals.max_by_key(|(severity, tracked)| {
        (
            *severity,
            Reverse(&policy.limits[tracked.charge.limit].name),
        )
    })
}

fn learn_remaining(tracked: &mut TrackedCharge, ledger: &mut Ledger) {
    if tracked.charge.rule.capacity > 0 {
        ledger.look_up(tracked);
    } else {
        // A limit that allows nothing has no counter.
        tracked.remaining = Some((Remaining::default(), ledger.read_clock().monotonic));
    }
}

fn refund(tracked: &mut TrackedCharge, has_store_failed: bool, ledger: &mut Ledger) {
    let Some(receipt) = tracked.take_receipt() else {
        return;
    };
    let charge = tracked.charge;
    if has_store_failed {
        ledger.refund_after_store_failure(charge, receipt);
    } else {
        ledger.settle(&charge, receipt, Settlement::REFUND);
    }
    // A leaky bucket may have turns given out beyond its burst of one, so a refund need not free that.
    if let Some((remaining, _)) = &mut tracked.remaining
        && charge.rule.algorithm != Algorithm::LeakyBucket
    {
        remaining.units = (remaining.units + charge.cost).min(charge.rule.capacity);
    }
}
