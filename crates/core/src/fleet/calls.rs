//! Calls to the store: when one leaves, what goes into it, and where its answers go.

use super::context::FleetContext;
use super::schedule::Schedule;
use super::shards::{Load, ShardId};
use crate::host::{CounterId, Metric};
use crate::policy::MAX_LOG;
use crate::store::{Answer, Batch, CALL_GRACE, CallId, Change, Failure, Request};
use crate::time::{Duration, Instant, Now, StoreTime, WaitTime};

/// A host may stall on a call of 2 MB. With 80 bytes for each step, this keeps one below 300 KB.
const MAX_STEPS: usize = 3_000;
/// A change takes a few turns of the event loop to reach the store, so its deadline allows for this many long ones.
const TURNS_TO_STORE: u64 = 8;

/// These are the store's rough costs for a counter and for each step on it.
const COUNTER_MICROS: u64 = 8;
const STEP_MICROS: u64 = 2;
/// The store reads about this many members of a set in a microsecond.
const MEMBERS_PER_MICRO: u64 = 4;

#[derive(Default)]
pub struct Calls {
    /// These have had no reply, and the oldest is first.
    open: Vec<Call>,
    last_id: CallId,
}

struct Call {
    id: CallId,
    request: Request,
    sent_at: Instant,
    timing: Timing,
    /// Only a batch has this.
    contents: Option<BatchContents>,
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    DueAt(WaitTime),
    /// No request waits for it any longer, but its reply is still of use.
    Overdue,
}

struct BatchContents {
    shard: ShardId,
    load: Load,
    /// For each of the batch's changes, this has its counter and that counter's slot in a Cluster.
    counters: Vec<(CounterId, Option<u16>)>,
}

impl Calls {
    pub fn are_all_overdue(&self) -> bool {
        self.open.iter().all(|call| call.timing == Timing::Overdue)
    }

    /// Returns the next call to make. Heartbeats go before batches.
    pub fn poll(
        &mut self,
        schedule: &mut Schedule,
        context: &mut FleetContext,
        now: Now,
    ) -> Option<(CallId, &Request)> {
        let id = self.last_id + 1;
        let (request, contents) = match context.health.poll_request(id, now) {
            Some(request) => (request, None),
            None => {
                let (batch, contents) = next_batch(schedule, context, now)?;
                let size = batch.changes.len() as u64;
                context.host.metrics.record(Metric::StoreCalls, 1);
                context.host.metrics.record(Metric::StoreChanges, size);
                context.host.metrics.record(Metric::StoreBatchSize, size);
                (Request::Batch(batch), Some(contents))
            }
        };
        self.last_id = id;
        context.wait_clock.start(now);
        let timing = Timing::DueAt(context.wait_clock.deadline(now));
        self.open.push(Call {
            id,
            request,
            sent_at: now.monotonic,
            timing,
            contents,
        });
        self.open.last().map(|call| (id, &call.request))
    }

    pub fn find_overdue(&mut self, schedule: &mut Schedule, context: &mut FleetContext, now: Now) {
        let waited = context.wait_clock.read(now);
        for call in &mut self.open {
            if !matches!(call.timing, Timing::DueAt(due) if due <= waited) {
                continue;
            }
            call.timing = Timing::Overdue;
            if let Some(contents) = &call.contents {
                context.health.doubt();
                on_batch_overdue(contents, schedule, now);
            } else if context.health.on_overdue(call.id, now) {
                schedule.start_over(context, now);
            }
        }
    }

    /// `results` has one entry for each change of a batch, and one for any other request.
    pub fn on_reply(
        &mut self,
        id: CallId,
        results: Vec<Result<Answer, Failure>>,
        schedule: &mut Schedule,
        context: &mut FleetContext,
        now: Now,
    ) {
        let Some(index) = self.open.iter().position(|call| call.id == id) else {
            return;
        };
        let call = self.open.remove(index);
        for answer in results.iter().flatten() {
            context.store_clock.observe(answer.at(), now);
        }
        let (Request::Batch(batch), Some(contents)) = (call.request, call.contents) else {
            if let Some(result) = results.into_iter().next()
                && context.health.on_reply(id, result, now)
            {
                schedule.start_over(context, now);
            }
            return;
        };
        let latency = now.monotonic.since(call.sent_at);
        context
            .host
            .metrics
            .record(Metric::StoreLatency, latency.as_micros());
        let shard = schedule.shards.get(contents.shard);
        if call.timing != Timing::Overdue {
            shard.release(contents.load);
        }
        if results.iter().any(Result::is_ok) {
            shard.on_answer();
        }
        let changes = contents.counters.into_iter().zip(batch.changes);
        for (((id, hash_slot), change), result) in changes.zip(results) {
            let result = learn_from(result, hash_slot, schedule, context);
            if let Some(counter) = schedule.counters.get_mut(&id) {
                counter.on_reply(change, result, context, now);
            }
            schedule.reschedule(id, context, now);
        }
    }
}

