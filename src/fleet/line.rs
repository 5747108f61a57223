//! One worker's dealings with one counter in the store.

use std::collections::VecDeque;

use super::account::Account;
use super::lease::{self, Demand, Lease, Remembered, Snapshot};
use super::{Common, Ticket, fallback};
use crate::algorithm::{Algorithm, Counter, MILLISECOND_US, Rule, SECOND_US, Step};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::redis::{Answer, Failure};
use crate::table::{Now, Table};

/// The most claims in one command.
const MAX_TAKES: usize = 256;
/// After its command fails, a counter's claims skip the store for this long.
const PAUSE_US: u64 = 250 * MILLISECOND_US;
const MAX_BACKOFF_US: u64 = 8 * SECOND_US;

/// Which list of ready lines it is in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    None,
    Background,
    Urgent,
}

struct Waiter {
    ticket: Ticket,
    claim: Claim,
    deadline_us: u64,
}

/// A command that is on its way. Its steps are writes, perhaps a hold, takes, and perhaps a lease.
struct Flight {
    steps: Vec<(Rule, Step)>,
    writes: usize,
    waiters: VecDeque<Waiter>,
    /// The first takes have no waiter any more: their deadlines have passed.
    abandoned: usize,
}

/// Its last command failed. A write of unknown outcome is lost, so none goes until a command succeeds.
#[derive(Clone, Copy)]
struct Suspicion {
    since_us: u64,
    backoff_us: u64,
}

pub struct Line {
    /// The latest.
    pub claim: Claim,
    pub listing: Listing,
    pub timer_us: u64,
    pub needs_script: bool,
    /// In order of deadline.
    waiters: VecDeque<Waiter>,
    flight: Option<Flight>,
    account: Account,
    suspicion: Option<Suspicion>,
    demand: Option<Demand>,
    lease: Option<Box<Lease>>,
    remembered: Option<Box<Remembered>>,
}

impl Line {
    pub fn new(claim: &Claim) -> Box<Self> {
        Box::new(Self {
            claim: *claim,
            listing: Listing::None,
            timer_us: u64::MAX,
            needs_script: false,
            waiters: VecDeque::new(),
            flight: None,
            account: Account::default(),
            suspicion: None,
            demand: None,
            lease: None,
            remembered: None,
        })
    }

    /// Notes the demand, and answers from a lease or a remembered refusal if it can.
    pub fn take_without_call(&mut self, claim: &Claim, common: &Common, now: Now) -> Option<Outcome> {
        if lease::is_leasable(&common.policy.limits[claim.limit], &claim.rule) {
            self.demand.get_or_insert_default().note(now.monotonic_us);
        } else {
            self.demand = None;
        }
        self.known_outcome(claim, now)
    }

    fn known_outcome(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        let leased = self.lease.as_mut().and_then(|lease| lease.take(claim, now.monotonic_us));
        leased.map(|verdict| Outcome::Counted(verdict, Source::Fleet)).or_else(|| self.remembered_refusal(claim, now))
    }

    pub fn remembered_refusal(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        self.remembered
            .as_mut()?
            .refusal(claim, now.monotonic_us)
            .map(|verdict| Outcome::Counted(verdict, Source::Fleet))
    }

    fn is_cut_off(&self, common: &Common, now: Now) -> bool {
        common.health.is_down()
            || self.suspicion.is_some_and(|suspicion| now.monotonic_us < suspicion.since_us + PAUSE_US)
    }

    pub fn take(
        &mut self,
        claim: &Claim,
        ticket: Ticket,
        deadline_us: u64,
        common: &Common,
        table: &Table,
        now: Now,
    ) -> Option<Outcome> {
        self.claim = *claim;
        if self.is_cut_off(common, now) {
            return Some(fallback::take(claim, false, &mut self.account, common, table, now));
        }
        self.enqueue(Waiter { ticket, claim: *claim, deadline_us });
        None
    }

    fn enqueue(&mut self, waiter: Waiter) {
        self.waiters.insert(self.waiters.partition_point(|other| other.deadline_us <= waiter.deadline_us), waiter);
    }

    #[expect(clippy::too_many_arguments, reason = "a settlement's own three, and what every event brings")]
    pub fn settle(
        &mut self,
        claim: &Claim,
        receipt: &Receipt,
        settlement: Settlement,
        is_full: bool,
        common: &Common,
        table: &Table,
        now: Now,
    ) {
        if claim.rule.algorithm == Algorithm::Concurrency {
            self.account.free_slots(claim.cost);
            if self.is_cut_off(common, now) {
                fallback::hold(claim, &self.account, common, table);
            }
        } else if receipt.source == Source::Fleet {
            self.remembered = None;
            self.account.writes.extend(settlement.steps(claim, receipt, 1).map(|step| (claim.rule, step)));
        } else {
            fallback::settle(claim, receipt, settlement, is_full, &mut self.account, common, table, now);
        }
    }

