//! Puts records in order of time. A log has its lines in the order in which requests ended.

use dripgate_core::time::Duration;

use super::log::Record;

/// Past this the earliest half is played, however recent, so that memory never follows the lines.
const MAX_HELD_BYTES: usize = 128 << 20;
const MIN_BATCH: usize = 4_096;

pub struct Order {
    window: Duration,
    held: Vec<Record>,
    held_bytes: usize,
    sort_at: usize,
}

impl Order {
    pub fn new(window_s: u32) -> Self {
        Self {
            window: Duration::from_secs(window_s.into()),
            held: Vec::new(),
            held_bytes: 0,
            sort_at: MIN_BATCH,
        }
    }

    pub fn push(&mut self, record: Record, mut play: impl FnMut(Record)) {
        self.held_bytes += record.bytes();
        self.held.push(record);
        let is_full = self.held_bytes > MAX_HELD_BYTES;
        if self.held.len() < self.sort_at && !is_full {
            return;
        }
        // The log has reached the earliest of its last few times, so that one line with a wild time releases nothing.
        let reached = self
            .held
            .iter()
            .rev()
            .take(8)
            .map(|record| record.time)
            .min()
            .unwrap_or_default();
        self.held.sort_by_key(|record| record.time);
        let settled = self
            .held
            .partition_point(|record| record.time + self.window < reached);
        let count = if is_full {
            settled.max(self.held.len() / 2)
        } else {
            settled
        };
        for record in self.held.drain(..count) {
            self.held_bytes -= record.bytes();
            play(record);
        }
        self.sort_at = self.held.len() * 3 / 2 + MIN_BATCH;
    }

    pub fn finish(mut self, mut play: impl FnMut(Record)) {
        self.held.sort_by_key(|record| record.time);
        for record in self.held {
            play(record);
        }
    }
}
