//! Measures Dripgate beside its peers, and prints Markdown tables: `dripgate-bench [PART…]`.

mod bodies;
mod cli;
mod compare;
mod contenders;
mod costs;
mod features;
mod fleet;
mod load;
mod local;
mod modules;
mod neighbours;
mod operating;
mod peers;
mod plot;
mod soak;
mod work;

use std::process::ExitCode;

const MEASUREMENTS: [(&str, fn()); 14] = [
    ("local", local::throughput),
    ("memory", costs::memory),
    ("calls", costs::per_request),
    ("work", work::per_request),
    ("queue", costs::queue_lateness),
    ("features", features::local),
    ("scale", features::scale),
    ("bodies", bodies::token_budget),
    ("operator", operating::overhead),
    ("fleet", fleet::against_the_peer),
    ("neighbours", neighbours::beside_a_noisy_client),
    ("fleet-features", features::fleet),
    ("store-load", fleet::store_load),
    ("cli", cli::commands),
];
/// These run only when named.
const OTHERS: [(&str, fn()); 4] = [
    ("work-loop", work::run_loop),
    ("modules", modules::compare_builds),
    ("soak", soak::run),
    ("plot", plot::draw),
];

fn main() -> ExitCode {
    let (names, parts) = (
        std::env::args().skip(1).collect::<Vec<_>>(),
        [&MEASUREMENTS[..], &OTHERS].concat(),
    );
    let named: Option<Vec<_>> = names
        .iter()
        .map(|name| parts.iter().find(|(known, _)| known == name).copied())
        .collect();
    let Some(named) = named else {
        eprintln!(
            "the parts are: {}",
            parts
                .iter()
                .map(|(name, _)| *name)
                .collect::<Vec<_>>()
                .join(", ")
        );
        return ExitCode::FAILURE;
    };
    if names.is_empty() {
        &MEASUREMENTS[..]
    } else {
        &named
    }
    .iter()
    .for_each(|(_, run)| run());
    ExitCode::SUCCESS
}

/// A number from the environment.
fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable)
        .ok()
        .filter(|text| !text.is_empty())
        .map_or(default, |text| text.parse().expect(variable))
}

fn print_heading(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}