    fn end_lease(&mut self) {
        self.account.writes.extend(self.lease.take().and_then(|lease| lease.end()));
    }

    /// Takes over a write that an earlier config could not send.
    pub fn adopt(&mut self, rule: Rule, step: Step) {
        self.account.writes.push_back((rule, step));
    }

    /// Everything that it has yet to send, as no request will follow.
    pub fn close(&mut self, holder: u64, now: Now) -> Vec<(Rule, Step)> {
        self.end_lease();
        let (rule, mut steps) = (self.claim.rule, Vec::from(std::mem::take(&mut self.account.writes)));
        self.account.drain_writes(&mut steps, &rule, now);
        steps.extend((rule.algorithm == Algorithm::Concurrency).then_some((rule, Step::Hold { units: 0, holder })));
        steps
    }

    /// The store has gone down or come back, and the lists of ready lines have been cleared.
    pub fn start_over(&mut self) {
        (self.listing, self.suspicion) = (Listing::None, None);
    }

    pub fn owes_store(&self) -> bool {
        self.flight.is_some() || !self.waiters.is_empty() || !self.account.is_empty()
    }

    pub fn wanted_listing(&self, now: Now) -> Listing {
        let may_write =
            self.suspicion.is_none_or(|suspicion| now.monotonic_us >= suspicion.since_us + suspicion.backoff_us);
        match self.flight {
            None if !self.waiters.is_empty() => Listing::Urgent,
            None if !self.account.is_empty() && may_write => Listing::Background,
            _ => Listing::None,
        }
    }

    /// The steps of its next command and their deadline, which is at most `deadline_us`.
    pub fn launch(&mut self, holder: u64, deadline_us: u64, now: Now) -> Option<(&[(Rule, Step)], u64)> {
        self.listing = Listing::None;
        if self.wanted_listing(now) == Listing::None {
            return None;
        }
        let (rule, mut steps) = (self.claim.rule, Vec::with_capacity(self.waiters.len().min(MAX_TAKES) + 1));
        if !self.waiters.is_empty() {
            self.end_lease();
        }
        if self.suspicion.is_none() {
            self.account.drain_writes(&mut steps, &rule, now);
        }
        let writes = steps.len();
        if std::mem::take(&mut self.account.slots_changed) {
            steps.push((rule, Step::Hold { units: self.account.slots(), holder }));
        }
        let later = self.waiters.split_off(self.waiters.len().min(MAX_TAKES));
        let waiters = std::mem::replace(&mut self.waiters, later);
        steps.extend(waiters.iter().map(|waiter| (waiter.claim.rule, Step::Take { units: waiter.claim.cost })));
        if !waiters.is_empty() {
            steps
                .extend(self.demand.as_ref().and_then(|demand| demand.lease_for(&self.claim)).map(|step| (rule, step)));
        } else if steps.is_empty() {
            // A probe, which changes nothing.
            steps.push((rule, Step::Record { units: 0 }));
        }
        let deadline_us = waiters.front().map_or(deadline_us, |first| first.deadline_us);
        Some((&self.flight.insert(Flight { steps, writes, waiters, abandoned: 0 }).steps, deadline_us))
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
        let (kind, had_script) = (self.claim.rule.algorithm.kind(), std::mem::take(&mut self.needs_script));
        match answer {
            Ok(Answer { number: 1, store_us, before })
                if before.as_ref().is_none_or(|counter| counter.kind() == kind) =>
            {
                self.suspicion = None;
                let counter = before.unwrap_or_else(|| Counter::new(&flight.steps[0].0, store_us));
                self.replay(
                    flight,
                    Snapshot { counter, rule: self.claim.rule, store_us, sent_us, received_us: now.monotonic_us },
                    common,
                    table,
                    now,
                );
            }
            // Too late by Redis's clock, which is now better known.
            Ok(Answer { number: 0, .. }) => self.take_back(flight),
            Err(Failure::NoScript) if !had_script => {
                self.needs_script = true;
                self.take_back(flight);
            }
            Err(Failure::NoScript | Failure::NotRun(_)) => {
                self.suspect(now);
                self.take_back(flight);
            }
            Ok(_) | Err(Failure::InDoubt(_)) => {
                self.suspect(now);
                self.account.slots_changed |= self.claim.rule.algorithm == Algorithm::Concurrency;
                for Waiter { ticket, claim, .. } in flight.waiters {
                    common
                        .outcomes
                        .push_back((ticket, fallback::take(&claim, true, &mut self.account, common, table, now)));
                }
            }
        }
    }

