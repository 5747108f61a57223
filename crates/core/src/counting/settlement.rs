//! An admitted charge is settled once, when it is known what it finally comes to.

use smallvec::SmallVec;

use super::charge::{Charge, Source};
use crate::algorithm::{ChargeId, Step};
use crate::time::Instant;

/// A receipt is the proof of an admitted charge, which its settlement uses up.
#[derive(Debug)]
pub struct Receipt {
    pub source: Source,
    pub charge: ChargeId,
    /// By this time the charge and all those before it will have run out.
    pub whole_at: Instant,
}

#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    /// This many units stay spent.
    pub units: u64,
    /// The response counts towards a ban.
    pub is_strike: bool,
    /// No more than this many units may go back.
    pub max_refund: Option<u64>,
}

impl Settlement {
    pub const REFUND: Self = Self::keeping(0);

    pub const fn keeping(units: u64) -> Self {
        Self {
            units,
            is_strike: false,
            max_refund: None,
        }
    }

    /// Returns the steps that turn the charge into this.
    pub fn steps(self, charge: &Charge, receipt: &Receipt) -> SmallVec<[Step; 2]> {
        let (weight, taken) = match receipt.source {
            Source::Fallback { weight, taken } => (weight, taken),
            Source::Local | Source::Fleet => (1, charge.cost),
        };
        let mut steps = SmallVec::new();
        let extra = self
            .units
            .saturating_sub(charge.cost)
            .saturating_mul(weight);
        if extra > 0 {
            steps.push(Step::Overdraw { units: extra });
        }
        let surplus = taken.saturating_sub(self.units.saturating_mul(weight));
        let refund = self.max_refund.map_or(surplus, |most| surplus.min(most));
        if refund > 0 {
            steps.push(Step::Refund {
                units: refund,
                charge: receipt.charge,
            });
        }
        if self.is_strike {
            steps.push(Step::Strike {
                units: self.units,
                cost: charge.cost,
            });
        }
        steps
    }
}
