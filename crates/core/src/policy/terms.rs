//! The numbers of a limit or of an override, as the config gives them.

use serde::{Deserialize, Serialize};

use super::rate::Count;
use super::tokens::Weights;
use crate::algorithm::Period;
use crate::request::AttributeId;

/// A sliding log's count is at most this.
pub const MAX_LOG: u64 = 1_000;

/// An amount is a number that a request's attribute may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Amount<T = u64> {
    pub from: Option<AttributeId>,
    pub default: T,
}

impl<T> Amount<T> {
    pub fn fixed(default: T) -> Self {
        Self {
            from: None,
            default,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Terms {
    /// This is the rate's count, or `max`.
    pub count: Amount<Count>,
    pub period: Period,
    /// With no burst, the capacity is the count.
    pub burst: Option<Amount>,
    pub queue: u64,
    pub cost: Amount,
    /// With these, a request costs the tokens that it uses, and `cost` is 1.
    pub weights: Option<Weights>,
}

impl Terms {
    /// Returns the attributes that it takes numbers from.
    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        [
            self.count.from,
            self.cost.from,
            self.burst.and_then(|burst| burst.from),
        ]
        .into_iter()
        .flatten()
    }

    pub(super) fn reads_attributes(&self) -> bool {
        self.attributes().next().is_some()
    }
}
