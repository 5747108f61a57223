use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::sweep::STEPS_PER_ROUND;
use super::*;
use crate::algorithm::{Algorithm, DAY_US, Period, SECOND_US};
use crate::config::{Config, MAX_KEYS};
use crate::host::{Interrupted, MemoryHost};

fn daily(algorithm: Algorithm, count: u64) -> Rule {
    Rule::new(algorithm, count, Period::Every { us: DAY_US })
}

/// For three limits with one key, which make a group.
fn table_on(host: Rc<dyn Host>, namespace: &str, max_keys: u64) -> Table {
    let limits = ["a", "b", "c"].map(|name| serde_json::json!({"name": name, "rate": "1/s", "key": "header.k"}));
    table_for(host, namespace, max_keys, &limits)
}

fn table_for(host: Rc<dyn Host>, namespace: &str, max_keys: u64, limits: &[serde_json::Value]) -> Table {
    let config = Config::from_value(serde_json::json!({"max_keys": max_keys, "limits": limits}));
    let Ok(Config::Filter(policy)) = config else { panic!("{config:?}") };
    Table::new(host, &policy, namespace)
}

fn table(max_keys: u64) -> (Rc<MemoryHost>, Table) {
    let host = Rc::new(MemoryHost::new(7));
    host.wall_offset_us.set(20_000 * DAY_US.cast_signed());
    (host.clone(), table_on(host, "test", max_keys))
}

fn passes(table: &Table, rule: &Rule, key: u128) -> bool {
    table.update(table.id(1, key), rule, |counter, now_us| counter.take(1, rule, 1, now_us).is_admitted())
}

#[test]
fn no_counter_is_forgotten_up_to_max_keys() {
    for (max_keys, algorithm) in [
        (1, Algorithm::TokenBucket),
        (65, Algorithm::FixedWindow),
        (50_000, Algorithm::TokenBucket),
        (5_000, Algorithm::SlidingLog),
    ] {
        let ((host, table), rule) = (table(max_keys), daily(algorithm, 1));
        assert!((0..max_keys).all(|key| passes(&table, &rule, key.into())));
        assert!((0..max_keys).all(|key| !passes(&table, &rule, key.into())));
        assert_eq!(host.metric(Metric::Forgotten), 0);
    }
}

#[test]
fn the_chance_of_forgetting_one_is_below_1_in_100_000_even_in_full_groups() {
    for max_keys in [1_000, 1_000_000, MAX_KEYS] {
        let [region, _] = Region::both(max_keys);
        let mean = max_keys as f64 / region.pages as f64 / group::SEATS as f64;
        let too_many = (region.bounds.counters / group::SEATS + 1) as f64;
        // Chernoff's bound on a Poisson tail.
        let for_one_page = (too_many - mean + too_many * (mean / too_many).ln()).exp();
        assert!(for_one_page * (region.pages as f64) < 1e-5, "{max_keys}");
    }
}

#[test]
fn a_newcomers_counters_do_not_push_each_other_out_of_a_full_page() {
    let ((_, table), exhausted, roomy) = (table(2), daily(Algorithm::TokenBucket, 1), daily(Algorithm::TokenBucket, 2));
    assert!((1..=6).all(|key| passes(&table, &exhausted, key)));
    let take = |limit| table.update(table.id(limit, 0), &roomy, |counter, now_us| counter.take(1, &roomy, 1, now_us));
    let admitted = [(); 3].map(|()| (0..3).filter(|limit| take(*limit).is_admitted()).count());
    assert_eq!(admitted, [3, 3, 0]);
}

#[test]
fn a_ban_outlasts_a_newcomers_counters() {
    let ((_, table), rule) = (table(1), Rule { ban_us: DAY_US, ..daily(Algorithm::TokenBucket, 9) });
    table.apply(table.id(1, 1), &rule, 1, [Step::Ban { us: DAY_US }]);
    for limit in 0..3 {
        table.apply(table.id(limit, 0), &rule, 1, [Step::Take { units: 1 }]);
    }
    assert!(!passes(&table, &rule, 1));
}

#[test]
fn a_flood_of_keys_fills_three_times_max_keys_and_frees_nobody_who_is_exhausted() {
    let ((host, table), rule) = (table(1_000), daily(Algorithm::TokenBucket, 2));
    let banning = Rule { ban_us: DAY_US, bans_on_refusal: true, count: 1_000, capacity: 1_000, ..rule };
    table.apply(table.id(1, u128::MAX), &banning, 1, [Step::Ban { us: DAY_US }]);
    assert_eq!([(); 3].map(|()| passes(&table, &rule, 0)), [true, true, false]);
    assert!((1..=20_000).all(|key| passes(&table, &rule, key)));
    assert!(!passes(&table, &rule, 0) && !passes(&table, &banning, u128::MAX));
    assert!((20_002 - 3_000..20_002 - 2_900).contains(&host.metric(Metric::Forgotten)));
    assert!(host.size().1 < 3_000 * 29, "{:?}", host.size());
    assert_eq!([(); 2].map(|()| passes(&table, &rule, 20_000)), [true, false], "the newcomer is always stored");
}

