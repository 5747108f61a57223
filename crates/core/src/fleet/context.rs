//! What all of a worker's remote counters need to know, and the outcomes that they produce.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::health::Health;
use super::store_clock::StoreClock;
use super::wait_clock::WaitClock;
use crate::counting::{AdmissionId, Charge, Outcome, Slots};
use crate::host::Host;
use crate::policy::{Limit, Policy};
use crate::time::{Duration, Now, WaitTime};

/// This many requests may wait for the store under one key of a limit. A limit without a key has
/// only the worker's bound, since all its clients share one counter.
pub const MAX_WAITERS_PER_KEY: usize = 4_000;
/// This many charges may wait for the store on one worker.
pub const MAX_WAITERS: usize = 50_000;
/// A worker keeps what an outage has left unsent for this many counters. A limit within its even
/// share of these always has room.
pub const MAX_COUNTERS_WITH_WRITES: usize = 100_000;

/// A ticket says whose charge an outcome is for, and until when it may wait.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub request: AdmissionId,
    /// This is the charge's index within its request.
    pub index: usize,
    pub deadline: WaitTime,
}

/// A waiter is a charge that waits for the store.
pub struct Waiter {
    pub ticket: Ticket,
    pub charge: Charge,
}

pub struct FleetContext {
    pub policy: Arc<Policy>,
    pub host: Host,
    pub slots: Rc<Slots>,
    pub health: Health,
    pub store_clock: StoreClock,
    pub wait_clock: WaitClock,
    pub waiters: usize,
    pub outcomes: VecDeque<(Ticket, Outcome)>,
    /// The worker has this many remote counters, in all and under each limit.
    counters: usize,
    counters_by_limit: Vec<usize>,
}

impl FleetContext {
    pub fn new(
        policy: Arc<Policy>,
        host: Host,
        slots: Rc<Slots>,
        timeout: Duration,
        now: Now,
    ) -> Self {
        Self {
            health: Health::new(host.clone(), policy.store_namespace(), now),
            store_clock: StoreClock::new(now),
            wait_clock: WaitClock::new(timeout),
            waiters: 0,
            outcomes: VecDeque::new(),
            counters: 0,
            counters_by_limit: vec![0; policy.limits.len()],
            policy,
            host,
            slots,
        }
    }

    pub fn limit_of(&self, charge: &Charge) -> &Limit {
        &self.policy.limits[charge.limit]
    }

    /// Ends a charge's wait.
    pub fn resolve(&mut self, waiter: Waiter, outcome: Outcome) {
        self.waiters -= 1;
        self.slots.on_outcome(&waiter.charge, &outcome);
        self.outcomes.push_back((waiter.ticket, outcome));
    }

    pub fn on_counter_added(&mut self, limit: usize) {
        self.counters += 1;
        self.counters_by_limit[limit] += 1;
    }

    pub fn on_counter_dropped(&mut self, limit: usize) {
        self.counters -= 1;
        self.counters_by_limit[limit] -= 1;
    }

    /// Says whether one more counter of this limit may keep writes through an outage.
    pub fn has_room_for_writes(&self, limit: usize) -> bool {
        let even_share = MAX_COUNTERS_WITH_WRITES / self.policy.limits.len();
        self.counters <= MAX_COUNTERS_WITH_WRITES || self.counters_by_limit[limit] <= even_share
    }
}
