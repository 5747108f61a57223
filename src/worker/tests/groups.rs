//! Limits with one key, whose counters share a page.

use std::cell::Cell;
use std::rc::Rc;

use dripgate_core::time::Instant;

use super::*;

fn config(limits: &[&str]) -> String {
    let limit = |fields: &&str| {
        format!("{{key: header.k, rate: 5/day, quota_headers: ietf, name: {fields}}}")
    };
    format!(
        "limits: [{}]",
        limits.iter().map(limit).collect::<Vec<_>>().join(", ")
    )
}

/// Returns what is left under each limit after one more request, in the config's order.
fn left(filter: &mut Filter) -> Vec<u64> {
    let header = filter.send("/x", "1").unwrap().get("ratelimit").unwrap();
    let items = str::from_utf8(&header).unwrap().split(";a=").skip(1);
    items.map(|rest| rest[..1].parse().unwrap()).collect()
}

#[test]
fn limits_with_one_key_share_a_page_in_threes() {
    let pages = |limits: &[&str]| {
        let vm = new_vm();
        let mut filter = Filter::new(&config(limits), vm.vm());
        assert_eq!(filter.passes(9, "/x"), 5);
        vm.shared_data
            .names()
            .iter()
            .filter(|name| name.starts_with("dg") && name[14..].starts_with(['c', 's']))
            .count()
    };
    assert_eq!(pages(&["a", "b, algorithm: fixed_window", "c"]), 1);
    assert_eq!(pages(&["a", "b", "c", "d"]), 2);
    assert_eq!(
        pages(&[
            "x, match: {path: /y}",
            "y, match: {path: /y}",
            "a",
            "b",
            "c"
        ]),
        1
    );
    assert_eq!(
        pages(&["a, algorithm: sliding_log", "b, algorithm: sliding_log"]),
        2
    );
}

#[test]
fn a_push_that_would_group_limits_anew_keeps_their_counts() {
    let vm = new_vm();
    let mut filter = Filter::new(&config(&["a", "b", "c", "d"]), vm.vm());
    assert_eq!(left(&mut filter), [4, 4, 4, 4]);
    filter = Filter::new(&config(&["e", "d", "c, match: {path: /x}", "b"]), vm.vm());
    assert_eq!(left(&mut filter), [4, 3, 3, 3]);
    filter = Filter::new(&config(&["f", "g", "e", "a", "c"]), vm.vm());
    assert_eq!(left(&mut filter), [4, 4, 3, 3, 2]);
}

#[test]
fn once_every_group_is_taken_new_limits_stand_alone_and_keep_their_counts() {
    let vm = new_vm();
    let mut filter = Filter::new(&config(&["a"]), vm.vm());
    assert_eq!(left(&mut filter), [4]);
    let name = vm
        .shared_data
        .names()
        .into_iter()
        .find(|name| name.ends_with("g000000"))
        .unwrap();
    vm.vm()
        .shared_data
        .update(&name, |groups| groups.resize(8 + 50_000 * 24, 1));
    let before = vm.shared_data.size();
    filter = Filter::new(&config(&["a", "b", "c"]), vm.vm());
    assert_eq!(vm.shared_data.size(), before);
    assert_eq!(left(&mut filter), [3, 4, 4]);
    filter = Filter::new(&config(&["c", "b", "a"]), vm.vm());
    assert_eq!(left(&mut filter), [3, 3, 2]);
}

/// Makes a filter to which the event happens in its first request, between the reading of a page and its writing.
fn overtaken(yaml: &str, vm: &MemoryVm, event: impl FnOnce() + 'static) -> Filter {
    let pending = Rc::new(Cell::new(None::<Box<dyn FnOnce()>>));
    let shared = pending.clone();
    // With a namespace, nothing else reads the clock before the page is read.
    let filter = Filter::new(
        &format!("namespace: test\n{yaml}"),
        vm.interrupted_vm(move || {
            if let Some(event) = shared.take() {
                event();
            }
        }),
    );
    pending.set(Some(Box::new(event)));
    filter
}

#[test]
fn a_lost_race_for_a_shared_page_charges_each_limit_once() {
    let yaml = config(&["a", "b", "c"]);
    let vm = new_vm();
    let mut other = Filter::new(&yaml, vm.vm());
    let mut filter = overtaken(&yaml, &vm, move || assert_eq!(left(&mut other), [4, 4, 4]));
    assert_eq!(
        [left(&mut filter), left(&mut filter)],
        [[3, 3, 3], [2, 2, 2]]
    );
}

#[test]
fn a_refusal_that_turns_into_an_admission_still_charges_the_other_limits() {
    let yaml = "limits: [{name: a, key: header.k, rate: 1/s, ban: 1h, quota_headers: none},
                  {name: b, key: header.k, rate: 5/day, quota_headers: ietf}]";
    let vm = new_vm();
    assert_eq!(left(&mut Filter::new(yaml, vm.vm())), [4]);
    let clock = vm.clock.clone();
    let mut filter = overtaken(yaml, &vm, move || {
        clock.set(Instant::ORIGIN + Duration::SECOND)
    });
    assert_eq!(left(&mut filter), [3]);
}
