//! The admitted requests that wait for their turn.

use std::collections::BTreeSet;

use crate::counting::AdmissionId;
use crate::time::{Instant, Now};

/// One worker holds this many requests for their turn. Past it, every limit's queue counts as full.
const MAX_QUEUED: usize = 100_000;

#[derive(Default)]
pub struct Queue(BTreeSet<(Instant, AdmissionId)>);

impl Queue {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_QUEUED
    }

    pub fn insert(&mut self, turn: Instant, id: AdmissionId) {
        self.0.insert((turn, id));
    }

    pub fn remove(&mut self, turn: Instant, id: AdmissionId) {
        self.0.remove(&(turn, id));
    }

    pub fn next_turn(&self) -> Option<Instant> {
        self.0.first().map(|(turn, _)| *turn)
    }

    /// Says whether some request's turn has come.
    pub fn is_due(&self, now: Now) -> bool {
        self.next_turn().is_some_and(|turn| turn <= now.monotonic)
    }

    pub fn pop_due(&mut self, now: Now) -> Option<AdmissionId> {
        if !self.is_due(now) {
            return None;
        }
        self.0.pop_first().map(|(_, id)| id)
    }
}
