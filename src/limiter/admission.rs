//! From a request's headers to its admission or refusal, all or nothing.

use std::cmp::Reverse;

use super::stream::{Charge, Phase, Stage, State, Stream};
use super::{Action, Decision, Limiter, MAX_HELD, Note, Reason, Refusal, Ruling, StreamId, Watch};
use crate::algorithm::{Algorithm, Rule, SECOND_US, Standing};
use crate::claim::{self, Claim, Finding, Settlement, Skip, Source};
use crate::fleet::Ticket;
use crate::host::{LimitMetric, Metric};
use crate::request::{Key, KeyError, Reader};

impl Limiter {
    /// Finds what the request owes, and charges nothing yet.
    pub(super) fn open(&mut self, reader: &Reader, watch: Watch) -> Stream {
        let (mut charges, mut last_digest) = (Vec::new(), None::<(Key, u128)>);
        let mut bad_numbers = Vec::new();
        for (at, finding) in claim::findings(&self.policy, reader) {
            if !watch(at, &finding) {
                continue;
            }
            let limit = &self.policy.limits[at];
            let mut add = |digest, rule: Rule, cost, state| {
                let claim = Claim { limit: at, digest, counter: self.table.id(at, digest), rule, cost };
                let stage = Stage { queued: rule.queue > 0, fleet: limit.is_fleet() };
                let source = if stage.fleet { Source::Fleet } else { Source::Local };
                charges.push(Charge {
                    claim,
                    shadow: limit.shadow,
                    stage,
                    state,
                    source,
                    standing: None,
                    final_cost: None,
                });
            };
            let lacks_key = match finding {
                Finding::Applies(applies) => {
                    bad_numbers.extend(applies.unreadable.map(|attribute| (at, attribute)));
                    for key in &applies.keys {
                        // Layered limits often have the same key.
                        let known = last_digest.as_ref().filter(|(last, _)| last == key).map(|(_, digest)| *digest);
                        let digest = known.unwrap_or_else(|| {
                            last_digest.insert((key.clone(), key.digest(&self.policy.digest_key))).1
                        });
                        let rule = applies.rule_for(key);
                        add(digest, rule, applies.cost, self.opening_state(&rule, applies.cost));
                    }
                    applies.keys.iter().any(|key| key.has_missing_part())
                }
                Finding::Rejected(error) => {
                    let rule = Rule::new(limit.algorithm, 0, limit.terms.period);
                    add(0, rule, 1, State::Refused { reason: Reason::BadKey(error), retry_us: None });
                    matches!(error, KeyError::Missing(_))
                }
                Finding::Skipped(skip) => matches!(skip, Skip::MissingKey(_)) && !reader.is_preflight,
            };
            if lacks_key {
                self.table.host.record(Metric::Limit(at, LimitMetric::MissingKey), 1);
            }
        }
        drop(last_digest);
        for (limit, attribute) in bad_numbers {
            self.report_bad_number(limit, attribute);
        }
        if reader.missed_address() {
            self.report_unknown_client();
        }
        Stream::new(charges, reader.request.grpc_content_type().is_some())
    }

    fn opening_state(&self, rule: &Rule, cost: u64) -> State {
        if cost > rule.capacity {
            State::Refused { reason: Reason::NeverFits, retry_us: None }
        } else if rule.queue > 0 && self.held.len() >= MAX_HELD {
            State::Refused { reason: Reason::Exhausted, retry_us: Some(SECOND_US) }
        } else {
            State::Open
        }
    }

    /// Takes the stream through every stage that needs no waiting.
    pub(super) fn advance(&mut self, id: StreamId, stream: &mut Stream) -> Decision {
        let mut decision = Decision { action: Action::Wait, note: None };
        while matches!(stream.phase, Phase::Enforcing | Phase::Shadowing) {
            if stream.charges.iter().any(|charge| matches!(charge.state, State::Asked)) {
                break;
            } else if stream.deciding().any(|charge| charge.is_refused()) {
                self.refuse(stream, &mut decision);
            } else if let Some(stage) =
                stream.deciding().filter(|charge| charge.is_open()).map(|charge| charge.stage).min()
            {
                self.charge(id, stream, stage);
            } else {
                self.admit(id, stream, &mut decision);
            }
        }
        if stream.is_admitted() {
            self.settle_what_is_due(stream);
        }
        decision
    }

    fn charge(&mut self, id: StreamId, stream: &mut Stream, stage: Stage) {
        let shadow = stream.phase == Phase::Shadowing;
        let is_next = |charge: &Charge| charge.shadow == shadow && charge.stage == stage && charge.is_open();
        let Some(fleet) = self.fleet.as_mut().filter(|_| stage.fleet) else {
            self.now = self.local.charge(&mut stream.charges, is_next, &self.table);
            return;
        };
        self.now = self.table.now();
        // One remembered refusal spares the store every other claim, and its refund.
        if stream.charges.iter().filter(|charge| is_next(charge)).count() > 1 {
            for charge in stream.charges.iter_mut().filter(|charge| is_next(charge)) {
                if let Some(refusal) = fleet.remembered_refusal(&charge.claim, self.now) {
                    return charge.decide(refusal, self.now);
                }
            }
        }
        let deadline = *stream.deadline.get_or_insert_with(|| fleet.deadline(self.now));
        for (at, charge) in stream.charges.iter_mut().enumerate().filter(|(_, charge)| is_next(charge)) {
            match fleet.take(&charge.claim, Ticket { stream: id, charge: at, deadline }, &self.table, self.now) {
                Some(outcome) => charge.decide(outcome, self.now),
                None => charge.state = State::Asked,
            }
            if charge.is_refused() {
                return;
            }
        }
    }