#[test]
fn long_logs_keep_to_their_own_budget() {
    let ((host, table), log, bucket) =
        (table(64), daily(Algorithm::SlidingLog, 1_000), daily(Algorithm::TokenBucket, 1));
    assert!(passes(&table, &bucket, u128::MAX));
    for key in 0..12 {
        for _ in 0..900 {
            host.monotonic_us.update(|us| us + 333_333);
            assert!(passes(&table, &log, key));
        }
    }
    assert!(host.size().1 <= 64 * 512 + 200 && host.metric(Metric::Forgotten) > 0);
    assert!(!passes(&table, &bucket, u128::MAX));
}

#[test]
fn sweeps_free_expired_counters_even_those_of_a_larger_max_keys() {
    let ((host, large), rule) = (table(20_000), daily(Algorithm::TokenBucket, 1));
    (0..20_000).for_each(|key| assert!(passes(&large, &rule, key)));
    let (mut small, (names, bytes)) = (table_on(host.clone(), "test", 100), host.size());
    (0..STEPS_PER_ROUND).for_each(|_| small.sweep());
    assert_eq!(host.size(), (names, bytes));
    host.monotonic_us.set(DAY_US);
    (0..STEPS_PER_ROUND).for_each(|_| small.sweep());
    (0..100).for_each(|key| assert!(passes(&small, &rule, key)));
    assert!(host.size().0 == names && host.size().1 < bytes / 100);
}

#[test]
fn the_expired_counters_of_a_namespace_that_nobody_uses_are_swept_and_its_live_ones_kept() {
    let ((host, unused), rule) = (table(20_000), daily(Algorithm::TokenBucket, 1));
    let hourly = Rule { period: Period::Every { us: DAY_US / 24 }, ..rule };
    assert!((1..20_000).all(|key| passes(&unused, &hourly, key)) && passes(&unused, &rule, 0));
    let mut other = table_on(host.clone(), "other", 10);
    let mut sweep_from = |start_us: u64| {
        for second in 0..2 * STEPS_PER_ROUND {
            host.monotonic_us.set(start_us + second * SECOND_US);
            other.sweep();
        }
        host.size().1
    };
    assert!(sweep_from(0) > 400_000);
    let with_one_counter = sweep_from(DAY_US / 2);
    assert!(with_one_counter < 1_000 && !passes(&unused, &rule, 0));
    assert!(sweep_from(DAY_US) < with_one_counter - 40, "its last counter and its row have gone");
}

#[test]
fn a_limit_within_its_even_share_loses_nothing_to_the_floods_and_bans_of_others() {
    for (limits, algorithm) in [(2, Algorithm::TokenBucket), (30, Algorithm::FixedWindow), (3, Algorithm::SlidingLog)] {
        let (host, _) = table(1);
        let limit = |name| serde_json::json!({"name": name, "rate": "1/s", "key": "header.k"});
        let table = table_for(host.clone(), "fair", 6_000, &(0..limits).map(limit).collect::<Vec<_>>());
        // Its counters are the least spent, and the others' are exhausted or banned.
        let (quiet, flooded) = (daily(algorithm, 1_000), Rule { ban_us: DAY_US, ..daily(algorithm, 1) });
        let quiet_keys = 0..6_000 / limits as u128;
        assert!(quiet_keys.clone().all(|key| passes(&table, &quiet, key)));
        for key in 0..50_000 {
            let limit = (0..limits).filter(|limit| *limit != 1).nth(key % (limits - 1)).unwrap();
            let ban = Step::Ban { us: DAY_US * (key as u64 % 2) };
            table.apply(table.id(limit, key as u128), &flooded, 1, [Step::Take { units: 1 }, ban]);
        }
        let spent = |key| table.update(table.id(1, key), &quiet, |counter, now_us| counter.spent(now_us));
        assert!(host.metric(Metric::Forgotten) > 30_000);
        assert_eq!(quiet_keys.filter(|key| spent(*key) != 1).count(), 0, "{limits}");
    }
}

#[test]
fn a_counter_without_a_key_is_never_forgotten_and_takes_no_room_from_one_with_a_key() {
    let (host, _) = table(1);
    let mut limits: Vec<_> = (0..9).map(|name| serde_json::json!({"name": name, "rate": "1/s"})).collect();
    limits[1]["key"] = "header.k".into();
    let (table, rule) = (table_for(host, "keyless", 1, &limits), daily(Algorithm::TokenBucket, 1));
    let keyless_passes = || {
        let take = |limit| table.update(table.id(limit, 0), &rule, |counter, now_us| counter.take(1, &rule, 1, now_us));
        (2..9).filter(|limit| take(*limit).is_admitted()).count()
    };
    assert_eq!(keyless_passes(), 7);
    assert!((0..100).all(|key| passes(&table, &rule, key)));
    assert_eq!((keyless_passes(), (97..100).filter(|key| passes(&table, &rule, *key)).count()), (0, 0));
}

#[test]
fn namespaces_share_nothing() {
    let ((host, one), rule) = (table(10), daily(Algorithm::TokenBucket, 1));
    assert!(passes(&one, &rule, 0) && passes(&table_on(host.clone(), "other", 10), &rule, 0));
    assert!(!passes(&table_on(host, "test", 10), &rule, 0));
}

