//! What the store has counted once replies have come late, or never.

use super::*;

const ALGORITHMS: [&str; 4] = [
    "token_bucket",
    "fixed_window",
    "sliding_counter",
    "sliding_log",
];
const LATE: Link = Link::Up { round_trip_ms: 150 };

fn scene(choice: &str, fields: &str) -> Scene {
    Scene::new(&format!(
        "on_store_failure: {choice}, limits: {{name: a, key: header.k, {fields}}}"
    ))
}

/// One request meets this link, and then the store is well for long enough to hear all that is pending.
fn spent_after(mut scene: Scene, link: Link, status: u16) -> (u16, u64) {
    scene.link = link;
    let id = scene.arrive("a");
    scene.turn();
    scene.link = UP;
    let decided = scene.answer(id);
    scene.finish(id, status);
    scene.wait_ms(7_000);
    (decided, scene.spent())
}

#[test]
fn a_request_that_was_refused_before_a_late_reply_is_refunded() {
    for algorithm in ALGORITHMS {
        let scene = scene("deny", &format!("rate: 9/day, algorithm: {algorithm}"));
        assert_eq!(spent_after(scene, LATE, 200), (503, 0), "{algorithm}");
    }
}

#[test]
fn a_request_that_fallback_admitted_is_counted_once_whatever_became_of_its_call() {
    for algorithm in ALGORITHMS {
        for choice in ["share", "local", "allow"] {
            for link in [LATE, Link::LosesReplies, Link::Down] {
                let scene = scene(choice, &format!("rate: 9/day, algorithm: {algorithm}"));
                assert_eq!(
                    spent_after(scene, link, 200),
                    (200, 1),
                    "{algorithm} {choice}"
                );
            }
        }
    }
}

#[test]
fn a_late_count_is_settled_in_full_after_a_late_reply() {
    let login = scene("share", "rate: 9/day, count_status: 401");
    assert_eq!(spent_after(login, LATE, 200), (200, 0));
    for reserve in [100, 500] {
        let budget = scene(
            "share",
            &format!("rate: 9000/365d, cost: {reserve}, final_cost: response.header.used"),
        );
        assert_eq!(spent_after(budget, LATE, 201), (200, 201));
    }
}

#[test]
fn a_charge_in_doubt_is_not_made_again_by_a_request_that_outlasts_its_call() {
    let mut scene = scene(
        "share",
        "rate: 9000/365d, cost: 100, final_cost: response.header.used",
    );
    scene.link = Link::LosesReplies;
    let id = scene.arrive("a");
    assert_eq!(scene.answer(id), 200);
    scene.link = UP;
    scene.wait_ms(20_000);
    scene.finish(id, 201);
    scene.wait_ms(1_000);
    assert_eq!(scene.spent(), 201);
}

#[test]
fn a_slot_that_a_late_reply_grants_is_given_back() {
    assert_eq!(
        spent_after(scene("deny", "max: 1, algorithm: concurrency"), LATE, 200),
        (503, 0)
    );
}

#[test]
fn a_turn_that_a_late_reply_grants_is_not_given_out_twice() {
    let mut scene = scene("deny", "rate: 1/s, algorithm: leaky_bucket, queue: 9");
    assert_eq!(scene.exchange("a", 200), 200);
    scene.link = LATE;
    assert_eq!(scene.exchange("a", 200), 503);
    scene.link = UP;
    scene.wait_ms(500);
    assert_eq!(scene.spent(), 2);
}

#[test]
fn one_slow_heartbeat_is_no_outage() {
    let mut scene = scene("deny", "rate: 9/day");
    scene.link = LATE;
    while scene.replies.is_empty() {
        scene.turn();
    }
    scene.link = UP;
    for _ in 0..400 {
        scene.turn();
        assert_eq!(scene.host.metrics.get(Metric::StoreHealthy), 1);
    }
}

#[test]
fn a_silent_store_is_sent_only_a_few_calls_and_is_found_again() {
    let mut scene = scene("deny", "rate: 9/day");
    scene.link = Link::LosesReplies;
    for key in 0..20_000 {
        scene.arrive(&key.to_string());
        scene.turn();
        assert!(scene.replies.len() < 100, "{}", scene.replies.len());
    }
    scene.link = UP;
    scene.wait_ms(3_000);
    assert_eq!(scene.exchange("new", 200), 200);
}
