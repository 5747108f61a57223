//! What quiet clients see while one client floods the same worker.

use std::time::Duration;

use crate::compare::keys;
use crate::contenders::{Contender, Nginx, write_request};
use crate::load::{Load, Slice};
use crate::{fleet, print_heading};

const NOISY_CONNECTIONS: usize = 500;
const QUIET_CONNECTIONS: usize = 4;
const QUIET_KEYS: u64 = 100_000;
/// No quiet client reaches this, and the noisy one does within its first slice.
const COUNT: u64 = 1_000;
/// Dripgate's default. Envoy's own for a rate-limit service is 20 ms.
const TIMEOUT_MS: u64 = 100;
const ROUNDS: usize = 8;
const SLICE: Duration = Duration::from_secs(1);

pub fn beside_a_noisy_client() {
    let nginx = Nginx::start();
    fleet::limiters(&nginx, 5, TIMEOUT_MS)
        .into_iter()
        .for_each(Contender::prove);
    print_heading(
        &format!("Quiet clients beside one on {NOISY_CONNECTIONS} connections"),
        &[
            "The noisy client is",
            "Filter",
            "Quiet requests",
            "Errors",
            "p50 ms",
            "p99 ms",
            "Noisy requests/s",
        ],
    );
    for (noise, count) in [
        ("past its limit", COUNT),
        ("within its limit", fleet::AMPLE),
    ] {
        let contenders = fleet::limiters(&nginx, count, TIMEOUT_MS);
        let mut runs: Vec<Run> = contenders.iter().map(Run::new).collect();
        let mut order: Vec<usize> = (0..runs.len()).collect();
        for _ in 0..ROUNDS {
            fastrand::shuffle(&mut order);
            for at in order.iter() {
                runs[*at].run_slice();
            }
        }
        for (contender, run) in contenders.iter().zip(&mut runs) {
            let Slice {
                latencies_us,
                refused,
                errors,
                ..
            } = &mut run.quiet_total;
            latencies_us.sort_unstable();
            let latency_ms = |percentile: usize| {
                f64::from(latencies_us[latencies_us.len() * percentile / 100]) / 1e3
            };
            println!(
                "| {noise} | {} | {} | {} | {:.1} | {:.1} | {} |",
                contender.label,
                latencies_us.len(),
                *refused + *errors,
                latency_ms(50),
                latency_ms(99),
                run.noisy_requests / (ROUNDS as u64 * SLICE.as_secs()),
            );
        }
    }
}

struct Run {
    noisy: Load,
    quiet: Load,
    noisy_requests: u64,
    quiet_total: Slice,
}

impl Run {
    fn new(contender: &Contender) -> Self {
        let [noisy, quiet] = [NOISY_CONNECTIONS, QUIET_CONNECTIONS]
            .map(|count| Load::connect(contender.envoy.port, count));
        Self {
            noisy,
            quiet,
            noisy_requests: 0,
            quiet_total: Slice::default(),
        }
    }

    fn run_slice(&mut self) {
        let (noisy, quiet) = std::thread::scope(|scope| {
            let noisy = scope.spawn(|| {
                self.noisy
                    .run_for(SLICE, |out| write_request(out, "", QUIET_KEYS))
            });
            let quiet = self.quiet.run_for(SLICE, keys(QUIET_KEYS));
            (noisy.join().unwrap(), quiet)
        });
        self.noisy_requests += noisy.requests();
        self.quiet_total.refused += quiet.refused;
        self.quiet_total.errors += quiet.errors;
        self.quiet_total.latencies_us.extend(quiet.latencies_us);
    }
}
