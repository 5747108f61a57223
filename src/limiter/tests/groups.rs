use std::cell::RefCell;

use super::*;
use crate::host::Interrupted;

fn config(limits: &[&str]) -> String {
    let limit = |fields: &&str| format!("{{key: header.k, rate: 5/day, quota_headers: ietf, name: {fields}}}");
    format!("limits: [{}]", limits.iter().map(limit).collect::<Vec<_>>().join(", "))
}

/// What is left under each limit after one more request, in the config's order.
fn left(proxy: &mut Proxy) -> Vec<u64> {
    let seen = proxy.send("GET /x | k: 1");
    seen.header("ratelimit").unwrap().split(";a=").skip(1).map(|rest| rest[..1].parse().unwrap()).collect()
}

#[test]
fn limits_with_one_key_share_a_page_in_threes() {
    let pages = |limits: &[&str]| {
        let mut proxy = Proxy::new(&config(limits));
        assert_eq!(proxy.passes(9, "GET /x | k: 1"), 5);
        proxy.host.names().iter().filter(|name| name.starts_with("dg") && name[14..].starts_with(['c', 's'])).count()
    };
    assert_eq!(pages(&["a", "b, algorithm: fixed_window", "c"]), 1);
    assert_eq!(pages(&["a", "b", "c", "d"]), 2);
    assert_eq!(pages(&["x, match: {path: /y}", "y, match: {path: /y}", "a", "b", "c"]), 1);
    assert_eq!(pages(&["a, algorithm: sliding_log", "b, algorithm: sliding_log"]), 2);
}

#[test]
fn a_push_that_would_group_limits_anew_keeps_their_counts() {
    let mut proxy = Proxy::new(&config(&["a", "b", "c", "d"]));
    assert_eq!(left(&mut proxy), [4, 4, 4, 4]);
    proxy.push(&config(&["e", "d", "c, match: {path: /x}", "b"]));
    assert_eq!(left(&mut proxy), [4, 3, 3, 3]);
    proxy.push(&config(&["f", "g", "e", "a", "c"]));
    assert_eq!(left(&mut proxy), [4, 4, 3, 3, 2]);
}

#[test]
fn once_every_group_is_taken_new_limits_stand_alone_and_keep_their_counts() {
    let mut proxy = Proxy::new(&config(&["a"]));
    assert_eq!(left(&mut proxy), [4]);
    let name = proxy.host.names().into_iter().find(|name| name.ends_with("g000000")).unwrap();
    (&*proxy.host as &dyn Host).update(&name, |groups| groups.resize(8 + 50_000 * 24, 1));
    let before = proxy.host.size();
    proxy.push(&config(&["a", "b", "c"]));
    assert_eq!(proxy.host.size(), before);
    assert_eq!(left(&mut proxy), [3, 4, 4]);
    proxy.push(&config(&["c", "b", "a"]));
    assert_eq!(left(&mut proxy), [3, 3, 2]);
}

fn overtaken(proxy: &mut Proxy, event: impl FnOnce() + 'static) {
    let host = Rc::new(Interrupted { host: proxy.host.clone(), interruption: RefCell::new(Box::new(|| ())) });
    proxy.limiter = Limiter::new(proxy.limiter.policy.clone(), "test", host.clone());
    let mut event = Some(event);
    *host.interruption.borrow_mut() = Box::new(move || event.take().into_iter().for_each(|event| event()));
}

#[test]
fn a_lost_race_for_a_shared_page_charges_each_limit_once() {
    let yaml = config(&["a", "b", "c"]);
    let mut proxy = Proxy::new(&yaml);
    let mut other = Proxy { host: proxy.host.clone(), limiter: limiter(&yaml, &proxy.host), ..Proxy::new(&yaml) };
    overtaken(&mut proxy, move || assert_eq!(left(&mut other), [4, 4, 4]));
    assert_eq!([left(&mut proxy), left(&mut proxy)], [[3, 3, 3], [2, 2, 2]]);
}

#[test]
fn a_refusal_that_turns_into_an_admission_still_charges_the_other_limits() {
    let mut proxy = Proxy::new(
        "limits: [{name: a, key: header.k, rate: 1/s, ban: 1h, quota_headers: none},
                  {name: b, key: header.k, rate: 5/day, quota_headers: ietf}]",
    );
    assert_eq!(left(&mut proxy), [4]);
    let clock = proxy.host.clone();
    overtaken(&mut proxy, move || clock.monotonic_us.set(SECOND_US));
    assert_eq!(left(&mut proxy), [3]);
}
