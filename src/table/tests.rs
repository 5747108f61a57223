use std::cell::RefCell;
use std::rc::Rc;

use dripgate_config::Config;
use dripgate_core::algorithm::{Algorithm, Ban, BanTrigger, Holder, Period, Rule, Step};
use dripgate_core::host::{Clock, Counters, Metric};
use dripgate_core::policy::MAX_KEYS;
use dripgate_core::time::{Duration, Instant, UnixTime};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::group::GROUP_SIZE;
use super::region::Regions;
use super::sweep::STEPS_PER_ROUND;
use super::{Sweep, Table};
use crate::names::Record;
use crate::{MemoryVm, SharedData, Vm};

const HOLDER: Holder = Holder(1);
const START: UnixTime = UnixTime::from_micros(Duration::from_days(20_000).as_micros());
const BAN: Option<Ban> = Some(Ban {
    duration: Duration::DAY,
    trigger: BanTrigger::Strikes,
});

fn daily(algorithm: Algorithm, count: u64) -> Rule {
    Rule::new(algorithm, count, Period::Every(Duration::DAY))
}

/// The table is for three limits with one key, which make a group.
fn table_on(vm: Vm, namespace: &str, max_keys: u64) -> Table {
    let limits = ["a", "b", "c"]
        .map(|name| serde_json::json!({"name": name, "rate": "1/s", "key": "header.k"}));
    table_for(vm, namespace, max_keys, &limits)
}

fn table_for(vm: Vm, namespace: &str, max_keys: u64, limits: &[serde_json::Value]) -> Table {
    let config = Config::from_value(serde_json::json!({"max_keys": max_keys, "limits": limits}));
    Table::new(vm, &config.unwrap().into_policy().unwrap(), namespace)
}

fn table(max_keys: u64) -> (MemoryVm, Table) {
    let vm = MemoryVm::new(7);
    vm.clock.set_unix(START);
    (vm.clone(), table_on(vm.vm(), "test", max_keys))
}

fn admits(table: &Table, limit: usize, rule: &Rule, key: u128) -> bool {
    let counters: &dyn Counters = table;
    counters.update(table.id(limit, key), rule, |counter, now| {
        counter.take(1, rule, HOLDER, now).is_ok()
    })
}

fn passes(table: &Table, rule: &Rule, key: u128) -> bool {
    admits(table, 1, rule, key)
}

fn apply(table: &Table, limit: usize, key: u128, rule: &Rule, steps: &[Step]) {
    let counters: &dyn Counters = table;
    counters.apply(table.id(limit, key), rule, HOLDER, steps);
}

fn sweep_of(table: &Table) -> Sweep {
    Sweep::new(table.namespace.clone())
}

fn sweep_a_round(sweep: &mut Sweep, vm: &MemoryVm) {
    for _ in 0..STEPS_PER_ROUND {
        sweep.step(vm.clock.now());
    }
}

#[test]
fn no_counter_is_forgotten_up_to_max_keys() {
    for (max_keys, algorithm) in [
        (1, Algorithm::TokenBucket),
        (65, Algorithm::FixedWindow),
        (50_000, Algorithm::TokenBucket),
        (5_000, Algorithm::SlidingLog),
    ] {
        let ((vm, table), rule) = (table(max_keys), daily(algorithm, 1));
        assert!((0..max_keys).all(|key| passes(&table, &rule, key.into())));
        assert!((0..max_keys).all(|key| !passes(&table, &rule, key.into())));
        assert_eq!(vm.metrics.get(Metric::Forgotten), 0);
    }
}

#[test]
fn the_chance_of_forgetting_one_is_below_1_in_100_000_even_in_full_groups() {
    for max_keys in [1_000, 1_000_000, MAX_KEYS] {
        let region = Regions::new(max_keys).fixed_size;
        let mean = max_keys as f64 / region.pages as f64 / GROUP_SIZE as f64;
        let too_many = (region.bounds.counters / GROUP_SIZE + 1) as f64;
        // Chernoff's bound on a Poisson tail.
        let for_one_page = (too_many - mean + too_many * (mean / too_many).ln()).exp();
        assert!(for_one_page * (region.pages as f64) < 1e-5, "{max_keys}");
    }
}

