//! A counter's command: what goes into it, and what its answer means.

use std::collections::VecDeque;

use super::{Backoff, RemoteCounter, State, Waiter};
use crate::algorithm::{Algorithm, Counter, Rule, SECOND_US, Step, Verdict};
use crate::claim::{Claim, Outcome, Source};
use crate::fleet::lease::{Lease, Remembered, Snapshot};
use crate::fleet::shards::{PAUSE_US, Shard};
use crate::fleet::{FleetContext, fallback};
use crate::store::{Answer, Change, Failure};
use crate::table::{Now, Table};

/// The most claims, and the most writes, in one command.
const MAX_TAKES: usize = 256;
const MAX_WRITES: usize = 256;
/// Each makes Redis read the whole log, and one command must not keep it busy for long.
const MAX_REFUNDS_TO_A_LOG: usize = 16;
const MAX_BACKOFF_US: u64 = 8 * SECOND_US;
/// A command may meet a Cluster, lack the script and come too late, each once and the last again.
const MAX_RETRIES: u8 = 4;

/// A command that is on its way. Its steps are writes, perhaps a hold, takes, and perhaps a lease.
pub(super) struct InFlight {
    sent_us: u64,
    writes: usize,
    /// How many of the first takes are for claims that have stopped waiting.
    abandoned: usize,
    /// The units of those claims that fallback admitted.
    pub admitted_units: u64,
    /// The claims of the other takes.
    pub waiters: VecDeque<Waiter>,
    pub is_overdue: bool,
    /// What went before it: how many commands in a row had to be repeated, and the last backoff.
    retries: u8,
    last_backoff_us: u64,
}

impl InFlight {
    /// Fallback has decided the first of its waiters, and keeps its own count of that claim.
    pub fn abandon(&mut self, claim: &Claim, outcome: Outcome) {
        self.abandoned += 1;
        if outcome.is_admitted() {
            self.admitted_units += claim.cost;
        }
    }
}

impl RemoteCounter {
    /// Returns its next command, if it has one, and waits for the reply.
    pub fn send(&mut self, shard: &Shard, context: &FleetContext, now: Now) -> Option<Change> {
        self.queued = None;
        self.send_priority(now)?;
        let mut command = InFlight {
            sent_us: now.monotonic_us,
            writes: 0,
            abandoned: 0,
            admitted_units: 0,
            waiters: VecDeque::new(),
            is_overdue: false,
            retries: 0,
            last_backoff_us: 0,
        };
        let mut is_probe = false;
        match self.state {
            State::Retrying { retries } => command.retries = retries,
            State::BackingOff(backoff) => (command.last_backoff_us, is_probe) = (backoff.delay_us, backoff.needs_probe),
            State::Ready | State::InFlight(_) => {}
        }
        let mut steps = if is_probe { Vec::new() } else { self.fill(&mut command, shard, context, now) };
        if steps.is_empty() {
            // This step changes nothing.
            steps.push((self.claim.rule, Step::Record { units: 0 }));
        }
        self.state = State::InFlight(command);
        Some(Change { key: self.key(context), steps })
    }

    fn fill(&mut self, command: &mut InFlight, shard: &Shard, context: &FleetContext, now: Now) -> Vec<(Rule, Step)> {
        let rule = self.claim.rule;
        if !self.waiters.is_empty() {
            self.end_lease();
        }
        let most_refunds = if rule.algorithm.is_set() { MAX_REFUNDS_TO_A_LOG } else { MAX_WRITES };
        let mut steps = self.pending.drain((MAX_WRITES, most_refunds), &rule, &context.store_clock, now);
        command.writes = steps.len();
        if let Some(units) = self.pending.slots_to_state() {
            steps.push((rule, Step::Hold { units, holder: context.holder }));
        }

        let earliest_deadline = self.earliest_deadline(shard);
        if self.waiters.len() > MAX_TAKES {
            command.waiters = self.waiters.drain(..MAX_TAKES).collect();
            // The others are held up by their own number, and not by the store.
            self.earliest_deadline = context.wait_clock.deadline(now);
        } else {
            command.waiters = std::mem::take(&mut self.waiters);
        }
        for Waiter { ticket, claim } in &mut command.waiters {
            ticket.deadline = ticket.deadline.max(earliest_deadline);
            steps.push((claim.rule, Step::Take { units: claim.cost }));
        }
        if !command.waiters.is_empty()
            && let Some(lease) = self.demand.as_ref().and_then(|demand| demand.lease_for(&self.claim, now.monotonic_us))
        {
            steps.push((rule, lease));
        }
        steps
    }

