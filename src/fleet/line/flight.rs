//! A line's command: what goes into it, and what its answer means.

use std::collections::VecDeque;

use super::{Line, Listing, PAUSE_US, Suspicion, Waiter};
use crate::algorithm::{Algorithm, Counter, Rule, SECOND_US, Step, Verdict};
use crate::claim::{Claim, Outcome, Source};
use crate::fleet::lease::{Lease, Remembered, Snapshot};
use crate::fleet::{Common, fallback};
use crate::redis::{Answer, Failure};
use crate::table::{Now, Table};

/// The most claims in one command.
const MAX_TAKES: usize = 256;
const MAX_BACKOFF_US: u64 = 8 * SECOND_US;

/// A command that is on its way. Its steps are writes, perhaps a hold, takes, and perhaps a lease.
pub(super) struct Flight {
    steps: Vec<(Rule, Step)>,
    writes: usize,
    /// The first takes, whose deadlines have passed, and whether fallback admitted each.
    pub abandoned: VecDeque<(Claim, bool)>,
    pub waiters: VecDeque<Waiter>,
}

impl Line {
    /// The steps of its next command.
    pub fn launch(&mut self, holder: u64, now: Now) -> Option<&[(Rule, Step)]> {
        self.listing = Listing::None;
        if self.wanted_listing(now) == Listing::None {
            return None;
        }
        let (rule, mut steps, mut waiters, mut writes) = (self.claim.rule, Vec::new(), VecDeque::new(), 0);
        if self.suspicion.is_none() {
            if !self.waiters.is_empty() {
                self.end_lease();
            }
            self.account.drain_writes(&mut steps, &rule, now);
            writes = steps.len();
            steps.extend(self.account.slots_to_state().map(|units| (rule, Step::Hold { units, holder })));
            let later = self.waiters.split_off(self.waiters.len().min(MAX_TAKES));
            waiters = std::mem::replace(&mut self.waiters, later);
            steps.extend(waiters.iter().map(|waiter| (waiter.claim.rule, Step::Take { units: waiter.claim.cost })));
            let lease = self
                .demand
                .as_ref()
                .filter(|_| !waiters.is_empty())
                .and_then(|demand| demand.lease_for(&self.claim, now.monotonic_us));
            steps.extend(lease.map(|step| (rule, step)));
        }
        if steps.is_empty() {
            // A probe, which changes nothing.
            steps.push((rule, Step::Record { units: 0 }));
        }
        Some(&self.flight.insert(Flight { steps, writes, abandoned: VecDeque::new(), waiters }).steps)
    }

