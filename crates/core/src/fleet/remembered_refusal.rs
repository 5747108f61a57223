//! A recent refusal, which answers a client's further charges with no call.

use super::snapshot::Snapshot;
use crate::algorithm::Refused;
use crate::counting::Charge;
use crate::policy::Limit;
use crate::time::{Duration, Instant};

const REMEMBER_FOR: Duration = Duration::SECOND;

pub struct RememberedRefusal {
    snapshot: Snapshot,
    /// A refund may free the allowance at any moment, or a refusal must reach the store to begin a ban.
    only_while_banned: bool,
}

impl RememberedRefusal {
    pub fn new(snapshot: Snapshot, limit: &Limit) -> Option<Self> {
        let only_while_banned = limit.settles_late() || snapshot.rule.ban.is_some();
        if only_while_banned
            && snapshot
                .counter
                .ban_left(snapshot.taken_at.for_counter())
                .is_none()
        {
            return None;
        }
        Some(Self {
            snapshot,
            only_while_banned,
        })
    }

    pub fn expiry(&self) -> Instant {
        self.snapshot.sent_at + REMEMBER_FOR
    }

    pub fn refusal(&mut self, charge: &Charge, now: Instant) -> Option<Refused> {
        if now >= self.expiry() || charge.rule != self.snapshot.rule {
            return None;
        }
        let Snapshot {
            counter,
            rule,
            taken_at,
            sent_at,
            received_at,
        } = &mut self.snapshot;
        // Room is judged at the latest that the store's clock can read, and the wait from the
        // earliest, so a client that waits that long succeeds on any proxy.
        let latest = (*taken_at + now.since(*sent_at)).for_counter();
        let earliest = latest - received_at.since(*sent_at);
        counter.advance(rule, latest);
        if counter.has_room(charge.cost, rule, latest)
            || (self.only_while_banned && counter.ban_left(latest).is_none())
        {
            return None;
        }
        Some(counter.refusal(charge.cost, rule, earliest))
    }
}