    pub fn on_overdue(&mut self) {
        if let State::InFlight(command) = &mut self.state {
            command.is_overdue = true;
        }
    }

    /// `change` is what [`Self::send`] returned.
    pub fn on_reply(
        &mut self,
        change: Change,
        result: Result<Answer, Failure>,
        context: &mut FleetContext,
        table: &Table,
        now: Now,
    ) {
        let State::InFlight(command) = std::mem::replace(&mut self.state, State::Ready) else {
            return;
        };
        let rule = self.claim.rule;
        let is_ours = |counter: &Counter| counter.kind() == rule.algorithm.kind();
        let may_retry = command.retries < MAX_RETRIES;
        match result {
            Ok(Answer::Applied { store_us, before, .. }) if before.as_ref().is_none_or(is_ours) => {
                let counter = before.unwrap_or_else(|| Counter::new(&change.steps[0].0, store_us));
                let (sent_us, received_us) = (command.sent_us, now.monotonic_us);
                let snapshot = Snapshot { counter, rule, store_us, sent_us, received_us };
                return self.on_applied(command, change.steps, snapshot, context, table, now);
            }
            // After a command that came too late, Redis's clock and the worker's lag are better known.
            Ok(Answer::TooLate { .. }) | Err(Failure::CrossSlot | Failure::NoScript) if may_retry => {
                self.retry(command, &change, context, now);
            }
            Ok(Answer::TooLate { .. }) => self.fail(command, &change, false, context, table, now),
            Ok(_) => self.fail(command, &change, true, context, table, now),
            Err(failure) => self.fail(command, &change, failure.is_in_doubt(), context, table, now),
        }
        if rule.algorithm == Algorithm::Concurrency {
            self.pending.restate_slots(now);
            fallback::hold(&self.claim, &self.pending, context, table);
        }
    }

    fn retry(&mut self, command: InFlight, change: &Change, context: &FleetContext, now: Now) {
        // On a busy worker each round trip takes several of the turns that a request may wait.
        if !command.is_overdue && context.wait_clock.is_busy(now) {
            self.earliest_deadline = context.wait_clock.deadline(now);
        }
        self.state = State::Retrying { retries: command.retries + 1 };
        self.take_back(command, change);
    }

    fn fail(
        &mut self,
        command: InFlight,
        change: &Change,
        in_doubt: bool,
        context: &mut FleetContext,
        table: &Table,
        now: Now,
    ) {
        // These refunds were made while the store seemed well, so the table's copy has yet to see them.
        if command.last_backoff_us == 0 {
            for (_, step) in &change.steps[..command.writes] {
                if matches!(step, Step::Refund { .. }) {
                    fallback::mirror(&self.claim, *step, context, table, now);
                }
            }
        }
        let delay_us = (2 * command.last_backoff_us).clamp(PAUSE_US, MAX_BACKOFF_US);
        self.state = State::BackingOff(Backoff { since_us: now.monotonic_us, delay_us, needs_probe: in_doubt });
        if in_doubt {
            self.give_up(command, context, table, now);
        } else {
            self.take_back(command, change);
        }
    }

    /// The command did nothing, so its writes and its waiters go back to the front.
    fn take_back(&mut self, command: InFlight, change: &Change) {
        for (rule, step) in change.steps[..command.writes].iter().rev() {
            self.pending.restore(*rule, *step, command.sent_us);
        }
        for waiter in command.waiters.into_iter().rev() {
            let place = self.waiters.partition_point(|other| other.ticket.deadline < waiter.ticket.deadline);
            self.waiters.insert(place, waiter);
        }
    }

