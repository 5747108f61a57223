//! One limit of a policy.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::rate::Count;
use super::terms::Terms;
use crate::algorithm::{Algorithm, Ban, Rule};
use crate::request::{AttributeId, Index, Matcher, MissingKey};
use crate::time::Duration;

#[derive(Debug, Deserialize, Serialize)]
pub struct Limit {
    pub name: String,
    /// This is a hash of all that must stay the same for counts to carry over to a new config.
    pub identity: u64,
    /// This is a hash of its numbers and those of its overrides.
    pub numbers: u64,
    pub algorithm: Algorithm,
    pub key: Vec<AttributeId>,
    /// An operator is shown this beside a client's digest.
    pub label: Option<AttributeId>,
    pub missing_key: MissingKey,
    pub matcher: Option<Matcher>,
    pub unless: Option<Matcher>,
    pub terms: Terms,
    pub overrides: Vec<Override>,
    /// Many overrides put their clients on a few plans, whose numbers are kept once.
    pub distinct_terms: Vec<Terms>,
    pub override_index: Index,
    pub final_cost: Option<FinalCost>,
    /// It or one of its overrides has a cost in tokens.
    pub counts_tokens: bool,
    /// These are the attributes of the request's body that it reads.
    pub body_attributes: Vec<AttributeId>,
    /// It cannot be decided before the request's body has come, for its own sake or for that of `exempt`.
    pub waits_for_body: bool,
    /// With `None`, every response stays counted.
    pub count_status: Option<Vec<RangeInclusive<u16>>>,
    pub ban: Option<Ban>,
    pub scope: Scope,
    pub is_shadow: bool,
    pub refusal: RefusalSettings,
    pub quota_styles: QuotaStyles,
}

impl Limit {
    pub fn is_fleet(&self) -> bool {
        matches!(self.scope, Scope::Fleet(_))
    }

    /// Returns a rule of its own that can govern a counter, for where no request chooses one.
    pub fn plain_rule(&self) -> Rule {
        let limited = |terms: &Terms| match terms.count.default {
            Count::Limited(count @ 1..) => Some((count, terms.period)),
            _ => None,
        };
        let first = std::iter::once(&self.terms)
            .chain(&self.distinct_terms)
            .find_map(limited);
        let (count, period) = first.unwrap_or((1, self.terms.period));
        Rule {
            ban: self.ban,
            ..Rule::new(self.algorithm, count, period)
        }
    }

    /// Returns the numbers of the override with this index.
    pub fn override_terms(&self, index: usize) -> &Terms {
        &self.distinct_terms[self.overrides[index].terms]
    }

    /// Says whether it or an override takes a number from an attribute.
    pub(crate) fn reads_numbers(&self) -> bool {
        self.terms.reads_attributes() || self.distinct_terms.iter().any(Terms::reads_attributes)
    }

    /// Says whether a charge may still change once its request is admitted.
    pub fn settles_late(&self) -> bool {
        self.final_cost.is_some()
            || self.counts_tokens
            || self.count_status.is_some()
            || self.algorithm == Algorithm::Concurrency
    }

    pub fn reads_request_body(&self) -> bool {
        self.counts_tokens || !self.body_attributes.is_empty()
    }

    pub fn reads_response_body(&self) -> bool {
        self.counts_tokens || matches!(self.final_cost, Some(FinalCost::Body(_)))
    }

    /// Says whether a response with this status stays counted.
    pub fn counts(&self, status: u16) -> bool {
        let Some(counted) = &self.count_status else {
            return true;
        };
        counted.iter().any(|range| range.contains(&status))
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Override {
    pub matcher: Matcher,
    /// This is an index into [`Limit::distinct_terms`].
    pub terms: usize,
}

/// This says where to read what a request turned out to cost.
#[derive(Debug, Deserialize, Serialize)]
pub enum FinalCost {
    /// It is in this header or trailer of the response.
    Header(String),
    Property(Vec<String>),
    /// It is in this field of the response's JSON.
    Body(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Scope {
    /// Each proxy counts by itself.
    Local,
    /// All proxies count together, in the store.
    Fleet(OnStoreFailure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum OnStoreFailure {
    Share,
    Local,
    Allow,
    Deny,
}

/// These are the settings that a config has under `response`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RefusalSettings {
    pub status: Option<u16>,
    pub body: Option<String>,
    pub content_type: Option<String>,
    pub headers: Vec<(String, String)>,
    pub jitter: Option<Duration>,
}

/// A style is one set of quota headers. `response/quota_headers.rs` writes each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum QuotaStyle {
    XRatelimit,
    Github,
    Ietf,
    OpenAi,
    Anthropic,
}

/// A limit shows in the headers of each of these styles, and of none if there are none.
pub type QuotaStyles = smallvec::SmallVec<[QuotaStyle; 2]>;
