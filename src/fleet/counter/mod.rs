//! One worker's dealings with one counter in the store.
//!
//! A counter has at most one command in flight. Claims that arrive meanwhile wait for the next,
//! unless a lease or a remembered refusal answers them. `command.rs` moves it between its states.

mod command;

use std::collections::VecDeque;

use super::lease::{self, Demand, Lease, Remembered};
use super::pending_writes::PendingWrites;
use super::shards::{PAUSE_US, SendPriority, Shard, ShardId};
use super::{FleetContext, MAX_WAITERS, MAX_WAITERS_PER_KEY, Ticket, WaitTime, fallback};
use crate::algorithm::{Algorithm, Rule, Step};
use crate::claim::{Claim, Outcome, Receipt, Settlement, Source};
use crate::host::Metric;
use crate::store;
use crate::table::{Now, Table};
use command::InFlight;

pub struct Waiter {
    pub ticket: Ticket,
    pub claim: Claim,
}

enum State {
    /// Its next command may leave at once.
    Ready,
    /// Its last command did nothing, for a reason that the next one mends.
    Retrying {
        retries: u8,
    },
    InFlight(InFlight),
    /// Its last command failed.
    BackingOff(Backoff),
}

#[derive(Clone, Copy)]
struct Backoff {
    since_us: u64,
    /// How long pending writes wait. Claims try the store again after [`PAUSE_US`].
    delay_us: u64,
    /// A write whose reply is lost cannot be repeated, so none goes until a harmless command succeeds.
    needs_probe: bool,
}

pub struct RemoteCounter {
    /// The latest claim, whose rule goes with the writes that have none of their own.
    pub claim: Claim,
    /// Its places in a shard's queue and among the fleet's timers, which only the fleet changes.
    pub queued: Option<(ShardId, SendPriority)>,
    pub timer_us: Option<u64>,
    pub deadline: Option<WaitTime>,
    slot: Option<u16>,
    state: State,
    /// The claims that have yet to be sent, in order of deadline.
    waiters: VecDeque<Waiter>,
    /// None of those gives up before this, because the time that they lost was not the store's.
    earliest_deadline: WaitTime,
    pending: PendingWrites,
    demand: Option<Demand>,
    lease: Option<Box<Lease>>,
    remembered: Option<Box<Remembered>>,
}

impl RemoteCounter {
    pub fn new(claim: &Claim) -> Box<Self> {
        Box::new(Self {
            claim: *claim,
            queued: None,
            timer_us: None,
            deadline: None,
            slot: None,
            state: State::Ready,
            waiters: VecDeque::new(),
            earliest_deadline: WaitTime::default(),
            pending: PendingWrites::default(),
            demand: None,
            lease: None,
            remembered: None,
        })
    }

    fn key(&self, context: &FleetContext) -> String {
        store::counter_key(context.namespace(), &context.policy.limits[self.claim.limit], self.claim.digest)
    }

    /// Its slot, if the store is a Cluster.
    pub fn slot(&mut self, context: &FleetContext) -> Option<u16> {
        if self.slot.is_none() && context.health.route().is_cluster() {
            self.slot = Some(store::slot(&self.key(context)));
        }
        self.slot
    }

    /// Moves it to another shard's queue, without losing the time that it has spent in the first.
    pub fn requeue(&mut self, earliest_deadline: WaitTime, shard: &mut Shard) {
        self.earliest_deadline = self.earliest_deadline.max(earliest_deadline);
        if let Some((id, priority)) = &mut self.queued {
            *id = shard.id;
            shard.push(self.claim.counter, *priority);
        }
    }

    /// Notes the demand, and answers from a lease or a remembered refusal if it can.
    pub fn take_without_call(&mut self, claim: &Claim, context: &FleetContext, now: Now) -> Option<Outcome> {
        if lease::is_leasable(&context.policy.limits[claim.limit], &claim.rule) {
            let has_sent_waiters = matches!(&self.state, State::InFlight(command) if !command.waiters.is_empty());
            self.demand.get_or_insert_default().note(has_sent_waiters || !self.waiters.is_empty(), now.monotonic_us);
        } else {
            self.demand = None;
        }
        self.known_outcome(claim, now)
    }

