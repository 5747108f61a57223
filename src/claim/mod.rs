//! What a request asks of a counter, what it is told, and how its charge is settled.

mod finding;
mod number;

pub use finding::{Applies, Finding, Skip, consider, findings};
pub use number::final_cost;

use crate::algorithm::{Rule, Step, Verdict};
use crate::table::CounterId;

/// One request's demand on one counter.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The limit's place in the policy.
    pub limit: usize,
    /// Of the key.
    pub digest: u128,
    pub counter: CounterId,
    pub rule: Rule,
    pub cost: u64,
}

/// Who decided a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Local,
    Fleet,
    /// This proxy, in place of the store.
    Fallback {
        /// How many units the table's copy counts for each one that is admitted here.
        weight: u64,
        /// How many units this charge took from that copy.
        taken: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Counted(Verdict, Source),
    /// Admitted without a count, by `on_store_failure: allow`.
    Waived(Source),
    /// Refused by `on_store_failure: deny`.
    Denied,
    /// Refused because too many requests wait for the store already.
    Shed,
}

impl Outcome {
    pub fn is_admitted(&self) -> bool {
        matches!(self, Self::Counted(Verdict::Admitted { .. }, _) | Self::Waived(_))
    }
}

/// Proof of a charge. Every refund and settlement is made against one, once.
#[derive(Debug)]
pub struct Receipt {
    pub source: Source,
    pub mark: u64,
    /// The monotonic time by which this charge and those before it will have run out.
    pub whole_at_us: u64,
}

/// What a charge finally comes to.
#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    /// The units that stay spent.
    pub units: u64,
    /// Whether the response counts towards a ban.
    pub strike: bool,
    /// The most that may go back.
    pub refundable: u64,
}

impl Settlement {
    pub const REFUND: Self = Self::keeping(0);

    pub const fn keeping(units: u64) -> Self {
        Self { units, strike: false, refundable: u64::MAX }
    }

    /// The steps that turn the charge into this.
    pub fn steps(self, claim: &Claim, receipt: &Receipt) -> impl Iterator<Item = Step> + Clone + use<> {
        let (weight, taken) = match receipt.source {
            Source::Fallback { weight, taken } => (weight, taken),
            Source::Local | Source::Fleet => (1, claim.cost),
        };
        let extra = self.units.saturating_sub(claim.cost).saturating_mul(weight);
        let refund = taken.saturating_sub(self.units.saturating_mul(weight)).min(self.refundable);
        let steps = [
            (extra > 0).then_some(Step::Overdraw { units: extra }),
            (refund > 0).then_some(Step::Refund { units: refund, mark: receipt.mark }),
            self.strike.then_some(Step::Strike { units: self.units, cost: claim.cost }),
        ];
        steps.into_iter().flatten()
    }
}
