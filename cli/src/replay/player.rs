//! Feeds records to the filter's own limiter, on the log's clock.

use std::collections::BTreeMap;
use std::rc::Rc;

use dripgate::algorithm::{DAY_US, SLOT_RENEWAL_US};
use dripgate::claim::{self, Finding};
use dripgate::config::{Limit, Policy};
use dripgate::host::{LimitMetric, MemoryHost, Metric};
use dripgate::limiter::{Action, Limiter, Ruling, StreamId};
use dripgate::request::{IpSource, Reader};

use super::clients::Clients;
use super::gaps::Gaps;
use super::log::Record;
use super::log::fields::{self, Fields};
use super::report::{LeftOut, LimitReport, NotReplayed, Report, time};
use super::request::{property, response_header, units, with_reader};
use super::timeline::Timeline;

pub struct Player<'f> {
    policy: Rc<Policy>,
    fields: &'f Fields,
    use_remote_address: bool,
    host: Rc<MemoryHost>,
    limiter: Limiter,
    settles_late: bool,
    /// Requests whose end matters, by its time.
    in_flight: BTreeMap<(u64, StreamId), Record>,
    renew_at_us: u64,
    clients: Clients,
    /// For each limit, as of its last refusal.
    refusals: Vec<u64>,
    timeline: Timeline,
    requests: u64,
    out_of_order: u64,
    guessed_addresses: bool,
    took_peers_for_clients: bool,
    gaps: Gaps,
}

impl<'f> Player<'f> {
    pub fn new(mut policy: Policy, fields: &'f Fields, use_remote_address: bool) -> Self {
        // One limiter that sees every request is what a fleet limit amounts to.
        policy.limits.iter_mut().for_each(|limit| limit.on_store_failure = None);
        let (policy, host) = (Rc::new(policy), Rc::new(MemoryHost::new(0)));
        Self {
            gaps: Gaps::new(&policy),
            limiter: Limiter::new(policy.clone(), "replay", host.clone()),
            settles_late: policy.limits.iter().any(Limit::settles_late),
            clients: Clients::new(policy.limits.len()),
            refusals: vec![0; policy.limits.len()],
            policy,
            fields,
            use_remote_address,
            host,
            in_flight: BTreeMap::new(),
            renew_at_us: 0,
            timeline: Timeline::default(),
            requests: 0,
            out_of_order: 0,
            guessed_addresses: false,
            took_peers_for_clients: false,
        }
    }

    /// Learns what the log has from a record that is yet to be played.
    pub fn preview(&mut self, record: &Record) {
        if !self.gaps.is_empty() {
            with_reader(&self.policy, self.fields, record, self.use_remote_address, |reader| {
                self.gaps.note(&self.policy, self.fields, record, reader, 0);
            });
        }
    }

    pub fn play(&mut self, record: Record) {
        self.out_of_order += u64::from(record.time_us < self.host.monotonic_us.get());
        let now_us = record.time_us.max(self.host.monotonic_us.get());
        let end_us = now_us + record.duration_us.unwrap_or(0).min(DAY_US);
        self.advance_to(now_us);
        self.note_addresses(&record);
        let (id, policy, fields) = (self.requests as StreamId, self.policy.clone(), self.fields);
        let action = with_reader(&policy, fields, &record, self.use_remote_address, |reader| {
            self.gaps.note(&policy, fields, &record, reader, self.requests);
            let decision = self.limiter.on_watched_request(id, reader, &mut |at, finding| {
                let (limit, is_replayed) = (&policy.limits[at], self.gaps.is_replayed(at));
                if let (true, Finding::Applies(applies)) = (is_replayed, finding) {
                    self.clients.add(at, limit, applies, units(limit, applies.cost, fields, &record), now_us, end_us);
                }
                is_replayed
            });
            let refused_by = decision.note.filter(|note| note.ruling != Ruling::Delayed).map(|note| note.claim.limit);
            self.timeline.add(now_us, refused_by);
            if refused_by.is_some() {
                self.note_refusals(reader, now_us);
            }
            decision.action
        });
        self.requests += 1;
        match action {
            Action::Refuse(_) => {}
            _ if self.settles_late => drop(self.in_flight.insert((end_us, id), record)),
            _ => self.limiter.on_end(id, &|_| None),
        }
    }

    /// Several limits may refuse one request, and only their metrics show which did.
    fn note_refusals(&mut self, reader: &Reader, now_us: u64) {
        for (at, finding) in claim::findings(&self.policy, reader) {
            let refusals = refusals(&self.host, at);
            if let (true, Finding::Applies(applies)) =
                (std::mem::replace(&mut self.refusals[at], refusals) < refusals, finding)
            {
                applies.keys.iter().for_each(|key| self.clients.refuse(at, key, &self.policy, now_us));
            }
        }
    }