    fn known_outcome(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        match self.lease.as_mut().and_then(|lease| lease.take(claim, now.monotonic_us)) {
            Some(verdict) => Some(Outcome::Counted(verdict, Source::Fleet)),
            None => self.remembered_refusal(claim, now),
        }
    }

    pub fn remembered_refusal(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        let verdict = self.remembered.as_mut()?.refusal(claim, now.monotonic_us)?;
        Some(Outcome::Counted(verdict, Source::Fleet))
    }

    /// Whether the store has failed for this counter, so that no claim waits any longer.
    fn has_failed(&self, context: &FleetContext, now: Now) -> bool {
        let is_paused =
            matches!(self.state, State::BackingOff(backoff) if now.monotonic_us < backoff.since_us + PAUSE_US);
        is_paused || context.health.is_down()
    }

    fn is_overdue(&self) -> bool {
        matches!(&self.state, State::InFlight(command) if command.is_overdue)
    }

    /// Decides the claim without the store, sheds it, or lets it wait and returns `None`.
    pub fn take(
        &mut self,
        waiter: Waiter,
        shard: &Shard,
        context: &mut FleetContext,
        table: &Table,
        now: Now,
    ) -> Option<Outcome> {
        self.claim = waiter.claim;
        if self.has_failed(context, now) || self.is_overdue() || shard.is_paused(now) {
            return Some(fallback::take(&waiter.claim, &mut self.pending, context, table, now));
        }
        let has_key = !context.policy.limits[self.claim.limit].key.is_empty();
        if context.waiters >= MAX_WAITERS || (has_key && self.waiters.len() >= MAX_WAITERS_PER_KEY) {
            table.host.record(Metric::StoreShed, 1);
            return Some(Outcome::Shed);
        }
        context.waiters += 1;
        let place = self.waiters.partition_point(|other| other.ticket.deadline <= waiter.ticket.deadline);
        self.waiters.insert(place, waiter);
        None
    }

    pub fn settle(
        &mut self,
        claim: &Claim,
        receipt: &Receipt,
        settlement: Settlement,
        context: &FleetContext,
        table: &Table,
        now: Now,
    ) {
        // The next reply brings the table's copy up to date, but while the store fails none will come.
        let is_copy_in_use = self.has_failed(context, now) || self.is_overdue();
        if claim.rule.algorithm == Algorithm::Concurrency {
            self.pending.free_slots(claim.cost, now);
            if is_copy_in_use || receipt.source != Source::Fleet {
                fallback::hold(claim, &self.pending, context, table);
            }
        } else if receipt.source == Source::Fleet {
            self.remembered = None;
            for step in settlement.steps(claim, receipt) {
                self.pending.push(claim.rule, step);
                if is_copy_in_use {
                    fallback::mirror(claim, step, context, table, now);
                }
            }
        } else {
            fallback::settle(claim, receipt, settlement, &mut self.pending, context, table, now);
        }
    }

    fn end_lease(&mut self) {
        self.pending.writes.extend(self.lease.take().and_then(|lease| lease.end()));
    }

    /// Takes over a write that an earlier config could not send.
    pub fn adopt(&mut self, rule: Rule, step: Step, now: Now) {
        match step {
            Step::Ban { .. } => self.pending.restore(rule, step, now.monotonic_us),
            _ => self.pending.push(rule, step),
        }
    }

    /// Returns everything that it has yet to send, as no request will follow.
    pub fn close(&mut self, context: &FleetContext, now: Now) -> Vec<(Rule, Step)> {
        self.end_lease();
        if let State::InFlight(command) = &self.state {
            self.pending.note_doubt(command.admitted_units);
        }
        let rule = self.claim.rule;
        let mut steps = self.pending.drain((usize::MAX, usize::MAX), &rule, &context.store_clock, now);
        if rule.algorithm == Algorithm::Concurrency {
            steps.push((rule, Step::Hold { units: 0, holder: context.holder }));
        }
        steps
    }

