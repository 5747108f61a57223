//! The counters that are ready for a call, kept apart by the shard that they go to.
//!
//! A call's replies come back together and in order, so one change for a stalled shard would
//! hold up all the others. A store that is no Cluster is a single shard.

use std::collections::VecDeque;

use crate::host::CounterId;
use crate::store::MAX_BATCH_COUNTERS;
use crate::time::{Duration, Instant, Now, WaitTime};

const MAX_CALLS: usize = 16;
/// Every worker of a fleet has a backlog when the store returns. Each sends this many counters at a time.
const MAX_BACKLOG_IN_FLIGHT: usize = 32;
/// Charges that arrive while a call is out wait for its reply, which makes batches, but no longer than this.
const MAX_GATHERING: Duration = Duration::from_millis(2);
/// After a call is overdue or a change fails, the requests that it concerns skip the store for this long.
pub const PAUSE: Duration = Duration::from_millis(250);
/// A worker sends the store no more work at once than fits in this part of the timeout. The rest waits
/// in the worker, where the time does not count, so that a flood cannot make the store look slow.
const TIMEOUT_PARTS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendPriority {
    /// It has a probe to send, or what an outage has left.
    Backlog,
    /// It has refunds or settlements to send.
    Writes,
    /// A request waits for it.
    Urgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShardId {
    /// The store is no Cluster.
    Whole,
    /// This is the Cluster node that answers with this number.
    Node(u64),
    /// These hash slots were asked and gave no answer. They most likely share a node that is lost.
    Silent,
    /// Nothing is known of these hash slots. Each of their counters goes in a call of its own.
    Unknown,
}

#[derive(Clone, Copy)]
enum State {
    Answering,
    /// A call went overdue. Nothing is sent until this time, and then one call at a time until one is answered.
    Stalled {
        until: Instant,
    },
}

/// This is what one call weighs while it is in flight.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// This is an estimate of the store's time for it.
    pub work: Duration,
    pub has_backlog: bool,
}

pub struct Shard {
    pub id: ShardId,
    state: State,
    urgent: VecDeque<CounterId>,
    writes: VecDeque<CounterId>,
    backlog: VecDeque<CounterId>,
    /// This many calls are in flight and not overdue, with this much work in all.
    calls: usize,
    work: Duration,
    max_work: Duration,
    is_sending_backlog: bool,
    last_sent_at: Instant,
    /// It has said that it lacks the script, and has not been sent it since.
    pub lacks_script: bool,
    /// No request that has yet to be sent gives up before this, because it waits for room among the calls.
    pub earliest_deadline: WaitTime,
}

impl Shard {
    fn new(id: ShardId, max_work: Duration) -> Self {
        Self {
            id,
            state: State::Answering,
            urgent: VecDeque::new(),
            writes: VecDeque::new(),
            backlog: VecDeque::new(),
            calls: 0,
            work: Duration::ZERO,
            max_work,
            is_sending_backlog: false,
            last_sent_at: Instant::ORIGIN,
            lacks_script: false,
            earliest_deadline: WaitTime::ORIGIN,
        }
    }

    pub fn is_paused(&self, now: Now) -> bool {
        matches!(self.state, State::Stalled { until } if now.monotonic < until)
    }

    pub fn push(&mut self, counter: CounterId, priority: SendPriority) {
        match priority {
            SendPriority::Urgent => self.urgent.push_back(counter),
            SendPriority::Writes => self.writes.push_back(counter),
            SendPriority::Backlog => self.backlog.push_back(counter),
        }
    }

    /// Takes the next counter for a call that has this many already and this load, unless the call is full.
    pub fn pop(&mut self, counters: usize, load: &mut Load) -> Option<CounterId> {
        if counters >= self.max_counters() || (counters > 0 && load.work >= self.max_work / 2) {
            return None;
        }
        if !load.has_backlog && self.may_send_backlog() {
            load.has_backlog = true;
            self.writes.extend(
                self.backlog
                    .drain(..self.backlog.len().min(MAX_BACKLOG_IN_FLIGHT)),
            );
        }
        self.urgent.pop_front().or_else(|| self.writes.pop_front())
    }

    fn max_counters(&self) -> usize {
        if self.id == ShardId::Unknown {
            1
        } else {
            MAX_BATCH_COUNTERS
        }
    }

    fn is_full(&self) -> bool {
        self.calls >= MAX_CALLS || self.work >= self.max_work
    }

    fn may_send_backlog(&self) -> bool {
        !self.backlog.is_empty() && !self.is_sending_backlog
    }