fn next_batch(
    schedule: &mut Schedule,
    context: &FleetContext,
    now: Now,
) -> Option<(Batch, BatchContents)> {
    if context.health.is_down() {
        return None;
    }
    // A queue may turn out to hold only counters that have nothing left to say.
    loop {
        let (send_at, shard) = schedule.shards.next_to_send()?;
        if send_at > now.monotonic {
            return None;
        }
        let (changes, contents) = fill_batch(shard, schedule, context, now);
        if changes.is_empty() {
            continue;
        }
        let shard = schedule.shards.get(shard);
        shard.on_sent(contents.load, context.wait_clock.deadline(now), now);
        let batch = Batch {
            route: context.health.route(),
            holder: context.slots.holder,
            deadline: batch_deadline(context, now),
            needs_script: shard.take_script_request(),
            changes,
        };
        return Some((batch, contents));
    }
}

fn fill_batch(
    shard: ShardId,
    schedule: &mut Schedule,
    context: &FleetContext,
    now: Now,
) -> (Vec<Change>, BatchContents) {
    let mut changes = Vec::new();
    let mut steps = 0;
    let mut contents = BatchContents {
        shard,
        load: Load::default(),
        counters: Vec::new(),
    };
    let earliest_deadline = schedule.shards.get(shard).earliest_deadline;
    while steps < MAX_STEPS
        && let Some(id) = schedule
            .shards
            .get(shard)
            .pop(changes.len(), &mut contents.load)
    {
        let Some(counter) = schedule.counters.get_mut(&id) else {
            continue;
        };
        let hash_slot = counter.cluster_slot(context);
        let its_shard = schedule.shards.of(hash_slot);
        if its_shard.id != shard {
            // More was learnt of the store while the counter was in the queue.
            counter.requeue(earliest_deadline, its_shard);
        } else if let Some(change) = counter.send(its_shard, context, now) {
            steps += change.steps.len();
            contents.load.work = contents.load.work + estimate_work(&change);
            contents.counters.push((id, hash_slot));
            changes.push(change);
        }
    }
    (changes, contents)
}

/// The deadline is short, so that a change which a stalled store finds on waking does nothing,
/// whether or not its reply can still be heard. It is never later than the call's own end.
fn batch_deadline(context: &FleetContext, now: Now) -> StoreTime {
    let wait_clock = &context.wait_clock;
    let allowance = (wait_clock.lag(now) * TURNS_TO_STORE).min(CALL_GRACE - Duration::SECOND);
    context
        .store_clock
        .at(now.monotonic + wait_clock.timeout + allowance)
}

/// The store reads every member of a set once, and again for each refund.
fn estimate_work(Change { steps, .. }: &Change) -> Duration {
    let mut micros = COUNTER_MICROS + STEP_MICROS * steps.len() as u64;
    if let Some((rule, _)) = steps.first()
        && rule.algorithm.is_set()
    {
        let refunds = steps.iter().filter(|(_, step)| step.is_refund()).count() as u64;
        micros += rule.capacity.min(MAX_LOG) * (1 + refunds) / MEMBERS_PER_MICRO;
    }
    Duration::from_micros(micros)
}

fn on_batch_overdue(contents: &BatchContents, schedule: &mut Schedule, now: Now) {
    let shard = schedule.shards.get(contents.shard);
    shard.release(contents.load);
    shard.on_overdue(now);
    for (id, hash_slot) in &contents.counters {
        if let Some(counter) = schedule.counters.get_mut(id) {
            counter.on_overdue();
        }
        if let Some(hash_slot) = hash_slot {
            schedule.shards.on_silence(*hash_slot);
        }
    }
}

/// Notes what one counter's result shows of the store, and returns the result as the counter should take it.
fn learn_from(
    result: Result<Answer, Failure>,
    hash_slot: Option<u16>,
    schedule: &mut Schedule,
    context: &mut FleetContext,
) -> Result<Answer, Failure> {
    match (&result, hash_slot) {
        (Ok(Answer::Applied { node, .. }), Some(hash_slot)) => {
            schedule.shards.learn(hash_slot, ShardId::Node(*node))
        }
        (Ok(_), _) => {}
        (Err(Failure::NoScript), _) => schedule.shards.of(hash_slot).lacks_script = true,
        (Err(Failure::CrossSlot), None) => context.health.on_cluster_found(),
        (Err(failure), _) => {
            context.host.metrics.record(Metric::StoreErrors, 1);
            context.health.doubt();
            if *failure == Failure::CrossSlot {
                // A command with one key cannot cross slots, so sending it again would not help.
                return Err(Failure::unreadable());
            }
            if let Some(hash_slot) = hash_slot
                && failure.is_in_doubt()
            {
                schedule.shards.on_silence(hash_slot);
            }
        }
    }
    result
}
