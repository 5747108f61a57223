//! Writes that outlive their config.

use std::collections::BTreeMap;

use dripgate_core::algorithm::Counter;
use dripgate_core::host::{Clock, Metric};
use dripgate_core::store::{Answer, Failure, Request};
use dripgate_core::time::StoreTime;

use super::*;

/// This is one worker, and a store that answers at once unless it is down.
struct Scene {
    vm: MemoryVm,
    filter: Filter,
    is_store_up: bool,
    counters: BTreeMap<String, Counter>,
    batches: usize,
}

fn fleet_filter(fields: &str, vm: &MemoryVm) -> Filter {
    Filter::new(
        &format!("{{namespace: test, store: {{cluster: store}}, {fields}}}"),
        vm.vm(),
    )
}

impl Scene {
    /// The worker has seen the store, and now knows that it is down.
    fn in_an_outage(fields: &str) -> Self {
        let vm = new_vm();
        let mut scene = Self {
            filter: fleet_filter(fields, &vm),
            vm,
            is_store_up: true,
            counters: BTreeMap::new(),
            batches: 0,
        };
        scene.wait_ms(100);
        scene.is_store_up = false;
        scene.wait_ms(1_100);
        assert_eq!(scene.vm.metrics.get(Metric::StoreHealthy), 0);
        scene
    }

    fn push(&mut self, fields: &str) {
        let next = fleet_filter(fields, &self.vm);
        std::mem::replace(&mut self.filter, next).worker.close();
    }

    fn store_time(&self) -> StoreTime {
        StoreTime::from_micros(self.vm.clock.now().unix.as_micros())
    }

    fn spent(&self) -> u64 {
        let now = self.store_time().for_counter();
        self.counters
            .values()
            .map(|counter| counter.spent(now))
            .sum()
    }

    fn wait_ms(&mut self, ms: u64) {
        for _ in 0..ms {
            self.answer_calls();
            self.vm.clock.advance(Duration::MILLISECOND);
            if self.filter.worker.wake_at() <= self.vm.clock.monotonic() {
                self.filter.worker.on_tick();
            }
        }
    }

    fn answer_calls(&mut self) {
        let at = self.store_time();
        let limiter = &mut self.filter.worker.limiter;
        while let Some((call, request)) = limiter.poll_call() {
            let mut results = Vec::new();
            match request {
                Request::Batch(batch) if self.is_store_up => {
                    self.batches += 1;
                    for change in &batch.changes {
                        let before = self.counters.get(&change.key).cloned();
                        for (rule, step) in &change.steps {
                            let counter = self
                                .counters
                                .entry(change.key.clone())
                                .or_insert(Counter::new(rule, at.for_counter()));
                            counter.apply(*step, rule, batch.holder, at.for_counter());
                        }
                        results.push(Ok(Answer::Applied {
                            at,
                            node: 1,
                            before,
                        }));
                    }
                }
                Request::Batch(batch) => results.resize_with(batch.changes.len(), not_sent),
                _ if self.is_store_up => results.push(Ok(Answer::Members {
                    at,
                    count: 4,
                    is_full: false,
                })),
                _ => results.push(not_sent()),
            }
            limiter.on_reply(call, results);
        }
    }
}

fn not_sent() -> Result<Answer, Failure> {
    Err(Failure::NoReply {
        was_sent: false,
        cause: "test",
    })
}

fn limit(name: &str) -> String {
    format!(
        "on_store_failure: allow, limits: {{name: {name}, key: header.k, rate: 9/day, algorithm: fixed_window}}"
    )
}

/// The limit `old` has admitted a request for each of 5,000 keys in an outage, and is then renamed.
fn renamed_in_an_outage() -> Scene {
    let mut scene = Scene::in_an_outage(&limit("old"));
    assert!((0..5_000).all(|key| scene.filter.send("/", &key.to_string()).is_some()));
    scene.push(&limit("new"));
    scene.filter.send("/", "a");
    scene.wait_ms(2_000);
    scene
}

#[test]
fn writes_that_no_config_wants_cost_next_to_nothing_and_are_given_up() {
    let mut scene = renamed_in_an_outage();
    let (copied, (_, stored)) = (
        scene.vm.shared_data.bytes_copied(),
        scene.vm.shared_data.size(),
    );
    scene.wait_ms(60_000);
    assert!(
        scene.vm.shared_data.bytes_copied() - copied < 60 * 1_000,
        "{}",
        scene.vm.shared_data.bytes_copied() - copied
    );
    scene.wait_ms(600_000);
    assert!(
        stored > 5_000 * 88 && scene.vm.shared_data.size().1 < 1_000,
        "{stored} {:?}",
        scene.vm.shared_data.size()
    );
}

#[test]
fn they_arrive_if_the_limit_comes_back() {
    let mut scene = renamed_in_an_outage();
    scene.push(&limit("old"));
    scene.is_store_up = true;
    scene.wait_ms(3_000);
    assert_eq!(scene.spent(), 5_000);
}

#[test]
fn what_was_admitted_in_one_window_is_not_counted_in_the_next() {
    let limit =
        "on_store_failure: allow, limits: {name: a, rate: 9/minute, algorithm: fixed_window}";
    let mut scene = Scene::in_an_outage(limit);
    assert_eq!(scene.filter.passes(9, "/"), 9);
    scene.push(limit);
    scene.wait_ms(60_000);
    scene.is_store_up = true;
    scene.wait_ms(40_000);
    assert_eq!((scene.batches, scene.spent()), (1, 0));
}
