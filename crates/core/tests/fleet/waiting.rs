//! Who waits for a store that answers, and for how long.

use std::iter::repeat_n;

use super::*;
use dripgate_core::fleet::{MAX_WAITERS, MAX_WAITERS_PER_KEY};

const DENY: &str = "on_store_failure: deny, limits: {name: a, key: header.k, rate: 100/day}";
const AMPLE: &str =
    "on_store_failure: deny, limits: {name: a, key: header.k, rate: 1e6/365d, ban: 1h}";

#[test]
fn a_lone_request_waits_for_no_other() {
    let mut scene = Scene::new(DENY);
    let start = scene.now();
    assert_eq!(
        (scene.exchange("a", 200), scene.now().since(start)),
        (200, Duration::MILLISECOND)
    );
}

#[test]
fn requests_that_arrive_together_share_a_call() {
    let mut scene = Scene::new(DENY);
    assert_eq!((scene.burst(0..200), scene.store.batches), ([200, 0, 0], 1));
}

#[test]
fn a_refusal_is_remembered_for_a_second() {
    let mut scene = Scene::new(DENY);
    assert_eq!(scene.passes(101, "a"), 100);
    let batches = scene.store.batches;
    assert_eq!((scene.passes(500, "a"), scene.store.batches), (0, batches));
    scene.wait_ms(1_000);
    assert_eq!(
        (scene.passes(500, "a"), scene.store.batches),
        (0, batches + 1)
    );
}

#[test]
fn a_busy_key_is_leased_and_what_is_unspent_goes_back() {
    let mut scene = Scene::new(
        "on_store_failure: deny, limits: {name: a, rate: 1e6/365d, algorithm: fixed_window}",
    );
    assert_eq!(
        (scene.passes(100, "a"), scene.spent()),
        (100, 100),
        "requests that come one at a time are not"
    );
    assert!((0..500).all(|_| scene.burst(0..2) == [2, 0, 0]));
    assert!(scene.store.batches < 120 && scene.spent() > 1_100);
    scene.wait_ms(200);
    assert_eq!(scene.spent(), 1_100);
}

#[test]
fn a_busy_worker_is_not_taken_for_a_slow_store() {
    for turn_ms in [7, 20, 150, 700] {
        let mut scene = Scene::new(DENY);
        scene.turn_length = Duration::from_millis(turn_ms);
        assert_eq!(
            scene.burst(repeat_n(0, 1_000).chain(1..5_000)),
            [5_099, 900, 0],
            "{turn_ms}"
        );
        assert_eq!(scene.host.metrics.get(Metric::StoreHealthy), 1);
    }
}

#[test]
fn turns_that_are_short_but_full_of_requests_are_not_the_stores_time_either() {
    let mut scene = Scene::new(AMPLE);
    scene.turn_length = Duration::from_millis(6);
    scene.link = Link::Up { round_trip_ms: 70 };
    for _ in 0..50 {
        for key in 0..40 {
            scene.arrive(&key.to_string());
        }
        scene.turn();
    }
    assert!(scene.statuses.contains(&Some(200)) && !scene.statuses.contains(&Some(503)));
}

#[test]
fn refunds_to_a_long_log_are_merged_and_sent_a_few_at_a_time() {
    let mut scene = Scene::new(
        "on_store_failure: deny, limits: {name: a, rate: 1000/day, algorithm: sliding_log, count_status: 401}",
    );
    for together in [1, 200] {
        let first = scene.statuses.len() as RequestId;
        for _ in 0..200 / together {
            assert_eq!(scene.burst(0..together), [together, 0, 0]);
        }
        let batches = scene.store.batches;
        for id in first..first + 200 {
            scene.finish(id, 200);
        }
        scene.wait_ms(100);
        assert_eq!(
            (scene.spent(), scene.store.batches - batches),
            (0, if together == 1 { 13 } else { 1 })
        );
    }
}

#[test]
fn a_busy_worker_still_gives_up_on_a_silent_store() {
    let mut scene = Scene::new(DENY);
    (scene.turn_length, scene.link) = (Duration::from_millis(20), Link::LosesReplies);
    let first_turn = scene.turns;
    assert_eq!(
        (scene.exchange("a", 200), scene.turns - first_turn),
        (503, 32)
    );
}

#[test]
fn an_idle_worker_gives_up_on_a_silent_store_after_the_timeout() {
    let mut scene = Scene::new(DENY);
    scene.link = Link::LosesReplies;
    let start = scene.now();
    assert_eq!(
        (scene.exchange("a", 200), scene.now().since(start)),
        (503, Duration::from_millis(100))
    );
    assert_eq!(
        (scene.exchange("b", 200), scene.now().since(start)),
        (503, Duration::from_millis(100))
    );
}

#[test]
fn time_behind_the_workers_own_backlog_is_not_the_stores() {
    for keys in [1, 20_000] {
        let mut scene = Scene::new(AMPLE);
        scene.link = Link::Up { round_trip_ms: 40 };
        let requests = keys.max(MAX_WAITERS_PER_KEY);
        assert_eq!(
            scene.burst((0..requests).map(|number| number % keys)),
            [requests, 0, 0],
            "{keys}"
        );
    }
}

#[test]
fn past_a_keys_bound_the_newest_are_shed_and_other_keys_are_not() {
    let mut scene = Scene::new(AMPLE);
    assert_eq!(
        scene.burst(repeat_n(0, MAX_WAITERS_PER_KEY + 5).chain([1])),
        [MAX_WAITERS_PER_KEY + 1, 5, 0]
    );
    assert_eq!(
        scene.statuses[MAX_WAITERS_PER_KEY - 1..][..2],
        [Some(200), Some(429)]
    );
    assert_eq!(
        (
            scene.host.metrics.get(Metric::StoreShed),
            scene.is_anyone_banned()
        ),
        (5, false)
    );
}

#[test]
fn a_limit_without_a_key_has_only_the_workers_bound_and_a_shed_request_keeps_no_local_charge() {
    let mut scene = Scene::new(&format!(
        "on_store_failure: deny,
         limits: [{{name: a, rate: 1e6/365d}}, {{name: b, rate: {}/365d, algorithm: fixed_window, scope: local}}]",
        MAX_WAITERS + 1
    ));
    assert_eq!(scene.burst(0..MAX_WAITERS + 5), [MAX_WAITERS, 5, 0]);
    assert_eq!(scene.passes(2, "a"), 1);
}
