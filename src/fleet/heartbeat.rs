//! Whether the store answers, and how many proxies share it. A round of heartbeats learns both.
//!
//! Calls come out of [`Health::poll_request`]. Each is then reported to [`Health::on_reply`], and
//! before that to [`Health::on_overdue`] if it is late. A round ends when none of its calls is open.

use super::CallId;
use super::routing::{Change, Probe, Routing};
use crate::algorithm::{MILLISECOND_US, SECOND_US};
use crate::host::Metric;
use crate::store::{Answer, Failure, Heartbeat, MEMBER_COPIES, Request, Route};
use crate::table::{Now, Table};

/// Rounds grow rarer with the fleet, so that their load on Redis stays level.
const PERIOD_US_PER_PROXY: u64 = 30 * MILLISECOND_US;
const MIN_PERIOD_US: u64 = SECOND_US;
const MAX_PERIOD_US: u64 = 30 * SECOND_US;
/// The time between rounds while the store is down.
const PROBE_US: u64 = 250 * MILLISECOND_US;
/// The least time between rounds that a failed command brings forward.
const DOUBT_US: u64 = 50 * MILLISECOND_US;
/// Each overdue call holds a connection, so every this many of them put the next round off further.
const OVERDUE_PER_PROBE: usize = 8;
/// An adapter outside this Envoy may have several connections to Redis, and each call reaches one.
const RECONNECT_CALLS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// Envoy's main thread runs the filter too, but can never reach an internal listener. Until a
    /// request or an answer shows that this is a worker, a failure means nothing.
    Unproven {
        failed_rounds: u32,
    },
    Up,
    /// One round has failed. The next follows at once, and decides.
    Suspect,
    /// A shard is lost or Redis is full, so some counters work and others do not.
    Degraded,
    /// No request waits for the store.
    Down,
}

#[derive(Default)]
struct Round {
    started_us: u64,
    unsent: Vec<Heartbeat>,
    open: Vec<(CallId, Heartbeat)>,
    done: Vec<Probe>,
}

pub struct Health {
    status: Status,
    routing: Routing,
    round: Round,
    next_round_us: u64,
    /// Heartbeats that their rounds have given up on, and that have had no reply.
    overdue: Vec<CallId>,
    reconnects: usize,
}

impl Health {
    pub fn new(table: &Table, now: Now) -> Self {
        Self {
            status: Status::Unproven { failed_rounds: 0 },
            routing: Routing::new(table),
            round: Round::default(),
            // Listeners, the adapter's among them, start after the filter is configured.
            next_round_us: now.monotonic_us + DOUBT_US,
            overdue: Vec::new(),
            reconnects: 0,
        }
    }

    pub fn route(&self) -> Route {
        self.routing.route
    }

    pub fn is_down(&self) -> bool {
        self.status == Status::Down
    }

    pub fn is_up(&self) -> bool {
        self.status == Status::Up
    }

    pub fn is_worker(&self) -> bool {
        !matches!(self.status, Status::Unproven { .. })
    }

    pub fn note_request(&mut self) {
        if !self.is_worker() {
            self.status = Status::Up;
            self.next_round_us = 0;
        }
    }

    /// The store has refused a command with several keys.
    pub fn note_cluster(&mut self) {
        if !self.route().is_cluster() {
            self.routing.route = Route::Cluster;
        }
    }

    /// A command has failed or is overdue, so the next round should come soon.
    pub fn doubt(&mut self) {
        let gap_us = if self.status == Status::Up { DOUBT_US } else { PROBE_US };
        self.next_round_us = self.next_round_us.min(self.round.started_us + gap_us);
    }

    /// The monotonic time from which [`Self::poll_request`] has a call.
    pub fn call_at_us(&self) -> Option<u64> {
        if self.reconnects > 0 || !self.round.unsent.is_empty() {
            return Some(0);
        }
        let delay_us = (self.overdue.len() / OVERDUE_PER_PROBE) as u64 * PROBE_US;
        self.round.open.is_empty().then_some(self.next_round_us + delay_us)
    }

    /// A request that this returns must be sent as the call with this id.
    pub fn poll_request(&mut self, id: CallId, table: &Table, now: Now) -> Option<Request> {
        if self.call_at_us()? > now.monotonic_us {
            return None;
        }
        if self.reconnects > 0 {
            self.reconnects -= 1;
            return Some(Request::Reconnect);
        }
        if self.round.unsent.is_empty() {
            self.begin_round(table, now);
        }
        let heartbeat = self.round.unsent.pop()?;
        self.round.open.push((id, heartbeat));
        Some(Request::Heartbeat(heartbeat))
    }

    /// Each heartbeat is a call of its own, so that a stalled shard holds up no other.
    fn begin_round(&mut self, table: &Table, now: Now) {
        let period_us = period_us(table.proxy().proxies);
        let (route, proxy, life_us) = (self.route(), table.proxy().id, Some(member_life_us(table.proxy().proxies)));
        let copies = if route.is_cluster() { MEMBER_COPIES } else { 1 };
        let scouts = self.routing.scouts(matches!(self.status, Status::Suspect | Status::Down));
        let mut unsent: Vec<Heartbeat> =
            scouts.into_iter().map(|(route, copy)| Heartbeat { route, copy, proxy, life_us: None }).collect();
        unsent.extend((0..copies).map(|copy| Heartbeat { route, copy, proxy, life_us }));
        self.round = Round { started_us: now.monotonic_us, unsent, ..Round::default() };
        self.next_round_us = now.monotonic_us + period_us;
    }

