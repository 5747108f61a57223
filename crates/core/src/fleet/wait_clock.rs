//! The clock on which requests and calls run out of time. It leaves out the worker's own lag.
//!
//! A call takes several turns of the host's event loop, however quick the store is, and a flood makes
//! each turn long. No ordinary timer can tell that from a slow store. But a tick comes at most once in
//! a turn, so a late tick shows a long turn, and such a turn counts for only a small part of the timeout.
//!
//! The fleet starts the clock when something begins to wait, and stops it when nothing does. While it
//! runs, it must be told of every request, and be given a tick at [`WaitClock::next_tick`].

use crate::time::{Duration, Instant, Now, WaitTime};

const TICK: Duration = Duration::from_millis(2);
/// An idle worker's ticks may be this far apart, because timers may follow the kernel's coarse clock.
const ON_TIME: Duration = Duration::from_millis(6);
/// A lag above this is more than a tick that came late by chance.
const BUSY_LAG: Duration = Duration::from_millis(12);
/// A tick that is on time may hide a few long turns, if the worker had this many requests since the last.
const BUSY_REQUESTS: u64 = 32;
/// However long the turns are, a request waits for this many of them.
const TURNS_PER_TIMEOUT: u64 = 32;
/// The worst lag is remembered for this long.
const LAG_MEMORY: Duration = Duration::SECOND;

pub struct WaitClock {
    pub timeout: Duration,
    reading_at_tick: WaitTime,
    /// This is `None` while the clock is stopped.
    last_tick: Option<Instant>,
    requests_since_tick: u64,
    worst_lag: Duration,
    forget_lag_at: Instant,
}

/// The time since the last tick is split into these two parts.
struct Elapsed {
    /// This counts as the store's time.
    waited: Duration,
    /// This is the worker's own.
    lag: Duration,
}

impl WaitClock {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            reading_at_tick: WaitTime::ORIGIN,
            last_tick: None,
            requests_since_tick: 0,
            worst_lag: Duration::ZERO,
            forget_lag_at: Instant::ORIGIN,
        }
    }

    pub fn read(&self, now: Now) -> WaitTime {
        self.reading_at_tick + self.since_tick(now).waited
    }

    /// Returns when a wait that begins now will have lasted for the timeout.
    pub fn deadline(&self, now: Now) -> WaitTime {
        self.read(now) + self.timeout
    }

    /// Returns the most of any recent turn of the event loop that was left out of the count.
    pub fn lag(&self, now: Now) -> Duration {
        let lag = self.since_tick(now).lag;
        if now.monotonic < self.forget_lag_at {
            lag.max(self.worst_lag)
        } else {
            lag
        }
    }

    pub fn is_busy(&self, now: Now) -> bool {
        self.lag(now) > BUSY_LAG
    }

    pub fn next_tick(&self) -> Option<Instant> {
        Some(self.last_tick? + TICK)
    }

    pub fn start(&mut self, now: Now) {
        if self.last_tick.is_none() {
            self.last_tick = Some(now.monotonic);
            self.requests_since_tick = 0;
        }
    }

    pub fn stop(&mut self, now: Now) {
        self.on_tick(now);
        self.last_tick = None;
    }

    pub fn on_request(&mut self) {
        self.requests_since_tick += 1;
    }

    pub fn on_tick(&mut self, now: Now) {
        let Elapsed { waited, lag } = self.since_tick(now);
        self.reading_at_tick = self.reading_at_tick + waited;
        if !lag.is_zero() && lag == self.lag(now) {
            self.worst_lag = lag;
            self.forget_lag_at = now.monotonic + LAG_MEMORY;
        }
        if self.last_tick.is_some() {
            self.last_tick = Some(now.monotonic);
        }
        self.requests_since_tick = 0;
    }

    fn since_tick(&self, now: Now) -> Elapsed {
        let elapsed = self
            .last_tick
            .map_or(Duration::ZERO, |tick| now.monotonic.since(tick));
        let is_on_time = elapsed <= ON_TIME && self.requests_since_tick < BUSY_REQUESTS;
        let waited = if is_on_time {
            elapsed
        } else {
            elapsed.min(self.timeout / TURNS_PER_TIMEOUT)
        };
        Elapsed {
            waited,
            lag: elapsed - waited,
        }
    }
}