    fn admit(&mut self, id: StreamId, stream: &mut Stream, decision: &mut Decision) {
        self.count(stream, LimitMetric::Allowed, |_| true);
        if stream.phase == Phase::Shadowing {
            stream.phase = Phase::Admitted;
            return;
        }
        decision.action = Action::Pass;
        let turn = |charge: &Charge| match charge.state {
            State::Paid { delay_us, turn_us, .. } if charge.stage.queued => Some((delay_us > 0, turn_us)),
            _ => None,
        };
        let last = stream
            .deciding()
            .filter_map(|charge| Some((turn(charge)?, note(Ruling::Delayed, charge))))
            .max_by_key(|(turn, _)| *turn);
        // A request whose turn is now must not overtake one whose tick is late.
        if let Some(((delayed, turn_us), note)) =
            last.filter(|((delayed, _), _)| (*delayed || self.turn_has_come()) && !stream.has_ended())
        {
            self.count(stream, LimitMetric::Delayed, |charge| turn(charge).is_some_and(|(delayed, _)| delayed));
            self.held.insert((turn_us, id));
            stream.turn_us = Some(turn_us);
            *decision = Decision { action: Action::Wait, note: delayed.then_some(note) };
        }
        stream.phase =
            if stream.charges.iter().any(|charge| charge.shadow) { Phase::Shadowing } else { Phase::Admitted };
    }

    fn refuse(&mut self, stream: &mut Stream, decision: &mut Decision) {
        let shadow = stream.phase == Phase::Shadowing;
        self.hand_back(stream);
        self.count(stream, if shadow { LimitMetric::ShadowRefused } else { LimitMetric::Refused }, Charge::is_refused);
        let policy = &self.policy;
        // Ties go by name, so that the order of the limits does not matter.
        let gravity = |charge: &Charge| match charge.state {
            State::Refused { reason, retry_us } => Some((
                matches!(reason, Reason::BadKey(_)),
                retry_us.unwrap_or(u64::MAX),
                Reverse(&policy.limits[charge.claim.limit].name),
            )),
            _ => None,
        };
        let ruling = if shadow { Ruling::ShadowRefused } else { Ruling::Refused };
        let gravest = stream
            .deciding()
            .filter_map(|charge| Some((gravity(charge)?, note(ruling, charge))))
            .max_by_key(|(gravity, _)| *gravity);
        stream.phase = if shadow { Phase::Admitted } else { Phase::Refused };
        let Some(((_, retry_us, _), note)) = gravest else {
            return;
        };
        if shadow {
            // What really happened to a delayed request matters more.
            decision.note = decision.note.or(stream.turn_us.is_none().then_some(note));
            return;
        }
        let jitter_us = match policy.limits[note.claim.limit].response.jitter_us {
            0 => 0,
            most_us => self.table.host.random() % (most_us + 1),
        };
        let retry_us = (retry_us < u64::MAX).then(|| retry_us.saturating_add(jitter_us));
        let refusal = Refusal {
            limit: note.claim.limit,
            reason: note.reason,
            retry_us,
            grpc: stream.grpc,
            quotas: stream.quotas(policy, self.now),
        };
        *decision = Decision { action: Action::Refuse(Box::new(refusal)), note: Some(note) };
    }

    /// Refunds what was paid, and learns the wait under each limit that was not reached.
    fn hand_back(&mut self, stream: &mut Stream) {
        let bad_key =
            stream.deciding().any(|charge| matches!(charge.state, State::Refused { reason: Reason::BadKey(_), .. }));
        let store_failed =
            stream.deciding().any(|charge| matches!(charge.state, State::Refused { reason: Reason::StoreFailed, .. }));
        for charge in stream.deciding() {
            let Claim { rule, cost, .. } = charge.claim;
            match charge.state {
                State::Open | State::Refused { reason: Reason::NeverFits, .. } if !bad_key && rule.capacity > 0 => {
                    self.now = self.local.look(charge, &self.table);
                }
                State::Refused { reason: Reason::NeverFits, .. } if !bad_key => {
                    self.now = self.table.now();
                    charge.standing = Some((Standing::default(), 0));
                }
                _ => {}
            }
            if let Some(receipt) = charge.take_receipt() {
                if store_failed && receipt.source == Source::Local && rule.algorithm != Algorithm::Concurrency {
                    self.refund_later(charge.claim, receipt);
                } else {
                    self.settle(&charge.claim, receipt, Settlement::REFUND);
                }
                if let Some((standing, _)) =
                    charge.standing.as_mut().filter(|_| rule.algorithm != Algorithm::LeakyBucket)
                {
                    standing.remaining = (standing.remaining + cost).min(rule.capacity);
                }
            } else if charge.is_open() {
                charge.state = State::Settled;
            }
        }
    }

    /// Counts the request once for each limit with such a charge, however many keys it has.
    fn count(&self, stream: &mut Stream, metric: LimitMetric, counts: impl Fn(&Charge) -> bool) {
        let (mut last, mut fell_back) = (None, false);
        for charge in stream.deciding() {
            fell_back |= matches!(charge.source, Source::Fallback { .. });
            if counts(charge) && last.replace(charge.claim.limit) != Some(charge.claim.limit) {
                self.table.host.record(Metric::Limit(charge.claim.limit, metric), 1);
            }
        }
        if fell_back && !std::mem::replace(&mut stream.fell_back, true) {
            self.table.host.record(Metric::StoreFallback, 1);
        }
    }
}

fn note(ruling: Ruling, charge: &Charge) -> Note {
    let reason = if let State::Refused { reason, .. } = charge.state { reason } else { Reason::Exhausted };
    Note { ruling, reason, claim: charge.claim, source: charge.source }
}
