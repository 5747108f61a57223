//! Charges that this proxy decides alone, in its table.

use foldhash::HashMap;

use super::stream::Charge;
use crate::algorithm::{Algorithm, Counter, Rule, SLOT_RENEWAL_US, Step, Verdict};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::table::{CounterId, Now, Opened, Table};

pub struct Local {
    holder: u64,
    /// The slots that this worker holds, by counter.
    slots: HashMap<CounterId, (Rule, u64)>,
    renew_at_us: u64,
    checks: Vec<Check>,
}

/// A charge between the reading of its page and the writing.
struct Check {
    at: usize,
    page: Opened,
    result: Option<(Counter, Verdict)>,
}

impl Local {
    pub fn new(holder: u64) -> Self {
        Self { holder, slots: HashMap::default(), renew_at_us: 0, checks: Vec::new() }
    }

    /// Checks all, then charges all. Only a race with another worker can leave some paid and one
    /// refused. Returns the time that it read.
    pub fn charge(&mut self, charges: &mut [Charge], is_next: impl Fn(&Charge) -> bool, table: &Table) -> Now {
        let open = |charge: &Charge| table.open(charge.claim.counter, &charge.claim.rule);
        // Kept between requests, and changed in place: in wasm each large move is a call out to memmove.
        let mut checks = std::mem::take(&mut self.checks);
        checks.extend(charges.iter().enumerate().filter(|(_, charge)| is_next(charge)).map(|(at, charge)| Check {
            at,
            page: open(charge),
            result: None,
        }));
        let (now, mut refused) = (table.now(), false);
        for Check { at, page, result } in &mut checks {
            let claim = &charges[*at].claim;
            let mut counter = page.counter(&claim.rule, now);
            let verdict = self.take(claim, &mut counter, now.for_rule(&claim.rule));
            refused |= !verdict.is_admitted();
            *result = Some((counter, verdict));
        }
        for Check { at, page, result } in &mut checks {
            let (charge, Some((counter, verdict))) = (&mut charges[*at], result) else {
                continue;
            };
            let (claim, mut verdict) = (&charge.claim, *verdict);
            if let (Verdict::Admitted { mut standing, .. }, true) = (verdict, refused) {
                standing.remaining += claim.cost;
                charge.pass_over(standing, now);
                continue;
            }
            // A refusal is stored too: it may have begun a ban, or brought in new numbers.
            if !table.commit(page, counter, now) {
                verdict = table.update(claim.counter, &claim.rule, |counter, now_us| self.take(claim, counter, now_us));
                refused |= !verdict.is_admitted();
            }
            // After a race the turn counts from a later reading, and must not come early.
            let decided = if claim.rule.queue > 0 { table.now() } else { now };
            if verdict.is_admitted() && claim.rule.algorithm == Algorithm::Concurrency {
                self.slots.entry(claim.counter).or_insert((claim.rule, 0)).1 += claim.cost;
            }
            charge.decide(Outcome::Counted(verdict, Source::Local), decided);
        }
        checks.clear();
        self.checks = checks;
        now
    }

    fn take(&self, claim: &Claim, counter: &mut Counter, now_us: u64) -> Verdict {
        counter.take(claim.cost, &claim.rule, self.holder, now_us)
    }

    /// Learns a claim's standing and wait without charging it. For a fleet limit the table holds
    /// what the store last said.
    pub fn look(&self, charge: &mut Charge, table: &Table) -> Now {
        let Claim { counter, rule, cost, .. } = charge.claim;
        let page = table.open(counter, &rule);
        let now = table.now();
        let (mut counter, now_us) = (page.counter(&rule, now), now.for_rule(&rule));
        counter.advance(&rule, now_us);
        if charge.is_open() && !counter.fits(cost, &rule, now_us) {
            charge.decide(Outcome::Counted(counter.refusal(cost, &rule, now_us), charge.source), now);
        } else {
            charge.standing = Some((counter.standing(&rule, now_us), now.monotonic_us));
        }
        now
    }

    pub fn settle(&mut self, claim: &Claim, receipt: Receipt, settlement: Settlement, table: &Table) {
        if claim.rule.algorithm != Algorithm::Concurrency {
            table.apply(claim.counter, &claim.rule, self.holder, settlement.steps(claim, &receipt, 1));
            return;
        }
        let units = self.slots.remove(&claim.counter).map_or(0, |(_, held)| held.saturating_sub(claim.cost));
        if units > 0 {
            self.slots.insert(claim.counter, (claim.rule, units));
        }
        table.apply(claim.counter, &claim.rule, self.holder, [Step::Hold { units, holder: self.holder }]);
    }

    pub fn renew_slots(&mut self, table: &Table, now: Now) {
        if now.monotonic_us >= self.renew_at_us {
            self.renew_at_us = now.monotonic_us + SLOT_RENEWAL_US;
            for (counter, (rule, units)) in &self.slots {
                table.apply(*counter, rule, self.holder, [Step::Hold { units: *units, holder: self.holder }]);
            }
        }
    }
}