#[test]
fn a_newcomers_counters_do_not_push_each_other_out_of_a_full_page() {
    let ((_, table), exhausted, roomy) = (
        table(2),
        daily(Algorithm::TokenBucket, 1),
        daily(Algorithm::TokenBucket, 2),
    );
    assert!((1..=6).all(|key| passes(&table, &exhausted, key)));
    let admitted = [(); 3].map(|()| {
        (0..3)
            .filter(|limit| admits(&table, *limit, &roomy, 0))
            .count()
    });
    assert_eq!(admitted, [3, 3, 0]);
}

#[test]
fn a_ban_outlasts_a_newcomers_counters() {
    let ((_, table), rule) = (
        table(1),
        Rule {
            ban: BAN,
            ..daily(Algorithm::TokenBucket, 9)
        },
    );
    apply(&table, 1, 1, &rule, &[Step::Ban(Duration::DAY)]);
    for limit in 0..3 {
        apply(&table, limit, 0, &rule, &[Step::Take { units: 1 }]);
    }
    assert!(!passes(&table, &rule, 1));
}

#[test]
fn a_flood_of_keys_fills_three_times_max_keys_and_frees_nobody_who_is_exhausted() {
    let ((vm, table), rule) = (table(1_000), daily(Algorithm::TokenBucket, 2));
    let banning = Rule {
        ban: Some(Ban {
            duration: Duration::DAY,
            trigger: BanTrigger::Refusal,
        }),
        count: 1_000,
        capacity: 1_000,
        ..rule
    };
    apply(&table, 1, u128::MAX, &banning, &[Step::Ban(Duration::DAY)]);
    assert_eq!(
        [(); 3].map(|()| passes(&table, &rule, 0)),
        [true, true, false]
    );
    assert!((1..=20_000).all(|key| passes(&table, &rule, key)));
    assert!(!passes(&table, &rule, 0) && !passes(&table, &banning, u128::MAX));
    assert!((20_002 - 3_000..20_002 - 2_900).contains(&vm.metrics.get(Metric::Forgotten)));
    assert!(
        vm.shared_data.size().1 < 3_000 * 29,
        "{:?}",
        vm.shared_data.size()
    );
    assert_eq!(
        [(); 2].map(|()| passes(&table, &rule, 20_000)),
        [true, false],
        "the newcomer is always stored"
    );
}

#[test]
fn long_logs_keep_to_their_own_budget() {
    let ((vm, table), log, bucket) = (
        table(64),
        daily(Algorithm::SlidingLog, 1_000),
        daily(Algorithm::TokenBucket, 1),
    );
    assert!(passes(&table, &bucket, u128::MAX));
    for key in 0..12 {
        for _ in 0..900 {
            vm.clock.advance(Duration::from_micros(333_333));
            assert!(passes(&table, &log, key));
        }
    }
    assert!(vm.shared_data.size().1 <= 64 * 512 + 200 && vm.metrics.get(Metric::Forgotten) > 0);
    assert!(!passes(&table, &bucket, u128::MAX));
}

#[test]
fn sweeps_free_expired_counters_even_those_of_a_larger_max_keys() {
    let ((vm, large), rule) = (table(20_000), daily(Algorithm::TokenBucket, 1));
    assert!((0..20_000).all(|key| passes(&large, &rule, key)));
    let small = table_on(vm.vm(), "test", 100);
    let mut sweep = sweep_of(&small);
    let (names, bytes) = vm.shared_data.size();
    sweep_a_round(&mut sweep, &vm);
    assert_eq!(vm.shared_data.size(), (names, bytes));
    vm.clock.set(Instant::ORIGIN + Duration::DAY);
    sweep_a_round(&mut sweep, &vm);
    assert!((0..100).all(|key| passes(&small, &rule, key)));
    assert!(vm.shared_data.size().0 == names && vm.shared_data.size().1 < bytes / 100);
}

#[test]
fn the_expired_counters_of_a_namespace_that_nobody_uses_are_swept_and_its_live_ones_kept() {
    let ((vm, unused), rule) = (table(20_000), daily(Algorithm::TokenBucket, 1));
    let hourly = Rule {
        period: Period::Every(Duration::HOUR),
        ..rule
    };
    assert!((1..20_000).all(|key| passes(&unused, &hourly, key)) && passes(&unused, &rule, 0));
    sweep_of(&unused);
    let mut other = sweep_of(&table_on(vm.vm(), "other", 10));
    let mut sweep_from = |start: Duration| {
        for second in 0..2 * STEPS_PER_ROUND {
            vm.clock
                .set(Instant::ORIGIN + start + Duration::from_secs(second));
            other.step(vm.clock.now());
        }
        vm.shared_data.size().1
    };
    assert!(sweep_from(Duration::ZERO) > 400_000);
    let with_one_counter = sweep_from(Duration::DAY / 2);
    assert!(with_one_counter < 1_000 && !passes(&unused, &rule, 0));
    assert!(
        sweep_from(Duration::DAY) < with_one_counter - 40,
        "its last counter and its row have gone"
    );
}

