//! The clock on which requests and calls run out of time. It leaves out the worker's own lag.
//!
//! A call takes several turns of Envoy's event loop, however quick Redis is, and a flood makes each
//! turn long. No timer in Envoy can tell that from a slow store. But a tick comes at most once in a
//! turn, so a late tick shows a long turn, and such a turn counts for only a small part of the timeout.

use crate::algorithm::{MILLISECOND_US, SECOND_US};
use crate::table::Now;

const TICK_US: u64 = 2 * MILLISECOND_US;
/// An idle worker's ticks may be this far apart, because Envoy's timers follow the kernel's coarse clock.
const ON_TIME_US: u64 = 6 * MILLISECOND_US;
/// A tick that is on time may hide a few long turns, if the worker had this many requests since the last.
const BUSY_REQUESTS: u64 = 32;
/// However long the turns are, a request waits for this many of them.
const TURNS_PER_TIMEOUT: u64 = 32;
/// How long the worst lag is remembered.
const LAG_MEMORY_US: u64 = SECOND_US;

/// A reading of the wait clock, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaitTime(u64);

pub struct WaitClock {
    timeout_us: u64,
    /// The reading at the last tick.
    counted_us: u64,
    /// The monotonic time of that tick, or `None` while the clock is stopped.
    ticked_us: Option<u64>,
    requests_since_tick: u64,
    worst_lag_us: u64,
    forget_lag_at_us: u64,
}

impl WaitClock {
    pub fn new(timeout_us: u64) -> Self {
        Self {
            timeout_us,
            counted_us: 0,
            ticked_us: None,
            requests_since_tick: 0,
            worst_lag_us: 0,
            forget_lag_at_us: 0,
        }
    }

    pub fn timeout_us(&self) -> u64 {
        self.timeout_us
    }

    pub fn read(&self, now: Now) -> WaitTime {
        let (store_us, _) = self.since_tick(now);
        WaitTime(self.counted_us + store_us)
    }

    /// When a wait that begins now has lasted for the timeout.
    pub fn deadline(&self, now: Now) -> WaitTime {
        WaitTime(self.read(now).0 + self.timeout_us)
    }

    /// The most that a recent turn of the event loop was left out of the count.
    pub fn lag_us(&self, now: Now) -> u64 {
        let (_, lag_us) = self.since_tick(now);
        if now.monotonic_us < self.forget_lag_at_us { lag_us.max(self.worst_lag_us) } else { lag_us }
    }

    /// Whether that lag is more than a tick that came late by chance.
    pub fn is_busy(&self, now: Now) -> bool {
        self.lag_us(now) > 2 * ON_TIME_US
    }

    pub fn tick_at_us(&self) -> Option<u64> {
        self.ticked_us.map(|ticked_us| ticked_us + TICK_US)
    }

    pub fn start(&mut self, now: Now) {
        if self.ticked_us.is_none() {
            self.ticked_us = Some(now.monotonic_us);
            self.requests_since_tick = 0;
        }
    }

    pub fn note_request(&mut self) {
        self.requests_since_tick += 1;
    }

    pub fn stop(&mut self, now: Now) {
        self.on_tick(now);
        self.ticked_us = None;
    }

    pub fn on_tick(&mut self, now: Now) {
        let (store_us, lag_us) = self.since_tick(now);
        self.counted_us += store_us;
        if lag_us > 0 && lag_us == self.lag_us(now) {
            self.worst_lag_us = lag_us;
            self.forget_lag_at_us = now.monotonic_us + LAG_MEMORY_US;
        }
        self.ticked_us = self.ticked_us.and(Some(now.monotonic_us));
        self.requests_since_tick = 0;
    }

    /// Splits the time since the last tick into what counts as the store's and what is the worker's lag.
    fn since_tick(&self, now: Now) -> (u64, u64) {
        let elapsed_us = self.ticked_us.map_or(0, |ticked_us| now.monotonic_us.saturating_sub(ticked_us));
        if elapsed_us <= ON_TIME_US && self.requests_since_tick < BUSY_REQUESTS {
            return (elapsed_us, 0);
        }
        let store_us = elapsed_us.min(self.timeout_us / TURNS_PER_TIMEOUT);
        (store_us, elapsed_us - store_us)
    }
}
