//! The product's own limiter as a fleet in virtual time. A seed picks the traffic and the faults,
//! and gives the same run every time.
//!
//! A run has a storm, with every kind of fault, in which the bounds must hold. Then comes a calm, whose
//! only faults leave no write in doubt, after which the store's counts must be exact.

mod checks;
pub mod store;
mod world;

use dripgate::algorithm::{MILLISECOND_US, SECOND_US};
use world::{Event, START_US, World};
pub use world::{Exchange, Weather};

const STORM_US: u64 = 12 * SECOND_US;
const CALM_US: u64 = 4 * SECOND_US;
/// Long enough for the last partition to end and a crashed proxy's slots to lapse.
const REST_US: u64 = 35 * SECOND_US;

/// With `deny`, every admission has been through the store. The others count every request.
const CONFIG: &str = "
namespace: simulation
store: {cluster: store}
on_store_failure: deny
limits:
  - {name: leased-bucket, match: {path: /leased-bucket}, rate: 300/s, burst: 600}
  - {name: leased-window, match: {path: /leased-window}, rate: 400/s, algorithm: fixed_window}
  - {name: bucket, match: {path: /bucket}, rate: 20/s}
  - {name: log, match: {path: /log}, rate: 20/s, algorithm: sliding_log}
  - {name: sliding, match: {path: /sliding}, rate: 20/s, algorithm: sliding_counter}
  - {name: slots, match: {path: /slots}, max: 10, algorithm: concurrency}
  - {name: ban, match: {path: /ban}, key: header.k, rate: 2/s, ban: 2s, count_status: 401}
  - {name: tally, match: {path: /tally}, key: header.k, rate: 1e9/day, algorithm: sliding_counter, on_store_failure: share}
  - {name: late, match: {path: /late}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: local,
     cost: 40, final_cost: response.header.cost}
  - {name: calm-leased, match: {path: /calm-leased}, rate: 1e9/day, algorithm: fixed_window, on_store_failure: allow}
  - {name: calm-late, match: {path: /calm-late}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: share,
     cost: 40, final_cost: response.header.cost, count_status: 2xx}
";

/// Each limit's requests a second, and its keys.
const STORM_TRAFFIC: [(&str, u64, u32); 9] = [
    ("leased-bucket", 450, 1),
    ("leased-window", 600, 1),
    ("bucket", 60, 1),
    ("log", 60, 1),
    ("sliding", 60, 1),
    ("slots", 100, 1),
    ("ban", 30, 1),
    ("tally", 300, 20),
    ("late", 200, 20),
];
const CALM_TRAFFIC: [(&str, u64, u32); 2] = [("calm-leased", 900, 1), ("calm-late", 400, 20)];

pub const STORM: Weather = Weather { lost_calls: 10, lost_replies: 10, slow: 20, distance_us: 0, doubled: 0 };

/// Requests come in short runs to one worker, as they do over kept connections.
fn add_traffic(
    world: &mut World,
    (limit, per_second, keys): (&'static str, u64, u32),
    start_us: u64,
    duration_us: u64,
) {
    for _ in 0..per_second * duration_us / SECOND_US / 5 {
        let (worker, mut at_us) = (world.any_worker(), start_us + world.rng.u64(..duration_us));
        for _ in 0..world.rng.u8(1..10) {
            let rng = &mut world.rng;
            at_us += rng.u64(..20 * MILLISECOND_US);
            let (status, final_cost, duration_us) =
                ([200, 401, 401][rng.usize(..3)], rng.u64(..100), rng.u64(..300 * MILLISECOND_US));
            let exchange = Exchange {
                limit,
                key: rng.u32(..keys),
                status,
                final_cost,
                duration_us,
                worker,
                ..Exchange::default()
            };
            world.at(at_us, Event::Request(exchange));
        }
    }
}

fn add_partitions(world: &mut World, count: usize, silent: bool, start_us: u64, span_us: u64) {
    for _ in 0..count {
        let (proxy, duration_us, at_us) =
            (world.any_proxy(), world.rng.u64(..3 * SECOND_US), start_us + world.rng.u64(..span_us));
        world.at(at_us, Event::Partition { proxy, duration_us, silent });
    }
}

/// Returns every request's fate, or the first promise that was broken.
pub fn run(seed: u64, proxies: usize, storm: Weather) -> Result<Vec<Exchange>, String> {
    let mut world = World::new(seed, proxies, CONFIG);
    world.store.is_cluster = seed % 2 == 1;
    let calm_us = START_US + STORM_US + 4 * SECOND_US;
    world.at(START_US, Event::Weather(storm));
    STORM_TRAFFIC.into_iter().for_each(|traffic| add_traffic(&mut world, traffic, START_US, STORM_US));
    [true, false]
        .into_iter()
        .for_each(|silent| add_partitions(&mut world, proxies / 4 + 1, silent, START_US, STORM_US));
    for _ in 0..=proxies / 25 {
        let (proxy, at_us) = (world.any_proxy(), START_US + world.rng.u64(..STORM_US));
        world.at(at_us, Event::Crash { proxy });
        world.at(at_us, Event::ScriptsFlushed);
    }
    world.at(START_US + STORM_US, Event::Weather(Weather::default()));
    CALM_TRAFFIC.into_iter().for_each(|traffic| add_traffic(&mut world, traffic, calm_us, CALM_US));
    add_partitions(&mut world, proxies / 2 + 1, false, calm_us, CALM_US);
    for _ in 0..proxies {
        let (worker, at_us) = (world.any_worker(), START_US + world.rng.u64(..calm_us + CALM_US - START_US));
        world.at(at_us, Event::Push { worker });
    }
    world.run_until(calm_us + CALM_US + REST_US);
    checks::all(&world).map_err(|broken| format!("seed {seed}, {proxies} proxies: {broken}"))?;
    Ok(world.exchanges)
}

/// How many of a busy key's requests a distant but healthy store counts, and how many there were.
pub fn counted_at_distance(distance_us: u64) -> (u64, u64) {
    let mut world = World::new(1, 1, CONFIG);
    world.at(START_US, Event::Weather(Weather { distance_us, ..Weather::default() }));
    add_traffic(&mut world, ("tally", 500, 1), START_US + SECOND_US, SECOND_US);
    world.run_until(START_US + REST_US);
    (world.store.spent("tally", world.now_us), world.exchanges.len() as u64)
}

/// The commands a second that reach a Cluster from a healthy fleet under one generous limit, once it has settled.
pub fn store_load(proxies: usize, requests_per_proxy_second: u64, keys: u32) -> u64 {
    let config =
        "{namespace: n, store: {cluster: c}, on_store_failure: deny, limits: {name: load, key: header.k, rate: 1e7/s}}";
    let (mut world, start_us) = (World::new(1, proxies, config), START_US + 40 * SECOND_US);
    world.store.is_cluster = true;
    // Beats are up to 30 s apart, so an idle fleet needs the longer look.
    let seconds = if requests_per_proxy_second == 0 { 60 } else { 1 };
    add_traffic(
        &mut world,
        ("load", proxies as u64 * requests_per_proxy_second, keys),
        start_us - SECOND_US / 2,
        3 * SECOND_US / 2,
    );
    world.run_until(start_us);
    let before = world.commands;
    world.run_until(start_us + seconds * SECOND_US);
    (world.commands - before) / seconds
}
