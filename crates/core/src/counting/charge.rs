//! What a request asks of a counter, and what it is told.

use crate::algorithm::{Admitted, Algorithm, Refused, Remaining, Rule};
use crate::host::CounterId;

/// A charge is one request's demand on one counter.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    /// This is the limit's index in the policy.
    pub limit: usize,
    /// This digest stands for the client's key.
    pub digest: u128,
    pub counter: CounterId,
    pub rule: Rule,
    pub cost: u64,
}

impl Charge {
    /// Says whether it takes concurrency slots, which go back when its request ends.
    pub fn takes_slots(&self) -> bool {
        self.rule.algorithm == Algorithm::Concurrency
    }
}

/// This says who decided a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Local,
    Fleet,
    /// This proxy decided in place of the store, on its copy of the store's counter.
    Fallback {
        /// The copy counts this many units for each one that is admitted here.
        weight: u64,
        /// The charge took this many units from the copy.
        taken: u64,
    },
}

impl Source {
    /// `on_store_failure: allow` and `deny` decide without a count.
    pub const UNCOUNTED_FALLBACK: Self = Self::Fallback {
        weight: 0,
        taken: 0,
    };

    pub fn is_fallback(self) -> bool {
        matches!(self, Self::Fallback { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Admitted(Admitted, Source),
    Refused(Refused, Source),
    /// It would have been admitted, but was not made because another charge was refused.
    Spared(Remaining),
    /// It has gone to the store, and another outcome will follow.
    Pending,
    /// `on_store_failure: allow` admitted it.
    Waived,
    /// `on_store_failure: deny` refused it.
    Denied,
    /// It was refused because too many requests wait for the store already.
    Shed,
}

impl Outcome {
    /// Takes what a counter said.
    pub fn counted(result: Result<Admitted, Refused>, source: Source) -> Self {
        match result {
            Ok(admitted) => Self::Admitted(admitted, source),
            Err(refused) => Self::Refused(refused, source),
        }
    }

    pub fn is_admitted(&self) -> bool {
        matches!(self, Self::Admitted(..) | Self::Waived)
    }

    pub fn is_refused(&self) -> bool {
        matches!(self, Self::Refused(..) | Self::Denied | Self::Shed)
    }
}
