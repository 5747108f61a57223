//! The store comes back by itself. Each test says how long that took, which `--nocapture` shows.

use std::time::{Duration, Instant};

use dripgate_tests::envoy::{Envoy, Setup, cluster};
use dripgate_tests::process::{Process, free_port};
use dripgate_tests::redis::Redis;
use dripgate_tests::relay::Relay;
use dripgate_tests::{in_repo, sleep_ms};
use serde_json::json;

use crate::{alone, shipped};

const LIMIT: &str = "{on_store_failure: deny, limits: {name: a, key: header.k, rate: 1000/365d}}";

/// Sends steady requests to all the workers until 60 in a row are admitted, and returns how many were in all.
#[track_caller]
fn await_recovery(envoy: &Envoy, what: &str) -> u64 {
    let (start, mut last_failure, mut admitted, mut in_a_row) =
        (Instant::now(), Duration::ZERO, 0, 0);
    while in_a_row < 60 {
        if envoy.send(&format!("GET / | k: {in_a_row}")).status() == 200 {
            (admitted, in_a_row) = (admitted + 1, in_a_row + 1);
        } else {
            (last_failure, in_a_row) = (start.elapsed(), 0);
            // This is the promise in docs/fleet.md. Nearly all of it is spent on timers, and not on work.
            assert!(
                last_failure < Duration::from_secs(10),
                "the store is not back after {what}"
            );
        }
        sleep_ms(10);
    }
    println!("back {last_failure:.1?} after {what}");
    admitted
}

fn fail_over_behind_a_stable_address(start: impl FnOnce(u16) -> Envoy) {
    let (primary, replica) = Redis::with_replica();
    let address = Relay::to(primary.port);
    let envoy = start(address.port);
    let before = await_recovery(&envoy, "the start");
    primary.hand_over_to(&replica);
    address.switch_to(replica.port);
    let after = await_recovery(&envoy, "a failover");
    assert_eq!(replica.spent("a"), before + after);
    envoy.await_log("the store failed: read-only");
}

#[test]
fn a_demoted_primary_behind_a_stable_address_is_left() {
    let _alone = alone();
    fail_over_behind_a_stable_address(|port| shipped("fleet", LIMIT, port).start());
}

#[test]
fn a_demoted_primary_is_left_by_adapters_in_other_envoys_too() {
    let (_alone, folder, mut adapters) = (alone(), tempfile::tempdir().unwrap(), Vec::new());
    fail_over_behind_a_stable_address(|redis_port| {
        let ports = [(); 4].map(|()| free_port());
        for port in ports {
            let example = std::fs::read_to_string(in_repo("envoy/gateway/adapter.yaml")).unwrap();
            let config = example
                .replace(
                    "0.0.0.0, port_value: 6380",
                    &format!("127.0.0.1, port_value: {port}"),
                )
                .replace(
                    "redis.default.svc.cluster.local, port_value: 6379",
                    &format!("127.0.0.1, port_value: {redis_port}"),
                );
            let mut command = std::process::Command::new(dripgate_tests::envoy::envoy_program());
            command.current_dir(in_repo("dist")).args([
                "--disable-hot-restart",
                "--concurrency",
                "1",
                "--config-yaml",
                &config,
            ]);
            adapters.push(Process::serve(
                &mut command,
                &folder.path().join(port.to_string()),
                port,
            ));
        }
        let mut setup = shipped("fleet", LIMIT, free_port());
        let endpoint =
            |port| cluster("", port)["load_assignment"]["endpoints"][0]["lb_endpoints"][0].take();
        setup.cluster("dripgate_store")["load_assignment"]["endpoints"][0]["lb_endpoints"] =
            json!(ports.map(endpoint));
        setup.start()
    });
}

#[test]
fn a_name_with_a_primary_and_a_replica_leads_to_whichever_is_the_primary() {
    let (_alone, (mut first, second)) = (alone(), Redis::with_replica());
    let mut envoy = shipped("fleet", LIMIT, 0)
        .redis_servers(&[first.port, second.port])
        .pushable()
        .start();
    let mut admitted = await_recovery(&envoy, "the start");
    for (max_keys, from, to) in [(1_000, &first, &second), (2_000, &second, &first)] {
        from.hand_over_to(to);
        admitted += await_recovery(&envoy, "a failover");
        assert!(envoy.push(&format!("max_keys: {max_keys}")));
        assert_eq!(envoy.passes(20, "GET / | k: after a push"), 20);
        admitted += 20;
    }
    first.await_replica();
    first.process.kill();
    assert!(
        second.query::<u64>("TTL dripgate:demo:{a}") > 86_400,
        "it is known however late it is promoted"
    );
    second.query::<()>("REPLICAOF NO ONE");
    admitted += await_recovery(&envoy, "the primary's death");
    assert_eq!(second.spent("a"), admitted);
}

#[test]
fn a_cluster_whose_nodes_have_all_moved_is_found_through_its_seeds() {
    let (_alone, old_shards) = (alone(), Redis::cluster());
    let seed = Relay::to(old_shards[0].port);
    let envoy = shipped("fleet-cluster", LIMIT, seed.port).start();
    await_recovery(&envoy, "the start");
    let new_shards = Redis::cluster();
    drop(old_shards);
    seed.switch_to(new_shards[0].port);
    let admitted = await_recovery(&envoy, "the move");
    assert_eq!(
        new_shards.iter().map(|shard| shard.spent("a")).sum::<u64>(),
        admitted
    );
    envoy.await_store(true);
}

#[test]
fn a_shards_replica_takes_over() {
    let (_alone, mut shards) = (alone(), Redis::cluster());
    let replica = Redis::replica_in_cluster(&shards, 1);
    let envoy = shipped("fleet-cluster", LIMIT, shards[0].port).start();
    let mut admitted = await_recovery(&envoy, "the start");
    shards[1].await_replica();
    shards[1].process.kill();
    replica.query::<()>("CLUSTER FAILOVER TAKEOVER");
    admitted += await_recovery(&envoy, "a shard's promotion");
    assert_eq!(
        [&shards[0], &replica, &shards[2]]
            .map(|shard| shard.spent("a"))
            .iter()
            .sum::<u64>(),
        admitted
    );
}

#[test]
fn a_cluster_works_as_the_acl_user_of_the_tls_example_and_as_that_of_the_first_release() {
    let _alone = alone();
    let example = std::fs::read_to_string(in_repo("envoy/fleet-tls.yaml")).unwrap();
    let acl = example
        .lines()
        .find_map(|line| line.strip_prefix("#   "))
        .unwrap();
    for acl in [acl, acl.split(" +xread").next().unwrap()] {
        let shards = Redis::cluster();
        for shard in shards.iter() {
            shard.query::<()>(acl);
        }
        let mut setup = shipped("fleet-cluster", LIMIT, shards[0].port);
        for name in ["dripgate_redis", "dripgate_redis_seeds"] {
            let options =
                Setup::example("fleet-tls").cluster("dripgate_redis")["typed_extension_protocol_options"].take();
            setup.cluster(name)["typed_extension_protocol_options"] = options;
        }
        setup
            .environment
            .push(("REDIS_PASSWORD", "PASSWORD".into()));
        let envoy = setup.start();
        let admitted = await_recovery(&envoy, "the start");
        assert_eq!(
            shards.iter().map(|shard| shard.spent("a")).sum::<u64>(),
            admitted
        );
        assert!(
            shards[0]
                .query::<String>("CLIENT LIST")
                .contains("user=dripgate")
        );
    }
}
