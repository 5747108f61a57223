//! Scenarios for a worker and a store that are joined in memory, on a fake clock.

mod fallback;
mod outages;
mod waiting;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dripgate_config::Config;
use dripgate_core::algorithm::Counter;
use dripgate_core::host::Metric;
use dripgate_core::limiter::{Decision, Limiter, RequestId};
use dripgate_core::memory::MemoryHost;
use dripgate_core::policy::Policy;
use dripgate_core::request::{NoMetadata, Reader, Request as HttpRequest};
use dripgate_core::response;
use dripgate_core::store::{Answer, Batch, CallId, Failure, Request};
use dripgate_core::time::{Duration, Instant, StoreTime, UnixTime};

/// The store's clock and the wall clock both read this much more than the monotonic one.
const EPOCH: Duration = Duration::from_days(20_000);

type Results = Vec<Result<Answer, Failure>>;

/// This says what becomes of the calls that leave from now on.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// They are carried out at once, and answered after this many milliseconds.
    Up { round_trip_ms: u64 },
    /// They are carried out, and the host gives up on their replies after five seconds.
    LosesReplies,
    /// The host knows at once that they cannot be made.
    Down,
}

const UP: Link = Link::Up { round_trip_ms: 1 };

#[derive(Default)]
struct Store {
    counters: BTreeMap<String, Counter>,
    batches: usize,
}

impl Store {
    fn apply(&mut self, batch: &Batch, at: StoreTime) -> Results {
        self.batches += 1;
        let mut results = Vec::new();
        for change in &batch.changes {
            let before = self.counters.get(&change.key).cloned();
            let mut counter = before
                .clone()
                .unwrap_or_else(|| Counter::new(&change.steps[0].0, at.for_counter()));
            for (rule, step) in &change.steps {
                counter.apply(*step, rule, batch.holder, at.for_counter());
            }
            self.counters.insert(change.key.clone(), counter);
            results.push(Ok(Answer::Applied {
                at,
                node: 1,
                before,
            }));
        }
        results
    }
}

/// This is one worker of a fleet of four proxies.
struct Scene {
    host: MemoryHost,
    policy: Arc<Policy>,
    limiter: Limiter,
    store: Store,
    link: Link,
    /// Each turn of the worker's event loop takes this long. A reply needs six of them.
    turn_length: Duration,
    turns: u64,
    /// Each has the time and the turn from which it is delivered.
    replies: VecDeque<(Instant, u64, CallId, Results)>,
    /// Under each request's id, this has its status once it has one.
    statuses: Vec<Option<u16>>,
}

fn policy(fields: &str) -> Arc<Policy> {
    let yaml = format!("{{namespace: test, store: {{cluster: store}}, {fields}}}");
    let config = Config::from_value(serde_saphyr::from_str(&yaml).unwrap()).unwrap();
    Arc::new(config.into_policy().unwrap())
}

impl Scene {
    fn new(fields: &str) -> Self {
        let (host, policy) = (MemoryHost::new(1), policy(fields));
        host.clock.set_unix(UnixTime::ORIGIN + EPOCH);
        let mut scene = Self {
            limiter: Limiter::new(policy.clone(), host.host_for(&policy)),
            host,
            policy,
            store: Store::default(),
            link: UP,
            turn_length: Duration::MILLISECOND,
            turns: 0,
            replies: VecDeque::new(),
            statuses: Vec::new(),
        };
        scene.wait_ms(100);
        scene
    }

    /// The new limiter takes over what the old one had yet to send.
    fn push(&mut self, fields: &str) {
        self.policy = policy(fields);
        self.replies.clear();
        let next = Limiter::new(self.policy.clone(), self.host.host_for(&self.policy));
        for write in std::mem::replace(&mut self.limiter, next).close() {
            self.limiter.adopt(write);
        }
    }

    /// Takes the link down, and waits until the worker knows.
    fn lose_store(&mut self) {
        self.link = Link::Down;
        self.wait_ms(1_100);
        assert_eq!(self.host.metrics.get(Metric::StoreHealthy), 0);
    }

    fn regain_store(&mut self) {
        self.link = UP;
        self.wait_ms(300);
        assert_eq!(self.host.metrics.get(Metric::StoreHealthy), 1);
    }

    fn now(&self) -> Instant {
        self.host.clock.monotonic()
    }

    fn store_time(&self) -> StoreTime {
        StoreTime::ORIGIN + EPOCH + self.now().since(Instant::ORIGIN)
    }

    /// Returns the units that the store has as spent, in all its counters.
    fn spent(&self) -> u64 {
        self.store
            .counters
            .values()
            .map(|counter| counter.spent(self.store_time().for_counter()))
            .sum()
    }

