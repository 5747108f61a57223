//! Calls to the store: when one leaves, what goes into it, and where its answers go.

use super::shards::{Load, ShardId};
use super::{Fleet, WaitTime};
use crate::algorithm::{SECOND_US, Step};
use crate::config::MAX_LOG;
use crate::host::Metric;
use crate::store::{Answer, Batch, CALL_GRACE_US, Change, Failure, Request};
use crate::table::{CounterId, Now, Table};

/// Envoy stalls on a call of 2 MB. With 80 bytes for each step, this keeps one below 300 KB.
const MAX_STEPS: usize = 3_000;
/// A command takes a few turns of the event loop to reach Redis, so its deadline allows for this many long ones.
const TURNS_TO_REDIS: u64 = 8;

/// Rough costs in Redis: of a counter, of each step on it, and how many members of a set it reads in a microsecond.
const COUNTER_US: u64 = 8;
const STEP_US: u64 = 2;
const MEMBERS_PER_US: u64 = 4;

pub type CallId = u64;

pub(super) struct Call {
    id: CallId,
    request: Request,
    sent_us: u64,
    /// When it becomes overdue, or `None` once it has. Its reply is still of use after that.
    due: Option<WaitTime>,
    /// Only a batch has this.
    cargo: Option<Cargo>,
}

struct Cargo {
    shard: ShardId,
    load: Load,
    /// For each of the batch's changes, its counter and that counter's slot in a Cluster.
    counters: Vec<(CounterId, Option<u16>)>,
}

impl Call {
    pub fn is_overdue(&self) -> bool {
        self.due.is_none()
    }
}

impl Fleet {
    /// The monotonic time from which there is a call to make.
    pub(super) fn call_at_us(&self) -> Option<u64> {
        let health = &self.context.health;
        let batch_at_us = if health.is_down() { None } else { self.shards.next_to_send().map(|(at_us, _)| at_us) };
        batch_at_us.into_iter().chain(health.call_at_us()).min()
    }

    pub fn wants_call(&self, now: Now) -> bool {
        self.call_at_us().is_some_and(|at_us| at_us <= now.monotonic_us)
    }

    pub fn poll_call(&mut self, table: &Table, now: Now) -> Option<(CallId, &Request)> {
        let id = self.last_call + 1;
        let (request, cargo) = match self.context.health.poll_request(id, table, now) {
            Some(request) => (request, None),
            None => {
                let (batch, cargo) = self.next_batch(now)?;
                let size = batch.changes.len() as u64;
                table.host.record(Metric::StoreCalls, 1);
                table.host.record(Metric::StoreChanges, size);
                table.host.record(Metric::StoreBatchSize, size);
                (Request::Batch(batch), Some(cargo))
            }
        };
        self.last_call = id;
        self.context.wait_clock.start(now);
        self.calls.push(Call { id, request, sent_us: now.monotonic_us, due: Some(self.deadline(now)), cargo });
        self.calls.last().map(|call| (id, &call.request))
    }

    fn next_batch(&mut self, now: Now) -> Option<(Batch, Cargo)> {
        if self.context.health.is_down() {
            return None;
        }
        // A queue may turn out to hold only counters that have nothing left to say.
        loop {
            let (at_us, shard) = self.shards.next_to_send()?;
            if at_us > now.monotonic_us {
                return None;
            }
            let (changes, cargo) = self.fill_batch(shard, now);
            if !changes.is_empty() {
                let (deadline, deadline_us) = (self.deadline(now), self.batch_deadline_us(now));
                let shard = self.shards.get(shard);
                shard.on_sent(cargo.load, deadline, now);
                let (route, holder) = (self.context.health.route(), self.context.holder);
                let needs_script = shard.take_script_request();
                return Some((Batch { route, holder, deadline_us, needs_script, changes }, cargo));
            }
        }
    }

    fn fill_batch(&mut self, shard: ShardId, now: Now) -> (Vec<Change>, Cargo) {
        let (mut changes, mut steps) = (Vec::new(), 0);
        let mut cargo = Cargo { shard, load: Load::default(), counters: Vec::new() };
        let earliest_deadline = self.shards.get(shard).earliest_deadline;
        while steps < MAX_STEPS
            && let Some(id) = self.shards.get(shard).pop(changes.len(), &mut cargo.load)
        {
            let Some(counter) = self.counters.get_mut(&id) else {
                continue;
            };
            let slot = counter.slot(&self.context);
            let its_shard = self.shards.of(slot);
            if its_shard.id != shard {
                // More was learnt of the store while the counter was in the queue.
                counter.requeue(earliest_deadline, its_shard);
            } else if let Some(change) = counter.send(its_shard, &self.context, now) {
                steps += change.steps.len();
                cargo.load.work_us += work_us(&change);
                cargo.counters.push((id, slot));
                changes.push(change);
            }
        }
        (changes, cargo)
    }

