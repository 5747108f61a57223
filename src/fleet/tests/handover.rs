//! Writes that outlive their config.

use super::*;

fn limit(name: &str) -> String {
    format!("on_store_failure: allow, limits: {{name: {name}, key: header.k, rate: 9/day, algorithm: fixed_window}}")
}

/// The limit `old` has admitted a request for each of 5,000 keys in an outage, and is then renamed.
fn renamed_in_an_outage() -> Scene {
    let mut scene = Scene::new(&limit("old"));
    scene.lose_store();
    assert!((0..5_000).all(|key| scene.exchange(&key.to_string(), 200) == 200));
    scene.push(&limit("new"));
    scene.exchange("a", 200);
    scene.wait_ms(2_000);
    scene
}

#[test]
fn writes_that_no_config_wants_cost_next_to_nothing_and_are_given_up() {
    let mut scene = renamed_in_an_outage();
    let (copied, (_, stored)) = (scene.host.bytes_copied(), scene.host.size());
    scene.wait_ms(60_000);
    assert!(scene.host.bytes_copied() - copied < 60 * 1_000, "{}", scene.host.bytes_copied() - copied);
    scene.turn_us = 1_000 * MILLISECOND_US;
    scene.wait_ms(600_000);
    assert!(stored > 5_000 * 88 && scene.host.size().1 < 1_000, "{stored} {:?}", scene.host.size());
}

#[test]
fn they_arrive_if_the_limit_comes_back() {
    let mut scene = renamed_in_an_outage();
    scene.push(&limit("old"));
    scene.link = UP;
    scene.wait_ms(3_000);
    assert_eq!(scene.spent(), 5_000);
}

#[test]
fn what_was_admitted_in_one_window_is_not_counted_in_the_next() {
    let limit = "on_store_failure: allow, limits: {name: a, rate: 9/minute, algorithm: fixed_window}";
    let mut scene = Scene::new(limit);
    scene.lose_store();
    assert_eq!(scene.passes(9, "a"), 9);
    scene.push(limit);
    scene.wait_ms(60_000);
    scene.link = UP;
    scene.wait_ms(40_000);
    assert_eq!((scene.store.batches, scene.spent()), (1, 0));
}
