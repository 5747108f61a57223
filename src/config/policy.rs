//! A config that has been checked and compiled.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::ConfigError;
use super::scalar::Choice;
use crate::algorithm::{Algorithm, Period};
use crate::request::{AttributeId, Attributes, Index, Matcher, MissingKey};

/// The count of a limit that does not count.
pub const UNLIMITED: u64 = u64::MAX;

#[derive(Debug, Deserialize, Serialize)]
pub struct Policy {
    pub limits: Vec<Limit>,
    /// Of `limits`, by their `match`.
    pub index: Index,
    pub exempt: Option<Matcher>,
    pub attributes: Attributes,
    pub namespace: Option<String>,
    pub max_keys: u64,
    pub store: Option<Store>,
    pub digest_key: [u8; 16],
    /// Top-level settings that no limit uses at present.
    pub warnings: Vec<ConfigError>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Store {
    pub cluster: String,
    pub timeout_us: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Limit {
    pub name: String,
    /// A hash of all that must stay the same for counts to carry over.
    pub identity: u64,
    /// A hash of its numbers and those of its overrides.
    pub numbers: u64,
    pub algorithm: Algorithm,
    pub key: Vec<AttributeId>,
    pub missing_key: MissingKey,
    pub matcher: Option<Matcher>,
    pub unless: Option<Matcher>,
    pub terms: Terms,
    pub overrides: Vec<Override>,
    /// Many overrides put their clients on a few plans, whose numbers are kept once.
    pub distinct_terms: Vec<Terms>,
    pub override_index: Index,
    pub final_cost: Option<FinalCost>,
    /// Empty for all.
    pub count_status: Vec<RangeInclusive<u16>>,
    pub ban_us: u64,
    /// Set for a fleet limit, and only for one.
    pub on_store_failure: Option<OnStoreFailure>,
    pub shadow: bool,
    pub response: Response,
    pub quota_headers: QuotaHeaders,
}

impl Limit {
    pub fn is_fleet(&self) -> bool {
        self.on_store_failure.is_some()
    }

    /// The numbers of the override at this place.
    pub fn override_terms(&self, at: usize) -> &Terms {
        &self.distinct_terms[self.overrides[at].terms]
    }

    /// Whether it or an override takes a number from an attribute.
    pub fn reads_numbers(&self) -> bool {
        let mut amounts = self
            .distinct_terms
            .iter()
            .chain([&self.terms])
            .flat_map(|terms| [Some(terms.count), terms.burst, Some(terms.cost)]);
        amounts.any(|amount| amount.is_some_and(|amount| amount.from.is_some()))
    }

    /// Whether a charge may still change once its request is admitted.
    pub fn settles_late(&self) -> bool {
        self.final_cost.is_some() || !self.count_status.is_empty() || self.algorithm == Algorithm::Concurrency
    }

    /// Whether `count_status` names this status.
    pub fn counts(&self, status: u16) -> bool {
        self.count_status.iter().any(|counted| counted.contains(&status))
    }

    pub fn algorithm_name(&self) -> &'static str {
        self.algorithm.word()
    }
}

/// A number that an attribute may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Amount {
    pub from: Option<AttributeId>,
    pub default: u64,
}

/// The numbers of a limit or of an override.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Terms {
    /// The rate's count, or `max`.
    pub count: Amount,
    pub period: Period,
    /// `None` for the count.
    pub burst: Option<Amount>,
    pub queue: u64,
    pub cost: Amount,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Override {
    pub matcher: Matcher,
    /// A place in [`Limit::distinct_terms`].
    pub terms: usize,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum FinalCost {
    /// Of the response, or a trailer.
    Header(String),
    Property(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum OnStoreFailure {
    Share,
    Local,
    Allow,
    Deny,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Response {
    pub status: Option<u16>,
    pub body: Option<String>,
    pub content_type: Option<String>,
    pub headers: Vec<(String, String)>,
    pub jitter_us: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct QuotaHeaders {
    pub x_ratelimit: bool,
    /// With `x_ratelimit`: in GitHub's manner.
    pub github: bool,
    pub ietf: bool,
}

impl QuotaHeaders {
    pub fn any(self) -> bool {
        self.x_ratelimit || self.ietf
    }
}
