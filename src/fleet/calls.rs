//! Calls to the store: when one leaves, what goes into it, and where its answers go.

use super::Fleet;
use crate::algorithm::MILLISECOND_US;
use crate::claim::Claim;
use crate::config::MAX_LOG;
use crate::host::Metric;
use crate::redis::{self, Answer, Changes, Commands, Failure, MAX_COUNTERS};
use crate::table::{CounterId, Now, Table};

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

pub(super) struct Batch {
    counters: Vec<CounterId>,
    sent_us: u64,
    has_backlog: bool,
}

impl Fleet {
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

    pub(super) fn call_at_us(&self) -> u64 {
        self.batch_at_us().unwrap_or(u64::MAX).min(self.common.health.beat_at_us())
    }

    pub fn wants_call(&self, now: Now) -> bool {
        self.call_at_us() <= now.monotonic_us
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
