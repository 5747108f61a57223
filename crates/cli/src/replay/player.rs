//! Feeds records to the core's limiter, on counters in plain memory and on the log's clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use dripgate_core::algorithm::SLOT_RENEWAL;
use dripgate_core::host::{LimitMetric, Metric};
use dripgate_core::limiter::{Decision, Limiter, LogKind, RequestId};
use dripgate_core::memory::MemoryHost;
use dripgate_core::policy::{Limit, Match, Policy, Scope};
use dripgate_core::request::{IpSource, NoMetadata, Reader};
use dripgate_core::time::{Duration, Instant, UnixTime};

use super::clients::Clients;
use super::exchange::Exchange;
use super::gaps::Gaps;
use super::log::Record;
use super::log::fields::{self, Fields};
use super::report::{LeftOut, LimitReport, NotReplayed, Report, show_time};
use super::timeline::Timeline;

/// A request is taken to last no longer than this, whatever the log says.
const MAX_DURATION: Duration = Duration::DAY;

pub struct Player<'a> {
    policy: &'a Policy,
    fields: &'a Fields,
    use_remote_address: bool,
    host: MemoryHost,
    limiter: Limiter,
    now: UnixTime,
    settles_late: bool,
    /// These are the requests whose end matters, in the order in which they end.
    in_flight: BTreeMap<(UnixTime, RequestId), Record>,
    renew_slots_at: UnixTime,
    clients: Clients,
    /// Each limit had refused this many requests as of its last refusal.
    refusals: Vec<u64>,
    timeline: Timeline,
    requests: u64,
    out_of_order: u64,
    has_guessed_addresses: bool,
    took_peers_for_clients: bool,
    gaps: Gaps,
}

/// One limiter that sees every request is what a fleet limit amounts to.
pub fn without_fleet(mut policy: Policy) -> Arc<Policy> {
    for limit in &mut policy.limits {
        limit.scope = Scope::Local;
    }
    Arc::new(policy)
}

impl<'a> Player<'a> {
    pub fn new(
        policy: &'a Arc<Policy>,
        fields: &'a Fields,
        use_remote_address: bool,
        shows_keys: bool,
    ) -> Self {
        let host = MemoryHost::new(0);
        Self {
            policy,
            fields,
            use_remote_address,
            limiter: Limiter::new(policy.clone(), host.host_for(policy)),
            host,
            now: UnixTime::ORIGIN,
            settles_late: policy.limits.iter().any(Limit::settles_late),
            in_flight: BTreeMap::new(),
            renew_slots_at: UnixTime::ORIGIN,
            clients: Clients::new(policy.limits.len(), shows_keys),
            refusals: vec![0; policy.limits.len()],
            timeline: Timeline::default(),
            requests: 0,
            out_of_order: 0,
            has_guessed_addresses: false,
            took_peers_for_clients: false,
            gaps: Gaps::new(policy),
        }
    }

