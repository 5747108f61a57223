//! Limits that hold across a fleet: one worker's side of the conversation with Redis.
//!
//! Each counter in use has a [`Line`], which has at most one command in flight. Lines with something
//! to say share calls. Nothing here waits or reads a clock of its own.

mod account;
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

use crate::algorithm::MILLISECOND_US;
use crate::claim::{Claim, Outcome, Receipt, Settlement};
use crate::config::{MAX_LOG, Policy};
use crate::host::Metric;
use crate::redis::{self, Answer, Changes, Commands, Failure, MAX_COUNTERS, Scripts};
use crate::table::{CounterId, Now, Table};
use clock::StoreClock;
use health::Health;
use line::{Line, Listing};

/// Counters for which one worker keeps what the store has yet to hear.
pub const MAX_LINES: usize = 100_000;
const MAX_CALLS: usize = 16;
/// Every worker of a fleet has a backlog when Redis returns. Each sends this many at a time.
const MAX_BACKLOG_IN_FLIGHT: usize = 32;
/// Redis reads a set's every member, 4,000 in a millisecond, and answers a joint command only as a whole.
const MAX_JOINT_MEMBERS: u64 = 32_000;
/// Envoy stalls on a call of 2 MB.
const MAX_CALL_BYTES: usize = 256 * 1024;
/// Claims that arrive while a call is out wait for its reply, which makes batches, but no longer than this.
const OVERLAP_US: u64 = 2 * MILLISECOND_US;

pub type CallId = u64;

/// An HTTP call to the store's cluster, to be made with the store's timeout.
#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    pub body: Vec<u8>,
    pub commands: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Envoy would not make the call.
    NotSent,
    TimedOut,
    Broken,
}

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

struct Batch {
    counters: Vec<CounterId>,
    sent_us: u64,
    has_backlog: bool,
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

    fn sendable_backlog(&self) -> usize {
        let is_sending = || self.batches.values().any(|batch| batch.has_backlog);
        if self.backlog.is_empty() || is_sending() { 0 } else { self.backlog.len().min(MAX_BACKLOG_IN_FLIGHT) }
    }

    /// When the next batch may leave, if there is one.
    fn batch_at_us(&self) -> Option<u64> {
        let ready = self.urgent.len() + self.writes.len() + self.sendable_backlog();
        let can_send = ready > 0 && !self.common.health.is_down() && self.batches.len() < MAX_CALLS;
        can_send.then_some(if self.batches.is_empty() || self.urgent.len() >= MAX_COUNTERS {
            0
        } else {
            self.last_sent_us + OVERLAP_US
        })
    }

    fn call_at_us(&self) -> u64 {
        self.batch_at_us().unwrap_or(u64::MAX).min(self.common.health.beat_at_us())
    }

    pub fn wants_call(&self, now: Now) -> bool {
        self.call_at_us() <= now.monotonic_us
    }

    pub fn wake_at_us(&self) -> u64 {
        self.call_at_us().min(self.timers.peek().map_or(u64::MAX, |Reverse((at_us, _))| *at_us))
    }

    pub fn poll_call(&mut self, table: &Table, now: Now) -> Option<Call> {
        self.last_call += 1;
        let (id, mut commands) = (self.last_call, Commands::default());
        if self.common.health.beat_at_us() <= now.monotonic_us {
            let life_us = self.common.health.beat(id, table, now);
            commands.roster(self.common.namespace(), table.proxy().id, life_us, self.is_joint(id));
        } else {
            let batch = self.fill_batch(&mut commands, self.is_joint(id), now);
            let size = batch.counters.len() as u64;
            if size == 0 {
                return None;
            }
            self.batches.insert(id, batch);
            self.last_sent_us = now.monotonic_us;
            table.host.record(Metric::StoreCalls, 1);
            table.host.record(Metric::StoreChanges, size);
            table.host.record(Metric::StoreBatchSize, size);
        }
        Some(Call { id, commands: commands.count, body: commands.bytes })
    }

    fn is_joint(&self, call: CallId) -> bool {
        call <= self.last_joint_call
    }

