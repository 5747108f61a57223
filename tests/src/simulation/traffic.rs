//! The requests and the partitions that a run is made of.

use super::time::{MILLISECOND_US, SECOND_US};

use super::events::{Event, Exchange};
use super::world::World;

#[derive(Clone, Copy)]
pub struct Span {
    pub start_us: u64,
    pub duration_us: u64,
}

impl Span {
    pub const fn end_us(self) -> u64 {
        self.start_us + self.duration_us
    }

    pub fn any_time(self, world: &mut World) -> u64 {
        world.rng.u64(self.start_us..self.end_us())
    }
}

/// Requests come in short runs to one worker, as they do over kept connections.
pub fn add_traffic(
    world: &mut World,
    (limit, per_second, keys): (&'static str, u64, u32),
    span: Span,
) {
    for _ in 0..per_second * span.duration_us / SECOND_US / 5 {
        let (worker, mut at_us) = (world.any_worker(), span.any_time(world));
        for _ in 0..world.rng.u8(1..10) {
            let rng = &mut world.rng;
            at_us += rng.u64(..20 * MILLISECOND_US);
            let exchange = Exchange {
                limit,
                key: rng.u32(..keys),
                status: [200, 401, 401][rng.usize(..3)],
                // Most are far above the reserve, so that lost settlements do not cancel out.
                final_cost: rng.u64(..400),
                duration_us: rng.u64(..300 * MILLISECOND_US),
                worker,
                ..Exchange::default()
            };
            world.at(at_us, Event::Request(exchange));
        }
    }
}

/// One client that stays with one worker, and sends a run of this many good requests once in each interval.
pub fn add_client(
    world: &mut World,
    limit: &'static str,
    worker: usize,
    (run, interval_us): (u64, u64),
    span: Span,
) {
    for start_us in (span.start_us..span.end_us()).step_by(interval_us as usize) {
        for number in 0..run {
            let (key, duration_us) = (worker as u32, 30 * MILLISECOND_US);
            let exchange = Exchange {
                limit,
                key,
                status: 200,
                duration_us,
                worker,
                ..Exchange::default()
            };
            world.at(start_us + number * MILLISECOND_US, Event::Request(exchange));
        }
    }
}

/// One request for each of these keys, all at once.
pub fn add_burst(
    world: &mut World,
    limit: &'static str,
    worker: usize,
    keys: impl Iterator<Item = u32>,
    at_us: u64,
) {
    for key in keys {
        world.at(
            at_us,
            Event::Request(Exchange {
                limit,
                key,
                status: 200,
                worker,
                ..Exchange::default()
            }),
        );
    }
}

pub fn add_partitions(world: &mut World, count: usize, silent: bool, span: Span) {
    for _ in 0..count {
        let (proxy, duration_us, at_us) = (
            world.any_proxy(),
            world.rng.u64(..3 * SECOND_US),
            span.any_time(world),
        );
        world.at(
            at_us,
            Event::Partition {
                proxy,
                duration_us,
                silent,
            },
        );
    }
}
