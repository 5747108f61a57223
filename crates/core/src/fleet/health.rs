//! Whether the store answers, and how many proxies share it. A round of heartbeats learns both.
//!
//! Calls come out of [`Health::poll_request`]. Each must then be reported to [`Health::on_reply`], and
//! before that to [`Health::on_overdue`] if it is late. A round ends when none of its calls is open.

use super::routing::{Advice, Probe, Routing};
use super::summary::Summary;
use crate::host::{Host, MAX_PROXIES, Metric};
use crate::store::{Answer, CallId, Failure, Heartbeat, MEMBER_COPIES, Request, Route};
use crate::time::{Duration, Instant, Now};

/// Rounds grow rarer with the fleet, so that their load on the store stays level.
const PERIOD_PER_PROXY: Duration = Duration::from_millis(30);
const MIN_PERIOD: Duration = Duration::SECOND;
const MAX_PERIOD: Duration = Duration::from_secs(30);
/// While the store is down, rounds are this far apart.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// A failed change brings the next round forward, to no sooner than this after the last.
const DOUBT_INTERVAL: Duration = Duration::from_millis(50);
/// Each overdue call holds a connection, so every this many of them put the next round off further.
const OVERDUE_PER_INTERVAL: usize = 8;
/// The way to the store may pass through several connections, and each call reaches one.
const RECONNECT_CALLS: usize = 4;
/// On a thread that may be no worker, the interval between rounds doubles this many times.
const MAX_DOUBLINGS: u32 = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// A host may also run a limiter on a thread that serves nothing and cannot reach the store. Until
    /// a request or an answer shows that this thread is a worker, a failure means nothing.
    Unproven {
        failed_rounds: u32,
    },
    Up,
    /// One round has failed. The next follows at once, and decides.
    Suspect,
    /// A shard is lost or the store is full, so some counters work and others do not.
    Degraded,
    /// No request waits for the store.
    Down,
}

#[derive(Default)]
struct Round {
    started_at: Instant,
    unsent: Vec<Heartbeat>,
    open: Vec<(CallId, Heartbeat)>,
    done: Vec<Probe>,
}

pub struct Health {
    host: Host,
    namespace: String,
    status: Status,
    routing: Routing,
    round: Round,
    next_round_at: Instant,
    /// Their rounds have given up on these heartbeats, which have had no reply.
    overdue: Vec<CallId>,
    unsent_reconnects: usize,
}