    /// Says whether the store went down or came back.
    pub fn on_overdue(&mut self, id: CallId, table: &mut Table, now: Now) -> bool {
        let has_changed = self.on_reply(id, Err(Failure::timed_out()), table, now);
        self.overdue.push(id);
        has_changed
    }

    /// Says whether the store went down or came back.
    pub fn on_reply(&mut self, id: CallId, result: Result<Answer, Failure>, table: &mut Table, now: Now) -> bool {
        self.overdue.retain(|overdue| *overdue != id);
        let Some(at) = self.round.open.iter().position(|(open, _)| *open == id) else {
            return false;
        };
        let (_, heartbeat) = self.round.open.swap_remove(at);
        self.round.done.push((heartbeat, result));
        if !self.round.open.is_empty() || !self.round.unsent.is_empty() {
            return false;
        }
        let was_down = self.is_down();
        self.end_round(table, now);
        was_down != self.is_down()
    }

    fn end_round(&mut self, table: &mut Table, now: Now) {
        let done = std::mem::take(&mut self.round.done);
        let (own, scouts): (Vec<Probe>, Vec<Probe>) =
            done.into_iter().partition(|(heartbeat, _)| heartbeat.life_us.is_some());
        if let Status::Unproven { failed_rounds } = self.status {
            if own.iter().all(|(_, result)| matches!(result, Err(Failure::NoReply { .. }))) {
                self.status = Status::Unproven { failed_rounds: (failed_rounds + 1).min(8) };
                self.next_round_us = now.monotonic_us + (PROBE_US << (failed_rounds + 1));
                return;
            }
            self.status = Status::Up;
        }
        let is_stale = own.iter().any(|(heartbeat, _)| heartbeat.route != self.route());
        let change = if is_stale { Change::Rerouted } else { self.routing.on_round(&own, &scouts, table) };
        match change {
            Change::Rerouted => {
                self.next_round_us = now.monotonic_us + DOUBT_US;
                return;
            }
            Change::Reconnect => self.reconnects = RECONNECT_CALLS,
            Change::None => {}
        }
        let (members, problem) = summarize(&own);
        self.status = match (members, &problem) {
            (Some(_), None) => Status::Up,
            _ if self.status == Status::Up => Status::Suspect,
            (Some(_), Some(_)) => Status::Degraded,
            (None, _) => Status::Down,
        };
        match self.status {
            Status::Suspect => self.next_round_us = now.monotonic_us,
            Status::Down => self.next_round_us = now.monotonic_us + PROBE_US,
            _ => {}
        }
        if self.status != Status::Suspect {
            self.report(members, problem, table, now);
        }
    }

    /// Sets the gauges, and writes one log line for the whole proxy when the store fails or is back.
    fn report(&self, members: Option<u64>, problem: Option<String>, table: &mut Table, now: Now) {
        let is_news = table.update_proxy(|proxy| {
            // After an outage the list is short until every proxy is back, and a share of it would be too large.
            let is_settled = !proxy.store_failed
                && now.monotonic_us >= proxy.store_changed_us.saturating_add(member_life_us(proxy.proxies));
            if let Some(members) = members {
                proxy.proxies = members.clamp(if is_settled { 1 } else { proxy.proxies }, 1 << 20);
            }
            // A round that began before another worker's news says nothing newer.
            let is_news = proxy.store_failed != problem.is_some() && self.round.started_us >= proxy.store_changed_us;
            if is_news {
                proxy.store_failed = problem.is_some();
                proxy.store_changed_us = now.monotonic_us;
            }
            is_news
        });
        table.host.record(Metric::StoreHealthy, u64::from(!table.proxy().store_failed));
        table.host.record(Metric::StoreProxies, table.proxy().proxies);
        if is_news {
            log::warn!(
                "dripgate: {} (namespace {})",
                problem.as_deref().unwrap_or("the store is back"),
                table.namespace()
            );
        }
    }
}

fn period_us(proxies: u64) -> u64 {
    (proxies * PERIOD_US_PER_PROXY).clamp(MIN_PERIOD_US, MAX_PERIOD_US)
}

/// A proxy stays a member although two rounds in a row fail.
fn member_life_us(proxies: u64) -> u64 {
    3 * period_us(proxies) + 2 * SECOND_US
}

/// The most members that any copy of the list has, and what is wrong, in words for the log.
fn summarize(probes: &[Probe]) -> (Option<u64>, Option<String>) {
    let (mut members, mut is_any_full, mut first_failure) = (None, false, None);
    for (_, result) in probes {
        match result {
            Ok(Answer::Members { count, is_full, .. }) => {
                members = members.max(Some(*count));
                is_any_full |= is_full;
            }
            Ok(_) => first_failure = first_failure.or(Some(Failure::nonsense())),
            Err(failure) => first_failure = first_failure.or(Some(failure.clone())),
        }
    }
    let problem = match (first_failure, members) {
        (Some(failure), None) => {
            Some(format!("the store failed: {failure}; on_store_failure applies until it is back"))
        }
        (Some(failure), _) => {
            Some(format!("part of the store failed: {failure}; on_store_failure applies to its keys"))
        }
        (None, _) if is_any_full => Some("the store has no memory left; on_store_failure applies to new keys".into()),
        (None, _) => None,
    };
    (members, problem)
}
