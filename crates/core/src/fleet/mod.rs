//! Limits that hold across a fleet: one worker's side of the conversation with the store.
//!
//! `Fleet` is a state machine that does no I/O.
//!
//! - In go charges and settlements (its `Counting` methods), the store's answers (`on_reply`) and
//!   ticks (`on_tick`).
//! - Out come calls to make (`poll_call`) and the outcomes of charges that had to wait (`poll_outcome`).
//!
//! After any input the limiter drains both outputs, and arranges a tick for `wake_at`. Every call
//! must get exactly one reply, even if that is a failure. Ticks must come from the same event loop as
//! replies, because their lateness is how a busy worker is told from a slow store.
//!
//! A charge goes to the `RemoteCounter` for its key (`counter/charges.rs`). A lease or a remembered
//! refusal may answer it at once. Otherwise it waits, `schedule.rs` queues the counter for its shard,
//! and `calls.rs` puts the counter's change into a batch. `counter/reply.rs` works out the outcome
//! from the store's answer, and `fallback.rs` does so if none comes in time.

mod calls;
mod context;
mod counter;
mod fallback;
mod health;
mod lease;
mod outage_usage;
mod pending_writes;
mod remembered_refusal;
mod routing;
mod schedule;
mod shards;
mod snapshot;
mod store_clock;
mod summary;
mod wait_clock;

use std::rc::Rc;
use std::sync::Arc;

use calls::Calls;
use context::{FleetContext, Ticket, Waiter};
pub use context::{MAX_COUNTERS_WITH_WRITES, MAX_WAITERS, MAX_WAITERS_PER_KEY};
use schedule::Schedule;

use crate::algorithm::{Rule, Step};
use crate::counting::{Caller, Charge, Counting, Outcome, Receipt, Settlement, Slots, Source};
use crate::host::Host;
use crate::policy::Policy;
use crate::store::{Answer, CallId, Failure, Request, Route};
use crate::time::{Instant, Now, earliest};

/// The store has yet to hear this. A limiter that closes leaves these for the one that replaces it.
#[derive(Clone, Copy, Debug)]
pub struct UnsentWrite {
    /// This is the limit's index in the policy of whichever limiter gives or takes the write.
    pub limit: usize,
    pub digest: u128,
    pub rule: Rule,
    pub step: Step,
}

pub(crate) struct Fleet {
    context: FleetContext,
    schedule: Schedule,
    calls: Calls,
}

impl Fleet {
    /// Returns `None` for a policy with no fleet limit.
    pub fn new(policy: &Arc<Policy>, host: &Host, slots: &Rc<Slots>, now: Now) -> Option<Self> {
        let timeout = policy.store.as_ref()?.timeout;
        if !policy.has_fleet_limits() {
            return None;
        }
        Some(Self {
            context: FleetContext::new(policy.clone(), host.clone(), slots.clone(), timeout, now),
            schedule: Schedule::new(timeout),
            calls: Calls::default(),
        })
    }

    /// Every request of the worker is reported here, because many between two ticks show that it is busy.
    pub fn on_request(&mut self) {
        self.context.wait_clock.on_request();
    }

    pub fn on_reply(&mut self, call: CallId, results: Vec<Result<Answer, Failure>>, now: Now) {
        self.calls
            .on_reply(call, results, &mut self.schedule, &mut self.context, now);
        self.rest_if_idle(now);
    }

    pub fn on_tick(&mut self, now: Now) {
        self.context.wait_clock.on_tick(now);
        self.calls
            .find_overdue(&mut self.schedule, &mut self.context, now);
        self.schedule.on_tick(&mut self.context, now);
        self.rest_if_idle(now);
    }

