//! Finds what a new request owes under each limit. Nothing is charged yet.

use super::decision::Reason;
use super::ledger::Ledger;
use super::open_request::OpenRequest;
use super::queue::Queue;
use super::tracked_charge::{SHORT_RETRY, State, TrackedCharge};
use crate::algorithm::{Refused, Remaining, Rule};
use crate::counting::{AdmissionId, Charge, Outcome};
use crate::host::{Host, LimitMetric, Metric};
use crate::operator::Operator;
use crate::policy::{Applies, Match, Policy, Skip};
use crate::request::{self, Key, KeyError, Reader};

/// An observer is shown what each limit makes of a request, with the limit's index. The limit is
/// heeded only if the observer returns true.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &Match) -> bool;

pub fn open(
    id: AdmissionId,
    reader: &Reader,
    observer: Observer,
    ledger: &mut Ledger,
    queue: &Queue,
) -> OpenRequest {
    let Ledger {
        policy,
        host,
        warnings,
        operator,
        ..
    } = ledger;
    let mut opening = Opening {
        policy,
        host,
        operator: operator.as_deref_mut(),
        queue,
        reader,
        digests: Digests {
            secret: &policy.digest_key,
            last: None,
        },
        charges: Vec::new(),
    };
    for (index, found) in policy.matches(reader) {
        if !observer(index, &found) {
            continue;
        }
        if lacks_key(&found, reader) {
            host.metrics
                .record(Metric::Limit(index, LimitMetric::MissingKey), 1);
        }
        match &found {
            Match::Applies(applies) => {
                if let Some(attribute) = applies.unreadable {
                    warnings.on_bad_number(index, attribute);
                }
                for key in &applies.keys {
                    opening.add(index, key, Some(applies));
                }
            }
            Match::Rejected(error) => opening.reject(index, *error),
            Match::Skipped(Skip::Unlimited { .. }) => opening.add_if_adjusted(index),
            Match::Skipped(_) | Match::NeedsBody => {}
        }
    }
    if reader.missed_address() {
        warnings.on_unknown_client(reader.request.metadata.address_advice());
    }
    OpenRequest::new(
        id,
        opening.charges,
        reader.request.grpc_content_type().is_some(),
    )
}

struct Opening<'a, 'r> {
    policy: &'a Policy,
    host: &'a Host,
    operator: Option<&'a mut Operator>,
    queue: &'a Queue,
    reader: &'a Reader<'r>,
    digests: Digests<'a>,
    charges: Vec<TrackedCharge>,
}

impl<'a> Opening<'a, '_> {
    /// With no `applies` the client is unlimited, and has a charge only under a block or a grant.
    fn add(&mut self, index: usize, key: &Key<'a>, applies: Option<&Applies>) {
        let limit = &self.policy.limits[index];
        let digest = self.digests.of(key);
        let mut rule = applies.map_or_else(|| limit.plain_rule(), |applies| applies.rule_for(key));
        let mut blocked_for = None;
        if let Some(operator) = &mut self.operator {
            let standing = operator.in_force.of(index, digest, &*self.host.clock);
            let granted = standing.granted(limit, rule);
            if applies.is_none() && granted.is_none() && standing.blocked_for.is_none() {
                return;
            }
            rule = granted.unwrap_or(rule);
            blocked_for = standing.blocked_for;
            if let Some(tally) = &mut operator.tally {
                tally.label(index, digest, self.reader);
            }
        }
        let cost = applies.map_or(1, |applies| applies.cost_under(&rule));
        let charge = Charge {
            limit: index,
            digest,
            counter: self.host.counters.id(index, digest),
            rule,
            cost,
        };
        let awaits_usage = applies.is_some_and(|applies| applies.weights.is_some());
        let mut tracked = TrackedCharge::new(
            charge,
            limit,
            first_state(&rule, cost, self.queue),
            awaits_usage,
        );
        if let Some(wait) = blocked_for {
            let refused = Refused {
                remaining: Remaining {
                    units: 0,
                    reset: wait,
                },
                retry_after: wait,
            };
            tracked.on_outcome(
                Outcome::Refused(refused, tracked.source),
                self.host.clock.now(),
            );
        }
        self.charges.push(tracked);
    }

    fn add_if_adjusted(&mut self, index: usize) {
        if self
            .operator
            .as_ref()
            .is_none_or(|operator| operator.in_force.is_empty())
        {
            return;
        }
        let limit = &self.policy.limits[index];
        match request::keys(self.reader, &limit.key, limit.missing_key) {
            Ok(keys) => {
                for key in &keys {
                    self.add(index, key, None);
                }
            }
            // A blocked client could otherwise hide among many keys.
            Err(error @ KeyError::TooMany) => self.reject(index, error),
            Err(_) => {}
        }
    }

    /// This charge never reaches a counter. It only carries the refusal.
    fn reject(&mut self, index: usize, error: KeyError) {
        let limit = &self.policy.limits[index];
        let rule = Rule::new(limit.algorithm, 0, limit.terms.period);
        let charge = Charge {
            limit: index,
            digest: 0,
            counter: self.host.counters.id(index, 0),
            rule,
            cost: 1,
        };
        let state = State::Refused {
            reason: Reason::BadKey(error),
            retry_after: None,
        };
        self.charges
            .push(TrackedCharge::new(charge, limit, state, false));
    }
}

fn lacks_key(found: &Match, reader: &Reader) -> bool {
    match found {
        Match::NeedsBody => false,
        Match::Applies(applies) => applies.keys.iter().any(Key::has_missing_part),
        Match::Rejected(error) => matches!(error, KeyError::Missing(_)),
        Match::Skipped(skip) => matches!(skip, Skip::MissingKey(_)) && !reader.is_preflight,
    }
}

fn first_state(rule: &Rule, cost: u64, queue: &Queue) -> State {
    if cost > rule.capacity {
        State::Refused {
            reason: Reason::TooCostly,
            retry_after: None,
        }
    } else if rule.queue > 0 && queue.is_full() {
        State::Refused {
            reason: Reason::Exhausted,
            retry_after: Some(SHORT_RETRY),
        }
    } else {
        State::Open
    }
}

/// Layered limits often have the same key, so the last digest is kept.
struct Digests<'a> {
    secret: &'a [u8; 16],
    last: Option<(Key<'a>, u128)>,
}

impl<'a> Digests<'a> {
    fn of(&mut self, key: &Key<'a>) -> u128 {
        if let Some((last, digest)) = &self.last
            && last == key
        {
            return *digest;
        }
        let digest = key.digest(self.secret);
        self.last = Some((key.clone(), digest));
        digest
    }
}