    pub fn land(
        &mut self,
        answer: Result<Answer, Failure>,
        sent_us: u64,
        common: &mut Common,
        table: &Table,
        now: Now,
    ) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        let (rule, had_script) = (self.claim.rule, std::mem::take(&mut self.needs_script));
        let is_ours = |counter: &Counter| counter.kind() == rule.algorithm.kind();
        match answer {
            Ok(Answer { number: 1, store_us, before }) if before.as_ref().is_none_or(is_ours) => {
                self.suspicion = None;
                let counter = before.unwrap_or_else(|| Counter::new(&flight.steps[0].0, store_us));
                let snapshot = Snapshot { counter, rule, store_us, sent_us, received_us: now.monotonic_us };
                return self.replay(flight, snapshot, common, table, now);
            }
            // Too late by Redis's clock, which is now better known.
            Ok(Answer { number: 0, .. }) => self.take_back(flight, common, table, now),
            Err(Failure::CrossSlot) => self.take_back(flight, common, table, now),
            Err(Failure::NoScript) if !had_script => {
                self.needs_script = true;
                self.take_back(flight, common, table, now);
            }
            Err(Failure::NoScript | Failure::NotRun(_)) => {
                self.suspect(now);
                self.take_back(flight, common, table, now);
            }
            Ok(_) | Err(Failure::InDoubt(_)) => {
                self.suspect(now);
                for Waiter { ticket, claim, .. } in flight.waiters {
                    let outcome = fallback::take(&claim, true, &mut self.account, common, table, now);
                    common.outcomes.push_back((ticket, outcome));
                }
            }
        }
        if rule.algorithm == Algorithm::Concurrency {
            self.account.restate_slots(now);
        }
    }

    fn suspect(&mut self, now: Now) {
        let backoff_us = self.suspicion.map_or(PAUSE_US, |suspicion| (2 * suspicion.backoff_us).min(MAX_BACKOFF_US));
        self.suspicion = Some(Suspicion { since_us: now.monotonic_us, backoff_us });
    }

    /// The command did nothing, so all of it may go again.
    fn take_back(&mut self, flight: Flight, common: &Common, table: &Table, now: Now) {
        flight.steps[..flight.writes].iter().rev().for_each(|write| self.account.writes.push_front(*write));
        flight.waiters.into_iter().for_each(|waiter| self.enqueue(waiter));
        // A late count may come to less than its cost, so it stays in doubt.
        for (claim, _) in flight
            .abandoned
            .iter()
            .filter(|(claim, admitted)| *admitted && !common.policy.limits[claim.limit].settles_late())
        {
            self.account.owe(claim.cost, false, &claim.rule, table.proxy().proxies, now);
        }
    }

    /// Does to the counter what the script did, which gives each claim's verdict.
    fn replay(&mut self, mut flight: Flight, mut snapshot: Snapshot, common: &mut Common, table: &Table, now: Now) {
        let (holder, store_us) = (common.holder, snapshot.store_us);
        let mut refused_under = None;
        for (rule, step) in flight.steps {
            match step {
                Step::Take { units } => {
                    let verdict = snapshot.counter.take(units, &rule, holder, store_us);
                    refused_under = (!verdict.is_admitted()).then_some(rule);
                    if let Some((claim, admitted)) = flight.abandoned.pop_front() {
                        self.correct(&claim, admitted, verdict, now);
                    } else if let Some(waiter) = flight.waiters.pop_front() {
                        if rule.algorithm == Algorithm::Concurrency && verdict.is_admitted() {
                            self.account.take_slots(units, now);
                        }
                        common.outcomes.push_back((waiter.ticket, Outcome::Counted(verdict, Source::Fleet)));
                    }
                }
                Step::Lease { .. } => {
                    snapshot.counter.advance(&rule, store_us);
                    let view = Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot };
                    let units = snapshot.counter.apply(step, &rule, holder, store_us);
                    self.lease = (units > 0).then(|| Box::new(Lease::new(view, units)));
                }
                _ => drop(snapshot.counter.apply(step, &rule, holder, store_us)),
            }
        }
        let refused = refused_under.map(|rule| Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot });
        self.remembered =
            refused.and_then(|refused| Remembered::new(refused, &common.policy.limits[self.claim.limit])).map(Box::new);
        // The table's copy also has what fallback admitted, until the store has heard of that.
        if !self.account.is_from_outage() {
            fallback::copy(&self.claim, snapshot.counter, store_us, table, now);
        }
        while let Some(&Waiter { ticket, claim, .. }) = self.waiters.front()
            && let Some(outcome) = self.known_outcome(&claim, now)
        {
            self.waiters.pop_front();
            common.outcomes.push_back((ticket, outcome));
        }
    }

    /// The store's verdict came after fallback had given its own.
    fn correct(&mut self, claim: &Claim, admitted: bool, verdict: Verdict, now: Now) {
        match verdict {
            _ if claim.rule.algorithm == Algorithm::Concurrency => self.account.restate_slots(now),
            Verdict::Admitted { mark, .. } if !admitted => {
                self.account.writes.push_back((claim.rule, Step::Refund { units: claim.cost, mark }))
            }
            _ => {}
        }
    }
}