#[test]
fn a_limit_within_its_even_share_loses_nothing_to_the_floods_and_bans_of_others() {
    for (limits, algorithm) in [
        (2, Algorithm::TokenBucket),
        (30, Algorithm::FixedWindow),
        (3, Algorithm::SlidingLog),
    ] {
        let (vm, _) = table(1);
        let limit = |name| serde_json::json!({"name": name, "rate": "1/s", "key": "header.k"});
        let table = table_for(
            vm.vm(),
            "fair",
            6_000,
            &(0..limits).map(limit).collect::<Vec<_>>(),
        );
        // Its counters are the least spent, and the others' are exhausted or banned.
        let (quiet, flooded) = (
            daily(algorithm, 1_000),
            Rule {
                ban: BAN,
                ..daily(algorithm, 1)
            },
        );
        let quiet_keys = 0..6_000 / limits as u128;
        assert!(quiet_keys.clone().all(|key| passes(&table, &quiet, key)));
        for key in 0..50_000 {
            let limit = (0..limits)
                .filter(|limit| *limit != 1)
                .nth(key % (limits - 1))
                .unwrap();
            let ban = Step::Ban(Duration::DAY * (key as u64 % 2));
            apply(
                &table,
                limit,
                key as u128,
                &flooded,
                &[Step::Take { units: 1 }, ban],
            );
        }
        let spent = |key| {
            let (counter, now) = table.get(table.id(1, key), &quiet);
            counter.spent(quiet.local_time(now))
        };
        assert!(vm.metrics.get(Metric::Forgotten) > 30_000);
        assert_eq!(
            quiet_keys.filter(|key| spent(*key) != 1).count(),
            0,
            "{limits}"
        );
    }
}

#[test]
fn a_counter_without_a_key_is_never_forgotten_and_takes_no_room_from_one_with_a_key() {
    let (vm, _) = table(1);
    let mut limits: Vec<_> = (0..9)
        .map(|name| serde_json::json!({"name": name, "rate": "1/s"}))
        .collect();
    limits[1]["key"] = "header.k".into();
    let (table, rule) = (
        table_for(vm.vm(), "keyless", 1, &limits),
        daily(Algorithm::TokenBucket, 1),
    );
    let keyless_passes = || {
        (2..9)
            .filter(|limit| admits(&table, *limit, &rule, 0))
            .count()
    };
    assert_eq!(keyless_passes(), 7);
    assert!((0..100).all(|key| passes(&table, &rule, key)));
    assert_eq!(
        (
            keyless_passes(),
            (97..100).filter(|key| passes(&table, &rule, *key)).count()
        ),
        (0, 0)
    );
}

#[test]
fn namespaces_share_nothing() {
    let ((vm, one), rule) = (table(10), daily(Algorithm::TokenBucket, 1));
    assert!(passes(&one, &rule, 0) && passes(&table_on(vm.vm(), "other", 10), &rule, 0));
    assert!(!passes(&table_on(vm.vm(), "test", 10), &rule, 0));
}

#[test]
fn windows_follow_the_wall_clock_forward_but_not_back_and_buckets_neither() {
    let ((vm, table), window, bucket) = (
        table(10),
        daily(Algorithm::FixedWindow, 1),
        daily(Algorithm::TokenBucket, 1),
    );
    assert!(passes(&table, &window, 0) && passes(&table, &bucket, 1));
    let [back, forward] = [START - Duration::from_days(3), START + Duration::DAY];
    for (wall, window_opens) in [(back, false), (START, false), (forward, true)] {
        vm.clock.set_unix(wall);
        table.namespace.refresh();
        assert_eq!(
            (passes(&table, &window, 0), passes(&table, &bucket, 1)),
            (window_opens, false)
        );
    }
}

