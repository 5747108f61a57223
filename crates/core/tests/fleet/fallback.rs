//! What clients meet while the store is down, and afterwards.

use super::*;
use dripgate_core::fleet::MAX_COUNTERS_WITH_WRITES;

const ALGORITHMS: [&str; 4] = [
    "token_bucket",
    "fixed_window",
    "sliding_counter",
    "sliding_log",
];

fn outage(choice: &str, fields: &str) -> Scene {
    let mut scene = Scene::new(&format!(
        "on_store_failure: {choice}, limits: {{name: a, key: header.k, {fields}}}"
    ));
    scene.lose_store();
    scene
}

#[test]
fn passing_one_proxys_share_bans_nobody() {
    for algorithm in ALGORITHMS {
        let mut scene = outage(
            "share",
            &format!("rate: 40/hour, ban: 1d, algorithm: {algorithm}"),
        );
        assert_eq!(scene.passes(14, "a"), 10, "{algorithm}");
        scene.regain_store();
        assert_eq!(
            (scene.spent(), scene.passes(30, "a")),
            (10, 30),
            "{algorithm}"
        );
    }
}

#[test]
fn passing_the_whole_limit_on_one_proxy_bans_in_the_whole_fleet() {
    let mut scene = outage("local", "rate: 40/hour, ban: 1d");
    assert_eq!(scene.passes(41, "a"), 40);
    scene.regain_store();
    assert!(scene.is_anyone_banned());
}

#[test]
fn failed_logins_ban_only_when_they_use_up_the_whole_limit() {
    let mut scene = outage(
        "share",
        "rate: 8/15m, algorithm: sliding_log, count_status: 401, ban: 1h",
    );
    assert_eq!([(); 3].map(|()| scene.exchange("a", 401)), [401, 401, 429]);
    scene.regain_store();
    assert_eq!((scene.spent(), scene.is_anyone_banned()), (2, false));
}

#[test]
fn a_refund_returns_all_that_its_charge_took() {
    for algorithm in ALGORITHMS {
        for count in [1, 2, 5, 40] {
            let mut scene = outage(
                "share",
                &format!("rate: {count}/15m, count_status: 401, algorithm: {algorithm}"),
            );
            assert_eq!(scene.passes(50, "a"), 50, "{algorithm} {count}");
        }
    }
}

#[test]
fn a_charge_that_the_store_made_is_refunded_in_the_copy_too() {
    for algorithm in ALGORITHMS {
        let limit = format!("rate: 1/15m, count_status: 401, algorithm: {algorithm}");
        let mut scene = Scene::new(&format!(
            "on_store_failure: share, limits: {{name: a, key: header.k, {limit}}}"
        ));
        let slow = scene.arrive("a");
        assert_eq!(scene.answer(slow), 200);
        scene.lose_store();
        scene.finish(slow, 200);
        assert_eq!(scene.passes(3, "a"), 3, "{algorithm}");
    }
}

#[test]
fn a_refund_that_left_as_the_store_failed_is_made_in_the_copy_too() {
    let mut scene =
        Scene::new("on_store_failure: share, limits: {name: a, rate: 1/15m, count_status: 401}");
    assert_eq!(scene.exchange("a", 200), 200);
    scene.link = Link::Down;
    assert_eq!(scene.passes(3, "a"), 3);
}

#[test]
fn a_ban_that_ran_out_before_the_store_heard_of_it_does_not_begin_again() {
    let fields = "on_store_failure: local, limits: {name: a, key: header.k, rate: 1/s, ban: 20s}";
    let mut scene = Scene::new(fields);
    scene.lose_store();
    assert_eq!(scene.passes(2, "a"), 1);
    scene.push(fields);
    scene.exchange("b", 200);
    scene.wait_ms(21_000);
    scene.regain_store();
    assert_eq!(scene.passes(1, "a"), 1);
}

#[test]
fn a_slot_that_was_freed_as_the_store_failed_is_free_in_the_copy() {
    let mut scene =
        Scene::new("on_store_failure: share, limits: {name: a, max: 1, algorithm: concurrency}");
    assert_eq!(scene.exchange("a", 200), 200);
    scene.link = Link::Down;
    assert_eq!(scene.passes(3, "a"), 3);
}

#[test]
fn a_steady_client_within_its_limit_is_not_banned_for_what_an_outage_reports() {
    for choice in ["local", "allow"] {
        for algorithm in ALGORITHMS {
            let mut scene = outage(
                choice,
                &format!("rate: 10/10s, ban: 1h, algorithm: {algorithm}"),
            );
            for request in 0..60 {
                if request == 33 {
                    scene.link = UP;
                }
                assert_eq!(
                    scene.exchange("a", 200),
                    200,
                    "{choice} {algorithm} {request}"
                );
                scene.wait_ms(1_250);
            }
        }
    }
}

#[test]
fn a_local_limit_sheds_a_flood_that_the_store_denies_and_keeps_nothing_for_it() {
    let mut scene = Scene::new(
        "on_store_failure: deny, limits: [{name: a, rate: 9/day}, {name: door, rate: 3/day, scope: local}]",
    );
    scene.lose_store();
    assert_eq!(scene.burst(0..10), [0, 7, 3]);
    scene.wait_ms(1_000);
    scene.regain_store();
    assert_eq!(scene.passes(5, "a"), 3);
}

#[test]
fn a_flood_during_an_outage_drops_only_its_own_limits_counts() {
    let mut scene = Scene::new(
        "on_store_failure: allow, limits: [{name: flooded, key: header.k, rate: 9/day, unless: {header.k: customer}},
                                           {name: quiet, key: header.k, rate: 9/day, match: {header.k: customer}}]",
    );
    scene.lose_store();
    for key in 0..MAX_COUNTERS_WITH_WRITES + 7 {
        scene.exchange(&key.to_string(), 200);
    }
    assert_eq!(
        (
            scene.passes(2, "customer"),
            scene.host.metrics.get(Metric::StoreDropped)
        ),
        (2, 7)
    );
}
