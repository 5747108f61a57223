//! Whether the store answers, and how many proxies share it. One call, the beat, learns both.

use super::CallId;
use crate::algorithm::{MILLISECOND_US, SECOND_US};
use crate::host::Metric;
use crate::redis::{Answer, Failure};
use crate::table::{Now, Table};

/// Beats grow rarer with the fleet, so that their load on Redis stays level.
const BEAT_US_PER_PROXY: u64 = 30 * MILLISECOND_US;
const MIN_BEAT_US: u64 = SECOND_US;
const MAX_BEAT_US: u64 = 30 * SECOND_US;
const PROBE_US: u64 = 250 * MILLISECOND_US;
/// The least time between beats that errors bring forward.
const DOUBT_US: u64 = 50 * MILLISECOND_US;

pub struct Health {
    down: bool,
    /// Envoy's main thread runs the filter too, but can never reach an internal listener. Until a
    /// request or an answer shows that this is a worker, a failure means nothing.
    is_worker: bool,
    unanswered: u32,
    in_flight: Option<CallId>,
    last_beat_us: u64,
    next_beat_us: u64,
}

impl Health {
    pub fn new(now: Now) -> Self {
        // Listeners, the adapter's among them, start after the filter is configured.
        Self {
            down: false,
            is_worker: false,
            unanswered: 0,
            in_flight: None,
            last_beat_us: 0,
            next_beat_us: now.monotonic_us + DOUBT_US,
        }
    }

    /// While it is down, no request waits for the store.
    pub fn is_down(&self) -> bool {
        self.down
    }

    pub fn is_worker(&self) -> bool {
        self.is_worker
    }

    pub fn serves_requests(&mut self) {
        if !std::mem::replace(&mut self.is_worker, true) {
            self.next_beat_us = 0;
        }
    }

    /// A command failed: find out soon whether the whole store has.
    pub fn doubt(&mut self, now: Now) {
        self.next_beat_us = self.next_beat_us.min(now.monotonic_us.max(self.last_beat_us + DOUBT_US));
    }

    pub fn beat_at_us(&self) -> u64 {
        if self.in_flight.is_some() { u64::MAX } else { self.next_beat_us }
    }

    /// Returns how long the roster should keep this proxy.
    pub fn beat(&mut self, call: CallId, table: &Table, now: Now) -> u64 {
        let period_us = (table.proxy().proxies * BEAT_US_PER_PROXY).clamp(MIN_BEAT_US, MAX_BEAT_US);
        (self.in_flight, self.last_beat_us, self.next_beat_us) =
            (Some(call), now.monotonic_us, now.monotonic_us + period_us);
        3 * period_us + 2 * SECOND_US
    }

    /// The beat was in a form that the store does not take.
    pub fn beat_again(&mut self) {
        (self.in_flight, self.next_beat_us) = (None, 0);
    }

    /// Says whether the store went down or came back.
    pub fn on_beat(
        &mut self,
        call: CallId,
        answers: &[Result<Answer, Failure>],
        reached: bool,
        table: &mut Table,
        now: Now,
    ) -> bool {
        if self.in_flight.take_if(|beat| *beat == call).is_none() {
            return false;
        }
        self.is_worker |= reached;
        if !self.is_worker {
            self.unanswered = (self.unanswered + 1).min(8);
            self.next_beat_us = now.monotonic_us + (PROBE_US << self.unanswered);
            return false;
        }
        let proxies = answers.iter().flatten().map(|answer| answer.number).max();
        let failure = answers.iter().find_map(|answer| answer.as_ref().err());
        let is_news = table.update_proxy(|proxy| {
            proxy.proxies = proxies.map_or(proxy.proxies, |proxies| proxies.clamp(1, 1 << 20));
            // A beat that left before another worker's news says nothing newer.
            let is_news = proxy.store_failed != failure.is_some() && self.last_beat_us >= proxy.store_changed_us;
            if is_news {
                (proxy.store_failed, proxy.store_changed_us) = (failure.is_some(), now.monotonic_us);
            }
            is_news
        });
        table.host.record(Metric::StoreHealthy, u64::from(!table.proxy().store_failed));
        table.host.record(Metric::StoreProxies, table.proxy().proxies);
        match failure {
            _ if !is_news => {}
            Some(failure) if proxies.is_some() => {
                log::warn!("dripgate: part of the store failed: {failure}; on_store_failure applies to its keys")
            }
            Some(failure) => {
                log::warn!("dripgate: the store failed: {failure}; on_store_failure applies until it is back")
            }
            None => log::warn!("dripgate: the store is back"),
        }
        if proxies.is_none() {
            self.next_beat_us = now.monotonic_us + PROBE_US;
        }
        std::mem::replace(&mut self.down, proxies.is_none()) != self.down
    }
}