    /// The store has gone down or come back, and the shards' queues have been emptied.
    pub fn start_over(&mut self, context: &FleetContext) {
        self.queued = None;
        if matches!(self.state, State::InFlight(_)) {
            return;
        }
        // Unless all of the store is back, this counter's shard may not be.
        self.state = if context.health.is_up() || self.pending.is_empty() {
            State::Ready
        } else {
            State::BackingOff(Backoff { since_us: 0, delay_us: PAUSE_US, needs_probe: true })
        };
    }

    /// Whether it may be dropped once its timers have run out.
    pub fn is_idle(&self) -> bool {
        let is_in_flight = matches!(self.state, State::InFlight(_));
        !is_in_flight && self.waiters.is_empty() && self.pending.is_empty() && !self.pending.awaits_settlement()
    }

    /// How soon its next command should leave, if it has one.
    pub fn send_priority(&self, now: Now) -> Option<SendPriority> {
        match self.state {
            State::InFlight(_) => None,
            _ if !self.waiters.is_empty() => Some(SendPriority::Urgent),
            _ if self.pending.is_empty() => None,
            State::BackingOff(Backoff { since_us, delay_us, .. }) => {
                (now.monotonic_us >= since_us + delay_us).then_some(SendPriority::Backlog)
            }
            _ if self.pending.is_from_outage() => Some(SendPriority::Backlog),
            _ => Some(SendPriority::Writes),
        }
    }

    /// Ends what has had its time, and decides the claims that can wait no longer.
    pub fn expire(&mut self, shard: &Shard, context: &mut FleetContext, table: &Table, now: Now) {
        let has_failed = self.has_failed(context, now);
        if self.lease.as_ref().is_some_and(|lease| lease.return_at_us() <= now.monotonic_us) {
            self.end_lease();
        }
        self.remembered.take_if(|remembered| remembered.until_us() <= now.monotonic_us);
        let must_renew_slots = self.pending.expire(now);
        if must_renew_slots && has_failed {
            fallback::hold(&self.claim, &self.pending, context, table);
        }
        let waited = context.wait_clock.read(now);
        if let State::InFlight(command) = &mut self.state {
            while let Some(waiter) = command.waiters.pop_front_if(|first| first.ticket.deadline <= waited) {
                let outcome = fallback::take(&waiter.claim, &mut self.pending, context, table, now);
                command.abandon(&waiter.claim, outcome);
                context.resolve(waiter, outcome);
            }
        }
        while self.first_unsent_deadline(shard).is_some_and(|deadline| has_failed || deadline <= waited)
            && let Some(waiter) = self.waiters.pop_front()
        {
            let outcome = fallback::take(&waiter.claim, &mut self.pending, context, table, now);
            context.resolve(waiter, outcome);
        }
    }

    /// No unsent claim gives up before this. Behind an overdue command, the shard's backlog is no excuse.
    fn earliest_deadline(&self, shard: &Shard) -> WaitTime {
        if self.is_overdue() { self.earliest_deadline } else { self.earliest_deadline.max(shard.earliest_deadline) }
    }

    fn first_unsent_deadline(&self, shard: &Shard) -> Option<WaitTime> {
        Some(self.waiters.front()?.ticket.deadline.max(self.earliest_deadline(shard)))
    }

    /// When the first of its claims must stop waiting.
    pub fn next_deadline(&self, shard: &Shard) -> Option<WaitTime> {
        let first_sent = match &self.state {
            State::InFlight(command) => command.waiters.front().map(|first| first.ticket.deadline),
            _ => None,
        };
        first_sent.into_iter().chain(self.first_unsent_deadline(shard)).min()
    }

    /// The monotonic time at which it next has something to do.
    pub fn next_timer_us(&self, now: Now) -> Option<u64> {
        let backoff_us = match self.state {
            State::BackingOff(backoff) => Some(backoff.since_us + backoff.delay_us),
            _ => None,
        };
        let timers_us = [
            self.lease.as_ref().map(|lease| lease.return_at_us()),
            self.remembered.as_ref().map(|remembered| remembered.until_us()),
            self.demand.as_ref().map(Demand::expiry_us),
            backoff_us,
            self.pending.next_timer_us(),
        ];
        timers_us.into_iter().flatten().filter(|at_us| *at_us > now.monotonic_us).min()
    }
}
