//! One worker's dealings with one counter in the store.

mod flight;

use std::collections::VecDeque;

use super::account::Account;
use super::lease::{self, Demand, Lease, Remembered};
use super::{Common, Ticket, fallback};
use crate::algorithm::{Algorithm, MILLISECOND_US, Rule, Step};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::table::{Now, Table};
use flight::Flight;

/// After its command fails, a counter's claims skip the store for this long.
const PAUSE_US: u64 = 250 * MILLISECOND_US;

/// Which list of ready lines it is in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    None,
    /// Probes, and what an outage has left.
    Backlog,
    Writes,
    Urgent,
}

struct Waiter {
    ticket: Ticket,
    claim: Claim,
    deadline_us: u64,
}

/// Its last command failed. A write of unknown outcome is lost, so none goes until a probe succeeds.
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

    pub fn settle(
        &mut self,
        claim: &Claim,
        receipt: &Receipt,
        settlement: Settlement,
        common: &Common,
        table: &Table,
        now: Now,
    ) {
        if claim.rule.algorithm == Algorithm::Concurrency {
            self.account.free_slots(claim.cost, now);
            if self.is_cut_off(common, now) {
                fallback::hold(claim, &self.account, common, table);
            }
        } else if receipt.source == Source::Fleet {
            self.remembered = None;
            self.account.writes.extend(settlement.steps(claim, receipt, 1).map(|step| (claim.rule, step)));
        } else {
            fallback::settle(claim, receipt, settlement, &mut self.account, common, table, now);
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

    /// The store has gone down or come back, and the lists of ready lines have been cleared. Unless
    /// all of it is back, this counter's shard may not be.
    pub fn start_over(&mut self, is_whole: bool) {
        self.listing = Listing::None;
        self.suspicion =
            (!is_whole && !self.account.is_empty()).then_some(Suspicion { since_us: 0, backoff_us: PAUSE_US });
    }

    pub fn owes_store(&self) -> bool {
        self.flight.is_some() || !self.waiters.is_empty() || !self.account.is_empty()
    }

    pub fn wanted_listing(&self, now: Now) -> Listing {
        let may_write =
            self.suspicion.is_none_or(|suspicion| now.monotonic_us >= suspicion.since_us + suspicion.backoff_us);
        match self.flight {
            None if !self.waiters.is_empty() => Listing::Urgent,
            None if self.account.is_empty() || !may_write => Listing::None,
            None if self.suspicion.is_some() || self.account.is_from_outage() => Listing::Backlog,
            None => Listing::Writes,
            Some(_) => Listing::None,
        }
    }

    /// Ends what has had its time, and decides the claims that can wait no longer.
    pub fn expire(&mut self, common: &mut Common, table: &Table, now: Now) {
        let (now_us, is_cut_off) = (now.monotonic_us, self.is_cut_off(common, now));
        if self.lease.as_ref().is_some_and(|lease| lease.return_at_us() <= now_us) {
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
                let outcome = fallback::take(&claim, true, &mut self.account, common, table, now);
                flight.abandoned.push_back((claim, outcome.is_admitted()));
                common.outcomes.push_back((ticket, outcome));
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
            self.lease.as_ref().map_or(0, |lease| lease.return_at_us()),
            self.remembered.as_ref().map_or(0, |remembered| remembered.until_us()),
            self.suspicion.map_or(0, |suspicion| suspicion.since_us + suspicion.backoff_us),
            self.demand.as_ref().map_or(0, Demand::expiry_us),
        ];
        timers_us.into_iter().chain(self.account.timers_us(now)).filter(|at_us| *at_us > now.monotonic_us).min()
    }
}
