//! Local limits beside Envoy's native limiter.

use crate::compare::{Measurement, compare, compare_admitted, keys};
use crate::contenders::{
    AMPLE, Allowance, CONNECTIONS, Contender, Nginx, ONE_LIMIT, PROOF, THREE_KEYS, THREE_LIMITS,
    dripgate, empty_filter, native, no_filter,
};
use crate::load::Load;
use crate::print_heading;

/// In pairs: native, then Dripgate.
fn limiters(nginx: &Nginx, allowance: Allowance, workers: usize) -> Vec<Contender> {
    let pair = |(limits, label)| {
        [
            ("native", native(limits, allowance)),
            ("Dripgate", dripgate(limits, allowance)),
        ]
        .map(|(name, setup)| nginx.behind(&format!("{name}, {label}"), setup, workers))
    };
    [
        (ONE_LIMIT, "1 limit"),
        (THREE_LIMITS, "3 limits"),
        (THREE_KEYS, "3 limits on 3 keys"),
    ]
    .into_iter()
    .flat_map(pair)
    .collect()
}

fn print(traffic: &str, contenders: &[Contender], measurements: &[Measurement]) {
    for (at, (contender, measurement)) in contenders.iter().zip(measurements).enumerate() {
        let ratio = |other: Option<usize>| {
            other.map_or(String::new(), |other| {
                format!("{:.2}", measurement.against(&measurements[other]))
            })
        };
        let no_filter = ratio(
            contenders
                .iter()
                .position(|other| other.label == "no filter"),
        );
        let native = ratio(contender.label.starts_with("Dripgate").then(|| at - 1));
        let (rate, cpu_us, p99_ms) = (
            measurement.rate(),
            measurement.cpu_us_per_request(),
            measurement.latency_ms(99),
        );
        println!(
            "| {} | {} | {rate:.0} | {no_filter} | {native} | {cpu_us:.1} | {p99_ms:.2} |",
            if at == 0 { traffic } else { "" },
            contender.label
        );
    }
}

pub fn throughput() {
    let nginx = Nginx::start();
    limiters(&nginx, PROOF, 1)
        .into_iter()
        .for_each(Contender::prove);
    print_heading(
        "Local limits",
        &[
            "Traffic",
            "Filter",
            "Requests/s",
            "Against none",
            "Against native",
            "CPU µs",
            "p99 ms",
        ],
    );
    for (workers, key_counts) in [(1, &[1, 1_000, 1_000_000][..]), (2, &[1, 1_000])] {
        let mut contenders = vec![
            nginx.behind("no filter", no_filter(), workers),
            nginx.behind("empty wasm", empty_filter(), workers),
        ];
        contenders.extend(limiters(&nginx, AMPLE, workers));
        for &count in key_counts {
            contenders[2..]
                .iter_mut()
                .for_each(|contender| assert_eq!(contender.send("/direct", 0..count), count));
            let measurements = compare_admitted(&nginx, &mut contenders, keys(count));
            print(
                &format!("workers: {workers}, keys: {count}"),
                &contenders,
                &measurements,
            );
            if (workers, count) == (1, 1_000) {
                let reconnect = |contenders: &mut [Contender], count| {
                    for contender in contenders.iter_mut() {
                        contender.load = Load::connect(contender.envoy.port, count)
                    }
                };
                reconnect(&mut contenders, 10 * CONNECTIONS);
                let measurements = compare_admitted(&nginx, &mut contenders, keys(count));
                print(
                    "workers: 1, keys: 1000, 320 connections",
                    &contenders,
                    &measurements,
                );
                reconnect(&mut contenders, CONNECTIONS);
            }
        }
    }
    let mut contenders = limiters(&nginx, PROOF, 1);
    for contender in contenders.iter_mut() {
        assert_eq!(
            contender.send("/direct", (0..6_000).map(|key| key % 1_000)),
            5_000
        )
    }
    let measurements = compare(&nginx, &mut contenders, keys(1_000));
    assert!(
        measurements
            .iter()
            .all(|measurement| measurement.admitted == 0)
    );
    print(
        "workers: 1, keys: 1000, all refused",
        &contenders,
        &measurements,
    );
}