impl Health {
    pub fn new(host: Host, namespace: &str, now: Now) -> Self {
        Self {
            namespace: namespace.into(),
            status: Status::Unproven { failed_rounds: 0 },
            // A new config starts from the detour that the process last found, and need not find it again.
            routing: Routing::new(host.process.route()),
            round: Round::default(),
            // The host may set up its way to the store only after it has made the limiter.
            next_round_at: now.monotonic + DOUBT_INTERVAL,
            overdue: Vec::new(),
            unsent_reconnects: 0,
            host,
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

    pub fn is_on_worker(&self) -> bool {
        !matches!(self.status, Status::Unproven { .. })
    }

    pub fn on_request(&mut self) {
        if !self.is_on_worker() {
            self.status = Status::Up;
            self.next_round_at = self.round.started_at;
        }
    }

    /// The store has refused a command with several keys.
    pub fn on_cluster_found(&mut self) {
        if !self.route().is_cluster() {
            self.routing.route = Route::Cluster;
        }
    }

    /// A change has failed or is overdue, so the next round should come soon.
    pub fn doubt(&mut self) {
        let interval = if self.is_up() {
            DOUBT_INTERVAL
        } else {
            PROBE_INTERVAL
        };
        self.next_round_at = self.next_round_at.min(self.round.started_at + interval);
    }

    /// Returns the time from which [`Self::poll_request`] has a call, which may be past.
    pub fn next_call_at(&self) -> Option<Instant> {
        if self.unsent_reconnects > 0 || !self.round.unsent.is_empty() {
            return Some(self.round.started_at);
        }
        if !self.round.open.is_empty() {
            return None;
        }
        match self.overdue.len() / OVERDUE_PER_INTERVAL {
            0 => Some(self.next_round_at),
            intervals => Some(self.next_round_at + PROBE_INTERVAL * intervals as u64),
        }
    }

    /// A request that this returns must be sent as the call with this id.
    pub fn poll_request(&mut self, id: CallId, now: Now) -> Option<Request> {
        if self.next_call_at()? > now.monotonic {
            return None;
        }
        if self.unsent_reconnects > 0 {
            self.unsent_reconnects -= 1;
            return Some(Request::Reconnect);
        }
        if self.round.unsent.is_empty() {
            self.begin_round(now);
        }
        let heartbeat = self.round.unsent.pop()?;
        self.round.open.push((id, heartbeat));
        Some(Request::Heartbeat(heartbeat))
    }

    /// Each heartbeat is a call of its own, so that a stalled shard holds up no other.
    fn begin_round(&mut self, now: Now) {
        let fleet = self.host.process.fleet_status();
        let proxy = fleet.proxy_id;
        let mut unsent = Vec::new();
        let has_failed = matches!(self.status, Status::Suspect | Status::Down);
        for (route, copy) in self.routing.scouts(has_failed) {
            unsent.push(Heartbeat {
                route,
                copy,
                proxy,
                life: None,
            });
        }
        let route = self.route();
        let copies = if route.is_cluster() { MEMBER_COPIES } else { 1 };
        for copy in 0..copies {
            unsent.push(Heartbeat {
                route,
                copy,
                proxy,
                life: Some(member_life(fleet.proxies)),
            });
        }
        self.round = Round {
            started_at: now.monotonic,
            unsent,
            ..Round::default()
        };
        self.next_round_at = now.monotonic + period(fleet.proxies);
    }

    /// Says whether the store went down or came back.
    pub fn on_overdue(&mut self, id: CallId, now: Now) -> bool {
        let has_changed = self.on_reply(id, Err(Failure::timed_out()), now);
        self.overdue.push(id);
        has_changed
    }

    /// Says whether the store went down or came back.
    pub fn on_reply(&mut self, id: CallId, result: Result<Answer, Failure>, now: Now) -> bool {
        self.overdue.retain(|overdue| *overdue != id);
        let Some(index) = self.round.open.iter().position(|(open, _)| *open == id) else {
            return false;
        };
        let (_, heartbeat) = self.round.open.swap_remove(index);
        self.round.done.push(Probe { heartbeat, result });
        if !self.round.open.is_empty() || !self.round.unsent.is_empty() {
            return false;
        }
        let was_down = self.is_down();
        self.end_round(now);
        was_down != self.is_down()
    }

    fn end_round(&mut self, now: Now) {
        let done = std::mem::take(&mut self.round.done);
        let (own, scouts): (Vec<Probe>, Vec<Probe>) = done
            .into_iter()
            .partition(|probe| probe.heartbeat.life.is_some());
        if let Status::Unproven { failed_rounds } = self.status {
            if own
                .iter()
                .all(|probe| matches!(probe.result, Err(Failure::NoReply { .. })))
            {
                let failed_rounds = (failed_rounds + 1).min(MAX_DOUBLINGS);
                self.status = Status::Unproven { failed_rounds };
                self.next_round_at = now.monotonic + PROBE_INTERVAL * (1 << failed_rounds);
                return;
            }
            self.status = Status::Up;
        }
        if self.reroute(&own, &scouts) {
            self.next_round_at = now.monotonic + DOUBT_INTERVAL;
        } else {
            self.judge(Summary::of(&own), now);
        }
    }

    /// Says whether the route has changed since the round began, so that its heartbeats say nothing.
    fn reroute(&mut self, own: &[Probe], scouts: &[Probe]) -> bool {
        if own
            .iter()
            .any(|probe| probe.heartbeat.route != self.route())
        {
            return true;
        }
        match self.routing.on_round(own, scouts) {
            Advice::Stay => false,
            Advice::Reconnect => {
                self.unsent_reconnects = RECONNECT_CALLS;
                false
            }
            Advice::Rerouted => {
                // A Cluster shows itself at once, so that route is not kept. The next config may have another store.
                let route = if self.route() == Route::Cluster {
                    Route::default()
                } else {
                    self.route()
                };
                self.host.process.set_route(route);
                true
            }
        }
    }

    fn judge(&mut self, summary: Summary, now: Now) {
        self.status = match (summary.members, &summary.problem) {
            (Some(_), None) => Status::Up,
            _ if self.is_up() => Status::Suspect,
            (Some(_), Some(_)) => Status::Degraded,
            (None, _) => Status::Down,
        };
        if self.status == Status::Suspect {
            self.next_round_at = now.monotonic;
            return;
        }
        if self.is_down() {
            self.next_round_at = now.monotonic + PROBE_INTERVAL;
        }
        self.report(summary, now);
    }

    /// Sets the gauges, and writes one log line for the whole process when the store fails or is back.
    fn report(&self, Summary { members, problem }: Summary, now: Now) {
        let mut is_news = false;
        self.host.process.update_fleet_status(&mut |fleet| {
            // After an outage the list is short until every proxy is back, and a share of it would be too large.
            let is_settled = !fleet.has_store_failed
                && now.monotonic >= fleet.changed_at + member_life(fleet.proxies);
            if let Some(members) = members {
                let fewest = if is_settled { 1 } else { fleet.proxies };
                fleet.proxies = members.clamp(fewest, MAX_PROXIES);
            }
            // A round that began before another worker's news says nothing newer.
            is_news = fleet.has_store_failed != problem.is_some()
                && self.round.started_at >= fleet.changed_at;
            if is_news {
                fleet.has_store_failed = problem.is_some();
                fleet.changed_at = now.monotonic;
            }
        });
        let fleet = self.host.process.fleet_status();
        self.host
            .metrics
            .record(Metric::StoreHealthy, u64::from(!fleet.has_store_failed));
        self.host
            .metrics
            .record(Metric::StoreProxies, fleet.proxies);
        if is_news {
            let news = problem.as_deref().unwrap_or("the store is back");
            log::warn!("dripgate: {news} (namespace {})", self.namespace);
        }
    }
}

fn period(proxies: u64) -> Duration {
    (PERIOD_PER_PROXY * proxies).clamp(MIN_PERIOD, MAX_PERIOD)
}

/// A proxy stays a member although two rounds in a row fail.
fn member_life(proxies: u64) -> Duration {
    period(proxies) * 3 + Duration::from_secs(2)
}
