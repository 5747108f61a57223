//! Configs with one plugin name and no namespace, one after the other and side by side.

use super::*;

fn config(count: u64) -> String {
    format!(
        "limits: [{{name: a, rate: {count}/day}}, {{name: same, match: {{path: /same}}, rate: 2/day}}]"
    )
}

/// This is one Envoy, whose listeners are numbered.
struct Envoy {
    vm: MemoryVm,
    configs: Vec<Option<Filter>>,
    connections: u64,
}

impl Envoy {
    fn new() -> Self {
        Self {
            vm: new_vm(),
            configs: Vec::new(),
            connections: 0,
        }
    }

    fn load(&mut self, yaml: &str) -> usize {
        self.vm.clock.advance(Duration::from_micros(1));
        self.configs.push(Some(Filter::new(yaml, self.vm.vm())));
        self.configs.len() - 1
    }

    fn close(&mut self, config: usize) {
        self.configs[config].take().unwrap().worker.close();
    }

    fn wait_s(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.vm.clock.advance(Duration::SECOND);
            for filter in self.configs.iter_mut().flatten() {
                filter.worker.on_tick();
            }
        }
    }

    /// Returns how many of these requests pass, on a new connection to this listener.
    fn passes(&mut self, config: usize, listener: u16, times: usize, path: &str) -> usize {
        self.connections += 1;
        self.vm.clock.advance(Duration::from_micros(1));
        let filter = self.configs[config].as_mut().unwrap();
        filter.listener = listener;
        filter.connection = self.connections;
        filter.passes(times, path)
    }
}

#[test]
fn configs_side_by_side_share_only_the_limits_to_which_they_give_the_same_numbers() {
    for second_listener in [1, 2] {
        let mut envoy = Envoy::new();
        let [tight, loose] = [5, 100].map(|count| envoy.load(&config(count)));
        assert_eq!(envoy.passes(tight, 1, 1, "/same"), 1);
        assert_eq!(envoy.passes(loose, second_listener, 9, "/same"), 1);
        assert_eq!(envoy.passes(loose, second_listener, 200, "/"), 99);
        assert_eq!(envoy.passes(tight, 1, 9, "/"), 4);
    }
}

#[test]
fn a_config_on_a_new_listener_disturbs_none_that_is_serving() {
    let mut envoy = Envoy::new();
    let first = envoy.load(&config(5));
    assert_eq!(envoy.passes(first, 1, 3, "/"), 3);
    let second = envoy.load(&config(100));
    for _ in 0..10 {
        assert_eq!(envoy.passes(second, 2, 10, "/"), 10);
        envoy.wait_s(1);
    }
    assert_eq!(envoy.passes(first, 1, 9, "/"), 2);
}

#[test]
fn a_push_to_one_of_two_configs_keeps_its_own_counts() {
    let mut envoy = Envoy::new();
    let [first, second] = [5, 100].map(|count| envoy.load(&config(count)));
    assert_eq!(
        [
            envoy.passes(second, 2, 40, "/"),
            envoy.passes(first, 1, 3, "/")
        ],
        [40, 3]
    );
    let [next_second, next_first] = [50, 8].map(|count| envoy.load(&config(count)));
    assert_eq!(
        [
            envoy.passes(next_second, 2, 99, "/"),
            envoy.passes(next_first, 1, 99, "/")
        ],
        [10, 5]
    );
}

#[test]
fn a_push_keeps_counts_while_the_old_config_drains_and_after_a_push_back() {
    let mut envoy = Envoy::new();
    let old = envoy.load(&config(50));
    assert_eq!(envoy.passes(old, 1, 1, "/"), 1);
    let new = envoy.load(&config(60));
    assert_eq!(envoy.passes(new, 1, 1, "/"), 1);
    for _ in 0..10 {
        envoy.wait_s(1);
        assert_eq!(
            envoy.configs[old].as_mut().unwrap().passes(1, "/"),
            1,
            "on the connection that it has"
        );
    }
    let again = envoy.load(&config(50));
    for _ in 0..10 {
        assert_eq!(envoy.passes(again, 1, 1, "/"), 1);
        envoy.wait_s(1);
    }
    assert_eq!(envoy.passes(again, 1, 99, "/"), 28);
}

#[test]
fn a_push_keeps_counts_whichever_listener_gets_the_first_request() {
    let mut envoy = Envoy::new();
    let mut serving = envoy.load(&config(200));
    for push in 1..=100 {
        assert_eq!(envoy.passes(serving, push, 1, "/"), 1);
        envoy.wait_s(1);
        let next = envoy.load(&config(200 + u64::from(push)));
        envoy.close(std::mem::replace(&mut serving, next));
    }
    assert_eq!(envoy.passes(serving, 1, 999, "/"), 200);
    assert!(
        envoy.vm.shared_data.size().1 < 5_000,
        "{:?}",
        envoy.vm.shared_data.size()
    );
}

#[test]
fn a_config_that_a_push_replaced_on_only_one_of_its_listeners_parts_from_the_new_one() {
    let mut envoy = Envoy::new();
    let [replaced, old, other_worker] = [(); 3].map(|()| envoy.load(&config(5)));
    assert_eq!(
        [
            envoy.passes(replaced, 1, 2, "/"),
            envoy.passes(other_worker, 2, 9, "/")
        ],
        [2, 3]
    );
    let new = envoy.load(&config(100));
    envoy.close(replaced);
    assert_eq!(envoy.passes(new, 1, 5, "/"), 5);
    envoy.wait_s(6);
    assert_eq!(envoy.passes(old, 2, 1, "/"), 0);
    envoy.wait_s(2);
    assert_eq!(
        [
            envoy.passes(old, 2, 3, "/"),
            envoy.passes(other_worker, 2, 9, "/")
        ],
        [3, 2]
    );
    assert_eq!(envoy.passes(new, 1, 10, "/"), 10);

    // Much later it is rolled back, and goes on from the new one and not from what it had itself.
    envoy.close(old);
    envoy.close(other_worker);
    envoy.wait_s(60);
    let back = envoy.load(&config(5));
    assert_eq!(
        (
            envoy.passes(back, 1, 1, "/"),
            envoy.passes(new, 1, 999, "/")
        ),
        (0, 80)
    );
}

#[test]
fn configs_that_set_the_same_namespace_share_whatever_their_numbers() {
    let mut envoy = Envoy::new();
    let [tight, loose] =
        [5, 8].map(|count| envoy.load(&format!("namespace: test\n{}", config(count))));
    assert_eq!(
        [
            envoy.passes(tight, 1, 9, "/"),
            envoy.passes(loose, 2, 9, "/")
        ],
        [5, 3]
    );
}
