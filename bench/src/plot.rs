//! Draws docs/algorithms.svg from the algorithms themselves.

use std::fmt::Write;

use dripgate_core::algorithm::{Algorithm, Counter, Holder, Period, Rule};
use dripgate_core::time::{CounterTime, Duration};

const START_S: u64 = 45;
const END_S: u64 = 135;

/// Returns when each admitted request goes upstream, for a client that sends 50 a second from 0:58.
fn departures(rule: &Rule) -> Vec<f64> {
    let mut counter = Counter::new(rule, CounterTime::ORIGIN);
    let mut departures = Vec::new();
    for millis in (58_000..END_S * 1_000).step_by(20) {
        let now = CounterTime::ORIGIN + Duration::from_millis(millis);
        if let Ok(admitted) = counter.take(1, rule, Holder::NOBODY, now) {
            departures.push((now + admitted.delay).as_micros() as f64 / 1e6);
        }
    }
    departures.retain(|at_s| *at_s < END_S as f64);
    departures
}

pub fn draw() {
    let per_minute = |algorithm| Rule::new(algorithm, 100, Period::Every(Duration::MINUTE));
    let rules = [
        ("token_bucket", per_minute(Algorithm::TokenBucket)),
        (
            "leaky_bucket",
            Rule {
                capacity: 1,
                queue: 20,
                ..per_minute(Algorithm::LeakyBucket)
            },
        ),
        ("fixed_window", per_minute(Algorithm::FixedWindow)),
        ("sliding_log", per_minute(Algorithm::SlidingLog)),
        ("sliding_counter", per_minute(Algorithm::SlidingCounter)),
    ];
    let x = |at_s: f64| 130.0 + (at_s - START_S as f64) * 480.0 / (END_S - START_S) as f64;
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 760 400' font-family='sans-serif' font-size='13'>\n<rect width='760' height='400' fill='white'/>\n\
         <text x='10' y='20'>Requests that pass in each second at 100/minute, when a client sends 50 a second from 0:58</text>\n\
         <text x='625' y='44'>0:58 to 1:02</text>\n",
    );
    for edge_s in [60, 120] {
        let at = x(edge_s.into());
        writeln!(svg, "<path d='M{at:.0} 35V375' stroke='#999' stroke-dasharray='4'/><text x='{at:.0}' y='392' text-anchor='middle'>{}:00</text>", edge_s / 60).unwrap();
    }
    for (row, (name, rule)) in rules.iter().enumerate() {
        let (base, times) = (100 + 67 * row, departures(rule));
        let between = |from_s: u64, to_s: u64| {
            times
                .iter()
                .filter(|at_s| (from_s as f64..to_s as f64).contains(at_s))
                .count()
        };
        let bars = (START_S..END_S)
            .filter(|second| between(*second, second + 1) > 0)
            .map(|second| {
                format!(
                    "M{:.1} {base}v-{}h4.5V{base}",
                    x(second as f64),
                    between(second, second + 1)
                )
            });
        writeln!(
            svg,
            "<path d='M130 {base}h480' stroke='#ccc'/><path d='{}' fill='#0072b2'/>",
            bars.collect::<String>()
        )
        .unwrap();
        writeln!(
            svg,
            "<text x='10' y='{base}'>{name}</text><text x='625' y='{base}'>{} pass</text>",
            between(58, 62)
        )
        .unwrap();
    }
    std::fs::write(
        dripgate_tests::in_repo("docs/algorithms.svg"),
        svg + "</svg>\n",
    )
    .unwrap();
}
