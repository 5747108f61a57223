//! A remote counter's fields and states.

use std::collections::VecDeque;

use crate::counting::{Charge, Outcome, Source};
use crate::fleet::context::{FleetContext, Waiter};
use crate::fleet::fallback;
use crate::fleet::lease::{Demand, Lease};
use crate::fleet::pending_writes::PendingWrites;
use crate::fleet::remembered_refusal::RememberedRefusal;
use crate::fleet::shards::{PAUSE, SendPriority, Shard, ShardId};
use crate::store;
use crate::time::{Duration, Instant, Now, WaitTime};

pub struct RemoteCounter {
    /// This is the latest charge, whose rule goes with the writes that have none of their own.
    pub charge: Charge,
    /// Only the schedule changes these three, which are its notes of where it has put the counter.
    pub queued: Option<(ShardId, SendPriority)>,
    pub timer: Option<Instant>,
    pub deadline: Option<WaitTime>,
    cluster_slot: Option<u16>,
    pub(super) state: State,
    /// These charges have yet to be sent, and are in order of deadline.
    pub(super) waiters: VecDeque<Waiter>,
    /// None of those gives up before this, because the time that they lost was not the store's.
    pub(super) earliest_deadline: WaitTime,
    pub(super) pending: PendingWrites,
    pub(super) demand: Option<Demand>,
    pub(super) lease: Option<Box<Lease>>,
    pub(super) remembered: Option<Box<RememberedRefusal>>,
}

pub(super) enum State {
    /// Its next change may leave at once.
    Ready,
    /// Its last change did nothing, for a reason that the next one fixes.
    Retrying {
        retries: u8,
    },
    InFlight(InFlight),
    /// Its last change failed.
    BackingOff(Backoff),
}

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    /// Until then, charges are decided without the store.
    pub paused_until: Instant,
    /// Pending writes wait until then, which is `delay` after the failure.
    pub retry_at: Instant,
    pub delay: Duration,
    /// A write whose reply is lost cannot be repeated, so none goes until a harmless change succeeds.
    pub needs_probe: bool,
}

impl Backoff {
    pub fn new(failed_at: Instant, delay: Duration, needs_probe: bool) -> Self {
        Self {
            paused_until: failed_at + PAUSE,
            retry_at: failed_at + delay,
            delay,
            needs_probe,
        }
    }
}

/// This is a change on its way. Its steps are writes, perhaps a total of slots, takes, and perhaps a lease.
#[derive(Default)]
pub(super) struct InFlight {
    pub sent_at: Instant,
    pub writes: usize,
    /// This many of the first takes are for charges that have stopped waiting.
    pub abandoned: usize,
    /// Fallback admitted this many units of those charges.
    pub admitted_units: u64,
    /// These are the charges of the other takes.
    pub waiters: VecDeque<Waiter>,
    pub is_overdue: bool,
    /// This many changes in a row had to be repeated before it.
    pub retries: u8,
    /// It follows a failure, which had this delay.
    pub last_backoff: Option<Duration>,
}

impl InFlight {
    /// Decides by fallback a charge that was the first of its waiters. Fallback keeps its own count of that charge.
    pub fn abandon(
        &mut self,
        waiter: Waiter,
        pending: &mut PendingWrites,
        context: &mut FleetContext,
        now: Now,
    ) {
        let outcome = fallback::take(&waiter.charge, pending, context, now);
        self.abandoned += 1;
        if outcome.is_admitted() {
            self.admitted_units += waiter.charge.cost;
        }
        context.resolve(waiter, outcome);
    }
}

impl RemoteCounter {
    pub fn new(charge: &Charge) -> Self {
        Self {
            charge: *charge,
            queued: None,
            timer: None,
            deadline: None,
            cluster_slot: None,
            state: State::Ready,
            waiters: VecDeque::new(),
            earliest_deadline: WaitTime::ORIGIN,
            pending: PendingWrites::default(),
            demand: None,
            lease: None,
            remembered: None,
        }
    }

    pub(super) fn key(&self, context: &FleetContext) -> String {
        store::counter_key(
            context.policy.store_namespace(),
            context.limit_of(&self.charge),
            self.charge.digest,
        )
    }

    /// Returns its hash slot, if the store is a Cluster.
    pub fn cluster_slot(&mut self, context: &FleetContext) -> Option<u16> {
        if self.cluster_slot.is_none() && context.health.route().is_cluster() {
            self.cluster_slot = Some(store::cluster_slot(&self.key(context)));
        }
        self.cluster_slot
    }

    pub(super) fn in_flight(&self) -> Option<&InFlight> {
        match &self.state {
            State::InFlight(sent) => Some(sent),
            _ => None,
        }
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.in_flight().is_some_and(|sent| sent.is_overdue)
    }

    /// Says whether the store has failed for this counter, so that no charge waits any longer.
    pub(super) fn has_failed(&self, context: &FleetContext, now: Now) -> bool {
        let is_paused = matches!(self.state, State::BackingOff(backoff) if now.monotonic < backoff.paused_until);
        is_paused || context.health.is_down()
    }

    /// Says whether it may be dropped once its timers have run out.
    pub fn is_idle(&self) -> bool {
        self.in_flight().is_none()
            && self.waiters.is_empty()
            && self.pending.is_empty()
            && self.pending.unsettled == 0
    }

    /// Says how soon its next change should leave, if it has one.
    pub fn send_priority(&self, now: Now) -> Option<SendPriority> {
        match self.state {
            State::InFlight(_) => None,
            _ if !self.waiters.is_empty() => Some(SendPriority::Urgent),
            _ if self.pending.is_empty() => None,
            State::BackingOff(backoff) if now.monotonic < backoff.retry_at => None,
            State::BackingOff(_) => Some(SendPriority::Backlog),
            _ if self.pending.is_from_outage() => Some(SendPriority::Backlog),
            _ => Some(SendPriority::Writes),
        }
    }

    /// No unsent charge gives up before this. Behind an overdue change, the shard's backlog is no excuse.
    pub(super) fn earliest_unsent_deadline(&self, shard: &Shard) -> WaitTime {
        if self.is_overdue() {
            self.earliest_deadline
        } else {
            self.earliest_deadline.max(shard.earliest_deadline)
        }
    }

    /// Answers from a lease or a remembered refusal, if either can.
    pub(super) fn known_outcome(&mut self, charge: &Charge, now: Now) -> Option<Outcome> {
        if let Some(lease) = &mut self.lease
            && let Some(admitted) = lease.take(charge, now.monotonic)
        {
            return Some(Outcome::Admitted(admitted, Source::Fleet));
        }
        self.remembered_refusal(charge, now)
    }

    pub fn remembered_refusal(&mut self, charge: &Charge, now: Now) -> Option<Outcome> {
        let refused = self.remembered.as_mut()?.refusal(charge, now.monotonic)?;
        Some(Outcome::Refused(refused, Source::Fleet))
    }

    pub(super) fn end_lease(&mut self) {
        if let Some(lease) = self.lease.take()
            && let Some((rule, step)) = lease.end()
        {
            self.pending.push(rule, step);
        }
    }

    /// The store has gone down or come back, and the shards' queues have been emptied.
    pub fn start_over(&mut self, context: &FleetContext) {
        self.queued = None;
        if self.in_flight().is_some() {
            return;
        }
        self.state = if context.health.is_up() || self.pending.is_empty() {
            State::Ready
        } else {
            // Unless all of the store is back, this counter's shard may not be. A probe finds out at once.
            State::BackingOff(Backoff::new(Instant::ORIGIN, PAUSE, true))
        };
    }
}
