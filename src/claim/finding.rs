//! Which limits apply to a request, with which numbers and under which keys.

use smallvec::SmallVec;

use super::number::{Numbers, Rate};
use crate::algorithm::Rule;
use crate::config::{Limit, Policy, Terms, UNLIMITED};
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
    /// An attribute whose number could not be read, so that its default stood.
    pub unreadable: Option<AttributeId>,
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
    let mut numbers = Numbers { reader, unreadable: None };
    let Allowance { overridden_by, rate, capacity, queue, cost } = allowance(limit, &mut numbers);
    if rate.count == UNLIMITED {
        return Finding::Skipped(Skip::Unlimited { overridden_by });
    }
    let mut rule = Rule {
        queue,
        ban_us: limit.ban_us,
        bans_on_refusal: limit.ban_us > 0 && limit.count_status.is_empty(),
        ..Rule::new(limit.algorithm, rate.count, rate.period)
    };
    if capacity != rate.count {
        rule.capacity = capacity.min(rule.ceiling());
    }
    match request::keys(reader, &limit.key, limit.missing_key) {
        Ok(keys) => Finding::Applies(Applies { rule, cost, overridden_by, unreadable: numbers.unreadable, keys }),
        Err(KeyError::Missing(attribute)) if limit.missing_key == MissingKey::Skip || reader.is_preflight => {
            Finding::Skipped(Skip::MissingKey(attribute))
        }
        Err(error) => Finding::Rejected(error),
    }
}

/// What a limit's terms, or an override's, come to for one request.
struct Allowance {
    overridden_by: Option<usize>,
    rate: Rate,
    capacity: u64,
    queue: u64,
    cost: u64,
}

impl Allowance {
    fn read(limit: &Limit, overridden_by: Option<usize>, numbers: &mut Numbers) -> Self {
        let terms: &Terms = overridden_by.map_or(&limit.terms, |at| limit.override_terms(at));
        let rate = numbers.rate(terms, limit.algorithm);
        let capacity = match terms.burst {
            Some(burst) if rate.count != UNLIMITED => numbers.burst(burst),
            _ => rate.count,
        };
        Self { overridden_by, rate, capacity, queue: terms.queue, cost: numbers.cost(terms.cost) }
    }

    /// Takes each number of the other that is stricter.
    fn tighten(&mut self, other: Self) {
        if other.rate.count == UNLIMITED {
            return;
        } else if self.rate.count == UNLIMITED {
            *self = other;
            return;
        }
        if other.rate.compare(&self.rate).is_lt() || other.capacity < self.capacity || other.cost > self.cost {
            self.overridden_by = other.overridden_by;
        }
        self.rate = std::cmp::min_by(self.rate, other.rate, Rate::compare);
        self.capacity = self.capacity.min(other.capacity);
        self.queue = self.queue.min(other.queue);
        self.cost = self.cost.max(other.cost);
    }
}

/// The first override that fits beyond doubt wins. A server may yet take the request for one that
/// fits an earlier override, so each of those applies as far as it is stricter.
fn allowance(limit: &Limit, numbers: &mut Numbers) -> Allowance {
    if limit.overrides.is_empty() {
        return Allowance::read(limit, None, numbers);
    }
    let reader = numbers.reader;
    let candidates = limit.override_index.candidates(reader);
    let fits = |at: usize, reading| limit.overrides[at].matcher.fits(reader, reading);
    let winner = candidates.iter().copied().find(|at| fits(*at, Reading::Strict));
    let mut allowance = Allowance::read(limit, winner, numbers);
    for at in candidates.into_iter().take_while(|at| Some(*at) != winner) {
        if fits(at, Reading::Generous) {
            allowance.tighten(Allowance::read(limit, Some(at), numbers));
        }
    }
    allowance
}
