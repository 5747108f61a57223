//! Deciding without the store, on the table's copy of what it last said.

use super::Common;
use super::account::Account;
use crate::algorithm::{Algorithm, Counter, Step, Verdict};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::config::OnStoreFailure;
use crate::host::Metric;
use crate::table::{Now, Table};

/// Keeps the store's counter in the table, on this proxy's clock.
pub fn copy(claim: &Claim, mut counter: Counter, store_us: u64, table: &Table, now: Now) {
    if !counter.is_aligned() {
        counter.shift(now.monotonic_us.cast_signed() - store_us.cast_signed());
    }
    let mut page = table.open(claim.counter, &claim.rule);
    page.put(claim.counter, &counter, now);
    // If another worker wrote first, its copy is as good.
    let _ = table.commit(&page);
}

/// How many units the copy counts for each one admitted here: as if every proxy did the same.
fn weight(claim: &Claim, common: &Common, table: &Table) -> u64 {
    match common.policy.limits[claim.limit].on_store_failure {
        Some(OnStoreFailure::Share) => table.proxy().proxies,
        Some(OnStoreFailure::Local) => 1,
        _ => 0,
    }
}

pub fn take(claim: &Claim, in_doubt: bool, account: &mut Account, common: &Common, table: &Table, now: Now) -> Outcome {
    let (weight, Claim { rule, cost, .. }) = (weight(claim, common, table), claim);
    let source = Source::Fallback { weight, in_doubt };
    let outcome = match common.policy.limits[claim.limit].on_store_failure {
        Some(OnStoreFailure::Deny) => return Outcome::Denied,
        Some(OnStoreFailure::Allow) => Outcome::Waived(source),
        _ => {
            let (verdict, ban_left_us) = table.update(claim.counter, rule, |counter, now_us| {
                let mut verdict = counter.take(*cost, rule, common.holder, now_us);
                if let Verdict::Admitted { standing, .. } = &mut verdict {
                    counter.apply(
                        Step::Overdraw { units: cost.saturating_mul(weight - 1) },
                        rule,
                        common.holder,
                        now_us,
                    );
                    *standing = counter.standing(rule, now_us);
                    standing.remaining = standing.remaining.div_ceil(weight);
                }
                (verdict, counter.ban_left_us(now_us))
            });
            carry_ban(ban_left_us, account, common, table, now);
            if !verdict.is_admitted() {
                return Outcome::Counted(verdict, source);
            }
            Outcome::Counted(verdict, source)
        }
    };
    if rule.algorithm == Algorithm::Concurrency {
        account.take_slots(*cost, now);
        account.restate_slots(now);
    }
    outcome
}

/// Whether there is memory to note what the store must hear of this counter.
fn may_note(account: &Account, common: &Common, table: &Table) -> bool {
    let has_space = !common.is_full || account.is_from_outage();
    table.host.record(Metric::StoreDropped, u64::from(!has_space));
    has_space
}

fn carry_ban(ban_left_us: u64, account: &mut Account, common: &Common, table: &Table, now: Now) {
    if ban_left_us > 0 && may_note(account, common, table) {
        account.banned_until_us = now.monotonic_us + ban_left_us;
    }
}

/// Settles a charge that was made in fallback, and notes what the store must add when it is back.
pub fn settle(
    claim: &Claim,
    receipt: &Receipt,
    settlement: Settlement,
    account: &mut Account,
    common: &Common,
    table: &Table,
    now: Now,
) {
    let Source::Fallback { weight, in_doubt } = receipt.source else {
        return;
    };
    if weight > 0 {
        let ban_left_us =
            table.apply(claim.counter, &claim.rule, common.holder, settlement.steps(claim, receipt, weight));
        carry_ban(ban_left_us, account, common, table, now);
    }
    let units = settlement.units.saturating_sub(if in_doubt { claim.cost } else { 0 });
    if units > 0 && may_note(account, common, table) {
        account.owe(units, settlement.units > claim.cost, &claim.rule, table.proxy().proxies, now);
    }
}

/// Brings the copy in line with the slots that this worker holds.
pub fn hold(claim: &Claim, account: &Account, common: &Common, table: &Table) {
    let units = account.slots().saturating_mul(weight(claim, common, table)).min(claim.rule.ceiling());
    table.apply(claim.counter, &claim.rule, common.holder, [Step::Hold { units, holder: common.holder }]);
}
