//! Compares contenders in short slices, shuffled in each round, so that a machine's moods fall on all alike.

use std::time::Duration;

use crate::contenders::{Contender, Nginx, write_request};
use crate::{median, setting};

const SLICE: Duration = Duration::from_millis(50);
/// A lease lasts 100 ms, so with a store a slice must be longer to show the steady state.
const STORE_SLICES: u32 = 6;

#[derive(Default)]
pub struct Measurement {
    /// Requests a second in each round.
    rates: Vec<f64>,
    pub requests: u64,
    pub admitted: u64,
    cpu_us: u64,
    latencies_us: Vec<u32>,
}

impl Measurement {
    pub fn rate(&self) -> f64 {
        median(self.rates.clone())
    }

    /// The median of the ratios of their throughputs in the same round.
    pub fn against(&self, other: &Self) -> f64 {
        median(
            self.rates
                .iter()
                .zip(&other.rates)
                .map(|(ours, theirs)| ours / theirs)
                .collect(),
        )
    }

    /// Of Envoy, nginx and any store or service.
    pub fn cpu_us_per_request(&self) -> f64 {
        self.cpu_us as f64 / self.requests as f64
    }

    pub fn latency_ms(&self, percentile: usize) -> f64 {
        f64::from(self.latencies_us[self.latencies_us.len() * percentile / 100]) / 1e3
    }
}

/// Requests that go to this many keys at random.
pub fn keys(count: u64) -> impl FnMut(&mut Vec<u8>) {
    let mut rng = fastrand::Rng::new();
    move |out| write_request(out, "", rng.u64(..count))
}

pub fn compare(
    nginx: &Nginx,
    contenders: &mut [Contender],
    mut write: impl FnMut(&mut Vec<u8>),
) -> Vec<Measurement> {
    let mut measurements: Vec<Measurement> =
        contenders.iter().map(|_| Measurement::default()).collect();
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    for contender in contenders.iter_mut() {
        drop(contender.load.run_for(8 * SLICE, &mut write));
    }
    let slices = if contenders.iter().any(|contender| contender.redis.is_some()) {
        STORE_SLICES
    } else {
        1
    };
    for _ in 0..setting("ROUNDS", 120).div_ceil(slices.into()) {
        fastrand::shuffle(&mut order);
        for &at in &order {
            let (contender, measurement) = (&mut contenders[at], &mut measurements[at]);
            if slices > 1 {
                // Leases and the peer's cache have run out during the others' turns.
                contender.load.run_for(SLICE, &mut write);
            }
            let cpu_before_us = contender.cpu_us() + nginx.0.process.cpu_us();
            let slice = contender.load.run_for(slices * SLICE, &mut write);
            assert_eq!(
                slice.errors, 0,
                "{} answered with neither 200 nor 429",
                contender.label
            );
            measurement.cpu_us +=
                (contender.cpu_us() + nginx.0.process.cpu_us()).saturating_sub(cpu_before_us);
            measurement
                .rates
                .push(slice.requests() as f64 / slice.elapsed.as_secs_f64());
            measurement.requests += slice.requests();
            measurement.admitted += slice.admitted;
            measurement.latencies_us.extend(slice.latencies_us);
        }
    }
    for (contender, measurement) in contenders.iter().zip(&mut measurements) {
        assert_eq!(
            contender.envoy.stat("dripgate.store.fallback"),
            0,
            "{} did not use its store",
            contender.label
        );
        measurement.latencies_us.sort_unstable();
    }
    measurements
}

/// The same, for traffic that must all be admitted.
pub fn compare_admitted(
    nginx: &Nginx,
    contenders: &mut [Contender],
    write: impl FnMut(&mut Vec<u8>),
) -> Vec<Measurement> {
    let measurements = compare(nginx, contenders, write);
    for (contender, measurement) in contenders.iter().zip(&measurements) {
        assert_eq!(
            measurement.admitted, measurement.requests,
            "{} refused some",
            contender.label
        );
    }
    measurements
}
