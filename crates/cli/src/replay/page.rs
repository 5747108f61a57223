//! A report as one HTML page, with no script and nothing to fetch. `maud` escapes every value.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::{Bar, Plot};
use super::report::{LimitReport, Report, Table};

const PASSED: &str = "#9ab";
/// These can be told apart with any kind of colour blindness.
const COLOURS: [&str; 6] = [
    "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
];
const MAX_PLOTS: usize = 12;

pub fn render(report: &Report) -> String {
    let mut limits: Vec<&LimitReport> = report
        .limits
        .iter()
        .filter(|limit| limit.clients > 0 || limit.refused > 0)
        .collect();
    limits.sort_by_key(|limit| Reverse(limit.refused));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy"
                content="default-src 'none'; style-src 'unsafe-inline'";
            title { "Dripgate replay of " (report.log) }
            style { (PreEscaped(include_str!("page.css"))) }
            h1 { "Replay of " (report.log) }
            p { (report.headline()) }
            @for note in &report.notes { p.note { (note) } }
            (timeline(report, &limits))
            @for table in report.tables() { (render_table(&table)) }
            h2 { "Clients, by the count that they needed (log scale)" }
            .pair {
                @for limit in limits.iter().filter(|limit| limit.clients > 0).take(MAX_PLOTS) {
                    (demand(limit, colour(&limit.name, &limits)))
                }
            }
        }
    };
    page.into_string()
}

/// When the colours run out, the limits that refused least share the last.
fn colour(name: &str, limits: &[&LimitReport]) -> &'static str {
    let rank = limits
        .iter()
        .take(COLOURS.len())
        .position(|limit| limit.name == name);
    COLOURS[rank.unwrap_or(COLOURS.len() - 1)]
}

fn timeline(report: &Report, limits: &[&LimitReport]) -> Markup {
    let mut bars = Vec::new();
    for step in &report.timeline.steps {
        let mut parts: Vec<_> = step
            .refused
            .iter()
            .map(|(name, count)| (colour(name, limits), *count))
            .collect();
        parts.push((PASSED, step.requests - step.refused.values().sum::<u64>()));
        bars.push(Bar {
            label: step.start.clone(),
            parts,
        });
    }
    let plot = Plot {
        description: "Requests and refusals over time",
        width: 960.0,
        bars,
        labels: 4,
        is_logarithmic: false,
    };
    html! {
        h2 { "Requests in each " (report.timeline.step_seconds) " s" }
        p {
            span style={"color:" (PASSED)} { "■" } " passed "
            @for limit in limits.iter().take(COLOURS.len()).filter(|limit| limit.refused > 0) {
                span style={"color:" (colour(&limit.name, limits))} { " ■" }
                " refused by " (limit.name) " "
            }
        }
        (plot.render())
    }
}

fn render_table(table: &Table) -> Markup {
    html! {
        h2 { (table.title) }
        .scroll { table {
            tr { @for column in table.columns { th { (column) } } }
            @for row in &table.rows { tr { @for cell in row { td { (cell) } } } }
        } }
    }
}

fn demand(limit: &LimitReport, colour: &str) -> Markup {
    let mut bars = Vec::new();
    for (class, clients) in limit.demand.iter().enumerate() {
        bars.push(Bar {
            label: format!("≤{}", 1u64 << class),
            parts: vec![(colour, *clients)],
        });
    }
    let plot = Plot {
        description: "Clients by the count that they needed",
        width: 460.0,
        bars,
        labels: 8,
        is_logarithmic: true,
    };
    let rate = limit.rate_for_99.as_deref().unwrap_or_default();
    html! {
        div {
            h3 { (limit.name) ": " (rate) " passes 99%" }
            (plot.render())
        }
    }
}