    fn fill_batch(&mut self, commands: &mut Commands, is_joint: bool, now: Now) -> Batch {
        let backlog = self.sendable_backlog();
        self.writes.extend(self.backlog.drain(..backlog));
        let mut counters = Vec::with_capacity(self.urgent.len().min(MAX_COUNTERS));
        // The call's own: with that of its oldest request, a slow link would find every command late.
        let mut changes = Changes::new(self.common.holder, self.clock.store_us(self.deadline_us(now)));
        let mut members = 0;
        while counters.len() < MAX_COUNTERS
            && members < MAX_JOINT_MEMBERS
            && commands.bytes.len() + changes.bytes() < MAX_CALL_BYTES
        {
            let Some(counter) = self.urgent.pop_front().or_else(|| self.writes.pop_front()) else {
                break;
            };
            let Some(line) = self.lines.get_mut(&counter) else {
                continue;
            };
            let (Claim { limit, digest, rule, .. }, needs_script) = (line.claim, line.needs_script);
            if let Some(steps) = line.launch(self.common.holder, now) {
                let key = redis::counter_key(self.common.namespace(), &self.common.policy.limits[limit], digest);
                changes.add(key, steps);
                changes.needs_script |= needs_script;
                counters.push(counter);
                members += if is_joint && rule.algorithm.is_set() { rule.capacity.min(MAX_LOG) } else { 0 };
            }
            if !is_joint {
                commands.counters(&mut changes, &self.scripts, None);
            }
        }
        if is_joint {
            commands.counters(&mut changes, &self.scripts, Some(self.common.namespace()));
        }
        Batch { counters, sent_us: now.monotonic_us, has_backlog: backlog > 0 }
    }

    pub fn on_reply(&mut self, call: CallId, reply: Result<&[u8], CallError>, table: &mut Table, now: Now) {
        let batch = self.batches.remove(&call);
        let is_joint = self.is_joint(call);
        let (commands, each) = match &batch {
            Some(batch) if is_joint => (1, batch.counters.len()),
            Some(batch) => (batch.counters.len(), 1),
            None => (redis::ROSTER_TAGS.len(), 1),
        };
        let answers = read_answers(reply, commands, each, is_joint);
        let is_cluster = answers.iter().any(|answer| matches!(answer, Err(Failure::CrossSlot)));
        if is_cluster {
            self.last_joint_call = self.last_joint_call.min(self.last_call);
        }
        answers.iter().flatten().for_each(|answer| self.clock.observe(answer.store_us, now));
        let Some(Batch { counters, sent_us, .. }) = batch else {
            // Joint commands all go where the first roster is, so no other server matters.
            let answers = &answers[..if is_joint { 1 } else { answers.len() }];
            if is_cluster {
                self.common.health.beat_again();
            } else if self.common.health.on_beat(call, answers, reply.is_ok(), table, now) {
                self.on_health_change(answers.iter().all(Result::is_ok), table, now);
            }
            return;
        };
        table.host.record(Metric::StoreLatency, now.monotonic_us - sent_us);
        let errors =
            answers.iter().filter(|answer| matches!(answer, Err(Failure::NotRun(_) | Failure::InDoubt(_)))).count();
        if errors > 0 {
            table.host.record(Metric::StoreErrors, errors as u64);
            self.common.health.doubt(now);
        }
        for (counter, answer) in counters.into_iter().zip(answers) {
            if let Some(line) = self.lines.get_mut(&counter) {
                line.land(answer, sent_us, &mut self.common, table, now);
            }
            self.tend(counter, table, now);
        }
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

/// `each` answers for each command, whatever became of the call.
fn read_answers(
    reply: Result<&[u8], CallError>,
    commands: usize,
    each: usize,
    is_joint: bool,
) -> Vec<Result<Answer, Failure>> {
    let read = |reply| match Answer::read(reply) {
        Err(Failure::CrossSlot) if !is_joint => Err(Failure::nonsense()),
        answer => answer,
    };
    let failure = match reply.map(|body| redis::replies(body, commands, each)) {
        Ok(Some(replies)) => return replies.into_iter().map(read).collect(),
        Ok(None) => Failure::nonsense(),
        Err(CallError::NotSent) => {
            Failure::NotRun("Envoy has no cluster with the name in store.cluster, or it has no endpoints".into())
        }
        Err(CallError::TimedOut) => Failure::InDoubt("time-out".into()),
        Err(CallError::Broken) => {
            Failure::InDoubt("the call to the Redis adapter broke off; check the store's cluster and listener".into())
        }
    };
    (0..commands * each).map(|_| Err(failure.clone())).collect()
}