/// This is format 1 as a release wrote it, with three of five spent in a bucket, a window and a log.
#[test]
fn what_a_release_stored_still_opens() {
    let (vm, _) = table(1);
    let stored = [
        (
            "dg9da9b8fb378dc000000",
            "016db0ab52383c81ca00000e01f1d6e7030005828c1580950305016366caecb9805101000c028480e6bf33828c15030005",
        ),
        (
            "dg9da9b8fb378dg000000",
            "010000000000000091a5fc899101251ea854d52f6333f500b8920e364347ee70",
        ),
        (
            "dg9da9b8fb378dp000000",
            "0100000000000000c7cf3d0c60452eb7c98e12662dd6615500002c5a9b23060001000000000000000f45c6652a726d5d01000000000000000000000000000000",
        ),
        (
            "dg9da9b8fb378ds000000",
            "0161d98d5aeab381510100110405039188e4030001904d0001904d0001",
        ),
    ];
    for (name, hex) in stored {
        let bytes: Vec<u8> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        assert!(
            vm.shared_data
                .set(name, &bytes, vm.shared_data.get(name).cas)
        );
    }
    vm.clock.set(Instant::ORIGIN + Duration::SECOND);
    let table = table_for(
        vm.vm(),
        "test",
        1,
        &["a", "b", "c"].map(|name| serde_json::json!({"name": name, "rate": "1/s"})),
    );
    for (key, algorithm) in [
        Algorithm::TokenBucket,
        Algorithm::FixedWindow,
        Algorithm::SlidingLog,
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            [(); 3].map(|()| passes(&table, &daily(algorithm, 5), key as u128)),
            [true, true, false]
        );
    }
}

#[test]
fn lengths_and_offsets_that_cannot_be_count_as_nothing() {
    let ((vm, table), rule) = (table(1), daily(Algorithm::FixedWindow, 1));
    let shared_data = vm.vm().shared_data;
    shared_data.update(
        table
            .regions
            .fixed_size
            .page_name(table.namespace.stem, 0)
            .as_str(),
        |page| *page = [&[1; 11][..], &[0xff; 9], &[1]].concat(),
    );
    shared_data.update(
        table.namespace.stem.record(Record::Process).as_str(),
        |proxy| proxy[24..32].copy_from_slice(&i64::MAX.to_le_bytes()),
    );
    let table = table_on(vm.vm(), "test", 1);
    assert_eq!([(); 2].map(|()| passes(&table, &rule, 0)), [true, false]);
}

/// Another worker's requests come between the reading and the writing of each of ours. For each key,
/// this returns how many requests were sent and admitted.
fn interleave(
    rule: Rule,
    max_keys: u64,
    ours: Vec<u128>,
    theirs: Vec<Option<u128>>,
) -> (MemoryVm, [(u64, u64); 60]) {
    let (vm, other) = table(max_keys);
    let tally = Rc::new(RefCell::new([(0, 0); 60]));
    let shared_tally = tally.clone();
    let request = move |table: &Table, key: u128| {
        let passed = passes(table, &rule, key);
        let (sent, admitted) = &mut shared_tally.borrow_mut()[key as usize];
        *sent += 1;
        *admitted += u64::from(passed);
    };
    let (mut theirs, their_request, clock) =
        (theirs.into_iter(), request.clone(), vm.clock.clone());
    let interrupted = vm.interrupted_vm(move || {
        clock.advance(Duration::from_micros(1));
        if let Some(Some(key)) = theirs.next() {
            their_request(&other, key);
        }
    });
    let table = table_on(interrupted, "test", max_keys);
    for key in ours {
        request(&table, key);
    }
    (vm, *tally.borrow())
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
        let (vm, tally) = interleave(daily(Algorithm::TokenBucket, count), max_keys, ours, theirs);
        prop_assert!(vm.shared_data.size().1 <= 3 * max_keys as usize * 36 + 150);
        for (sent, admitted) in tally {
            prop_assert!(admitted == count.min(sent) || (admitted > count && vm.metrics.get(Metric::Forgotten) > 0));
        }
        prop_assert!(max_keys < 60 || vm.metrics.get(Metric::Forgotten) == 0);
    }

    #[test]
    fn another_plugins_bytes_do_not_stop_the_table(junk in prop::collection::vec(any::<u8>(), 0..200)) {
        let ((vm, table), rule) = (table(1), daily(Algorithm::TokenBucket, 1));
        let name = table.regions.fixed_size.page_name(table.namespace.stem, 0);
        prop_assert!(vm.shared_data.set(name.as_str(), &[&[1], &junk[..]].concat(), 1));
        prop_assert_eq!([(); 2].map(|()| passes(&table, &rule, 0)), [true, false]);
    }
}
