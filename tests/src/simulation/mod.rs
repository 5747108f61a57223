//! The product's own limiter as a fleet in virtual time. A seed picks the traffic and the faults,
//! and gives the same run every time.
//!
//! A run has three parts. In the storm, with every kind of fault, the bounds must hold. In the calm,
//! whose only faults leave no write in doubt, the store's counts must be exact. In the flood the
//! store is healthy and a worker is overloaded, and no request may be decided without the store.

mod checks;
mod events;
pub mod store;
pub mod time;
mod traffic;
mod world;

use checks::{LAGGING_WORKER, POLITE_LIMITS};
use events::Event;
pub use events::{Exchange, Weather};
use time::{MILLISECOND_US, SECOND_US};
use traffic::{Span, add_burst, add_client, add_partitions, add_traffic};
use world::{START_US, WORKERS, World};

const STORM: Span = Span {
    start_us: START_US,
    duration_us: 12 * SECOND_US,
};
/// Each part begins when the last one's partitions, lost calls and backoffs are over.
const CALM: Span = Span {
    start_us: STORM.end_us() + 12 * SECOND_US,
    duration_us: 4 * SECOND_US,
};
const FLOOD: Span = Span {
    start_us: CALM.end_us() + 8 * SECOND_US,
    duration_us: 10 * SECOND_US,
};
/// It is long enough for a crashed proxy's slots to lapse.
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
  - {name: queue, match: {path: /queue}, rate: 20/s, burst: 2, queue: 10}
  - {name: log, match: {path: /log}, rate: 20/s, algorithm: sliding_log}
  - {name: sliding, match: {path: /sliding}, rate: 20/s, algorithm: sliding_counter}
  - {name: slots, match: {path: /slots}, max: 10, algorithm: concurrency}
  - {name: ban, match: {path: /ban}, key: header.k, rate: 2/s, ban: 2s, count_status: 401}
  - {name: tally, match: {path: /tally}, key: header.k, rate: 1e9/day, algorithm: sliding_counter, on_store_failure: share}
  - {name: late, match: {path: /late}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: local,
     cost: 40, final_cost: response.header.cost}

  - {name: layered, match: {path: /layered}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: share}
  - {name: calm-layered, match: {path: /calm-layered}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: share}
  - {name: layer-fleet, match: {path: [/layered, /calm-layered]}, rate: 40/s}
  - {name: layer-local, match: {path: [/layered, /calm-layered]}, key: header.k, rate: 3/s, scope: local}

  - {name: polite-bucket, match: {path: /polite-bucket}, key: header.k, rate: 40/4s, ban: 1h, on_store_failure: share}
  - {name: polite-window, match: {path: /polite-window}, key: header.k, rate: 40/4s, ban: 1h, on_store_failure: share,
     algorithm: fixed_window}
  - {name: polite-sliding, match: {path: /polite-sliding}, key: header.k, rate: 60/4s, ban: 1h, on_store_failure: share,
     algorithm: sliding_counter}
  - {name: polite-log, match: {path: /polite-log}, key: header.k, rate: 40/4s, ban: 1h, on_store_failure: share,
     algorithm: sliding_log}

  - {name: calm-leased, match: {path: /calm-leased}, rate: 1e9/day, algorithm: fixed_window, on_store_failure: allow}
  - {name: calm-late, match: {path: /calm-late}, key: header.k, rate: 1e9/day, algorithm: fixed_window, on_store_failure: share,
     cost: 40, final_cost: response.header.cost, count_status: 2xx}
  - {name: calm-login, match: {path: /calm-login}, key: header.k, rate: 2/15m, algorithm: sliding_log, count_status: 401,
     ban: 1h, on_store_failure: share}
  - {name: calm-slot, match: {path: /calm-slot}, key: header.k, max: 1, algorithm: concurrency, on_store_failure: share}

  - {name: flood, match: {path: /flood}, key: header.k, rate: 1000/day, algorithm: fixed_window, on_store_failure: allow}
  - {name: flood-keys, match: {path: /flood-keys}, key: header.k, rate: 1000/day}
";

/// Each limit's requests a second, and its keys.
const STORM_TRAFFIC: [(&str, u64, u32); 11] = [
    ("leased-bucket", 450, 1),
    ("leased-window", 600, 1),
    ("bucket", 60, 1),
    ("queue", 60, 1),
    ("log", 60, 1),
    ("sliding", 60, 1),
    ("slots", 100, 1),
    ("ban", 30, 1),
    ("tally", 300, 20),
    ("late", 200, 20),
    ("layered", 150, 20),
];
const CALM_TRAFFIC: [(&str, u64, u32); 3] = [
    ("calm-leased", 900, 1),
    ("calm-late", 400, 20),
    ("calm-layered", 150, 20),
];

/// The fault rates of this seed's storm.
pub fn weather(seed: u64) -> Weather {
    let mut rng = fastrand::Rng::with_seed(!seed);
    Weather {
        lost_calls: rng.u32(..15),
        lost_replies: rng.u32(..15),
        slow: rng.u32(..60),
        distance_us: rng.u64(..10 * MILLISECOND_US),
        ..Weather::default()
    }
}