    /// Returns the time from which its next call may leave, if it has one to make and room for it.
    fn send_at(&self) -> Option<Instant> {
        if self.urgent.is_empty() && self.writes.is_empty() && !self.may_send_backlog() {
            return None;
        }
        let at_once = Some(Instant::ORIGIN);
        match self.state {
            State::Stalled { until } if self.calls == 0 => Some(until),
            State::Stalled { .. } => None,
            State::Answering if self.calls == 0 => at_once,
            State::Answering if self.is_full() => None,
            State::Answering if self.urgent.len() >= self.max_counters() => at_once,
            State::Answering => Some(self.last_sent_at + MAX_GATHERING),
        }
    }

    /// Says whether the next call should carry the script. An unknown slot may be on any node, so its call always does.
    pub fn take_script_request(&mut self) -> bool {
        std::mem::take(&mut self.lacks_script) || self.id == ShardId::Unknown
    }

    /// `deadline` is that of a wait which begins now.
    pub fn on_sent(&mut self, load: Load, deadline: WaitTime, now: Now) {
        self.calls += 1;
        self.work = self.work + load.work;
        self.is_sending_backlog |= load.has_backlog;
        self.last_sent_at = now.monotonic;
        if !self.urgent.is_empty() && self.is_full() {
            self.earliest_deadline = deadline;
        }
    }

    /// Makes room for another call, because this one has had its reply or is overdue.
    pub fn release(&mut self, load: Load) {
        self.calls -= 1;
        self.work = self.work - load.work;
        self.is_sending_backlog &= !load.has_backlog;
    }

    pub fn on_overdue(&mut self, now: Now) {
        // Unknown slots may be on any node, so one of them says nothing of the others.
        if self.id != ShardId::Unknown {
            self.state = State::Stalled {
                until: now.monotonic + PAUSE,
            };
        }
    }

    pub fn on_answer(&mut self) {
        self.state = State::Answering;
    }
}

pub struct Shards {
    shards: Vec<Shard>,
    /// These are the hash slots whose shard is known, in order. Every answer brings its slot up to date.
    slots: Vec<(u16, ShardId)>,
    max_work: Duration,
}

impl Shards {
    pub fn new(timeout: Duration) -> Self {
        Self {
            shards: Vec::new(),
            slots: Vec::new(),
            max_work: timeout / TIMEOUT_PARTS,
        }
    }

    /// `slot` is `None` unless the store is a Cluster.
    pub fn of(&mut self, slot: Option<u16>) -> &mut Shard {
        self.get(self.locate(slot))
    }

    pub fn get(&mut self, id: ShardId) -> &mut Shard {
        let index = self
            .shards
            .iter()
            .position(|shard| shard.id == id)
            .unwrap_or_else(|| {
                // Nodes come and go, and a shard with nothing to do has nothing worth keeping.
                self.shards.retain(|shard| {
                    shard.calls > 0
                        || shard.send_at().is_some()
                        || self.slots.iter().any(|(_, id)| *id == shard.id)
                });
                self.shards.push(Shard::new(id, self.max_work));
                self.shards.len() - 1
            });
        &mut self.shards[index]
    }

    /// Nodes own runs of slots, so a slot between two of one node is taken for that node's.
    fn locate(&self, slot: Option<u16>) -> ShardId {
        let Some(slot) = slot else {
            return ShardId::Whole;
        };
        match self.slots.binary_search_by_key(&slot, |(slot, _)| *slot) {
            Ok(index) => self.slots[index].1,
            Err(index) => match (self.slots[..index].last(), self.slots.get(index)) {
                (Some((_, below)), Some((_, above))) if below == above => *below,
                _ => ShardId::Unknown,
            },
        }
    }

    pub fn learn(&mut self, slot: u16, id: ShardId) {
        match self.slots.binary_search_by_key(&slot, |(slot, _)| *slot) {
            Ok(index) => self.slots[index].1 = id,
            Err(index) => self.slots.insert(index, (slot, id)),
        }
    }

    /// A slot that has never answered may have been taken for the wrong node's, whose calls it must not stall again.
    pub fn on_silence(&mut self, slot: u16) {
        if let Err(index) = self.slots.binary_search_by_key(&slot, |(slot, _)| *slot) {
            self.slots.insert(index, (slot, ShardId::Silent));
        }
    }

    /// Returns the shard whose call may leave first, and from what time.
    pub fn next_to_send(&self) -> Option<(Instant, ShardId)> {
        self.shards
            .iter()
            .filter_map(|shard| Some((shard.send_at()?, shard.id)))
            .min_by_key(|(time, _)| *time)
    }

    /// Empties the queues and ends every pause, because the store has gone down or come back.
    pub fn start_over(&mut self) {
        for shard in &mut self.shards {
            shard.state = State::Answering;
            shard.urgent.clear();
            shard.writes.clear();
            shard.backlog.clear();
        }
    }
}
