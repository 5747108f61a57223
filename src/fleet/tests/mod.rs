//! Scenarios for a worker and a store that are joined in memory, on a fake clock.

mod fallback;
mod handover;
mod outages;
mod waiting;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::CallId;
use crate::algorithm::{Counter, DAY_US, MILLISECOND_US};
use crate::config::{Config, Policy};
use crate::host::{MemoryHost, Metric};
use crate::limiter::{Action, Decision, Limiter, StreamId};
use crate::reply;
use crate::request::{Reader, Request as HttpRequest};
use crate::store::{Answer, Batch, Failure, Request};

/// The store's clock and the wall clock both read this much more than the monotonic one.
const EPOCH_US: u64 = 20_000 * DAY_US;

type Results = Vec<Result<Answer, Failure>>;

/// What becomes of the calls that leave from now on.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// They are carried out at once, and answered after this many milliseconds.
    Up { round_trip_ms: u64 },
    /// They are carried out, and Envoy gives up on their replies after five seconds.
    LosesReplies,
    /// Envoy knows at once that they cannot be made.
    Down,
}

const UP: Link = Link::Up { round_trip_ms: 1 };

#[derive(Default)]
struct Store {
    counters: BTreeMap<String, Counter>,
    batches: usize,
}

impl Store {
    fn apply(&mut self, batch: &Batch, store_us: u64) -> Results {
        self.batches += 1;
        let mut results = Vec::new();
        for change in &batch.changes {
            let before = self.counters.get(&change.key).cloned();
            let mut counter = before.clone().unwrap_or_else(|| Counter::new(&change.steps[0].0, store_us));
            for (rule, step) in &change.steps {
                counter.apply(*step, rule, batch.holder, store_us);
            }
            self.counters.insert(change.key.clone(), counter);
            results.push(Ok(Answer::Applied { store_us, node: 1, before }));
        }
        results
    }
}

/// One worker of a fleet of four proxies.
struct Scene {
    host: Rc<MemoryHost>,
    policy: Rc<Policy>,
    limiter: Limiter,
    store: Store,
    link: Link,
    /// How long each turn of the worker's event loop takes. A reply needs six of them.
    turn_us: u64,
    turns: u64,
    /// Each with the monotonic time and the turn from which it is delivered.
    replies: VecDeque<(u64, u64, CallId, Results)>,
    /// By each request's id, its status once it has one.
    statuses: Vec<Option<u16>>,
}

fn policy(fields: &str) -> Rc<Policy> {
    let yaml = format!("{{namespace: test, store: {{cluster: store}}, {fields}}}");
    let Config::Filter(policy) = Config::from_value(serde_saphyr::from_str(&yaml).unwrap()).unwrap() else { panic!() };
    Rc::new(*policy)
}

impl Scene {
    fn new(fields: &str) -> Self {
        let (host, policy) = (Rc::new(MemoryHost::new(1)), policy(fields));
        host.wall_offset_us.set(EPOCH_US.cast_signed());
        let mut scene = Self {
            limiter: Limiter::new(policy.clone(), "", host.clone()),
            host,
            policy,
            store: Store::default(),
            link: UP,
            turn_us: MILLISECOND_US,
            turns: 0,
            replies: VecDeque::new(),
            statuses: Vec::new(),
        };
        scene.wait_ms(100);
        scene
    }

    fn push(&mut self, fields: &str) {
        self.policy = policy(fields);
        self.replies.clear();
        let next = Limiter::new(self.policy.clone(), "", self.host.clone());
        std::mem::replace(&mut self.limiter, next).close();
    }

    /// Takes the link down, and waits until the worker knows.
    fn lose_store(&mut self) {
        self.link = Link::Down;
        self.wait_ms(1_100);
        assert_eq!(self.host.metric(Metric::StoreHealthy), 0);
    }

    fn regain_store(&mut self) {
        self.link = UP;
        self.wait_ms(300);
        assert_eq!(self.host.metric(Metric::StoreHealthy), 1);
    }

    fn now_us(&self) -> u64 {
        self.host.monotonic_us.get()
    }

    /// The units that the store has as spent, in all its counters.
    fn spent(&self) -> u64 {
        self.store.counters.values().map(|counter| counter.spent(EPOCH_US + self.now_us())).sum()
    }

    fn is_anyone_banned(&self) -> bool {
        self.store.counters.values().any(|counter| counter.ban_left_us(EPOCH_US + self.now_us()) > 0)
    }

