//! `SEEDS=100..200 cargo test --test simulation` runs other seeds, or one again.

use dripgate_tests::simulation::{Weather, counted_at_distance, run, weather};

#[test]
fn a_fleet_keeps_its_bounds_under_faults_and_converges_after_them() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        // Few proxies make busy counters, and so large leases and batches.
        for proxies in [100, 3] {
            run(seed, proxies, weather(seed)).unwrap();
        }
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let [first, again, other] = [7, 7, 8].map(|seed| run(seed, 10, weather(seed)).unwrap());
    assert!(first == again && first != other);
}

#[test]
fn the_checks_catch_a_write_that_is_made_twice() {
    let broken = run(
        0,
        100,
        Weather {
            doubled: 300,
            ..weather(0)
        },
    )
    .unwrap_err();
    assert!(broken.contains("the store counts"), "{broken}");
}

#[test]
fn the_checks_catch_settlements_that_are_lost() {
    let broken = run(
        0,
        100,
        Weather {
            loses_settlements: true,
            ..weather(0)
        },
    )
    .unwrap_err();
    assert!(broken.contains("for late, outside"), "{broken}");
}

#[test]
fn a_store_that_takes_most_of_the_timeout_still_counts_every_request() {
    for distance_us in [10_000, 28_000, 45_000] {
        let (counted, requests) = counted_at_distance(distance_us);
        assert_eq!(counted, requests, "{distance_us}");
    }
}