    fn exchange<'r>(&self, record: &'r Record) -> Exchange<'r>
    where
        'a: 'r,
    {
        Exchange {
            record,
            policy: self.policy,
            fields: self.fields,
            use_remote_address: self.use_remote_address,
        }
    }

    /// Learns what the log has from a record that is yet to be played.
    pub fn preview(&mut self, record: &Record) {
        if !self.gaps.is_empty() {
            let exchange = self.exchange(record);
            exchange.with_reader(|reader| self.gaps.learn_from(&exchange, reader, 0));
        }
    }

    pub fn play(&mut self, record: Record) {
        if record.time < self.now {
            self.out_of_order += 1;
        }
        self.advance_to(record.time.max(self.now));
        self.learn_of_addresses(&record);
        let end = self.now + record.duration.unwrap_or_default().min(MAX_DURATION);
        let id = self.requests as RequestId;
        let exchange = self.exchange(&record);
        let decision = exchange.with_reader(|reader| self.decide(id, &exchange, reader, end));
        self.requests += 1;
        if matches!(decision, Decision::Refuse(_)) {
            return;
        }
        if self.settles_late {
            self.in_flight.insert((end, id), record);
        } else {
            self.limiter.on_end(id, &NoMetadata);
        }
    }

    fn decide(
        &mut self,
        id: RequestId,
        exchange: &Exchange,
        reader: &Reader,
        end: UnixTime,
    ) -> Decision {
        self.gaps.learn_from(exchange, reader, self.requests);
        let (decision, log_entry) =
            self.limiter
                .on_observed_request(id, reader, &mut |index, found| {
                    let is_replayed = self.gaps.is_replayed(index);
                    if is_replayed && let Match::Applies(applies) = found {
                        let limit = &self.policy.limits[index];
                        self.clients.add(
                            index,
                            limit,
                            applies,
                            exchange.units(limit, applies.cost),
                            self.now,
                            end,
                        );
                    }
                    is_replayed
                });
        let refused_by = log_entry
            .filter(|entry| entry.kind != LogKind::Delayed)
            .map(|entry| entry.limit());
        self.timeline.add(self.now, refused_by);
        if refused_by.is_some() {
            self.count_refusals(reader);
        }
        decision
    }

    /// Several limits may refuse one request, and only their metrics show which did.
    fn count_refusals(&mut self, reader: &Reader) {
        for (index, found) in self.policy.matches(reader) {
            let refusals = self.refusals_by(index);
            if refusals > self.refusals[index]
                && let Match::Applies(applies) = found
            {
                for key in &applies.keys {
                    self.clients.refuse(index, key, self.policy, self.now);
                }
            }
            self.refusals[index] = refusals;
        }
    }

    fn metric(&self, limit: usize, metric: LimitMetric) -> u64 {
        self.host.metrics.get(Metric::Limit(limit, metric))
    }

    fn refusals_by(&self, limit: usize) -> u64 {
        self.metric(limit, LimitMetric::Refused) + self.metric(limit, LimitMetric::ShadowRefused)
    }

    /// Both of the host's clocks read the log's time.
    fn set_clock(&mut self, time: UnixTime) {
        self.now = time;
        self.host.clock.set(Instant::from_micros(time.as_micros()));
    }

    /// Ends the requests that are over by then, and keeps the slots of the others alive.
    fn advance_to(&mut self, time: UnixTime) {
        while let Some(&(end, id)) = self.in_flight.keys().next() {
            let next = end.min(self.renew_slots_at).max(self.now);
            if next > time {
                break;
            }
            self.set_clock(next);
            if next < end {
                self.renew_slots_at = next + SLOT_RENEWAL;
                self.limiter.on_tick();
            } else if let Some(record) = self.in_flight.remove(&(end, id)) {
                let exchange = self.exchange(&record);
                self.limiter
                    .on_response(id, &|name| exchange.response_header(name));
                self.limiter.on_end(id, &exchange);
            }
        }
        self.set_clock(time);
    }

    fn learn_of_addresses(&mut self, record: &Record) {
        let has = |column| record.get(column).is_some();
        let is_direct = !has(fields::FORWARDED_FOR) && !has(fields::CLIENT);
        self.has_guessed_addresses |=
            !has(fields::SOURCE) && !has(fields::PEER) && !has(fields::CLIENT);
        self.took_peers_for_clients |= has(fields::PEER) && is_direct;
    }

    pub fn report(
        self,
        log: String,
        left_out: LeftOut,
        has_whole_seconds: bool,
        top: usize,
    ) -> Report {
        let mut limits = Vec::new();
        let mut not_replayed = Vec::new();
        for (index, limit) in self.policy.limits.iter().enumerate() {
            if self.gaps.is_replayed(index) {
                limits.push(self.limit_report(index, limit));
            } else {
                not_replayed.push(NotReplayed {
                    name: limit.name.clone(),
                    lacks: self.gaps.lacks(self.policy, index),
                });
            }
        }
        Report {
            log,
            requests: self.requests,
            refused: self.timeline.refused(),
            first: show_time(self.timeline.first),
            last: show_time(self.now),
            limits,
            not_replayed,
            most_refused: self.clients.most_refused(self.policy, top),
            notes: [self.notes(has_whole_seconds), left_out.notes()].concat(),
            left_out,
            timeline: self.timeline.report(self.policy),
        }
    }

    fn limit_report(&self, index: usize, limit: &Limit) -> LimitReport {
        let summary = self.clients.summary(index, limit);
        LimitReport {
            name: limit.name.clone(),
            shadow: limit.is_shadow,
            allowed: self.metric(index, LimitMetric::Allowed),
            refused: self.refusals_by(index),
            delayed: self.metric(index, LimitMetric::Delayed),
            missing_key: self.metric(index, LimitMetric::MissingKey),
            clients: summary.clients,
            refused_clients: summary.refused_clients,
            rate_for_99: summary.rate_for_99,
            rate_for_99_9: summary.rate_for_99_9,
            demand: summary.demand,
        }
    }

    fn notes(&self, has_whole_seconds: bool) -> Vec<String> {
        let mut notes = self.gaps.notes(self.policy);
        if self.out_of_order > 0 {
            notes.push(format!(
                "{} lines were too far out of order, and were played late. \
                 Raise --reorder, or sort the log.",
                self.out_of_order
            ));
        }
        if has_whole_seconds {
            notes.push(
                "The log's times are whole seconds, so each second's requests were played at once."
                    .into(),
            );
        }
        let most_live = self.host.counters.most_live();
        if most_live as u64 > self.policy.max_keys {
            notes.push(format!(
                "At least {most_live} counters were live at once. The replay kept them all, \
                 but a proxy may forget some. Raise max_keys."
            ));
        }
        let source = self
            .policy
            .attributes
            .client_ip
            .as_ref()
            .map(|client_ip| &client_ip.source);
        let has_hops = matches!(source, Some(IpSource::TrustedHops(1..)));
        if has_hops && self.has_guessed_addresses && !self.use_remote_address {
            let note = "X-Forwarded-For was taken to have no entry that Envoy appended. \
                        If it has, add --use-remote-address.";
            notes.push(note.into());
        }
        let has_proxies = has_hops || matches!(source, Some(IpSource::TrustedProxies { .. }));
        if has_proxies && self.took_peers_for_clients {
            let note = "Lines without X-Forwarded-For were counted by the server's peer, \
                        which may be your load balancer.";
            notes.push(note.into());
        }
        notes
    }
}
