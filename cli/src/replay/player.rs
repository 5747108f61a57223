//! Feeds records to the filter's own limiter, on the log's clock.

use std::collections::BTreeMap;
use std::rc::Rc;

use dripgate::algorithm::{Algorithm, DAY_US, SLOT_RENEWAL_US};
use dripgate::claim::{self, Finding};
use dripgate::config::{FinalCost, Limit, Policy};
use dripgate::host::{LimitMetric, MemoryHost, Metric};
use dripgate::limiter::{Action, Limiter, Ruling, StreamId};
use dripgate::request::{Attribute, ClientIp, Header, IpSource, Reader, Request};
use smallvec::SmallVec;

use super::clients::Clients;
use super::fields::{self, Fields, Record, Target};
use super::report::{LimitReport, Report, Unreadable, time};
use super::request::{final_cost, known_client, path_and_cookies, property, response_header, source_address, units};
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
    /// What the limits need and no line has had so far.
    unseen: Vec<Need>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Attribute(usize),
    Status,
    Duration,
    FinalCost(usize),
}

impl<'f> Player<'f> {
    pub fn new(mut policy: Policy, fields: &'f Fields, use_remote_address: bool) -> Self {
        // One limiter that sees every request is what a fleet limit amounts to.
        policy.limits.iter_mut().for_each(|limit| limit.on_store_failure = None);
        let (policy, host) = (Rc::new(policy), Rc::new(MemoryHost::new(0)));
        let of_limit = |(at, limit): (usize, &Limit)| {
            let needs = [
                (Need::Status, !limit.count_status.is_empty()),
                (Need::Duration, limit.algorithm == Algorithm::Concurrency),
                (Need::FinalCost(at), limit.final_cost.is_some()),
            ];
            needs.into_iter().filter(|(_, needed)| *needed).map(|(need, _)| need)
        };
        Self {
            unseen: (0..policy.attributes.list.len())
                .map(Need::Attribute)
                .chain(policy.limits.iter().enumerate().flat_map(of_limit))
                .collect(),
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

    pub fn play(&mut self, record: Record) {
        self.out_of_order += u64::from(record.time_us < self.host.monotonic_us.get());
        let now_us = record.time_us.max(self.host.monotonic_us.get());
        self.advance_to(now_us);
        self.requests += 1;
        let (id, policy, fields) = (self.requests as StreamId, self.policy.clone(), self.fields);
        let duration_ms =
            || record.number(fields::DURATION_MS).or(record.number(fields::DURATION_S).map(|seconds| seconds * 1e3));
        let end_us = now_us + ((self.settles_late.then(duration_ms).flatten().unwrap_or(0.0) * 1e3) as u64).min(DAY_US);

        let (path, cookies) = path_and_cookies(fields, &record);
        let mut headers: SmallVec<[Header; 8]> = SmallVec::new();
        let fixed = [
            (":method", record.get(fields::METHOD)),
            (":path", path.as_deref().or(record.get(fields::PATH))),
            ("x-forwarded-for", record.get(fields::FORWARDED_FOR)),
            ("cookie", cookies.as_deref()),
        ];
        headers.extend(fixed.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), value?))));
        headers.extend(fields.of(&record).filter_map(|(target, value)| {
            if let Target::Header(name) = target { Some((name.as_bytes(), value)) } else { None }
        }));
        let use_remote_address = self.use_remote_address;
        let properties = |path: &[&str]| match (path, &policy.attributes.client_ip) {
            (["source", "address"], Some(client_ip)) => source_address(&record, &client_ip.source, use_remote_address),
            _ => property(fields, &record, path),
        };
        let reader = Reader::new(&policy.attributes, Request { headers: &headers, properties: &properties });
        known_client(&policy, &record).into_iter().for_each(|address| reader.assume_address(address));
        self.note_what_is_there(&reader, &record);

        let decision = self.limiter.on_watched_request(id, &reader, &mut |at, applies| {
            let units = units(&policy.limits[at], applies.cost, fields, &record);
            self.clients.add(at, &policy.limits[at], applies, units, now_us, end_us);
        });
        let refused_by = decision.note.filter(|note| note.ruling != Ruling::Delayed).map(|note| note.claim.limit);
        self.timeline.add(now_us, refused_by);
        if refused_by.is_some() {
            self.note_refusals(&reader, now_us);
        }
        drop(reader);
        drop(headers);
        match decision.action {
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

    fn note_what_is_there(&mut self, reader: &Reader, record: &Record) {
        self.guessed_addresses |=
            [fields::SOURCE, fields::PEER, fields::CLIENT].iter().all(|slot| record.get(*slot).is_none());
        self.took_peers_for_clients |= record.get(fields::PEER).is_some()
            && record.get(fields::FORWARDED_FOR).or(record.get(fields::CLIENT)).is_none();
        self.unseen.retain(|need| match *need {
            Need::Attribute(id) if self.policy.attributes.list[id] == Attribute::Ip => reader.address().is_none(),
            Need::Attribute(id) => reader.texts(id).next().is_none(),
            Need::Status => record.get(fields::STATUS).is_none(),
            Need::Duration => record.get(fields::DURATION_MS).or(record.get(fields::DURATION_S)).is_none(),
            Need::FinalCost(at) => final_cost(&self.policy.limits[at], self.fields, record).is_none(),
        });
    }

    pub fn report(self, log: String, unreadable: Unreadable, has_whole_seconds: bool, top: usize) -> Report {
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
        Report {
            log,
            requests: self.requests,
            refused: self.timeline.refused(),
            first: time(self.timeline.first_us),
            last: time(self.host.monotonic_us.get()),
            limits: self.policy.limits.iter().enumerate().map(limit_report).collect(),
            most_refused: self.clients.most_refused(&self.policy, top),
            notes: self.notes(has_whole_seconds).into_iter().chain(unreadable.summary()).collect(),
            unreadable,
            timeline: self.timeline.report(&self.policy),
        }
    }

    fn notes(&self, has_whole_seconds: bool) -> Vec<String> {
        let lacking = |need: &Need| {
            let what = match *need {
                Need::Attribute(id) => self.policy.attributes.list[id].to_string(),
                Need::Status => "status".into(),
                Need::Duration => "duration".into(),
                Need::FinalCost(at) => match &self.policy.limits[at].final_cost {
                    Some(FinalCost::Header(name)) => format!("response.header.{name}"),
                    Some(FinalCost::Property(names)) => Attribute::Property(names.clone()).to_string(),
                    None => String::new(),
                },
            };
            format!(
                "The log lacks {what}, which the config needs, so it counted as missing. If a field has it, add --field {what}=FIELD."
            )
        };
        let mut notes: Vec<String> = self.unseen.iter().map(lacking).collect();
        notes.sort();
        notes.dedup();
        let forgotten = self.host.metric(Metric::Forgotten);
        let has_hops =
            matches!(self.policy.attributes.client_ip, Some(ClientIp { source: IpSource::TrustedHops(1..), .. }));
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
                has_hops && self.took_peers_for_clients,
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
