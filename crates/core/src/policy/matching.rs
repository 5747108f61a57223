//! What one limit makes of one request: whether it applies, with which numbers and under which keys.

use smallvec::SmallVec;

use super::limit::Limit;
use super::numbers::Numbers;
use super::rate::Rate;
use super::tokens::{Tokens, Weights};
use crate::algorithm::{Period, Rule};
use crate::request::{self, AttributeId, Key, KeyError, MissingKey, Reader, Reading};

#[derive(Debug)]
pub enum Match<'a> {
    Applies(Applies<'a>),
    Skipped(Skip),
    /// The request cannot be counted as it is, and gets a 400.
    Rejected(KeyError),
    /// It may apply, and only the request's body can tell how.
    NeedsBody,
}

#[derive(Debug)]
pub struct Applies<'a> {
    pub rule: Rule,
    /// With weights, this is a reserve for the tokens that the call may use.
    pub cost: u64,
    pub weights: Option<Weights>,
    /// This is the index of the override that gave these numbers.
    pub overridden_by: Option<usize>,
    /// This attribute's number could not be read, so its default stood.
    pub unreadable: Option<AttributeId>,
    pub keys: SmallVec<[Key<'a>; 1]>,
}

impl Applies<'_> {
    /// A grant may have lowered the capacity, which a reserve for tokens must still fit.
    pub(crate) fn cost_under(&self, rule: &Rule) -> u64 {
        if self.weights.is_some() {
            self.cost.min(rule.capacity.max(1))
        } else {
            self.cost
        }
    }

    /// A ban on a counter that unknown clients share would shut all of them out, so such a key gets none.
    pub(crate) fn rule_for(&self, key: &Key) -> Rule {
        if key.is_shared {
            Rule {
                ban: None,
                ..self.rule
            }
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

impl<'a> Match<'a> {
    pub fn new(limit: &Limit, reader: &'a Reader) -> Self {
        if let Some(matcher) = &limit.matcher
            && !matcher.fits(reader, Reading::Generous)
        {
            return Self::Skipped(Skip::NoMatch);
        }
        if let Some(unless) = &limit.unless
            && unless.fits(reader, Reading::Strict)
        {
            return Self::Skipped(Skip::Unless);
        }
        if limit.waits_for_body {
            let Some(body) = reader.body() else {
                return Self::NeedsBody;
            };
            if let Some(fault) = body
                .fault_in(&limit.body_attributes)
                .filter(|_| limit.reads_request_body())
            {
                return Self::Rejected(KeyError::Body(fault));
            }
        }
        let mut numbers = Numbers {
            reader,
            unreadable: None,
        };
        let (overridden_by, allowance) = choose_allowance(limit, &mut numbers);
        let Some(allowance) = allowance else {
            return Self::Skipped(Skip::Unlimited { overridden_by });
        };
        match request::keys(reader, &limit.key, limit.missing_key) {
            Ok(keys) => Self::Applies(Applies {
                rule: allowance.rule(limit),
                cost: allowance.reserve(limit, reader),
                weights: allowance.weights,
                overridden_by,
                unreadable: numbers.unreadable,
                keys,
            }),
            Err(KeyError::Missing(attribute))
                if limit.missing_key == MissingKey::Skip || reader.is_preflight =>
            {
                Self::Skipped(Skip::MissingKey(attribute))
            }
            Err(error) => Self::Rejected(error),
        }
    }

    pub(crate) fn weights_chosen(&self) -> Option<Weights> {
        match self {
            Self::Applies(applies) => applies.weights,
            _ => None,
        }
    }

    /// Returns the weights that the limit's overrides give a request, whether or not the limit applies to it.
    pub(crate) fn weights(limit: &Limit, reader: &Reader) -> Option<Weights> {
        Self::allowance(limit, reader)?.weights
    }

    /// Returns the rule that they give it likewise, unless that is unlimited.
    pub(crate) fn rule(limit: &Limit, reader: &Reader) -> Option<Rule> {
        Some(Self::allowance(limit, reader)?.rule(limit))
    }

    fn allowance(limit: &Limit, reader: &Reader) -> Option<Allowance> {
        choose_allowance(
            limit,
            &mut Numbers {
                reader,
                unreadable: None,
            },
        )
        .1
    }
}

/// An allowance is what the terms of a limit or of an override come to for one request.
#[derive(Clone, Copy)]
struct Allowance {
    count: u64,
    period: Period,
    capacity: u64,
    queue: u64,
    cost: u64,
    weights: Option<Weights>,
}

impl Allowance {
    /// Returns `None` if the rate is unlimited.
    fn read(limit: &Limit, override_index: Option<usize>, numbers: &mut Numbers) -> Option<Self> {
        let terms = match override_index {
            Some(index) => limit.override_terms(index),
            None => &limit.terms,
        };
        let Rate::Limited { count, period } = numbers.rate(terms, limit.algorithm) else {
            return None;
        };
        let capacity = terms.burst.map_or(count, |burst| numbers.burst(burst));
        Some(Self {
            count,
            period,
            capacity,
            queue: terms.queue,
            cost: numbers.cost(terms.cost),
            weights: terms.weights,
        })
    }

    fn rate(&self) -> Rate {
        Rate::Limited {
            count: self.count,
            period: self.period,
        }
    }

    /// Takes each number of the other that is stricter, and says whether it took more than the queue.
    fn tighten(&mut self, other: Self) -> bool {
        let has_lower_rate = other.rate().is_lower_than(self.rate());
        let weights = match (self.weights, other.weights) {
            (Some(own), Some(others)) => Some(own.dearest(others)),
            (own, others) => own.or(others),
        };
        let is_stricter = weights != self.weights
            || has_lower_rate
            || other.capacity < self.capacity
            || other.cost > self.cost;
        if has_lower_rate {
            self.count = other.count;
            self.period = other.period;
        }
        self.capacity = self.capacity.min(other.capacity);
        self.queue = self.queue.min(other.queue);
        self.cost = self.cost.max(other.cost);
        self.weights = weights;
        is_stricter
    }

    /// A reserve is at most the capacity, so that a large call can run once nothing is spent.
    fn reserve(&self, limit: &Limit, reader: &Reader) -> u64 {
        let Some(weights) = self.weights else {
            return self.cost;
        };
        let expected = weights.cost_of(Tokens::expected(reader));
        expected.min(self.rule(limit).capacity).max(self.cost)
    }

    fn rule(&self, limit: &Limit) -> Rule {
        let mut rule = Rule {
            queue: self.queue,
            ban: limit.ban,
            ..Rule::new(limit.algorithm, self.count, self.period)
        };
        if self.capacity != self.count {
            rule.capacity = self.capacity.min(rule.ceiling());
        }
        rule
    }
}

/// Returns the index of the override that counts, and the allowance unless it is unlimited.
///
/// The first override that fits beyond doubt wins. A server may yet take the request for one that
/// fits an earlier override, so each of those applies as far as it is stricter.
fn choose_allowance(limit: &Limit, numbers: &mut Numbers) -> (Option<usize>, Option<Allowance>) {
    if limit.overrides.is_empty() {
        return (None, Allowance::read(limit, None, numbers));
    }
    let reader = numbers.reader;
    let fits = |index: usize, reading| limit.overrides[index].matcher.fits(reader, reading);
    let candidates = limit.override_index.candidates(reader);
    let winner = candidates
        .iter()
        .copied()
        .find(|index| fits(*index, Reading::Strict));
    let mut overridden_by = winner;
    let mut allowance = Allowance::read(limit, winner, numbers);
    for index in candidates {
        if Some(index) == winner {
            break;
        }
        if fits(index, Reading::Generous)
            && let Some(earlier) = Allowance::read(limit, Some(index), numbers)
        {
            let was_unlimited = allowance.is_none();
            if allowance.get_or_insert(earlier).tighten(earlier) || was_unlimited {
                overridden_by = Some(index);
            }
        }
    }
    (overridden_by, allowance)
}
