//! Charges that this proxy decides alone, in its table.

use foldhash::HashMap;

use super::stream::Charge;
use crate::algorithm::{Algorithm, Rule, SLOT_RENEWAL_US, Step, Verdict};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::table::{CounterId, Now, Opened, Table};

pub struct Local {
    holder: u64,
    /// The slots that this worker holds, by counter.
    slots: HashMap<CounterId, (Rule, u64)>,
    renew_at_us: u64,
    /// Empty between requests, and kept to spare their allocation.
    pages: Vec<Opened>,
    checks: Vec<Check>,
}

/// A charge that has been tried on a copy of its page.
struct Check {
    charge: usize,
    page: usize,
    verdict: Verdict,
    changes_page: bool,
}

impl Local {
    pub fn new(holder: u64) -> Self {
        Self { holder, slots: HashMap::default(), renew_at_us: 0, pages: Vec::new(), checks: Vec::new() }
    }

    /// Checks all, then charges all. A lost race can leave some paid and one refused, and a refusal
    /// that no longer holds when it is stored leaves the others open. Returns the time that it read.
    pub fn charge(&mut self, charges: &mut [Charge], is_next: impl Fn(&Charge) -> bool, table: &Table) -> Now {
        let now = self.check(charges, is_next, table);
        let mut checks = std::mem::take(&mut self.checks);
        if checks.iter().all(|check| check.verdict.is_admitted()) {
            for page in 0..self.pages.len() {
                let is_stored = table.commit(&self.pages[page]);
                for check in checks.iter().filter(|check| check.page == page) {
                    self.decide(&mut charges[check.charge], is_stored.then_some(check.verdict), table, now);
                }
            }
        } else {
            let mut is_refused = false;
            for check in checks.iter().filter(|check| !check.verdict.is_admitted()) {
                // A refusal that begins a ban or brings in new numbers is stored, without its page's other charges.
                self.decide(&mut charges[check.charge], (!check.changes_page).then_some(check.verdict), table, now);
                is_refused |= charges[check.charge].is_refused();
            }
            for check in checks.iter().filter(|_| is_refused) {
                if let Verdict::Admitted { standing, .. } = check.verdict {
                    charges[check.charge].pass_over(standing, now);
                }
            }
        }
        checks.clear();
        self.checks = checks;
        self.pages.clear();
        now
    }

    fn check(&mut self, charges: &[Charge], is_next: impl Fn(&Charge) -> bool, table: &Table) -> Now {
        let claims =
            || charges.iter().enumerate().filter(|(_, charge)| is_next(charge)).map(|(at, charge)| (at, &charge.claim));
        for (_, claim) in claims() {
            if !self.pages.iter().any(|page| page.holds(claim.counter)) {
                self.pages.push(table.open(claim.counter, &claim.rule));
            }
        }
        let now = table.now();
        for (charge, Claim { counter: id, rule, cost, .. }) in claims() {
            for (page, opened) in self.pages.iter_mut().enumerate().filter(|(_, page)| page.holds(*id)) {
                let mut counter = opened.counter(*id, rule, now);
                let verdict = counter.take(*cost, rule, self.holder, now.for_rule(rule));
                self.checks.push(Check { charge, page, verdict, changes_page: table.put(opened, *id, &counter, now) });
            }
        }
        now
    }

    /// With no verdict that stands, it makes the charge anew, by itself.
    fn decide(&mut self, charge: &mut Charge, verdict: Option<Verdict>, table: &Table, now: Now) {
        let Claim { counter, rule, cost, .. } = &charge.claim;
        let verdict = verdict.unwrap_or_else(|| {
            table.update(*counter, rule, |counter, now_us| counter.take(*cost, rule, self.holder, now_us))
        });
        // After a race the turn counts from a later reading, and must not come early.
        let decided = if rule.queue > 0 { table.now() } else { now };
        if verdict.is_admitted() && rule.algorithm == Algorithm::Concurrency {
            self.slots.entry(*counter).or_insert((*rule, 0)).1 += cost;
        }
        charge.decide(Outcome::Counted(verdict, Source::Local), decided);
    }

    /// Learns a claim's standing and wait without charging it. For a fleet limit the table holds
    /// what the store last said.
    pub fn look(&self, charge: &mut Charge, table: &Table) -> Now {
        let Claim { counter: id, rule, cost, .. } = charge.claim;
        let page = table.open(id, &rule);
        let now = table.now();
        let (mut counter, now_us) = (page.counter(id, &rule, now), now.for_rule(&rule));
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
            table.apply(claim.counter, &claim.rule, self.holder, settlement.steps(claim, &receipt));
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