    /// The command may have run. Its writes are not repeated, and neither are the charges of its claims.
    fn give_up(&mut self, mut command: InFlight, context: &mut FleetContext, table: &Table, now: Now) {
        while let Some(waiter) = command.waiters.pop_front() {
            let outcome = fallback::take(&waiter.claim, &mut self.pending, context, table, now);
            command.abandon(&waiter.claim, outcome);
            context.resolve(waiter, outcome);
        }
        self.pending.note_doubt(command.admitted_units);
    }

    /// Does to the snapshot's counter what the script did to it, which gives each claim's verdict.
    fn on_applied(
        &mut self,
        mut command: InFlight,
        steps: Vec<(Rule, Step)>,
        mut snapshot: Snapshot,
        context: &mut FleetContext,
        table: &Table,
        now: Now,
    ) {
        let (holder, store_us) = (context.holder, snapshot.store_us);
        let (mut takes, mut last_refused) = (0, None);
        for (rule, step) in steps {
            match step {
                Step::Take { units } => {
                    let verdict = snapshot.counter.take(units, &rule, holder, store_us);
                    last_refused = (!verdict.is_admitted()).then_some(rule);
                    takes += 1;
                    if takes <= command.abandoned {
                        self.undo(units, &rule, verdict, &mut command, now);
                    } else if let Some(waiter) = command.waiters.pop_front() {
                        if rule.algorithm == Algorithm::Concurrency && verdict.is_admitted() {
                            self.pending.take_slots(units, now);
                        }
                        context.resolve(waiter, Outcome::Counted(verdict, Source::Fleet));
                    }
                }
                Step::Lease { .. } => {
                    snapshot.counter.advance(&rule, store_us);
                    let view = Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot };
                    let units = snapshot.counter.apply(step, &rule, holder, store_us);
                    self.lease = (units > 0).then(|| Box::new(Lease::new(view, units)));
                }
                _ => {
                    snapshot.counter.apply(step, &rule, holder, store_us);
                }
            }
        }
        self.remembered = None;
        // A refund that is on its way may free the key.
        if let Some(rule) = last_refused
            && self.pending.writes.is_empty()
        {
            let refused = Snapshot { counter: snapshot.counter.clone(), rule, ..snapshot };
            self.remembered = Remembered::new(refused, &context.policy.limits[self.claim.limit]).map(Box::new);
        }
        // The table's copy also has what fallback admitted, until the store has heard of that.
        if command.abandoned == 0 && !self.pending.is_from_outage() {
            fallback::copy(&self.claim, snapshot.counter, store_us, table, now);
        }
        while let Some(&Waiter { claim, .. }) = self.waiters.front()
            && let Some(outcome) = self.known_outcome(&claim, now)
            && let Some(waiter) = self.waiters.pop_front()
        {
            context.resolve(waiter, outcome);
        }
    }

    /// The store's verdict came after fallback had given its own. Fallback reports what it admitted,
    /// so the store's charge goes back either way.
    fn undo(&mut self, mut units: u64, rule: &Rule, verdict: Verdict, command: &mut InFlight, now: Now) {
        if rule.algorithm == Algorithm::Concurrency {
            self.pending.restate_slots(now);
        } else if let Verdict::Admitted { delay_us: 1.., .. } = verdict {
            // A turn that went back would be given out twice. It stands instead, for a request that fallback admitted.
            let counted = units.min(command.admitted_units);
            command.admitted_units -= counted;
            self.pending.note_doubt(counted);
        } else if let Verdict::Admitted { mark, standing, .. } = verdict {
            // What a bucket has refilled since may have gone to others, and must not be granted twice.
            if rule.algorithm.is_bucket() {
                units = units.min(rule.refill((command.sent_us + standing.reset_us).saturating_sub(now.monotonic_us)));
            }
            self.pending.push(*rule, Step::Refund { units, mark });
        }
    }
}
