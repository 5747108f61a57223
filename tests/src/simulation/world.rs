//! A fleet of the product's own limiters, a network and a store, in virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::time::{MILLISECOND_US, SECOND_US};
use dripgate::{CallError, MemoryVm, read_call};
use dripgate_core::host::Metric;
use dripgate_core::limiter::Decision;
use dripgate_core::policy::Policy;
use dripgate_core::store::{CALL_GRACE, CallId};
use dripgate_core::time::{Duration, Instant, UnixTime};
use dripgate_redis::{Encoder, Expected};

use super::events::{Event, Exchange, Weather, WorkerEvent};
use super::store::{self, Change, CounterCommand, Store};

/// The store's clock at the start: 01:00 UTC on 1 January 2027.
pub const START_US: u64 = 1_798_765_200 * SECOND_US;
pub const TIMEOUT_US: u64 = 100 * MILLISECOND_US;
/// How late a tick may be.
pub const TICK_US: u64 = 4 * MILLISECOND_US;
pub const WORKERS: usize = 2;
/// How many turns of a worker's event loop a call takes, each way.
const TURNS_EACH_WAY: u64 = 3;

struct Worker {
    filter: dripgate::Worker,
    /// The calls in flight, by the world's own number for each.
    calls: BTreeMap<u64, Call>,
    tick_us: u64,
    /// Until when it lags, and how long its turns are meanwhile.
    lag: (u64, u64),
}

struct Call {
    id: CallId,
    expected: Expected,
    body: Vec<u8>,
}

struct Proxy {
    vm: MemoryVm,
    /// The store's time at which its monotonic clock read 0.
    booted_us: u64,
    life: u64,
    cut: (u64, bool),
    workers: [Worker; WORKERS],
}

