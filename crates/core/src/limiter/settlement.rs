//! What an admitted request's charges finally come to.

use super::ledger::Ledger;
use super::open_request::{Ending, OpenRequest, Phase};
use super::tracked_charge::TrackedCharge;
use crate::algorithm::ChargeId;
use crate::counting::{Charge, Receipt, Settlement};
use crate::policy::{FinalCost, Limit};

/// Settles each paid charge for which enough is known by now.
pub fn settle_what_is_due(request: &mut OpenRequest, ledger: &mut Ledger) {
    let mut last_warned = None;
    for tracked in &mut request.charges {
        // Until every shadow limit has spoken, one may still have to hand its charge back.
        if tracked.is_shadow && request.phase == Phase::Shadowing {
            continue;
        }
        let index = tracked.charge.limit;
        let limit = &ledger.policy.limits[index];
        let Some(settlement) = due(limit, tracked, request.status, request.ending) else {
            continue;
        };
        let Some(receipt) = tracked.take_receipt() else {
            continue;
        };
        let is_tallied_late = limit.settles_late() && !tracked.charge.takes_slots();
        let lacks_cost =
            limit.final_cost.is_some() && tracked.final_cost.is_none() && settlement.units > 0;
        // A request with several keys has a charge for each, and counts once.
        if lacks_cost && last_warned != Some(index) {
            last_warned = Some(index);
            ledger.warnings.on_missing_cost(index);
        }
        ledger.settle(&tracked.charge, receipt, settlement);
        if let Some(tally) = ledger.tally().filter(|_| is_tallied_late) {
            tally.on_spent(&tracked.charge, settlement.units);
            if settlement.is_strike {
                tally.suspect_ban(&tracked.charge);
            }
        }
    }
}

/// Charges a request that the upstream answered before any of these limits could decide. Nothing can
/// refuse it now, so it may overdraw.
pub fn charge_unasked(request: &OpenRequest, ledger: &mut Ledger) {
    for tracked in &request.charges {
        let limit = &ledger.policy.limits[tracked.charge.limit];
        if let Some(settlement) = due(limit, tracked, request.status, request.ending)
            && tracked.is_open()
            && settlement.units > 0
        {
            let receipt = Receipt {
                source: tracked.source,
                charge: ChargeId::default(),
                whole_at: ledger.now.monotonic,
            };
            ledger.settle(
                &Charge {
                    cost: 0,
                    ..tracked.charge
                },
                receipt,
                Settlement::keeping(settlement.units),
            );
        }
    }
}

/// Returns `None` while the settlement cannot be known yet.
fn due(
    limit: &Limit,
    tracked: &TrackedCharge,
    status: Option<u16>,
    ending: Option<Ending>,
) -> Option<Settlement> {
    let reserve = tracked.charge.cost;
    if tracked.charge.takes_slots() {
        return ending.is_some().then_some(Settlement::REFUND);
    }
    let mut is_strike = false;
    if limit.count_status.is_some() {
        match status {
            Some(status) if limit.counts(status) => is_strike = tracked.charge.rule.ban.is_some(),
            Some(_) => return Some(Settlement::REFUND),
            None => return ending.is_some().then_some(Settlement::keeping(reserve)),
        }
    }
    let reported = tracked.final_cost.unwrap_or(reserve);
    let units = match (&limit.final_cost, ending) {
        (None, _) if tracked.awaits_usage => tracked.final_cost?,
        (None, _) => reserve,
        (Some(FinalCost::Body(_)), None) => tracked.final_cost?,
        (Some(_), None) => return None,
        // A property may be a running total, so leaving early earns no refund by it. A header is whole once it is there.
        (Some(FinalCost::Property(_)), Some(Ending::Aborted)) => reported.max(reserve),
        (Some(_), Some(_)) => reported,
    };
    Some(Settlement {
        is_strike,
        ..Settlement::keeping(units)
    })
}
