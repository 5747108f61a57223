//! A report as one HTML page, with no script and nothing to fetch. `maud` escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::report::{LimitReport, Report};

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2rem 0 .5rem } h3 { margin: 0; font-size: 1rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 10rem }
.note { padding: .5rem .8rem; border-left: 4px solid #e69f00; background: #e69f0022 }
.pair { display: grid; grid-template-columns: repeat(auto-fill, minmax(22rem, 1fr)); gap: 1.5rem }
svg { width: 100%; overflow: visible } svg text { font-size: 12px; fill: currentColor } svg line { stroke: #8886 }
";
const PASSED: &str = "#9ab";
/// Told apart with any kind of colour blindness.
const COLOURS: [&str; 6] = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const MAX_PLOTS: usize = 12;

/// The label under it, and its parts from the bottom up: each a colour and a value.
struct Bar<'a> {
    label: String,
    parts: Vec<(&'a str, u64)>,
}

/// With `log`, heights are logarithmic, so that a few heavy clients show beside many light ones.
fn plot(description: &str, width: f64, bars: &[Bar], labels: usize, log: bool) -> Markup {
    let (left, top, height) = (64.0, 10.0, 170.0);
    let total = |bar: &Bar| bar.parts.iter().map(|(_, value)| value).sum::<u64>();
    let most = bars.iter().map(total).max().unwrap_or(0).max(1);
    let y = |value: u64| {
        top + height
            * (1.0 - if log { (value as f64).ln_1p() / (most as f64).ln_1p() } else { value as f64 / most as f64 })
    };
    let step = (width - left) / bars.len() as f64;
    html! {
        svg viewBox={"0 0 " (width) " 205"} role="img" aria-label=(description) {
            @for value in [0, if log { most.isqrt() } else { most / 2 }, most] {
                line x1=(left) x2=(width) y1=(y(value)) y2=(y(value)) {}
                text x=(left - 6.0) y=(y(value) + 4.0) text-anchor="end" { (value) }
            }
            @for (at, bar) in bars.iter().enumerate() {
                @let x = left + step * at as f64;
                g {
                    title { (bar.label) ": " (total(bar)) }
                    @for (index, (colour, value)) in bar.parts.iter().enumerate().filter(|(_, (_, value))| *value > 0) {
                        @let below: u64 = bar.parts[..index].iter().map(|(_, value)| value).sum();
                        rect x=(format!("{x:.1}")) width=(format!("{:.1}", step * 0.9)) y=(format!("{:.1}", y(below + value))) height=(format!("{:.1}", y(below) - y(below + value))) fill=(colour) {}
                    }
                }
                @if at % bars.len().div_ceil(labels) == 0 { text x=(format!("{x:.1}")) y="198" { (bar.label) } }
            }
        }
    }
}

pub fn render(report: &Report) -> String {
    let mut refusing: Vec<&LimitReport> =
        report.limits.iter().filter(|limit| limit.clients > 0 || limit.refused > 0).collect();
    refusing.sort_by_key(|limit| std::cmp::Reverse(limit.refused));
    // Past the colours, the limits that refused least share the last.
    let colour = |name: &str| {
        COLOURS[refusing.iter().take(COLOURS.len()).position(|limit| limit.name == name).unwrap_or(COLOURS.len() - 1)]
    };
    let over_time = report.timeline.steps.iter().map(|step| {
        let refused = step.refused.iter().map(|(name, count)| (colour(name), *count));
        Bar {
            label: step.start.clone(),
            parts: refused.chain([(PASSED, step.requests - step.refused.values().sum::<u64>())]).collect(),
        }
    });
    let demand = |limit: &LimitReport| -> Vec<Bar> {
        limit
            .demand
            .iter()
            .enumerate()
            .map(|(class, clients)| Bar {
                label: format!("≤{}", 1u64 << class),
                parts: vec![(colour(&limit.name), *clients)],
            })
            .collect()
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { "Dripgate replay of " (report.log) }
            style { (PreEscaped(STYLE)) }
            h1 { "Replay of " (report.log) }
            p { (report.headline()) }
            @for note in &report.notes { p.note { (note) } }
            h2 { "Requests in each " (report.timeline.step_seconds) " s" }
            p {
                span style={"color:" (PASSED)} { "■" } " passed "
                @for limit in refusing.iter().take(COLOURS.len()).filter(|limit| limit.refused > 0) {
                    span style={"color:" (colour(&limit.name))} { " ■" } " refused by " (limit.name) " "
                }
            }
            (plot("Requests and refusals over time", 960.0, &over_time.collect::<Vec<_>>(), 4, false))
            @for (title, columns, rows) in report.tables() {
                h2 { (title) }
                .scroll { table {
                    tr { @for column in columns { th { (column) } } }
                    @for row in &rows { tr { @for cell in row { td { (cell) } } } }
                } }
            }
            h2 { "Clients, by the count that they needed (log scale)" }
            .pair {
                @for limit in refusing.iter().filter(|limit| limit.clients > 0).take(MAX_PLOTS) {
                    div {
                        h3 { (limit.name) ": " (limit.rate_for_99.as_deref().unwrap_or_default()) " passes 99%" }
                        (plot("Clients by the count that they needed", 460.0, &demand(limit), 8, true))
                    }
                }
            }
        }
    };
    page.into_string()
}
