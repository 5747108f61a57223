//! A worker's remote counters, and when each next needs a call or a look.
//!
//! Whoever changes a counter must then call [`Schedule::reschedule`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::context::{FleetContext, Waiter};
use super::counter::RemoteCounter;
use super::shards::Shards;
use crate::counting::{Charge, Outcome};
use crate::host::CounterId;
use crate::time::{Duration, Instant, Now, WaitTime};

pub struct Schedule {
    pub counters: HashMap<CounterId, Box<RemoteCounter>>,
    pub shards: Shards,
    timers: Alarms<Instant>,
    deadlines: Alarms<WaitTime>,
}

impl Schedule {
    pub fn new(timeout: Duration) -> Self {
        Self {
            counters: HashMap::default(),
            shards: Shards::new(timeout),
            timers: Alarms::default(),
            deadlines: Alarms::default(),
        }
    }

    pub fn counter_for(
        &mut self,
        charge: &Charge,
        context: &mut FleetContext,
    ) -> &mut RemoteCounter {
        self.counters.entry(charge.counter).or_insert_with(|| {
            context.on_counter_added(charge.limit);
            Box::new(RemoteCounter::new(charge))
        })
    }

    pub fn remembered_refusal(&mut self, charge: &Charge, now: Now) -> Option<Outcome> {
        self.counters
            .get_mut(&charge.counter)?
            .remembered_refusal(charge, now)
    }

    /// Gives a counter that [`Self::counter_for`] has made a charge which needs the store.
    pub fn take(&mut self, waiter: Waiter, context: &mut FleetContext, now: Now) -> Outcome {
        let id = waiter.charge.counter;
        let Some(counter) = self.counters.get_mut(&id) else {
            return Outcome::Shed;
        };
        let shard = self.shards.of(counter.cluster_slot(context));
        let outcome = counter.take(waiter, shard, context, now);
        self.reschedule(id, context, now);
        outcome
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn on_tick(&mut self, context: &mut FleetContext, now: Now) {
        let waited = context.wait_clock.read(now);
        while let Some(id) = self
            .deadlines
            .pop_due(waited, &mut self.counters, |counter| &mut counter.deadline)
        {
            self.reschedule(id, context, now);
        }
        while let Some(id) = self
            .timers
            .pop_due(now.monotonic, &mut self.counters, |counter| {
                &mut counter.timer
            })
        {
            self.reschedule(id, context, now);
        }
    }

    /// No charge waits, so every deadline is stale.
    pub fn forget_deadlines(&mut self) {
        self.deadlines.0.clear();
    }

    /// The store going down frees the requests that wait, and its coming back sends what is pending.
    pub fn start_over(&mut self, context: &mut FleetContext, now: Now) {
        self.shards.start_over();
        for id in self.sorted_ids() {
            if let Some(counter) = self.counters.get_mut(&id) {
                counter.start_over(context);
            }
            self.reschedule(id, context, now);
        }
    }

    pub fn into_counters(mut self) -> impl Iterator<Item = Box<RemoteCounter>> {
        self.sorted_ids()
            .into_iter()
            .filter_map(move |id| self.counters.remove(&id))
    }

    /// A map's own order would keep a simulation from repeating itself.
    fn sorted_ids(&self) -> Vec<CounterId> {
        let mut ids: Vec<CounterId> = self.counters.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Queues the counter for a call and sets its alarms, or drops it if it has nothing left to do.
    pub fn reschedule(&mut self, id: CounterId, context: &mut FleetContext, now: Now) {
        let Some(counter) = self.counters.get_mut(&id) else {
            return;
        };
        let shard = match counter.queued {
            Some((shard, _)) => self.shards.get(shard),
            None => self.shards.of(counter.cluster_slot(context)),
        };
        counter.expire(shard, context, now);
        if !context.health.is_down()
            && let Some(priority) = counter.send_priority(now)
            && counter.queued.is_none_or(|(_, queued)| priority > queued)
        {
            counter.queued = Some((shard.id, priority));
            shard.push(id, priority);
        }
        match counter.next_deadline(shard) {
            Some(deadline) => self.deadlines.set(deadline, id, &mut counter.deadline),
            None => counter.deadline = None,
        }
        if let Some(time) = counter.next_timer(context, now) {
            self.timers.set(time, id, &mut counter.timer);
        } else if counter.is_idle() {
            context.on_counter_dropped(counter.charge.limit);
            self.counters.remove(&id);
        }
    }
}

/// These are the times on one clock at which counters need a look.
///
/// Nothing is ever removed early. An alarm is stale unless its counter's own note names the same time.
#[derive(Default)]
struct Alarms<T: Ord>(BinaryHeap<Reverse<(T, CounterId)>>);

impl<T: Copy + Ord> Alarms<T> {
    /// Sets an alarm, unless the counter has one that comes no later.
    fn set(&mut self, time: T, id: CounterId, note: &mut Option<T>) {
        if note.is_none_or(|set| time < set) {
            *note = Some(time);
            self.0.push(Reverse((time, id)));
        }
    }

    fn next(&self) -> Option<T> {
        self.0.peek().map(|Reverse((time, _))| *time)
    }

    /// Returns the next counter whose alarm has come, and clears its note.
    fn pop_due(
        &mut self,
        now: T,
        counters: &mut HashMap<CounterId, Box<RemoteCounter>>,
        note_of: fn(&mut RemoteCounter) -> &mut Option<T>,
    ) -> Option<CounterId> {
        while self.next()? <= now {
            let Reverse((time, id)) = self.0.pop()?;
            if let Some(counter) = counters.get_mut(&id)
                && *note_of(counter) == Some(time)
            {
                *note_of(counter) = None;
                return Some(id);
            }
        }
        None
    }
}
