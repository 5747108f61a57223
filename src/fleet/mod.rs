//! Limits that hold across a fleet: one worker's side of the conversation with Redis.
//!
//! Each counter in use has a [`Line`], which has at most one command in flight. Lines with something
//! to say share calls. Nothing here waits or reads a clock of its own.

mod account;
mod calls;
mod clock;
mod fallback;
mod handover;
mod health;
mod lease;
mod line;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;

use crate::claim::{Claim, Outcome, Receipt, Settlement};
use crate::config::Policy;
use crate::redis::Scripts;
use crate::table::{CounterId, Now, Table};
use calls::Batch;
pub use calls::{Call, CallError, CallId};
use clock::StoreClock;
use health::Health;
use line::{Line, Listing};

/// Counters for which one worker keeps what the store has yet to hear.
pub const MAX_LINES: usize = 100_000;

/// Says whose claim an outcome is for.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub stream: u32,
    pub charge: usize,
}

/// What every line needs, and the outcomes that lines produce.
struct Common {
    policy: Rc<Policy>,
    holder: u64,
    health: Health,
    /// Whether there are [`MAX_LINES`].
    is_full: bool,
    outcomes: VecDeque<(Ticket, Outcome)>,
}

pub struct Fleet {
    common: Common,
    timeout_us: u64,
    scripts: Scripts,
    clock: StoreClock,
    lines: HashMap<CounterId, Box<Line>>,
    /// Lines that are ready for a call: those with a request waiting go first.
    urgent: VecDeque<CounterId>,
    writes: VecDeque<CounterId>,
    backlog: VecDeque<CounterId>,
    timers: BinaryHeap<Reverse<(u64, CounterId)>>,
    batches: HashMap<CallId, Batch>,
    last_sent_us: u64,
    last_call: CallId,
    /// Commands are joint until one shows that the store is a Cluster.
    last_joint_call: CallId,
}

impl Fleet {
    /// `None` for a policy with no fleet limit.
    pub fn new(policy: &Rc<Policy>, holder: u64, now: Now) -> Option<Self> {
        let store = policy.store.as_ref().filter(|_| policy.limits.iter().any(|limit| limit.is_fleet()))?;
        Some(Self {
            common: Common {
                policy: policy.clone(),
                holder,
                health: Health::new(now),
                is_full: false,
                outcomes: VecDeque::new(),
            },
            timeout_us: store.timeout_us,
            scripts: Scripts::default(),
            clock: StoreClock::new(now),
            lines: HashMap::default(),
            urgent: VecDeque::new(),
            writes: VecDeque::new(),
            backlog: VecDeque::new(),
            timers: BinaryHeap::new(),
            batches: HashMap::default(),
            last_sent_us: 0,
            last_call: 0,
            last_joint_call: CallId::MAX,
        })
    }

    /// When a request that first needs the store now must stop waiting for it.
    pub fn deadline_us(&self, now: Now) -> u64 {
        now.monotonic_us + self.timeout_us
    }

    pub fn remembered_refusal(&mut self, claim: &Claim, now: Now) -> Option<Outcome> {
        self.lines.get_mut(&claim.counter)?.remembered_refusal(claim, now)
    }

    /// `None` means that the outcome will come from [`Self::poll_outcome`], by the deadline.
    pub fn take(
        &mut self,
        claim: &Claim,
        ticket: Ticket,
        deadline_us: u64,
        table: &Table,
        now: Now,
    ) -> Option<Outcome> {
        self.common.health.serves_requests();
        let line = self.lines.entry(claim.counter).or_insert_with(|| Line::new(claim));
        if let Some(outcome) = line.take_without_call(claim, &self.common, now) {
            return Some(outcome);
        }
        let outcome = line.take(claim, ticket, deadline_us, &self.common, table, now);
        self.tend(claim.counter, table, now);
        outcome
    }

    pub fn settle(&mut self, claim: &Claim, receipt: Receipt, settlement: Settlement, table: &Table) {
        let now = table.now();
        let line = self.lines.entry(claim.counter).or_insert_with(|| Line::new(claim));
        line.settle(claim, &receipt, settlement, &self.common, table, now);
        self.tend(claim.counter, table, now);
    }

    pub fn poll_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.common.outcomes.pop_front()
    }

    pub fn wake_at_us(&self) -> u64 {
        self.call_at_us().min(self.timers.peek().map_or(u64::MAX, |Reverse((at_us, _))| *at_us))
    }

    /// Going down frees the requests that wait; coming back sends what is owed.
    fn on_health_change(&mut self, is_whole: bool, table: &Table, now: Now) {
        [&mut self.urgent, &mut self.writes, &mut self.backlog].into_iter().for_each(VecDeque::clear);
        for counter in self.counters() {
            self.lines.get_mut(&counter).into_iter().for_each(|line| line.start_over(is_whole));
            self.tend(counter, table, now);
        }
    }

    pub fn on_tick(&mut self, table: &Table, now: Now) {
        while let Some(&Reverse((at_us, counter))) =
            self.timers.peek().filter(|Reverse((at_us, _))| *at_us <= now.monotonic_us)
        {
            self.timers.pop();
            if let Some(line) = self.lines.get_mut(&counter).filter(|line| line.timer_us == at_us) {
                line.timer_us = u64::MAX;
                self.tend(counter, table, now);
            }
        }
    }

    /// Leaves what it has yet to send to the config that follows.
    pub fn close(mut self, table: &Table, now: Now) {
        let mut writes = Vec::new();
        for counter in self.counters() {
            if let Some(line) = self.lines.get_mut(&counter) {
                let claim = line.claim;
                writes.extend(
                    line.close(self.common.holder, now).into_iter().map(|(rule, step)| (Claim { rule, ..claim }, step)),
                );
            }
        }
        handover::leave(&writes, &self.common.policy, table, now);
    }

    /// Takes over what earlier configs have left for this one's limits.
    pub fn adopt(&mut self, table: &Table, now: Now) {
        if !self.common.health.is_worker() {
            return;
        }
        for (claim, step) in handover::take(&self.common.policy, table, now) {
            self.lines.entry(claim.counter).or_insert_with(|| Line::new(&claim)).adopt(claim.rule, step);
            self.tend(claim.counter, table, now);
        }
    }

    /// In order, since a map's own would keep a simulation from repeating itself.
    fn counters(&self) -> Vec<CounterId> {
        let mut counters: Vec<CounterId> = self.lines.keys().copied().collect();
        counters.sort_unstable();
        counters
    }

    /// After any change to a line: lists it for a call, sets its timer, or drops it.
    fn tend(&mut self, counter: CounterId, table: &Table, now: Now) {
        let Some(line) = self.lines.get_mut(&counter) else {
            return;
        };
        line.expire(&mut self.common, table, now);
        let listing = if self.common.health.is_down() { Listing::None } else { line.wanted_listing(now) };
        if listing > line.listing {
            line.listing = listing;
            match listing {
                Listing::Urgent => self.urgent.push_back(counter),
                Listing::Writes => self.writes.push_back(counter),
                _ => self.backlog.push_back(counter),
            }
        }
        match line.next_timer_us(now) {
            Some(at_us) if at_us < line.timer_us => {
                line.timer_us = at_us;
                self.timers.push(Reverse((at_us, counter)));
            }
            None if !line.owes_store() => drop(self.lines.remove(&counter)),
            _ => {}
        }
        self.common.is_full = self.lines.len() >= MAX_LINES;
    }
}

impl Common {
    fn namespace(&self) -> &str {
        self.policy.namespace.as_deref().unwrap_or_default()
    }
}
