//! A lease is units that a worker takes from the store ahead of need, to answer a busy key with no call.

use super::snapshot::Snapshot;
use crate::algorithm::{Admitted, Algorithm, Holder, Rule, Step};
use crate::counting::Charge;
use crate::policy::Limit;
use crate::time::{Duration, Instant};

/// With the grace that a bucket gives a returning lease, this makes the 250 ms in the guarantee.
const LEASE_LIFE: Duration = Duration::from_millis(100);
/// Leases end on multiples of this, so that those of busy keys are renewed in the same call.
const GRID: Duration = Duration::from_millis(25);
/// A lease that is over waits this long for the key's next change, to spare one of its own.
const LINGER: Duration = Duration::from_millis(20);
/// Demand in the first moments of a span stands for at most this many times as much in all of it.
const MAX_GROWTH: u64 = 8;
const MIN_LEASED_CAPACITY: u64 = 200;
/// A lease is for at most one of this many parts of the capacity.
const CAPACITY_PARTS: u64 = 100;
/// A lease costs a change to return, so a key earns one with this many requests in a lease's life.
const MIN_LEASED_REQUESTS: u64 = 3;
/// Only a key whose requests have overlapped within this time is leased. A client that sends one
/// request at a time would see `remaining` jump between the leases of different workers.
const OVERLAP_MEMORY: Duration = Duration::SECOND;

/// Queues, bans and late counts all need the store to see each request.
pub fn is_leasable(limit: &Limit, rule: &Rule) -> bool {
    matches!(
        rule.algorithm,
        Algorithm::TokenBucket | Algorithm::FixedWindow
    ) && rule.capacity >= MIN_LEASED_CAPACITY
        && rule.queue == 0
        && limit.ban.is_none()
        && !limit.settles_late()
}

/// Demand is a key's requests in the present span of a lease's length, and in the one before.
#[derive(Default)]
pub struct Demand {
    span_end: Instant,
    current: u64,
    previous: u64,
    /// Until then the key counts as having several requests at a time.
    overlaps_until: Instant,
}

impl Demand {
    /// `overlaps` says that another request for the key is waiting for the store.
    pub fn on_request(&mut self, overlaps: bool, now: Instant) {
        if overlaps {
            self.overlaps_until = now + OVERLAP_MEMORY;
        }
        if now >= self.span_end {
            self.previous = if now < self.span_end + LEASE_LIFE {
                self.current
            } else {
                0
            };
            self.current = 0;
            self.span_end = now + LEASE_LIFE;
        }
        self.current += 1;
    }

    /// Returns when it no longer says anything.
    pub fn expiry(&self) -> Instant {
        if self.current > 1 {
            self.span_end + LEASE_LIFE
        } else {
            self.span_end
        }
    }

    /// Returns the step that asks for a lease, if this demand has earned one.
    pub fn lease_for(&self, charge: &Charge, now: Instant) -> Option<Step> {
        let requests = self.current.max(self.previous);
        if now >= self.overlaps_until || requests < MIN_LEASED_REQUESTS {
            return None;
        }
        let elapsed = (LEASE_LIFE - self.span_end.since(now)).max(LEASE_LIFE / MAX_GROWTH);
        let expected = requests.max(self.current * LEASE_LIFE.as_micros() / elapsed.as_micros());
        // It asks for twice that, so that one lease outlasts a span in which demand grows.
        let units = expected
            .saturating_mul(2 * charge.cost)
            .min(charge.rule.capacity / CAPACITY_PARTS);
        (units >= charge.cost).then_some(Step::Lease { units })
    }
}

pub struct Lease {
    /// This leaves out the unspent units, so that quota headers count down one request at a time.
    view: Snapshot,
    units: u64,
    expiry: Instant,
}

impl Lease {
    /// `view` is the counter just before the store granted these units.
    pub fn new(view: Snapshot, units: u64) -> Self {
        let mut expiry = view.sent_at.round_down(GRID) + LEASE_LIFE;
        if view.rule.algorithm.is_window() {
            let window_left = view
                .rule
                .period
                .window_end(view.taken_at)
                .since(view.taken_at);
            expiry = expiry.min(view.sent_at + window_left);
        }
        Self {
            view,
            units,
            expiry,
        }
    }

    pub fn take(&mut self, charge: &Charge, now: Instant) -> Option<Admitted> {
        if now >= self.expiry || charge.rule != self.view.rule {
            return None;
        }
        self.units = self.units.checked_sub(charge.cost)?;
        let time = self.view.taken_at.for_counter();
        Some(
            self.view
                .counter
                .admit(charge.cost, &charge.rule, Holder::NOBODY, time),
        )
    }

    pub fn return_at(&self) -> Instant {
        self.expiry + LINGER
    }

    /// Returns the step that hands back what is unspent.
    pub fn end(self) -> Option<(Rule, Step)> {
        if self.units == 0 {
            return None;
        }
        let Snapshot {
            counter,
            rule,
            taken_at,
            ..
        } = self.view;
        let charge = counter.charge_id(&rule, taken_at.for_counter());
        Some((
            rule,
            Step::ReturnLease {
                units: self.units,
                charge,
            },
        ))
    }
}