    /// The ticket's deadline is later than it was if the charge lost time behind this worker's own backlog.
    pub fn poll_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.context.outcomes.pop_front()
    }

    pub fn poll_call(&mut self, now: Now) -> Option<(CallId, &Request)> {
        self.calls.poll(&mut self.schedule, &mut self.context, now)
    }

    pub fn has_call(&self, now: Now) -> bool {
        self.next_call_at()
            .is_some_and(|time| time <= now.monotonic)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        earliest([
            self.next_call_at(),
            self.schedule.next_timer(),
            self.context.wait_clock.next_tick(),
        ])
    }

    /// Says whether a request or an answer has shown that this thread is a worker, which can reach the store.
    pub fn is_on_worker(&self) -> bool {
        self.context.health.is_on_worker()
    }

    /// Returns the way to the store, and whether this thread can expect an answer by it.
    pub fn route(&self) -> (Route, bool) {
        let health = &self.context.health;
        (health.route(), health.is_on_worker() && !health.is_down())
    }

    /// Takes over a write that an earlier limiter could not send.
    pub fn adopt(
        &mut self,
        UnsentWrite {
            limit,
            digest,
            rule,
            step,
        }: UnsentWrite,
        now: Now,
    ) {
        let charge = Charge {
            limit,
            digest,
            counter: self.context.host.counters.id(limit, digest),
            rule,
            cost: 1,
        };
        self.schedule
            .counter_for(&charge, &mut self.context)
            .adopt(rule, step, now);
        self.schedule
            .reschedule(charge.counter, &mut self.context, now);
    }

    pub fn close(self, now: Now) -> Vec<UnsentWrite> {
        let mut writes = Vec::new();
        for mut counter in self.schedule.into_counters() {
            let Charge { limit, digest, .. } = counter.charge;
            for (rule, step) in counter.close(&self.context, now) {
                writes.push(UnsentWrite {
                    limit,
                    digest,
                    rule,
                    step,
                });
            }
        }
        writes
    }

    fn next_call_at(&self) -> Option<Instant> {
        let health = &self.context.health;
        if health.is_down() {
            return health.next_call_at();
        }
        let next_batch_at = self.schedule.shards.next_to_send().map(|(time, _)| time);
        earliest([next_batch_at, health.next_call_at()])
    }

    fn charge_one(&mut self, charge: &Charge, ticket: Ticket, now: Now) -> Outcome {
        self.context.health.on_request();
        let counter = self.schedule.counter_for(charge, &mut self.context);
        if let Some(outcome) = counter.take_without_call(charge, &self.context, now) {
            return outcome;
        }
        let outcome = self.schedule.take(
            Waiter {
                ticket,
                charge: *charge,
            },
            &mut self.context,
            now,
        );
        if self.context.waiters > 0 {
            self.context.wait_clock.start(now);
        }
        outcome
    }

    /// The wait clock needs frequent ticks, so it runs only while something may run out of time.
    fn rest_if_idle(&mut self, now: Now) {
        if self.context.waiters > 0 {
            return;
        }
        self.schedule.forget_deadlines();
        if self.calls.are_all_overdue() {
            self.context.wait_clock.stop(now);
        }
    }
}

impl Counting for Fleet {
    fn charge(
        &mut self,
        charges: &[(usize, &Charge)],
        caller: &mut Caller,
        outcomes: &mut Vec<(usize, Outcome)>,
    ) -> Now {
        let now = self.context.host.clock.now();
        // One remembered refusal spares the store every other charge, and its refund.
        if charges.len() > 1 {
            for &(index, charge) in charges {
                if let Some(refusal) = self.schedule.remembered_refusal(charge, now) {
                    outcomes.push((index, refusal));
                    return now;
                }
            }
        }
        let deadline = *caller
            .deadline
            .get_or_insert_with(|| self.context.wait_clock.deadline(now));
        for &(index, charge) in charges {
            let outcome = self.charge_one(
                charge,
                Ticket {
                    request: caller.id,
                    index,
                    deadline,
                },
                now,
            );
            outcomes.push((index, outcome));
            if outcome.is_refused() {
                break;
            }
        }
        now
    }

    fn settle(&mut self, charge: &Charge, receipt: &Receipt, settlement: Settlement) {
        let now = self.context.host.clock.now();
        let counter = self.schedule.counter_for(charge, &mut self.context);
        counter.settle(charge, receipt, settlement, &self.context, now);
        self.schedule
            .reschedule(charge.counter, &mut self.context, now);
    }

    fn state_slots(&mut self, charge: &Charge, source: Source) {
        let now = self.context.host.clock.now();
        let counter = self.schedule.counter_for(charge, &mut self.context);
        counter.state_slots(charge, source, &self.context, now);
        self.schedule
            .reschedule(charge.counter, &mut self.context, now);
    }
}
