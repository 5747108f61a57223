//! What time does to a remote counter: leases end, and charges stop waiting.

use super::state::{RemoteCounter, State};
use crate::fleet::context::FleetContext;
use crate::fleet::fallback;
use crate::fleet::lease::Demand;
use crate::fleet::shards::Shard;
use crate::time::{Instant, Now, WaitTime, earliest};

impl RemoteCounter {
    pub fn on_overdue(&mut self) {
        if let State::InFlight(sent) = &mut self.state {
            sent.is_overdue = true;
        }
    }

    /// Ends what has had its time, and decides by fallback the charges that can wait no longer.
    pub fn expire(&mut self, shard: &Shard, context: &mut FleetContext, now: Now) {
        if self
            .lease
            .as_ref()
            .is_some_and(|lease| lease.return_at() <= now.monotonic)
        {
            self.end_lease();
        }
        self.remembered
            .take_if(|remembered| remembered.expiry() <= now.monotonic);
        self.pending.expire(now);

        let waited = context.wait_clock.read(now);
        if let State::InFlight(sent) = &mut self.state {
            while let Some(waiter) = sent
                .waiters
                .pop_front_if(|first| first.ticket.deadline <= waited)
            {
                sent.abandon(waiter, &mut self.pending, context, now);
            }
        }
        let has_failed = self.has_failed(context, now);
        while self
            .first_unsent_deadline(shard)
            .is_some_and(|deadline| has_failed || deadline <= waited)
            && let Some(waiter) = self.waiters.pop_front()
        {
            let outcome = fallback::take(&waiter.charge, &mut self.pending, context, now);
            context.resolve(waiter, outcome);
        }
    }

    fn first_unsent_deadline(&self, shard: &Shard) -> Option<WaitTime> {
        Some(
            self.waiters
                .front()?
                .ticket
                .deadline
                .max(self.earliest_unsent_deadline(shard)),
        )
    }

    /// Returns when the first of its charges must stop waiting.
    pub fn next_deadline(&self, shard: &Shard) -> Option<WaitTime> {
        let first_sent = self.in_flight().and_then(|sent| sent.waiters.front());
        earliest([
            first_sent.map(|first| first.ticket.deadline),
            self.first_unsent_deadline(shard),
        ])
    }

    /// Returns when it next has something to do.
    pub fn next_timer(&self, context: &FleetContext, now: Now) -> Option<Instant> {
        let retry_at = match self.state {
            State::BackingOff(backoff) => Some(backoff.retry_at),
            _ => None,
        };
        // While the store is up, a total of slots is sent long before it could lapse.
        let slots_lapse_at = if context.health.is_down() {
            self.pending.slots_lapse_at
        } else {
            None
        };
        let timers = [
            self.lease.as_ref().map(|lease| lease.return_at()),
            self.remembered
                .as_ref()
                .map(|remembered| remembered.expiry()),
            self.demand.as_ref().map(Demand::expiry),
            retry_at,
            slots_lapse_at,
            self.pending.outage_expiry(),
        ];
        timers
            .into_iter()
            .flatten()
            .filter(|time| *time > now.monotonic)
            .min()
    }
}
