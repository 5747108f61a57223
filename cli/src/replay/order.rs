//! Puts records in order of time. A log has its lines in the order in which requests ended.

use super::log::Record;

/// Past this the earliest half is played, however recent, so that memory never follows the lines.
const MAX_HELD_BYTES: usize = 128 << 20;
const MIN_BATCH: usize = 4_096;

pub struct Order {
    window_us: u64,
    held: Vec<Record>,
    held_bytes: usize,
    sort_at: usize,
}

impl Order {
    pub fn new(window_s: u32) -> Self {
        Self { window_us: u64::from(window_s) * 1_000_000, held: Vec::new(), held_bytes: 0, sort_at: MIN_BATCH }
    }

    pub fn push(&mut self, record: Record, play: impl FnMut(Record)) {
        self.held_bytes += record.bytes();
        self.held.push(record);
        let is_full = self.held_bytes > MAX_HELD_BYTES;
        if self.held.len() < self.sort_at && !is_full {
            return;
        }
        // The earliest of the last few, so that one line with a wild time releases nothing.
        let reached_us = self.held.iter().rev().take(8).map(|record| record.time_us).min().unwrap_or(0);
        self.held.sort_by_key(|record| record.time_us);
        let settled = self.held.partition_point(|record| record.time_us + self.window_us < reached_us);
        let released = self.held.drain(..if is_full { settled.max(self.held.len() / 2) } else { settled });
        self.held_bytes -= released.as_slice().iter().map(Record::bytes).sum::<usize>();
        released.for_each(play);
        self.sort_at = self.held.len() * 3 / 2 + MIN_BATCH;
    }

    pub fn finish(mut self, play: impl FnMut(Record)) {
        self.held.sort_by_key(|record| record.time_us);
        self.held.into_iter().for_each(play);
    }
}
