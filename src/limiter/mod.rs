//! One worker's limiter. Events go in through `on_*`; decisions, calls and the next time to wake
//! come out through `poll_*`. It is the one owner of paused requests.

mod admission;
mod decision;
mod local;
mod settlement;
mod stream;
mod warnings;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::algorithm::SECOND_US;
use crate::claim::Finding;
use crate::config::Policy;
use crate::fleet::{CallId, Fleet};
use crate::host::{Host, LimitMetric};
use crate::request::{Properties, Reader};
use crate::sharing::Sharing;
use crate::store::{self, Answer, Failure};
use crate::table::{Now, Table};
pub use decision::{Action, Decision, Note, Quota, Quotas, Reason, Refusal, Ruling};
use local::Local;
use settlement::DeferredRefund;
use stream::Stream;

/// How often a worker sweeps the table, renews its slots and looks for writes that others have left.
const UPKEEP_US: u64 = SECOND_US;
/// Requests that one worker holds for their turn. Past it, a queue counts as full.
pub const MAX_HELD: usize = 100_000;

pub type StreamId = u32;
/// Reads a header or a trailer of the response.
pub type ResponseHeaders<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// Is shown what each limit makes of a request, by the limit's place, and says whether that limit is to be heeded.
pub type Watch<'a> = &'a mut dyn FnMut(usize, &Finding) -> bool;

pub struct Limiter {
    policy: Rc<Policy>,
    table: Table,
    sharing: Option<Sharing>,
    local: Local,
    fleet: Option<Fleet>,
    streams: HashMap<StreamId, Stream>,
    /// Admitted requests that wait for their turn, by monotonic time.
    held: BTreeSet<(u64, StreamId)>,
    decisions: VecDeque<(StreamId, Decision)>,
    refunds: VecDeque<DeferredRefund>,
    /// The fallbacks of which this worker knows that the proxy has warned.
    warned: HashSet<(usize, LimitMetric)>,
    /// The latest reading, which upkeep keeps under a second old. Each costs a call out of the VM.
    now: Now,
    upkeep_at_us: u64,
}

impl Limiter {
    /// `default_namespace` stands in where the policy names none.
    pub fn new(policy: Rc<Policy>, default_namespace: &str, host: Rc<dyn Host>) -> Self {
        // Exact in a Lua double, and never 0.
        let holder = host.random() >> 16 | 1;
        let table = Table::new(host, &policy, default_namespace);
        let now = table.now();
        Self {
            fleet: Fleet::new(&policy, holder, &table, now),
            sharing: Sharing::new(&policy, now),
            local: Local::new(holder),
            policy,
            table,
            streams: HashMap::default(),
            held: BTreeSet::new(),
            decisions: VecDeque::new(),
            refunds: VecDeque::new(),
            warned: HashSet::default(),
            now,
            upkeep_at_us: now.monotonic_us + UPKEEP_US,
        }
    }

    /// After [`Action::Wait`], the answer comes from [`Self::poll_decision`].
    pub fn on_request(&mut self, id: StreamId, reader: &Reader) -> Decision {
        self.on_watched_request(id, reader, &mut |_, _| true)
    }

    /// The same, with a say in which limits apply.
    pub fn on_watched_request(&mut self, id: StreamId, reader: &Reader, watch: Watch) -> Decision {
        if let Some(sharing) = &mut self.sharing {
            sharing.on_request(reader.request.properties, &self.policy, &mut self.table);
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.note_request();
        }
        let mut stream = self.open(reader, watch);
        let decision = self.advance(id, &mut stream);
        if !stream.charges.is_empty() && !matches!(decision.action, Action::Refuse(_)) {
            self.streams.insert(id, stream);
        }
        decision
    }

    /// Returns what the response's quota headers should say.
    pub fn on_response(&mut self, id: StreamId, headers: ResponseHeaders) -> Option<Quotas> {
        let stream = self.streams.get_mut(&id).filter(|stream| stream.is_admitted())?;
        let settles = stream.note_response(&self.policy, headers);
        let quotas = stream.quotas(&self.policy, self.now);
        if settles {
            self.change(id, |_| ());
        }
        quotas
    }

