//! Finds what a new request owes under each limit. Nothing is charged yet.

use super::decision::Reason;
use super::ledger::Ledger;
use super::open_request::OpenRequest;
use super::queue::Queue;
use super::tracked_charge::{SHORT_RETRY, State, TrackedCharge};
use crate::algorithm::Rule;
use crate::counting::{AdmissionId, Charge};
use crate::host::{LimitMetric, Metric};
use crate::policy::{Match, Skip};
use crate::request::{Key, KeyError, Reader};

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
        ..
    } = ledger;
    let mut charges = Vec::new();
    let mut digests = Digests {
        secret: &policy.digest_key,
        last: None,
    };
    for (index, found) in policy.matches(reader) {
        if !observer(index, &found) {
            continue;
        }
        if lacks_key(&found, reader) {
            host.metrics
                .record(Metric::Limit(index, LimitMetric::MissingKey), 1);
        }
        let limit = &policy.limits[index];
        let mut add = |digest, rule, cost, state| {
            let counter = host.counters.id(index, digest);
            let charge = Charge {
                limit: index,
                digest,
                counter,
                rule,
                cost,
            };
            let awaits_usage = found.weights_chosen().is_some();
            charges.push(TrackedCharge::new(charge, limit, state, awaits_usage));
        };
        match &found {
            Match::Applies(applies) => {
                if let Some(attribute) = applies.unreadable {
                    warnings.on_bad_number(index, attribute);
                }
                for key in &applies.keys {
                    let rule = applies.rule_for(key);
                    add(
                        digests.of(key),
                        rule,
                        applies.cost,
                        first_state(&rule, applies.cost, queue),
                    );
                }
            }
            // This charge never reaches a counter. It only carries the refusal.
            Match::Rejected(error) => {
                let state = State::Refused {
                    reason: Reason::BadKey(*error),
                    retry_after: None,
                };
                add(
                    0,
                    Rule::new(limit.algorithm, 0, limit.terms.period),
                    1,
                    state,
                );
            }
            Match::Skipped(_) | Match::NeedsBody => {}
        }
    }
    if reader.missed_address() {
        warnings.on_unknown_client(reader.request.metadata.address_advice());
    }
    OpenRequest::new(id, charges, reader.request.grpc_content_type().is_some())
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
