//! What an admitted request's charges finally come to.

use super::Limiter;
use super::stream::{Charge, Ending, Phase, Stream};
use crate::algorithm::{Algorithm, SECOND_US};
use crate::claim::{Claim, Receipt, Settlement, Source};
use crate::config::{FinalCost, Limit};

/// A refund that is made at this monotonic time.
pub struct DeferredRefund {
    pub at_us: u64,
    claim: Claim,
    receipt: Receipt,
}

impl Limiter {
    /// A request that a failed store refuses keeps its local charges for as long as it is told to wait.
    /// Were they refunded at once, no local limit would shed a flood during an outage.
    pub(super) fn refund_later(&mut self, claim: Claim, receipt: Receipt) {
        self.refunds.push_back(DeferredRefund { at_us: self.now.monotonic_us + SECOND_US, claim, receipt });
    }

    pub(super) fn refund_until(&mut self, until_us: u64) {
        while let Some(DeferredRefund { claim, receipt, .. }) =
            self.refunds.pop_front_if(|first| first.at_us <= until_us)
        {
            self.settle(&claim, receipt, Settlement::REFUND);
        }
    }

    pub(super) fn settle_what_is_due(&mut self, stream: &mut Stream) {
        // Until every shadow limit has spoken, one may still have to hand its charge back.
        let undecided = stream.phase == Phase::Shadowing;
        let mut last_reported = None;
        for charge in stream.charges.iter_mut().filter(|charge| !(charge.shadow && undecided)) {
            let (at, limit) = (charge.claim.limit, &self.policy.limits[charge.claim.limit]);
            if let Some(settlement) = due(limit, charge, stream.status, stream.ending)
                && let Some(receipt) = charge.take_receipt()
            {
                let lacks_cost = limit.final_cost.is_some() && charge.final_cost.is_none() && settlement.units > 0;
                // A request with several keys has a charge for each, and counts once.
                if lacks_cost && last_reported.replace(at) != Some(at) {
                    self.report_missing_cost(at);
                }
                self.settle(&charge.claim, receipt, settlement);
            }
        }
    }

    pub(super) fn settle(&mut self, claim: &Claim, receipt: Receipt, mut settlement: Settlement) {
        let owes_store = matches!(receipt.source, Source::Fallback { .. });
        if settlement.units == claim.cost && !settlement.strike && !owes_store {
            return;
        }
        // What a bucket has refilled since may have gone to others, and must not be granted twice.
        if claim.rule.algorithm.is_bucket() && settlement.units < claim.cost {
            self.now = self.table.now();
            settlement.refundable = claim.rule.refill(receipt.whole_at_us.saturating_sub(self.now.monotonic_us));
        }
        match self.fleet.as_mut().filter(|_| receipt.source != Source::Local) {
            Some(fleet) => fleet.settle(claim, receipt, settlement, &self.table),
            None => self.local.settle(claim, receipt, settlement, &self.table),
        }
    }
}

/// `None` while that cannot be known yet.
fn due(limit: &Limit, charge: &Charge, status: Option<u16>, ending: Option<Ending>) -> Option<Settlement> {
    let reserve = charge.claim.cost;
    if limit.algorithm == Algorithm::Concurrency {
        return ending.map(|_| Settlement::REFUND);
    }
    let mut strike = false;
    if !limit.count_status.is_empty() {
        match status {
            Some(status) if limit.counts(status) => strike = charge.claim.rule.ban_us > 0,
            Some(_) => return Some(Settlement::REFUND),
            None => return ending.map(|_| Settlement::keeping(reserve)),
        }
    }
    let units = match (&limit.final_cost, ending) {
        (None, _) => reserve,
        (Some(_), None) => return None,
        // A property may be a running total, so leaving early earns no refund by it. A header is whole once it is there.
        (Some(FinalCost::Property(_)), Some(Ending::Aborted)) => charge.final_cost.unwrap_or(reserve).max(reserve),
        (Some(_), Some(_)) => charge.final_cost.unwrap_or(reserve),
    };
    Some(Settlement { strike, ..Settlement::keeping(units) })
}
