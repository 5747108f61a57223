//! Two ways to answer a claim with no call: from units leased ahead, and from a recent refusal.

use crate::algorithm::{Algorithm, Counter, MILLISECOND_US, Rule, SECOND_US, Step, Verdict};
use crate::claim::Claim;
use crate::config::Limit;

/// With the grace that a bucket gives a returning lease, this makes the 250 ms in the guarantee.
const LEASE_US: u64 = 100 * MILLISECOND_US;
/// Leases end on multiples of this, so that those of busy keys are renewed in the same call.
const GRID_US: u64 = 25 * MILLISECOND_US;
/// A lease that is over waits this long for the key's next command, to spare one of its own.
const LINGER_US: u64 = 20 * MILLISECOND_US;
/// Demand in the first moments of a span stands for at most this many times as much in all of it.
const MAX_GROWTH: u64 = 8;
const MIN_LEASED_CAPACITY: u64 = 200;
/// A lease costs a command to return, so a key earns one with this many requests in a lease's life.
const MIN_LEASED_REQUESTS: u64 = 3;
/// Only a key whose requests have overlapped within this time is leased. A client that sends one
/// request at a time would see `remaining` jump between the leases of different workers.
const OVERLAP_MEMORY_US: u64 = SECOND_US;
const REMEMBER_US: u64 = SECOND_US;

/// Queues, bans and late counts all need the store to see each request.
pub fn is_leasable(limit: &Limit, rule: &Rule) -> bool {
    matches!(rule.algorithm, Algorithm::TokenBucket | Algorithm::FixedWindow)
        && rule.capacity >= MIN_LEASED_CAPACITY
        && rule.queue == 0
        && limit.ban_us == 0
        && !limit.settles_late()
}

/// Requests for a key in this lease-long span and the one before.
#[derive(Default)]
pub struct Demand {
    span_end_us: u64,
    current: u64,
    previous: u64,
    /// Until when the key counts as having several requests at a time.
    overlaps_until_us: u64,
}

impl Demand {
    /// `overlaps` says that another request for the key is waiting for the store.
    pub fn note(&mut self, overlaps: bool, now_us: u64) {
        if overlaps {
            self.overlaps_until_us = now_us + OVERLAP_MEMORY_US;
        }
        if now_us >= self.span_end_us {
            let previous = if now_us < self.span_end_us + LEASE_US { self.current } else { 0 };
            *self = Self { span_end_us: now_us + LEASE_US, current: 0, previous, ..*self };
        }
        self.current += 1;
    }

    /// When it no longer says anything.
    pub fn expiry_us(&self) -> u64 {
        self.span_end_us + if self.current > 1 { LEASE_US } else { 0 }
    }

    pub fn lease_for(&self, claim: &Claim, now_us: u64) -> Option<Step> {
        if now_us >= self.overlaps_until_us {
            return None;
        }
        let requests = self.current.max(self.previous);
        let elapsed_us = LEASE_US - self.span_end_us.saturating_sub(now_us).min(LEASE_US);
        let expected = requests.max(self.current * LEASE_US / elapsed_us.clamp(LEASE_US / MAX_GROWTH, LEASE_US));
        // Twice, so that one lease outlasts a span in which demand grows.
        let units = expected.saturating_mul(2 * claim.cost).min(claim.rule.capacity / 100);
        (requests >= MIN_LEASED_REQUESTS && units >= claim.cost).then_some(Step::Lease { units })
    }
}

/// A counter as the store had it, some time between the sending of a call and its reply.
pub struct Snapshot {
    pub counter: Counter,
    pub rule: Rule,
    pub store_us: u64,
    pub sent_us: u64,
    pub received_us: u64,
}

pub struct Lease {
    /// Without the unspent units, so that quota headers count down one request at a time.
    view: Snapshot,
    units: u64,
    until_us: u64,
}

impl Lease {
    /// `view` is the counter just before the store granted these units.
    pub fn new(view: Snapshot, units: u64) -> Self {
        let window_left_us =
            view.rule.algorithm.is_aligned().then(|| view.rule.period.window(view.store_us).1 - view.store_us);
        let life_us = LEASE_US - view.sent_us % GRID_US;
        Self { until_us: view.sent_us + window_left_us.unwrap_or(life_us).min(life_us), view, units }
    }

    pub fn take(&mut self, claim: &Claim, now_us: u64) -> Option<Verdict> {
        if now_us >= self.until_us || claim.rule != self.view.rule {
            return None;
        }
        self.units = self.units.checked_sub(claim.cost)?;
        Some(self.view.counter.admit(claim.cost, &claim.rule, 0, self.view.store_us))
    }

    pub fn return_at_us(&self) -> u64 {
        self.until_us + LINGER_US
    }

    /// The step that hands back what is unspent.
    pub fn end(self) -> Option<(Rule, Step)> {
        let Snapshot { counter, rule, store_us, .. } = self.view;
        (self.units > 0).then(|| (rule, Step::Return { units: self.units, mark: counter.mark(&rule, store_us) }))
    }
}

pub struct Remembered {
    snapshot: Snapshot,
    /// A refund may free the allowance at any moment, or a refusal must reach the store to begin a ban.
    only_while_banned: bool,
}

impl Remembered {
    pub fn new(snapshot: Snapshot, limit: &Limit) -> Option<Self> {
        let only_while_banned = limit.settles_late() || snapshot.rule.ban_us > 0;
        (!only_while_banned || snapshot.counter.ban_left_us(snapshot.store_us) > 0)
            .then_some(Self { snapshot, only_while_banned })
    }

    pub fn until_us(&self) -> u64 {
        self.snapshot.sent_us + REMEMBER_US
    }

    pub fn refusal(&mut self, claim: &Claim, now_us: u64) -> Option<Verdict> {
        if now_us >= self.until_us() || claim.rule != self.snapshot.rule {
            return None;
        }
        let Snapshot { counter, rule, store_us, sent_us, received_us } = &mut self.snapshot;
        // Whether it fits is judged at the latest that the store's clock can read, and the wait
        // from the earliest, so a client that waits that long succeeds on any proxy.
        let latest_us = *store_us + (now_us - *sent_us);
        counter.advance(rule, latest_us);
        if counter.fits(claim.cost, rule, latest_us) || (self.only_while_banned && counter.ban_left_us(latest_us) == 0)
        {
            return None;
        }
        Some(counter.refusal(claim.cost, rule, latest_us - (*received_us - *sent_us)))
    }
}