#[test]
fn windows_follow_the_wall_clock_forward_but_not_back_and_buckets_neither() {
    let ((host, mut table), window, bucket) =
        (table(10), daily(Algorithm::FixedWindow, 1), daily(Algorithm::TokenBucket, 1));
    assert!(passes(&table, &window, 0) && passes(&table, &bucket, 1));
    for (step_days, window_opens) in [(-3, false), (3, false), (1, true)] {
        host.wall_offset_us.update(|us| us + step_days * DAY_US.cast_signed());
        table.sweep();
        assert_eq!((passes(&table, &window, 0), passes(&table, &bucket, 1)), (window_opens, false));
    }
}

/// Format 1, as a release wrote it: three of five spent in a bucket, a window and a log.
#[test]
fn what_a_release_stored_still_opens() {
    let (host, _) = table(1);
    let stored = [
        (
            "dg9da9b8fb378dc000000",
            "016db0ab52383c81ca00000e01f1d6e7030005828c1580950305016366caecb9805101000c028480e6bf33828c15030005",
        ),
        ("dg9da9b8fb378dg000000", "010000000000000091a5fc899101251ea854d52f6333f500b8920e364347ee70"),
        (
            "dg9da9b8fb378dp000000",
            "0100000000000000c7cf3d0c60452eb7c98e12662dd6615500002c5a9b23060001000000000000000f45c6652a726d5d01000000000000000000000000000000",
        ),
        ("dg9da9b8fb378ds000000", "0161d98d5aeab381510100110405039188e4030001904d0001904d0001"),
    ];
    for (name, hex) in stored {
        let bytes: Vec<u8> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        assert!(host.set(name, &bytes, host.get(name).cas));
    }
    host.monotonic_us.set(SECOND_US);
    let table =
        table_for(host, "test", 1, &["a", "b", "c"].map(|name| serde_json::json!({"name": name, "rate": "1/s"})));
    for (key, algorithm) in
        [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog].into_iter().enumerate()
    {
        assert_eq!([(); 3].map(|()| passes(&table, &daily(algorithm, 5), key as u128)), [true, true, false]);
    }
}

#[test]
fn lengths_and_offsets_that_cannot_be_count_as_nothing() {
    let ((host, table), rule) = (table(1), daily(Algorithm::FixedWindow, 1));
    let host: Rc<dyn Host> = host;
    host.update(table.regions[0].page_name(table.name, 0).as_str(), |page| {
        *page = [&[1; 11][..], &[0xff; 9], &[1]].concat()
    });
    host.update(table.name.record(Record::Proxy).as_str(), |proxy| {
        proxy[24..32].copy_from_slice(&i64::MAX.to_le_bytes())
    });
    let table = table_on(host, "test", 1);
    assert_eq!([(); 2].map(|()| passes(&table, &rule, 0)), [true, false]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn interleaved_writers_admit_just_what_one_would(
        count in 1..5u64,
        max_keys in prop::sample::select(&[4u64, 100][..]),
        ours in prop::collection::vec(0..60u128, 1..200),
        theirs in prop::collection::vec(prop::option::of(0..60u128), 0..200),
    ) {
        let ((host, other), rule) = (table(max_keys), daily(Algorithm::TokenBucket, count));
        let tally = Rc::new(RefCell::new([(0, 0); 60]));
        let request = { let tally = tally.clone(); move |table: &Table, key: u128| {
            let passed = passes(table, &rule, key);
            let (sent, admitted) = &mut tally.borrow_mut()[key as usize];
            (*sent, *admitted) = (*sent + 1, *admitted + u64::from(passed));
        }};
        let (mut theirs, their_request, clock) = (theirs.into_iter(), request.clone(), host.clone());
        let interruption = RefCell::new(Box::new(move || {
            clock.monotonic_us.update(|us| us + 1);
            theirs.next().flatten().into_iter().for_each(|key| their_request(&other, key));
        }) as Box<dyn FnMut()>);
        let table = table_on(Rc::new(Interrupted { host: host.clone(), interruption }), "test", max_keys);
        ours.into_iter().for_each(|key| request(&table, key));

        prop_assert!(host.size().1 <= 3 * max_keys as usize * 36 + 150);
        for (sent, admitted) in *tally.borrow() {
            prop_assert!(admitted == count.min(sent) || (admitted > count && host.metric(Metric::Forgotten) > 0));
        }
        prop_assert!(max_keys < 60 || host.metric(Metric::Forgotten) == 0);
    }

    #[test]
    fn another_plugins_bytes_do_not_stop_the_table(junk in prop::collection::vec(any::<u8>(), 0..200)) {
        let ((host, table), rule) = (table(1), daily(Algorithm::TokenBucket, 1));
        let name = table.regions[0].page_name(table.name, 0);
        prop_assert!(host.set(name.as_str(), &[&[1], &junk[..]].concat(), 1));
        prop_assert_eq!([(); 2].map(|()| passes(&table, &rule, 0)), [true, false]);
    }
}
