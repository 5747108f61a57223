//! A counter as the store had it.

use crate::algorithm::{Counter, Rule};
use crate::time::{Instant, StoreTime};

/// The snapshot was taken some time between the sending of a call and its reply.
pub struct Snapshot {
    pub counter: Counter,
    pub rule: Rule,
    pub taken_at: StoreTime,
    pub sent_at: Instant,
    pub received_at: Instant,
}

impl Snapshot {
    /// Returns a copy that answers charges with this rule.
    pub fn under(&self, rule: Rule) -> Self {
        Self {
            counter: self.counter.clone(),
            rule,
            ..*self
        }
    }
}