    fn is_anyone_banned(&self) -> bool {
        self.store
            .counters
            .values()
            .any(|counter| counter.ban_left(self.store_time().for_counter()).is_some())
    }

    /// A request with this value in the header `k` arrives, in the turn that is under way.
    fn arrive(&mut self, key: &str) -> RequestId {
        let (id, policy) = (self.statuses.len() as RequestId, self.policy.clone());
        self.statuses.push(None);
        let headers = [(&b"k"[..], key.as_bytes())];
        let reader = Reader::new(
            &policy.attributes,
            HttpRequest {
                headers: &headers,
                metadata: &NoMetadata,
            },
        );
        let (decision, _) = self.limiter.on_request(id, &reader);
        self.note(id, &decision);
        id
    }

    fn note(&mut self, id: RequestId, decision: &Decision) {
        self.statuses[id as usize] = match decision {
            Decision::Pass | Decision::Release => Some(200),
            Decision::Refuse(refusal) => Some(response::refusal(&self.policy, refusal).status),
            Decision::Answer(reply) => Some(reply.status),
            Decision::Wait => self.statuses[id as usize],
        };
    }

    /// Waits for the request's answer, and leaves it in flight if it is admitted.
    fn answer(&mut self, id: RequestId) -> u16 {
        for _ in 0..10_000 {
            match self.statuses[id as usize] {
                Some(status) => return status,
                None => self.turn(),
            }
        }
        panic!("request {id} got no answer");
    }

    /// The upstream answers with this status, which is also the value of every other header.
    fn finish(&mut self, id: RequestId, status: u16) {
        self.limiter
            .on_response(id, &|_| Some(status.to_string().into()));
        self.limiter.on_end(id, &NoMetadata);
    }

    /// Makes a whole exchange, in which the upstream would answer with `status`. Returns what the client gets.
    fn exchange(&mut self, key: &str, status: u16) -> u16 {
        let id = self.arrive(key);
        let decided = self.answer(id);
        self.finish(id, status);
        if decided == 200 { status } else { decided }
    }

    fn passes(&mut self, times: usize, key: &str) -> usize {
        (0..times)
            .filter(|_| self.exchange(key, 200) == 200)
            .count()
    }

    /// Requests for all these keys arrive at once. Returns how many got 200, 429 and 503.
    fn burst(&mut self, keys: impl Iterator<Item = usize>) -> [usize; 3] {
        let ids: Vec<RequestId> = keys.map(|key| self.arrive(&key.to_string())).collect();
        let statuses: Vec<u16> = ids.into_iter().map(|id| self.answer(id)).collect();
        [200, 429, 503].map(|wanted| statuses.iter().filter(|status| **status == wanted).count())
    }

    fn wait_ms(&mut self, ms: u64) {
        let end = self.now() + Duration::from_millis(ms);
        while self.now() < end {
            self.turn();
        }
    }

    /// In one turn of the event loop, calls leave, time passes, replies arrive, and perhaps there is a tick.
    fn turn(&mut self) {
        self.send_calls();
        self.turns += 1;
        self.host.clock.advance(self.turn_length);
        let (now, turns) = (self.now(), self.turns);
        while let Some(at) = self
            .replies
            .iter()
            .position(|(time, turn, ..)| *time <= now && *turn <= turns)
        {
            let (_, _, call, results) = self.replies.remove(at).unwrap();
            self.limiter.on_reply(call, results);
        }
        if self.limiter.wake_at() <= now {
            self.limiter.on_tick();
        }
        while let Some((id, decision, _)) = self.limiter.poll_decision() {
            self.note(id, &decision);
        }
    }

    fn send_calls(&mut self) {
        let now = self.now();
        let at = self.store_time();
        while let Some((call, request)) = self.limiter.poll_call() {
            let count = if let Request::Batch(batch) = request {
                batch.changes.len()
            } else {
                1
            };
            let fail = |was_sent| {
                (0..count)
                    .map(|_| {
                        Err(Failure::NoReply {
                            was_sent,
                            cause: "test",
                        })
                    })
                    .collect()
            };
            let results = match request {
                _ if self.link == Link::Down => fail(false),
                Request::Batch(batch) => self.store.apply(batch, at),
                _ => vec![Ok(Answer::Members {
                    at,
                    count: 4,
                    is_full: false,
                })],
            };
            let (delay_ms, results) = match self.link {
                Link::Up { round_trip_ms } => (round_trip_ms, results),
                Link::LosesReplies => (5_000, fail(true)),
                Link::Down => (0, results),
            };
            let turns = if self.turn_length > Duration::MILLISECOND {
                6
            } else {
                1
            };
            self.replies.push_back((
                now + Duration::from_millis(delay_ms),
                self.turns + turns,
                call,
                results,
            ));
        }
    }
}
