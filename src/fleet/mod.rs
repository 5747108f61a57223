//! Limits that hold across a fleet: one worker's side of the conversation with the store.
//!
//! [`Fleet`] is a state machine that does no I/O and is told the time.
//!
//! - In go claims ([`Fleet::take`]), settlements ([`Fleet::settle`]), the store's answers
//!   ([`Fleet::on_reply`]) and ticks ([`Fleet::on_tick`]).
//! - Out come calls to make ([`Fleet::poll_call`]) and the outcomes of claims that had to wait
//!   ([`Fleet::poll_outcome`]).
//!
//! After any input the caller drains both outputs, and arranges a tick for [`Fleet::wake_at_us`].
//! Every call must get exactly one reply, even if that is a failure. Ticks must come from the same
//! event loop as replies, because their lateness is how a busy worker is told from a slow store.

mod calls;
mod counter;
mod fallback;
mod handover;
mod heartbeat;
mod lease;
mod outage_usage;
mod pending_writes;
mod routing;
mod shards;
mod store_clock;
mod wait_clock;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;

use crate::claim::{Claim, Outcome, Receipt, Settlement};
use crate::config::Policy;
use crate::table::{CounterId, Now, Table};
use calls::Call;
pub use calls::CallId;
use counter::{RemoteCounter, Waiter};
use handover::Handover;
use heartbeat::Health;
use shards::Shards;
use store_clock::StoreClock;
use wait_clock::WaitClock;
pub use wait_clock::WaitTime;

/// How many requests may wait for the store under one key of a limit. A limit without a key has
/// only the worker's bound, since all its clients share one counter.
pub const MAX_WAITERS_PER_KEY: usize = 4_000;
/// How many claims may wait for the store on one worker.
pub const MAX_WAITERS: usize = 50_000;
/// For how many counters a worker keeps what an outage has left unsent. A limit within its even
/// share of these always has room.
pub const MAX_COUNTERS_WITH_WRITES: usize = 100_000;

/// Says whose claim an outcome is for, and until when it may wait.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub stream: u32,
    pub charge: usize,
    pub deadline: WaitTime,
}

/// What every counter needs to know, and the outcomes that counters produce.
struct FleetContext {
    policy: Rc<Policy>,
    holder: u64,
    health: Health,
    store_clock: StoreClock,
    wait_clock: WaitClock,
    waiters: usize,
    /// How many counters there are, in all and by each limit's place in the policy.
    counters: usize,
    counters_by_limit: Vec<usize>,
    outcomes: VecDeque<(Ticket, Outcome)>,
}

impl FleetContext {
    fn namespace(&self) -> &str {
        self.policy.namespace.as_deref().unwrap_or_default()
    }

    fn resolve(&mut self, waiter: Waiter, outcome: Outcome) {
        self.waiters -= 1;
        self.outcomes.push_back((waiter.ticket, outcome));
    }

    fn new_counter(&mut self, claim: &Claim) -> Box<RemoteCounter> {
        self.counters += 1;
        self.counters_by_limit[claim.limit] += 1;
        RemoteCounter::new(claim)
    }
}

pub struct Fleet {
    context: FleetContext,
    counters: HashMap<CounterId, Box<RemoteCounter>>,
    shards: Shards,
    /// When counters next need attention, by the monotonic clock and by the wait clock. An entry is
    /// stale unless its counter names the same time.
    timers: BinaryHeap<Reverse<(u64, CounterId)>>,
    deadlines: BinaryHeap<Reverse<(WaitTime, CounterId)>>,
    /// The calls that have had no reply, oldest first.
    calls: Vec<Call>,
    last_call: CallId,
    handover: Handover,
}

impl Fleet {
    /// Returns `None` for a policy with no fleet limit.
    pub fn new(policy: &Rc<Policy>, holder: u64, table: &Table, now: Now) -> Option<Self> {
        let store = policy.store.as_ref()?;
        if !policy.limits.iter().any(|limit| limit.is_fleet()) {
            return None;
        }
        Some(Self {
            context: FleetContext {
                policy: policy.clone(),
                holder,
                health: Health::new(table, now),
                store_clock: StoreClock::new(now),
                wait_clock: WaitClock::new(store.timeout_us),
                waiters: 0,
                counters: 0,
                counters_by_limit: vec![0; policy.limits.len()],
                outcomes: VecDeque::new(),
            },
            counters: HashMap::default(),
            shards: Shards::new(store.timeout_us),
            timers: BinaryHeap::new(),
            deadlines: BinaryHeap::new(),
            calls: Vec::new(),
            last_call: 0,
            handover: Handover::default(),
        })
    }

    /// When a request that first needs the store now must stop waiting for it.
    pub fn deadline(&self, now: Now) -> WaitTime {
        self.context.wait_clock.deadline(now)
    }

    /// Every request of the worker is reported here, because many between two ticks show that it is busy.
    pub fn note_request(&mut self) {
        self.context.wait_clock.note_request();
    }

    pub fn remembered_refusal(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        self.counters.get_mut(&claim.counter)?.remembered_refusal(claim, now)
    }

    /// With `None`, the outcome will come from [`Self::poll_outcome`].
    pub fn take(&mut self, claim: &Claim, ticket: Ticket, table: &Table, now: Now) -> Option<Outcome> {
        let context = &mut self.context;
        context.health.note_request();
        let counter = self.counters.entry(claim.counter).or_insert_with(|| context.new_counter(claim));
        if let Some(outcome) = counter.take_without_call(claim, context, now) {
            return Some(outcome);
        }
        let shard = self.shards.of(counter.slot(context));
        let outcome = counter.take(Waiter { ticket, claim: *claim }, shard, context, table, now);
        self.reschedule(claim.counter, table, now);
        if self.context.waiters > 0 {
            self.context.wait_clock.start(now);
        }
        outcome
    }

