//! What goes into a remote counter's change.

use super::state::{InFlight, RemoteCounter, State};
use crate::algorithm::{Rule, Step};
use crate::fleet::context::{FleetContext, Waiter};
use crate::fleet::shards::Shard;
use crate::store::Change;
use crate::time::{Now, WaitTime};

/// One change has at most this many charges.
const MAX_TAKES: usize = 256;
/// This step changes nothing, and so shows safely whether the store answers.
const PROBE: Step = Step::Record { units: 0 };

impl RemoteCounter {
    /// Moves it to another shard's queue, without losing the time that it has spent in the first.
    pub fn requeue(&mut self, earliest_deadline: WaitTime, shard: &mut Shard) {
        self.earliest_deadline = self.earliest_deadline.max(earliest_deadline);
        if let Some((id, priority)) = &mut self.queued {
            *id = shard.id;
            shard.push(self.charge.counter, *priority);
        }
    }

    /// Returns its next change, if it has one, and waits for the reply.
    pub fn send(&mut self, shard: &Shard, context: &FleetContext, now: Now) -> Option<Change> {
        self.queued = None;
        self.send_priority(now)?;
        let mut sent = InFlight {
            sent_at: now.monotonic,
            ..InFlight::default()
        };
        let mut needs_probe = false;
        match self.state {
            State::Retrying { retries } => sent.retries = retries,
            State::BackingOff(backoff) => {
                sent.last_backoff = Some(backoff.delay);
                needs_probe = backoff.needs_probe;
            }
            State::Ready | State::InFlight(_) => {}
        }
        let mut steps = if needs_probe {
            Vec::new()
        } else {
            self.fill(&mut sent, shard, context, now)
        };
        if steps.is_empty() {
            steps.push((self.charge.rule, PROBE));
        }
        self.state = State::InFlight(sent);
        Some(Change {
            key: self.key(context),
            steps,
        })
    }

    fn fill(
        &mut self,
        sent: &mut InFlight,
        shard: &Shard,
        context: &FleetContext,
        now: Now,
    ) -> Vec<(Rule, Step)> {
        let rule = self.charge.rule;
        if !self.waiters.is_empty() {
            self.end_lease();
        }
        let mut steps = self
            .pending
            .take_for_change(&rule, &context.store_clock, now);
        sent.writes = steps.len();
        if self.pending.take_slots_to_restate() {
            steps.push((rule, context.slots.statement(self.charge.counter)));
        }

        let earliest_deadline = self.earliest_unsent_deadline(shard);
        if self.waiters.len() > MAX_TAKES {
            sent.waiters = self.waiters.drain(..MAX_TAKES).collect();
            // The others are held up by their own number, and not by the store.
            self.earliest_deadline = context.wait_clock.deadline(now);
        } else {
            sent.waiters = std::mem::take(&mut self.waiters);
        }
        for Waiter { ticket, charge } in &mut sent.waiters {
            ticket.deadline = ticket.deadline.max(earliest_deadline);
            steps.push((charge.rule, Step::Take { units: charge.cost }));
        }
        if !sent.waiters.is_empty()
            && let Some(demand) = &self.demand
            && let Some(lease) = demand.lease_for(&self.charge, now.monotonic)
        {
            steps.push((rule, lease));
        }
        steps
    }
}