    /// Ends the requests that are over by then, and keeps the slots of the others alive.
    fn advance_to(&mut self, time_us: u64) {
        while let Some(&(end_us, id)) = self.in_flight.keys().next() {
            let next_us = end_us.min(self.renew_at_us).max(self.host.monotonic_us.get());
            if next_us > time_us {
                break;
            }
            self.host.monotonic_us.set(next_us);
            if next_us < end_us {
                self.renew_at_us = next_us + SLOT_RENEWAL_US;
                self.limiter.on_tick();
            } else if let Some(record) = self.in_flight.remove(&(end_us, id)) {
                self.limiter.on_response(id, &|name| response_header(self.fields, &record, name));
                let was_whole = || Some(b"via_upstream".into());
                self.limiter.on_end(id, &|path| {
                    if path == ["response", "code_details"] {
                        was_whole()
                    } else {
                        property(self.fields, &record, path)
                    }
                });
            }
        }
        self.host.monotonic_us.set(time_us);
    }

    fn note_addresses(&mut self, record: &Record) {
        self.guessed_addresses |=
            [fields::SOURCE, fields::PEER, fields::CLIENT].iter().all(|slot| record.get(*slot).is_none());
        self.took_peers_for_clients |= record.get(fields::PEER).is_some()
            && record.get(fields::FORWARDED_FOR).or(record.get(fields::CLIENT)).is_none();
    }

    pub fn report(self, log: String, left_out: LeftOut, has_whole_seconds: bool, top: usize) -> Report {
        let limit_report = |(at, limit): (usize, &Limit)| {
            let count = |metric| self.host.metric(Metric::Limit(at, metric));
            let (clients, refused_clients, [rate_for_99, rate_for_99_9]) = self.clients.summary(at, limit);
            LimitReport {
                name: limit.name.clone(),
                shadow: limit.shadow,
                allowed: count(LimitMetric::Allowed),
                refused: refusals(&self.host, at),
                delayed: count(LimitMetric::Delayed),
                missing_key: count(LimitMetric::MissingKey),
                clients,
                refused_clients,
                rate_for_99,
                rate_for_99_9,
                demand: self.clients.demand(at),
            }
        };
        let not_replayed = |(at, limit): (usize, &Limit)| NotReplayed {
            name: limit.name.clone(),
            lacks: self.gaps.lacks(&self.policy, at),
        };
        let (replayed, others): (Vec<_>, Vec<_>) =
            self.policy.limits.iter().enumerate().partition(|(at, _)| self.gaps.is_replayed(*at));
        Report {
            log,
            requests: self.requests,
            refused: self.timeline.refused(),
            first: time(self.timeline.first_us),
            last: time(self.host.monotonic_us.get()),
            limits: replayed.into_iter().map(limit_report).collect(),
            not_replayed: others.into_iter().map(not_replayed).collect(),
            most_refused: self.clients.most_refused(&self.policy, top),
            notes: self.notes(has_whole_seconds).into_iter().chain(left_out.notes()).collect(),
            left_out,
            timeline: self.timeline.report(&self.policy),
        }
    }

    fn notes(&self, has_whole_seconds: bool) -> Vec<String> {
        let mut notes = self.gaps.notes(&self.policy);
        let forgotten = self.host.metric(Metric::Forgotten);
        let source = self.policy.attributes.client_ip.as_ref().map(|client_ip| &client_ip.source);
        let has_hops = matches!(source, Some(IpSource::TrustedHops(1..)));
        let has_proxies = has_hops || matches!(source, Some(IpSource::TrustedProxies { .. }));
        let others = [
            (
                self.out_of_order > 0,
                format!(
                    "{} lines were too far out of order, and were played late. Raise --reorder, or sort the log.",
                    self.out_of_order
                ),
            ),
            (
                has_whole_seconds,
                "The log's times are whole seconds, so each second's requests were played at once.".into(),
            ),
            (forgotten > 0, format!("{forgotten} counters were forgotten for want of space. Raise max_keys.")),
            (
                has_hops && self.guessed_addresses && !self.use_remote_address,
                "X-Forwarded-For was taken to have no entry that Envoy appended. If it has, add --use-remote-address."
                    .into(),
            ),
            (
                has_proxies && self.took_peers_for_clients,
                "Lines without X-Forwarded-For were counted by the server's peer, which may be your load balancer."
                    .into(),
            ),
        ];
        notes.extend(others.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note));
        notes
    }
}

fn refusals(host: &MemoryHost, limit: usize) -> u64 {
    host.metric(Metric::Limit(limit, LimitMetric::Refused))
        + host.metric(Metric::Limit(limit, LimitMetric::ShadowRefused))
}