    pub fn settle(&mut self, claim: &Claim, receipt: Receipt, settlement: Settlement, table: &Table) {
        let (context, now) = (&mut self.context, table.now());
        let counter = self.counters.entry(claim.counter).or_insert_with(|| context.new_counter(claim));
        counter.settle(claim, &receipt, settlement, context, table, now);
        self.reschedule(claim.counter, table, now);
    }

    /// The ticket's deadline is later than it was if the claim lost time behind this worker's own backlog.
    pub fn poll_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.context.outcomes.pop_front()
    }

    /// The monotonic time at which [`Self::on_tick`] is next needed.
    pub fn wake_at_us(&self) -> u64 {
        let timer_us = self.timers.peek().map(|Reverse((at_us, _))| *at_us);
        [self.call_at_us(), timer_us, self.context.wait_clock.tick_at_us()]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(u64::MAX)
    }

    pub fn on_tick(&mut self, table: &mut Table, now: Now) {
        self.context.wait_clock.on_tick(now);
        self.note_overdue_calls(table, now);
        let waited = self.context.wait_clock.read(now);
        while let Some((deadline, id)) = pop_due(&mut self.deadlines, waited) {
            if self
                .counters
                .get_mut(&id)
                .is_some_and(|counter| counter.deadline.take_if(|at| *at == deadline).is_some())
            {
                self.reschedule(id, table, now);
            }
        }
        while let Some((at_us, id)) = pop_due(&mut self.timers, now.monotonic_us) {
            if self.counters.get_mut(&id).is_some_and(|counter| counter.timer_us.take_if(|at| *at == at_us).is_some()) {
                self.reschedule(id, table, now);
            }
        }
        self.rest_if_idle(now);
    }

    /// Leaves what it has yet to send to the config that follows.
    pub fn close(mut self, table: &Table, now: Now) {
        let mut writes = Vec::new();
        for id in self.counter_ids() {
            if let Some(counter) = self.counters.get_mut(&id) {
                let claim = counter.claim;
                let steps = counter.close(&self.context, now);
                writes.extend(steps.into_iter().map(|(rule, step)| (Claim { rule, ..claim }, step)));
            }
        }
        handover::leave(&writes, &self.context.policy, table, now);
    }

    /// Takes over what earlier configs have left for this one's limits.
    pub fn adopt(&mut self, table: &Table, now: Now) {
        if !self.context.health.is_worker() {
            return;
        }
        for (claim, step) in self.handover.take(&self.context.policy, table, now) {
            let counter = self.counters.entry(claim.counter).or_insert_with(|| self.context.new_counter(&claim));
            counter.adopt(claim.rule, step, now);
            self.reschedule(claim.counter, table, now);
        }
    }

    /// They are sorted, since a map's own order would keep a simulation from repeating itself.
    fn counter_ids(&self) -> Vec<CounterId> {
        let mut ids: Vec<CounterId> = self.counters.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Going down frees the requests that wait, and coming back sends what is pending.
    fn start_over(&mut self, table: &Table, now: Now) {
        self.shards.start_over();
        for id in self.counter_ids() {
            if let Some(counter) = self.counters.get_mut(&id) {
                counter.start_over(&self.context);
            }
            self.reschedule(id, table, now);
        }
    }

    /// Follows any change to a counter: it queues the counter for a call and sets its timers, or drops it.
    fn reschedule(&mut self, id: CounterId, table: &Table, now: Now) {
        let Some(counter) = self.counters.get_mut(&id) else {
            return;
        };
        let shard = match counter.queued {
            Some((shard, _)) => self.shards.get(shard),
            None => self.shards.of(counter.slot(&self.context)),
        };
        counter.expire(shard, &mut self.context, table, now);
        let priority = if self.context.health.is_down() { None } else { counter.send_priority(now) };
        if let Some(priority) = priority
            && counter.queued.is_none_or(|(_, queued)| priority > queued)
        {
            counter.queued = Some((shard.id, priority));
            shard.push(id, priority);
        }
        match counter.next_deadline(shard) {
            Some(deadline) if counter.deadline.is_none_or(|set| deadline < set) => {
                counter.deadline = Some(deadline);
                self.deadlines.push(Reverse((deadline, id)));
            }
            Some(_) => {}
            None => counter.deadline = None,
        }
        match counter.next_timer_us(now) {
            Some(at_us) if counter.timer_us.is_none_or(|set_us| at_us < set_us) => {
                counter.timer_us = Some(at_us);
                self.timers.push(Reverse((at_us, id)));
            }
            None if counter.is_idle() => {
                self.context.counters -= 1;
                self.context.counters_by_limit[counter.claim.limit] -= 1;
                self.counters.remove(&id);
            }
            _ => {}
        }
    }

    /// The wait clock needs frequent ticks, so it runs only while something may run out of time.
    fn rest_if_idle(&mut self, now: Now) {
        if self.context.waiters > 0 {
            return;
        }
        self.deadlines.clear();
        if self.calls.iter().all(Call::is_overdue) {
            self.context.wait_clock.stop(now);
        }
    }
}

fn pop_due<T: Copy + Ord>(heap: &mut BinaryHeap<Reverse<(T, CounterId)>>, now: T) -> Option<(T, CounterId)> {
    let Reverse((at, _)) = heap.peek()?;
    if *at > now {
        return None;
    }
    heap.pop().map(|Reverse(entry)| entry)
}

#[cfg(test)]
mod tests;
