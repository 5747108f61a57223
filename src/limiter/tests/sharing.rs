//! Configs with one plugin name and no namespace, one after the other and side by side.

use super::*;

fn config(count: u64) -> String {
    format!("limits: [{{name: a, rate: {count}/day}}, {{name: same, match: {{path: /same}}, rate: 2/day}}]")
}

/// One Envoy, whose listeners are numbered.
struct Envoy {
    host: Rc<MemoryHost>,
    configs: Vec<Option<Proxy>>,
    connections: u64,
}

impl Envoy {
    fn new() -> Self {
        Self { host: Proxy::new(&config(1)).host, configs: Vec::new(), connections: 0 }
    }

    fn load(&mut self, yaml: &str) -> usize {
        self.host.monotonic_us.update(|us| us + 1);
        let limiter = limiter(yaml, &self.host);
        self.configs.push(Some(Proxy { host: self.host.clone(), limiter, ..Proxy::new(yaml) }));
        self.configs.len() - 1
    }

    fn close(&mut self, config: usize) {
        self.configs[config].take().unwrap().limiter.close();
    }

    fn wait_s(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.host.monotonic_us.update(|us| us + SECOND_US);
            self.configs.iter_mut().flatten().for_each(|config| config.limiter.on_tick());
        }
    }

    /// How many of these requests pass, on a new connection to this listener.
    fn passes(&mut self, config: usize, listener: u16, times: usize, request: &str) -> usize {
        self.connections += 1;
        self.host.monotonic_us.update(|us| us + 1);
        let proxy = self.configs[config].as_mut().unwrap();
        let connection = f64::from_bits(self.connections);
        proxy.properties =
            json!({"destination": {"address": format!("10.0.0.1:{listener}")}, "connection": {"id": connection}});
        proxy.passes(times, request)
    }
}

#[test]
fn configs_side_by_side_share_only_the_limits_to_which_they_give_the_same_numbers() {
    for second_listener in [1, 2] {
        let mut envoy = Envoy::new();
        let [tight, loose] = [5, 100].map(|count| envoy.load(&config(count)));
        assert_eq!(envoy.passes(tight, 1, 1, "GET /same"), 1);
        assert_eq!(envoy.passes(loose, second_listener, 9, "GET /same"), 1);
        assert_eq!(envoy.passes(loose, second_listener, 200, "GET /"), 99);
        assert_eq!(envoy.passes(tight, 1, 9, "GET /"), 4);
    }
}

#[test]
fn a_config_on_a_new_listener_disturbs_none_that_is_serving() {
    let mut envoy = Envoy::new();
    let first = envoy.load(&config(5));
    assert_eq!(envoy.passes(first, 1, 3, "GET /"), 3);
    let second = envoy.load(&config(100));
    for _ in 0..10 {
        assert_eq!(envoy.passes(second, 2, 10, "GET /"), 10);
        envoy.wait_s(1);
    }
    assert_eq!(envoy.passes(first, 1, 9, "GET /"), 2);
}

#[test]
fn a_push_to_one_of_two_configs_keeps_its_own_counts() {
    let mut envoy = Envoy::new();
    let [first, second] = [5, 100].map(|count| envoy.load(&config(count)));
    assert_eq!([envoy.passes(second, 2, 40, "GET /"), envoy.passes(first, 1, 3, "GET /")], [40, 3]);
    let [next_second, next_first] = [50, 8].map(|count| envoy.load(&config(count)));
    assert_eq!([envoy.passes(next_second, 2, 99, "GET /"), envoy.passes(next_first, 1, 99, "GET /")], [10, 5]);
}

#[test]
fn a_push_keeps_counts_while_the_old_config_drains_and_after_a_push_back() {
    let mut envoy = Envoy::new();
    let old = envoy.load(&config(50));
    assert_eq!(envoy.passes(old, 1, 1, "GET /"), 1);
    let new = envoy.load(&config(60));
    assert_eq!(envoy.passes(new, 1, 1, "GET /"), 1);
    for _ in 0..10 {
        envoy.wait_s(1);
        assert_eq!(envoy.configs[old].as_mut().unwrap().passes(1, "GET /"), 1, "on the connection that it has");
    }
    let again = envoy.load(&config(50));
    for _ in 0..10 {
        assert_eq!(envoy.passes(again, 1, 1, "GET /"), 1);
        envoy.wait_s(1);
    }
    assert_eq!(envoy.passes(again, 1, 99, "GET /"), 28);
}

#[test]
fn a_push_keeps_counts_whichever_listener_gets_the_first_request() {
    let mut envoy = Envoy::new();
    let mut serving = envoy.load(&config(200));
    for push in 1..=100 {
        assert_eq!(envoy.passes(serving, push, 1, "GET /"), 1);
        envoy.wait_s(1);
        let next = envoy.load(&config(200 + u64::from(push)));
        envoy.close(std::mem::replace(&mut serving, next));
    }
    assert_eq!(envoy.passes(serving, 1, 999, "GET /"), 200);
    assert!(envoy.host.size().1 < 5_000, "{:?}", envoy.host.size());
}

#[test]
fn a_config_that_a_push_replaced_on_only_one_of_its_listeners_parts_from_the_new_one() {
    let mut envoy = Envoy::new();
    let [replaced, old, other_worker] = [(); 3].map(|()| envoy.load(&config(5)));
    assert_eq!([envoy.passes(replaced, 1, 2, "GET /"), envoy.passes(other_worker, 2, 9, "GET /")], [2, 3]);
    let new = envoy.load(&config(100));
    envoy.close(replaced);
    assert_eq!(envoy.passes(new, 1, 5, "GET /"), 5);
    envoy.wait_s(6);
    assert_eq!(envoy.passes(old, 2, 1, "GET /"), 0);
    envoy.wait_s(2);
    assert_eq!([envoy.passes(old, 2, 3, "GET /"), envoy.passes(other_worker, 2, 9, "GET /")], [3, 2]);
    assert_eq!(envoy.passes(new, 1, 10, "GET /"), 10);

    // Much later it is rolled back, and goes on from the new one and not from what it had itself.
    [old, other_worker].into_iter().for_each(|config| envoy.close(config));
    envoy.wait_s(60);
    let back = envoy.load(&config(5));
    assert_eq!((envoy.passes(back, 1, 1, "GET /"), envoy.passes(new, 1, 999, "GET /")), (0, 80));
}

#[test]
fn configs_that_set_the_same_namespace_share_whatever_their_numbers() {
    let mut envoy = Envoy::new();
    let [tight, loose] = [5, 8].map(|count| envoy.load(&format!("namespace: test\n{}", config(count))));
    assert_eq!([envoy.passes(tight, 1, 9, "GET /"), envoy.passes(loose, 2, 9, "GET /")], [5, 3]);
}