    pub fn on_trailers(&mut self, id: StreamId, trailers: ResponseHeaders) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.note_trailers(&self.policy, trailers);
        }
    }

    /// The stream is over, whether it was answered or aborted.
    pub fn on_end(&mut self, id: StreamId, properties: Properties) {
        let Some(mut stream) = self.streams.remove(&id) else {
            return;
        };
        if let Some(turn_us) = stream.turn_us {
            self.held.remove(&(turn_us, id));
        }
        if !stream.is_settled() {
            stream.note_end(&self.policy, properties);
            self.go_on(id, stream);
        }
    }

    /// Every call from [`Self::poll_call`] must get one reply, even if that is a failure.
    pub fn on_reply(&mut self, call: CallId, results: Vec<Result<Answer, Failure>>) {
        self.now = self.table.now();
        if let Some(fleet) = &mut self.fleet {
            fleet.on_reply(call, results, &mut self.table, self.now);
        }
        self.take_outcomes();
    }

    pub fn on_tick(&mut self) {
        self.now = self.table.now();
        if self.now.monotonic_us >= self.upkeep_at_us {
            self.upkeep_at_us = self.now.monotonic_us + UPKEEP_US;
            self.table.sweep();
            if let Some(sharing) = &mut self.sharing {
                sharing.on_upkeep(&self.policy, &mut self.table, self.now);
            }
            self.local.renew_slots(&self.table, self.now);
            self.fleet.iter_mut().for_each(|fleet| fleet.adopt(&self.table, self.now));
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.on_tick(&mut self.table, self.now);
        }
        self.refund_until(self.now.monotonic_us);
        self.take_outcomes();
    }

    /// The next answer for a request that waits, or a note for one that has gone ahead.
    pub fn poll_decision(&mut self) -> Option<(StreamId, Decision)> {
        while let Some((id, decision)) = self.decisions.pop_front() {
            if self.streams.get(&id).is_some_and(|stream| !stream.has_ended()) {
                return Some((id, decision));
            }
        }
        let (_, id) = self.turn_has_come().then(|| self.held.pop_first())??;
        Some((id, Decision { action: Action::Release, note: None }))
    }

    pub fn poll_call(&mut self) -> Option<(CallId, &store::Request)> {
        let fleet = self.fleet.as_mut().filter(|fleet| fleet.wants_call(self.now))?;
        self.now = self.table.now();
        fleet.poll_call(&self.table, self.now)
    }

    /// Whether a `poll_*` would have something now.
    pub fn is_due(&self) -> bool {
        !self.decisions.is_empty()
            || self.turn_has_come()
            || self.fleet.as_ref().is_some_and(|fleet| fleet.wants_call(self.now))
    }

    /// The monotonic time at which [`Self::on_tick`] is next needed.
    pub fn wake_at_us(&self) -> u64 {
        let turn_us = self.held.first().map_or(u64::MAX, |(turn_us, _)| *turn_us);
        let refund_us = self.refunds.front().map_or(u64::MAX, |refund| refund.at_us);
        self.upkeep_at_us.min(turn_us).min(refund_us).min(self.fleet.as_ref().map_or(u64::MAX, Fleet::wake_at_us))
    }

    /// The config has been replaced, and its last stream has ended.
    pub fn close(&mut self) {
        self.refund_until(u64::MAX);
        if let Some(sharing) = self.sharing.take() {
            sharing.close(&self.table, self.table.now());
        }
        if let Some(fleet) = self.fleet.take() {
            fleet.close(&self.table, self.table.now());
        }
    }

    fn turn_has_come(&self) -> bool {
        self.held.first().is_some_and(|(turn_us, _)| *turn_us <= self.now.monotonic_us)
    }

    fn take_outcomes(&mut self) {
        while let Some((ticket, outcome)) = self.fleet.as_mut().and_then(Fleet::poll_outcome) {
            let now = self.now;
            self.change(ticket.stream, |stream| {
                stream.deadline = stream.deadline.max(Some(ticket.deadline));
                stream.charges[ticket.charge].decide(outcome, now);
            });
        }
    }

    /// Changes a stream, and takes it as far as it can then go.
    fn change(&mut self, id: StreamId, change: impl FnOnce(&mut Stream)) {
        if let Some(mut stream) = self.streams.remove(&id) {
            change(&mut stream);
            self.go_on(id, stream);
        }
    }

    fn go_on(&mut self, id: StreamId, mut stream: Stream) {
        let decision = self.advance(id, &mut stream);
        if !stream.has_ended() && (decision.note.is_some() || !matches!(decision.action, Action::Wait)) {
            self.decisions.push_back((id, decision));
        }
        // A stream that ends while the store has its claims stays until they are settled.
        if !(stream.has_ended() && stream.is_settled()) {
            self.streams.insert(id, stream);
        }
    }
}

#[cfg(test)]
mod tests;