    /// The deadline is short, so that a command which a stalled Redis finds on waking does nothing,
    /// whether or not its reply can still be heard. It is never later than the call's own end.
    fn batch_deadline_us(&self, now: Now) -> u64 {
        let wait_clock = &self.context.wait_clock;
        let allowance_us = (TURNS_TO_REDIS * wait_clock.lag_us(now)).min(CALL_GRACE_US - SECOND_US);
        self.context.store_clock.store_us(now.monotonic_us + wait_clock.timeout_us() + allowance_us)
    }

    pub(super) fn note_overdue_calls(&mut self, table: &mut Table, now: Now) {
        let waited = self.context.wait_clock.read(now);
        for at in 0..self.calls.len() {
            let call = &mut self.calls[at];
            if call.due.take_if(|due| *due <= waited).is_none() {
                continue;
            }
            let Some(cargo) = &call.cargo else {
                if self.context.health.on_overdue(call.id, table, now) {
                    self.start_over(table, now);
                }
                continue;
            };
            self.context.health.doubt();
            let shard = self.shards.get(cargo.shard);
            shard.release(cargo.load);
            shard.on_overdue(now);
            for (id, slot) in &cargo.counters {
                if let Some(counter) = self.counters.get_mut(id) {
                    counter.on_overdue();
                }
                if let Some(slot) = slot {
                    self.shards.note_silence(*slot);
                }
            }
        }
    }

    /// `results` has one entry for each change of a batch, and one for any other request.
    pub fn on_reply(&mut self, id: CallId, results: Vec<Result<Answer, Failure>>, table: &mut Table, now: Now) {
        let Some(at) = self.calls.iter().position(|call| call.id == id) else {
            return;
        };
        let Call { request, sent_us, due, cargo, .. } = self.calls.remove(at);
        for answer in results.iter().flatten() {
            self.context.store_clock.observe(answer.store_us(), now);
        }
        if let (Request::Batch(batch), Some(cargo)) = (request, cargo) {
            table.host.record(Metric::StoreLatency, now.monotonic_us - sent_us);
            let shard = self.shards.get(cargo.shard);
            if due.is_some() {
                shard.release(cargo.load);
            }
            if results.iter().any(Result::is_ok) {
                shard.on_answer();
            }
            self.on_batch_reply(batch, cargo, results, table, now);
        } else if let Some(result) = results.into_iter().next()
            && self.context.health.on_reply(id, result, table, now)
        {
            self.start_over(table, now);
        }
        self.rest_if_idle(now);
    }

    fn on_batch_reply(
        &mut self,
        batch: Batch,
        cargo: Cargo,
        results: Vec<Result<Answer, Failure>>,
        table: &Table,
        now: Now,
    ) {
        for (((id, slot), change), mut result) in cargo.counters.into_iter().zip(batch.changes).zip(results) {
            match (&result, slot) {
                (Ok(Answer::Applied { node, .. }), Some(slot)) => self.shards.learn(slot, ShardId::Node(*node)),
                (Ok(_), _) => {}
                (Err(Failure::NoScript), _) => self.shards.of(slot).lacks_script = true,
                (Err(Failure::CrossSlot), None) => self.context.health.note_cluster(),
                (Err(failure), _) => {
                    table.host.record(Metric::StoreErrors, 1);
                    self.context.health.doubt();
                    match (failure, slot) {
                        // A command with one key cannot cross slots, so sending it again would not help.
                        (Failure::CrossSlot, _) => result = Err(Failure::nonsense()),
                        (_, Some(slot)) if failure.is_in_doubt() => {
                            self.shards.note_silence(slot);
                        }
                        _ => {}
                    }
                }
            }
            if let Some(counter) = self.counters.get_mut(&id) {
                counter.on_reply(change, result, &mut self.context, table, now);
            }
            self.reschedule(id, table, now);
        }
    }
}

/// An estimate of Redis's time for the change. It reads every member of a set once, and again for each refund.
fn work_us(Change { steps, .. }: &Change) -> u64 {
    let mut work_us = COUNTER_US + STEP_US * steps.len() as u64;
    if let Some((rule, _)) = steps.first()
        && rule.algorithm.is_set()
    {
        let refunds = steps.iter().filter(|(_, step)| matches!(step, Step::Refund { .. })).count() as u64;
        work_us += rule.capacity.min(MAX_LOG) * (1 + refunds) / MEMBERS_PER_US;
    }
    work_us
}