    fn suspect(&mut self, now: Now) {
        let backoff_us = self.suspicion.map_or(PAUSE_US, |suspicion| (2 * suspicion.backoff_us).min(MAX_BACKOFF_US));
        self.suspicion = Some(Suspicion { since_us: now.monotonic_us, backoff_us });
    }

    /// The command did nothing, so all of it may go again.
    fn take_back(&mut self, flight: Flight) {
        self.account.slots_changed |= self.claim.rule.algorithm == Algorithm::Concurrency;
        flight.steps[..flight.writes].iter().rev().for_each(|write| self.account.writes.push_front(*write));
        flight.waiters.into_iter().for_each(|waiter| self.enqueue(waiter));
    }

    /// Does to the counter what the script did, which gives each claim's verdict.
    fn replay(&mut self, mut flight: Flight, mut snapshot: Snapshot, common: &mut Common, table: &Table, now: Now) {
        let (holder, store_us) = (common.holder, snapshot.store_us);
        self.remembered = None;
        let mut refused_under = None;
        for (rule, step) in flight.steps {
            let has_slots = rule.algorithm == Algorithm::Concurrency;
            match step {
                Step::Take { units } if flight.abandoned == 0 => {
                    let verdict = snapshot.counter.take(units, &rule, holder, store_us);
                    if has_slots && verdict.is_admitted() {
                        self.account.take_slots(units, now);
                    }
                    refused_under = (!verdict.is_admitted()).then_some(rule);
                    common.outcomes.extend(
                        flight
                            .waiters
                            .pop_front()
                            .map(|waiter| (waiter.ticket, Outcome::Counted(verdict, Source::Fleet))),
                    );
                }
                Step::Lease { .. } => {
                    snapshot.counter.advance(&rule, store_us);
                    let view = Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot };
                    let units = snapshot.counter.apply(step, &rule, holder, store_us);
                    self.lease = (units > 0).then(|| Box::new(Lease::new(view, units)));
                }
                _ => {
                    snapshot.counter.apply(step, &rule, holder, store_us);
                    if matches!(step, Step::Take { .. }) {
                        flight.abandoned -= 1;
                        self.account.slots_changed |= has_slots;
                    }
                }
            }
        }
        if let Some(rule) = refused_under {
            let refused = Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot };
            self.remembered = Remembered::new(refused, &common.policy.limits[self.claim.limit]).map(Box::new);
        }
        fallback::copy(&self.claim, snapshot.counter, store_us, table, now);
        while let Some(&Waiter { ticket, claim, .. }) = self.waiters.front()
            && let Some(outcome) = self.known_outcome(&claim, now)
        {
            self.waiters.pop_front();
            common.outcomes.push_back((ticket, outcome));
        }
    }

    /// Ends what has had its time, and decides the claims that can wait no longer.
    pub fn expire(&mut self, common: &mut Common, table: &Table, now: Now) {
        let (now_us, is_cut_off) = (now.monotonic_us, self.is_cut_off(common, now));
        if self.lease.as_ref().is_some_and(|lease| lease.until_us <= now_us) {
            self.end_lease();
        }
        self.remembered.take_if(|remembered| remembered.until_us() <= now_us);
        if self.account.expire(now) && is_cut_off {
            fallback::hold(&self.claim, &self.account, common, table);
        }
        if let Some(flight) = &mut self.flight {
            while let Some(Waiter { ticket, claim, .. }) =
                flight.waiters.pop_front_if(|first| first.deadline_us <= now_us)
            {
                flight.abandoned += 1;
                common
                    .outcomes
                    .push_back((ticket, fallback::take(&claim, true, &mut self.account, common, table, now)));
            }
        }
        while let Some(Waiter { ticket, claim, .. }) =
            self.waiters.pop_front_if(|first| is_cut_off || first.deadline_us <= now_us)
        {
            common.outcomes.push_back((ticket, fallback::take(&claim, false, &mut self.account, common, table, now)));
        }
    }

    pub fn next_timer_us(&self, now: Now) -> Option<u64> {
        let first_deadline_us = |waiters: &VecDeque<Waiter>| waiters.front().map_or(0, |first| first.deadline_us);
        let timers_us = [
            first_deadline_us(&self.waiters),
            self.flight.as_ref().map_or(0, |flight| first_deadline_us(&flight.waiters)),
            self.lease.as_ref().map_or(0, |lease| lease.until_us),
            self.remembered.as_ref().map_or(0, |remembered| remembered.until_us()),
            self.suspicion.map_or(0, |suspicion| suspicion.since_us + suspicion.backoff_us),
            self.demand.as_ref().map_or(0, Demand::expiry_us),
        ];
        timers_us.into_iter().chain(self.account.timers_us(now)).filter(|at_us| *at_us > now.monotonic_us).min()
    }
}