pub struct World {
    pub rng: fastrand::Rng,
    pub now_us: u64,
    pub store: Store,
    pub exchanges: Vec<Exchange>,
    pub commands: u64,
    /// By limit, the units in the calls that left and got no reply.
    pub units_in_doubt: BTreeMap<String, u64>,
    /// Each config push's worker and time.
    pub pushes: Vec<(usize, u64)>,
    encoder: Encoder,
    policy: Arc<Policy>,
    proxies: Vec<Proxy>,
    weather: Weather,
    events: BTreeMap<(u64, u64), Event>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, proxies: usize, config: &str) -> Self {
        let policy = crate::policy(config);
        let mut world = Self {
            rng: fastrand::Rng::with_seed(seed),
            now_us: START_US,
            store: Store::default(),
            exchanges: Vec::new(),
            commands: 0,
            units_in_doubt: BTreeMap::new(),
            pushes: Vec::new(),
            encoder: Encoder::new(policy.store_namespace(), policy.digest_key),
            policy: Arc::new(policy),
            proxies: Vec::new(),
            weather: Weather::default(),
            events: BTreeMap::new(),
            serial: 0,
        };
        world.proxies = (0..proxies).map(|_| world.boot()).collect();
        for worker in 0..proxies * WORKERS {
            world.drive(worker);
        }
        world
    }

    /// Each proxy's wall clock is up to five seconds off.
    fn boot(&mut self) -> Proxy {
        let vm = MemoryVm::new(self.rng.u64(..));
        let booted_us = self.now_us - self.rng.u64(..1_000 * SECOND_US);
        let skew_us = self.rng.i64(-5_000_000..5_000_000);
        vm.clock.set(Instant::from_micros(self.now_us - booted_us));
        vm.clock.set_unix(UnixTime::from_micros(
            self.now_us.saturating_add_signed(skew_us),
        ));
        let workers = [(); WORKERS].map(|()| Worker {
            filter: dripgate::Worker::new(self.policy.clone(), "", vm.vm()),
            calls: BTreeMap::new(),
            tick_us: u64::MAX,
            lag: (0, 0),
        });
        Proxy {
            vm,
            booted_us,
            life: self.rng.u64(..),
            cut: (0, false),
            workers,
        }
    }

    pub fn any_proxy(&mut self) -> usize {
        self.rng.usize(..self.proxies.len())
    }

    pub fn any_worker(&mut self) -> usize {
        self.rng.usize(..self.proxies.len() * WORKERS)
    }

    pub fn at(&mut self, time_us: u64, event: Event) {
        self.serial += 1;
        self.events.insert((time_us, self.serial), event);
    }

    fn later(&mut self, worker: usize, delay_us: u64, event: WorkerEvent) {
        self.at(
            self.now_us + delay_us,
            Event::Worker {
                worker,
                life: self.proxies[worker / WORKERS].life,
                event,
            },
        );
    }

    pub fn run_until(&mut self, end_us: u64) {
        while let Some(next) = self
            .events
            .first_entry()
            .filter(|next| next.key().0 <= end_us)
        {
            let event;
            ((self.now_us, _), event) = next.remove_entry();
            match event {
                Event::Request(exchange) => self.request(exchange),
                Event::Partition {
                    proxy,
                    duration_us,
                    silent,
                } => self.proxies[proxy].cut = (self.now_us + duration_us, silent),
                Event::Crash { proxy } => self.crash(proxy),
                Event::Push { worker } => self.push(worker),
                Event::Lag {
                    worker,
                    duration_us,
                    turn_us,
                } => self.worker(worker).lag = (self.now_us + duration_us, turn_us),
                Event::Weather(weather) => {
                    self.weather = weather;
                    self.store.loses_settlements = weather.loses_settlements;
                }
                Event::ScriptsFlushed => self.store.has_script = false,
                Event::Worker {
                    worker,
                    life,
                    event,
                } if self.proxies[worker / WORKERS].life == life => self.handle(worker, event),
                Event::Worker { .. } => {}
                Event::Arrival {
                    worker,
                    life,
                    call,
                    body,
                } => self.execute(worker, life, call, &body),
            }
        }
        self.now_us = end_us;
    }

    fn worker(&mut self, worker: usize) -> &mut Worker {
        let proxy = &mut self.proxies[worker / WORKERS];
        proxy
            .vm
            .clock
            .set(Instant::from_micros(self.now_us - proxy.booted_us));
        &mut proxy.workers[worker % WORKERS]
    }

    /// How long a turn of the worker's event loop takes now, if that is worth counting.
    fn turn_us(&self, worker: usize) -> u64 {
        let (until_us, turn_us) = self.proxies[worker / WORKERS].workers[worker % WORKERS].lag;
        if self.now_us < until_us { turn_us } else { 0 }
    }

    /// How many requests the proxies that are running have decided without the store.
    pub fn fallbacks(&self) -> u64 {
        self.proxies
            .iter()
            .map(|proxy| proxy.vm.metrics.get(Metric::StoreFallback))
            .sum()
    }

    fn crash(&mut self, proxy: usize) {
        for exchange in self
            .exchanges
            .iter_mut()
            .filter(|exchange| exchange.worker / WORKERS == proxy)
        {
            exchange.crashed = true;
            exchange.ended_us.get_or_insert(self.now_us);
        }
        self.proxies[proxy] = self.boot();
        for worker in proxy * WORKERS..(proxy + 1) * WORKERS {
            self.drive(worker);
        }
    }

    fn push(&mut self, worker: usize) {
        let is_busy = self
            .exchanges
            .iter()
            .any(|exchange| exchange.worker == worker && exchange.ended_us.is_none());
        if is_busy || !self.worker(worker).calls.is_empty() {
            return self.at(self.now_us + 50 * MILLISECOND_US, Event::Push { worker });
        }
        self.pushes.push((worker, self.now_us));
        let next = dripgate::Worker::new(
            self.policy.clone(),
            "",
            self.proxies[worker / WORKERS].vm.vm(),
        );
        std::mem::replace(&mut self.worker(worker).filter, next).close();
        self.drive(worker);
    }

    fn request(&mut self, exchange: Exchange) {
        let (id, worker) = (self.exchanges.len(), exchange.worker);
        let (path, key) = (format!("/{}", exchange.limit), exchange.key.to_string());
        self.exchanges.push(Exchange {
            arrived_us: self.now_us,
            ..exchange
        });
        let headers = [(&b":path"[..], path.as_bytes()), (b"k", key.as_bytes())];
        let (decision, _) =
            self.worker(worker)
                .filter
                .on_request(id as u32, &headers, false, &|_| None);
        self.answer(id, &decision);
        self.drive(worker);
    }

    fn answer(&mut self, id: usize, decision: &Decision) {
        if matches!(decision, Decision::Wait) {
            return;
        }
        let exchange = &mut self.exchanges[id];
        assert!(
            exchange.answered_us.replace(self.now_us).is_none(),
            "answered twice"
        );
        exchange.admitted = !matches!(decision, Decision::Refuse(_));
        if let Decision::Refuse(refusal) = decision {
            exchange.retry_us = refusal.retry_after.map(Duration::as_micros);
        }
        let (worker, duration_us) = (
            exchange.worker,
            exchange.duration_us * u64::from(exchange.admitted),
        );
        self.later(worker, duration_us, WorkerEvent::End(id));
    }

    fn handle(&mut self, number: usize, event: WorkerEvent) {
        match event {
            WorkerEvent::Tick { for_us } if self.worker(number).tick_us == for_us => {
                self.worker(number).tick_us = u64::MAX;
                self.worker(number).filter.on_tick();
            }
            // Whichever comes first, the reply or its timeout.
            WorkerEvent::Reply(token, reply) => {
                let Some(call) = self.worker(number).calls.remove(&token) else {
                    return;
                };
                if reply == Err(CallError::TimedOut) {
                    self.note_doubt(&call.body);
                }
                let results = read_call(call.expected, reply.as_deref().map_err(|error| *error));
                self.worker(number)
                    .filter
                    .limiter
                    .on_reply(call.id, results);
            }
            WorkerEvent::End(id) => {
                self.exchanges[id].ended_us = Some(self.now_us);
                let Exchange {
                    status, final_cost, ..
                } = self.exchanges[id];
                let filter = &mut self.worker(number).filter;
                filter.limiter.on_response(id as u32, &|name| {
                    Some(
                        if name == ":status" {
                            status.into()
                        } else {
                            final_cost
                        }
                        .to_string()
                        .into(),
                    )
                });
                filter.on_end(id as u32, &|_| Some("via_upstream".into()));
            }
            _ => return,
        }
        self.drive(number);
    }

    /// Does for a worker what the plugin does.
    fn drive(&mut self, worker: usize) {
        self.worker(worker);
        while let Some((id, request)) = self.proxies[worker / WORKERS].workers[worker % WORKERS]
            .filter
            .limiter
            .poll_call()
        {
            let (token, commands) = (self.serial, self.encoder.encode(request));
            self.worker(worker).calls.insert(
                token,
                Call {
                    id,
                    expected: commands.expected,
                    body: commands.bytes.clone(),
                },
            );
            let Proxy {
                cut: (cut_until_us, silent),
                life,
                ..
            } = self.proxies[worker / WORKERS];
            if self.now_us < cut_until_us && !silent {
                self.later(
                    worker,
                    0,
                    WorkerEvent::Reply(token, Err(CallError::NotSent)),
                );
                continue;
            }
            self.later(
                worker,
                TIMEOUT_US + CALL_GRACE.as_micros(),
                WorkerEvent::Reply(token, Err(CallError::TimedOut)),
            );
            if self.now_us < cut_until_us || self.happens(self.weather.lost_calls) {
                continue;
            }
            for _ in 0..=u8::from(self.happens(self.weather.doubled)) {
                let arrival_us = self.now_us + self.latency_us(worker);
                self.at(
                    arrival_us,
                    Event::Arrival {
                        worker,
                        life,
                        call: token,
                        body: commands.bytes.clone(),
                    },
                );
            }
        }
        while let Some((id, decision, _)) = self.worker(worker).filter.limiter.poll_decision() {
            self.answer(id as usize, &decision);
        }
        let wake_us = self.worker(worker).filter.wake_at().as_micros()
            + self.proxies[worker / WORKERS].booted_us;
        if wake_us < self.worker(worker).tick_us {
            self.worker(worker).tick_us = wake_us;
            let delay_us = wake_us.saturating_sub(self.now_us)
                + self.rng.u64(..TICK_US)
                + self.turn_us(worker);
            self.later(worker, delay_us, WorkerEvent::Tick { for_us: wake_us });
        }
    }

    fn execute(&mut self, worker: usize, life: u64, call: u64, body: &[u8]) {
        let mut reply = Vec::new();
        for command in store::commands(body) {
            self.commands += 1;
            self.store.execute(&command, self.now_us, &mut reply);
        }
        if !self.happens(self.weather.lost_replies) {
            let arrival_us = self.now_us + self.latency_us(worker);
            self.at(
                arrival_us,
                Event::Worker {
                    worker,
                    life,
                    event: WorkerEvent::Reply(call, Ok(reply)),
                },
            );
        }
    }

    fn note_doubt(&mut self, body: &[u8]) {
        let commands = store::commands(body);
        let changes = commands
            .iter()
            .filter_map(|command| CounterCommand::read(command))
            .flat_map(|command| command.changes);
        for Change { key, steps } in changes {
            let units: u64 = steps.iter().map(|(_, step)| step.to_numbers()[1]).sum();
            *self
                .units_in_doubt
                .entry(key.split(':').nth(2).unwrap().into())
                .or_default() += units;
        }
    }

    fn happens(&mut self, thousandths: u32) -> bool {
        self.rng.u32(..1_000) < thousandths
    }

    fn latency_us(&mut self, worker: usize) -> u64 {
        let network_us = if self.happens(self.weather.slow) {
            self.rng.u64(..3 * TIMEOUT_US)
        } else {
            self.weather.distance_us + self.rng.u64(200..800)
        };
        network_us + TURNS_EACH_WAY * self.turn_us(worker)
    }
}
