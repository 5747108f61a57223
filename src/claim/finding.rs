//! Which limits apply to a request, with which numbers and under which keys.

use smallvec::SmallVec;

use super::number;
use crate::algorithm::{Algorithm, MAX_UNITS, Rule};
use crate::config::{Limit, MAX_LOG, Policy, Terms, UNLIMITED};
use crate::request::{self, AttributeId, Key, KeyError, MissingKey, Reader, Reading};

#[derive(Debug)]
pub enum Finding<'a> {
    Applies(Applies<'a>),
    Skipped(Skip),
    /// The request cannot be counted as it is, and gets a 400.
    Rejected(KeyError),
}

#[derive(Debug)]
pub struct Applies<'a> {
    /// Before [`Self::rule_for`] fits it to a key.
    pub rule: Rule,
    pub cost: u64,
    /// The place of the override that won.
    pub overridden_by: Option<usize>,
    pub keys: SmallVec<[Key<'a>; 1]>,
}

impl Applies<'_> {
    /// A ban on a counter that unknown clients share would shut all of them out.
    pub fn rule_for(&self, key: &Key) -> Rule {
        if self.rule.ban_us > 0 && key.is_shared {
            Rule { ban_us: 0, bans_on_refusal: false, ..self.rule }
        } else {
            self.rule
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    NoMatch,
    Unless,
    Unlimited { overridden_by: Option<usize> },
    MissingKey(AttributeId),
}

/// Considers each limit that may apply, by its place in the policy. An exempt request meets none.
pub fn findings<'a>(policy: &'a Policy, reader: &'a Reader) -> impl Iterator<Item = (usize, Finding<'a>)> {
    let exempt = policy.exempt.as_ref().is_some_and(|exempt| exempt.fits(reader, Reading::Strict));
    let candidates = if exempt { SmallVec::new() } else { policy.index.candidates(reader) };
    candidates.into_iter().map(|at| (at, consider(&policy.limits[at], reader)))
}

pub fn consider<'a>(limit: &Limit, reader: &'a Reader) -> Finding<'a> {
    if limit.matcher.as_ref().is_some_and(|matcher| !matcher.fits(reader, Reading::Generous)) {
        return Finding::Skipped(Skip::NoMatch);
    } else if limit.unless.as_ref().is_some_and(|unless| unless.fits(reader, Reading::Strict)) {
        return Finding::Skipped(Skip::Unless);
    }
    let (overridden_by, terms, cost) = terms(limit, reader);
    let Some(rule) = rule(limit, terms, reader) else {
        return Finding::Skipped(Skip::Unlimited { overridden_by });
    };
    match request::keys(reader, &limit.key, limit.missing_key) {
        Ok(keys) => Finding::Applies(Applies { rule, cost, overridden_by, keys }),
        Err(KeyError::Missing(attribute)) if limit.missing_key == MissingKey::Skip || reader.is_preflight => {
            Finding::Skipped(Skip::MissingKey(attribute))
        }
        Err(error) => Finding::Rejected(error),
    }
}

/// The override that wins, its terms, and the highest cost that any reading of the request gives.
fn terms<'a>(limit: &'a Limit, reader: &Reader) -> (Option<usize>, &'a Terms, u64) {
    if limit.overrides.is_empty() {
        return (None, &limit.terms, number::cost(limit.terms.cost, reader));
    }
    let candidates = limit.override_index.candidates(reader);
    let fits = |at: usize, reading| limit.overrides[at].matcher.fits(reader, reading);
    let winner = candidates.iter().copied().find(|at| fits(*at, Reading::Strict));
    let terms = winner.map_or(&limit.terms, |at| limit.override_terms(at));
    let earlier = candidates.iter().take_while(|at| limit.cost_varies && Some(**at) != winner);
    let costs = earlier.filter(|at| fits(**at, Reading::Generous)).map(|at| limit.override_terms(*at).cost);
    (winner, terms, costs.map(|cost| number::cost(cost, reader)).fold(number::cost(terms.cost, reader), u64::max))
}

/// `None` for `unlimited`.
fn rule(limit: &Limit, terms: &Terms, reader: &Reader) -> Option<Rule> {
    let most = if limit.algorithm == Algorithm::SlidingLog { MAX_LOG } else { MAX_UNITS };
    let count = Some(number::allowance(terms.count, 0, most, reader)).filter(|count| *count != UNLIMITED)?;
    let mut rule = Rule {
        queue: terms.queue,
        ban_us: limit.ban_us,
        bans_on_refusal: limit.ban_us > 0 && limit.count_status.is_empty(),
        ..Rule::new(limit.algorithm, count, terms.period)
    };
    if let Some(burst) = terms.burst {
        rule.capacity = number::allowance(burst, 1, MAX_UNITS, reader).min(rule.ceiling());
    }
    Some(rule)
}