/// Returns every request's fate, or the first promise that was broken.
pub fn run(seed: u64, proxies: usize, storm: Weather) -> Result<Vec<Exchange>, String> {
    let mut world = World::new(seed, proxies, CONFIG);
    world.store.is_cluster = seed % 2 == 1;
    add_storm(&mut world, proxies, storm);
    add_calm(&mut world, proxies);
    for _ in 0..proxies {
        let (worker, at_us) = (world.any_worker(), world.rng.u64(START_US..CALM.end_us()));
        world.at(at_us, Event::Push { worker });
    }
    add_flood(&mut world);
    world.run_until(FLOOD.start_us);
    let fallbacks_before_flood = world.fallbacks();
    world.run_until(FLOOD.end_us() + REST_US);
    checks::all(&world, fallbacks_before_flood)
        .map_err(|broken| format!("seed {seed}, {proxies} proxies: {broken}"))?;
    Ok(world.exchanges)
}

fn add_storm(world: &mut World, proxies: usize, weather: Weather) {
    world.at(STORM.start_us, Event::Weather(weather));
    world.at(STORM.end_us(), Event::Weather(Weather::default()));
    for traffic in STORM_TRAFFIC {
        add_traffic(world, traffic, STORM);
    }
    for silent in [true, false] {
        add_partitions(world, proxies / 4 + 1, silent, STORM);
    }
    for _ in 0..=proxies / 25 {
        // A proxy that crashed at once could take all the slots with it for the whole storm, which would test nothing.
        let (proxy, at_us) = (
            world.any_proxy(),
            world
                .rng
                .u64(STORM.start_us + 2 * SECOND_US..STORM.end_us()),
        );
        world.at(at_us, Event::Crash { proxy });
        world.at(at_us, Event::ScriptsFlushed);
    }
    for _ in 0..3 {
        let (at_us, turn_us) = (
            STORM.any_time(world),
            world.rng.u64(10..100) * MILLISECOND_US,
        );
        world.at(
            at_us,
            Event::Lag {
                worker: LAGGING_WORKER,
                duration_us: SECOND_US,
                turn_us,
            },
        );
    }
    for proxy in 1..3 {
        let at_us = STORM.start_us + world.rng.u64(2 * SECOND_US..5 * SECOND_US);
        world.at(
            at_us,
            Event::Partition {
                proxy,
                duration_us: 4 * SECOND_US,
                silent: proxy == 1,
            },
        );
        for limit in POLITE_LIMITS {
            add_client(
                world,
                limit,
                proxy * WORKERS,
                (12, 1_500 * MILLISECOND_US),
                STORM,
            );
        }
    }
}

fn add_calm(world: &mut World, proxies: usize) {
    for traffic in CALM_TRAFFIC {
        add_traffic(world, traffic, CALM);
    }
    add_partitions(world, proxies / 2 + 1, false, CALM);
    for proxy in 0..proxies {
        for limit in ["calm-login", "calm-slot"] {
            add_client(
                world,
                limit,
                proxy * WORKERS,
                (1, 100 * MILLISECOND_US),
                CALM,
            );
        }
    }
    let at_us = CALM.start_us + world.rng.u64(..SECOND_US);
    world.at(
        at_us,
        Event::Partition {
            proxy: 0,
            duration_us: 2 * SECOND_US,
            silent: false,
        },
    );
}

fn add_flood(world: &mut World) {
    let turn_us = world.rng.u64(10..150) * MILLISECOND_US;
    world.at(
        FLOOD.start_us,
        Event::Lag {
            worker: LAGGING_WORKER,
            duration_us: FLOOD.duration_us,
            turn_us,
        },
    );
    add_burst(
        world,
        "flood",
        LAGGING_WORKER,
        (0..3_000).map(|_| 0),
        FLOOD.start_us,
    );
    add_burst(
        world,
        "flood-keys",
        LAGGING_WORKER,
        0..6_000,
        FLOOD.start_us,
    );
}

/// How many of a busy key's requests a distant but healthy store counts, and how many there were.
pub fn counted_at_distance(distance_us: u64) -> (u64, u64) {
    let mut world = World::new(1, 1, CONFIG);
    world.at(
        START_US,
        Event::Weather(Weather {
            distance_us,
            ..Weather::default()
        }),
    );
    add_traffic(
        &mut world,
        ("tally", 500, 1),
        Span {
            start_us: START_US + SECOND_US,
            duration_us: SECOND_US,
        },
    );
    world.run_until(START_US + REST_US);
    (
        world.store.spent("tally", world.now_us),
        world.exchanges.len() as u64,
    )
}

/// The commands a second that reach a Cluster from a healthy fleet under one generous limit, once it has settled.
pub fn store_load(proxies: usize, requests_per_proxy_second: u64, keys: u32) -> u64 {
    let config = "{namespace: n, store: {cluster: c}, on_store_failure: deny, limits: {name: load, key: header.k, rate: 1e7/s}}";
    let (mut world, start_us) = (World::new(1, proxies, config), START_US + 40 * SECOND_US);
    world.store.is_cluster = true;
    // Heartbeats are up to 30 s apart, so an idle fleet needs the longer look.
    let seconds = if requests_per_proxy_second == 0 {
        60
    } else {
        1
    };
    add_traffic(
        &mut world,
        ("load", proxies as u64 * requests_per_proxy_second, keys),
        Span {
            start_us: start_us - SECOND_US / 2,
            duration_us: 3 * SECOND_US / 2,
        },
    );
    world.run_until(start_us);
    let before = world.commands;
    world.run_until(start_us + seconds * SECOND_US);
    (world.commands - before) / seconds
}