    /// A request with this value in the header `k` arrives, in the turn that is under way.
    fn arrive(&mut self, key: &str) -> StreamId {
        let (id, policy) = (self.statuses.len() as StreamId, self.policy.clone());
        self.statuses.push(None);
        let headers = [(&b"k"[..], key.as_bytes())];
        let reader = Reader::new(&policy.attributes, HttpRequest { headers: &headers, properties: &|_| None });
        let decision = self.limiter.on_request(id, &reader);
        self.note(id, &decision);
        id
    }

    fn note(&mut self, id: StreamId, decision: &Decision) {
        self.statuses[id as usize] = match &decision.action {
            Action::Pass | Action::Release => Some(200),
            Action::Refuse(refusal) => Some(reply::refusal(&self.policy, refusal).status),
            Action::Wait => self.statuses[id as usize],
        };
    }

    /// Waits for the request's answer, and leaves it in flight if it is admitted.
    fn answer(&mut self, id: StreamId) -> u16 {
        for _ in 0..10_000 {
            match self.statuses[id as usize] {
                Some(status) => return status,
                None => self.turn(),
            }
        }
        panic!("request {id} got no answer");
    }

    /// The upstream answers with this status, which is also the value of every other header.
    fn finish(&mut self, id: StreamId, status: u16) {
        self.limiter.on_response(id, &|_| Some(status.to_string().into()));
        self.limiter.on_end(id, &|_| Some("via_upstream".into()));
    }

    /// A whole exchange, in which the upstream would answer with `status`. Returns what the client gets.
    fn exchange(&mut self, key: &str, status: u16) -> u16 {
        let id = self.arrive(key);
        let decided = self.answer(id);
        self.finish(id, status);
        if decided == 200 { status } else { decided }
    }

    fn passes(&mut self, times: usize, key: &str) -> usize {
        (0..times).filter(|_| self.exchange(key, 200) == 200).count()
    }

    /// Requests for all these keys arrive at once. Returns how many got 200, 429 and 503.
    fn burst(&mut self, keys: impl Iterator<Item = usize>) -> [usize; 3] {
        let ids: Vec<StreamId> = keys.map(|key| self.arrive(&key.to_string())).collect();
        let statuses: Vec<u16> = ids.into_iter().map(|id| self.answer(id)).collect();
        [200, 429, 503].map(|wanted| statuses.iter().filter(|status| **status == wanted).count())
    }

    fn wait_ms(&mut self, ms: u64) {
        let end_us = self.now_us() + ms * MILLISECOND_US;
        while self.now_us() < end_us {
            self.turn();
        }
    }

    /// One turn of the event loop: calls leave, time passes, replies arrive, and perhaps there is a tick.
    fn turn(&mut self) {
        self.send_calls();
        self.turns += 1;
        self.host.monotonic_us.update(|us| us + self.turn_us);
        let (now_us, turns) = (self.now_us(), self.turns);
        while let Some(at) = self.replies.iter().position(|(at_us, turn, ..)| *at_us <= now_us && *turn <= turns) {
            let (_, _, call, results) = self.replies.remove(at).unwrap();
            self.limiter.on_reply(call, results);
        }
        if self.limiter.wake_at_us() <= now_us {
            self.limiter.on_tick();
        }
        while let Some((id, decision)) = self.limiter.poll_decision() {
            self.note(id, &decision);
        }
    }

    fn send_calls(&mut self) {
        let now_us = self.now_us();
        let store_us = EPOCH_US + now_us;
        while let Some((call, request)) = self.limiter.poll_call() {
            let count = if let Request::Batch(batch) = request { batch.changes.len() } else { 1 };
            let fail = |was_sent| (0..count).map(|_| Err(Failure::NoReply { was_sent, cause: "test" })).collect();
            let results = match request {
                _ if self.link == Link::Down => fail(false),
                Request::Batch(batch) => self.store.apply(batch, store_us),
                _ => vec![Ok(Answer::Members { store_us, count: 4, is_full: false })],
            };
            let (delay_ms, results) = match self.link {
                Link::Up { round_trip_ms } => (round_trip_ms, results),
                Link::LosesReplies => (5_000, fail(true)),
                Link::Down => (0, results),
            };
            let turns = if self.turn_us > MILLISECOND_US { 6 } else { 1 };
            self.replies.push_back((now_us + delay_ms * MILLISECOND_US, self.turns + turns, call, results));
        }
    }
}
