//! A bar chart in SVG.

use maud::{Markup, html};

const LEFT: f64 = 64.0;
const TOP: f64 = 10.0;
const HEIGHT: f64 = 170.0;

pub struct Bar<'a> {
    pub label: String,
    /// Each part is a colour and a value, from the bottom up.
    pub parts: Vec<(&'a str, u64)>,
}

impl Bar<'_> {
    fn total(&self) -> u64 {
        self.parts.iter().map(|(_, value)| value).sum()
    }
}

pub struct Plot<'a> {
    pub description: &'a str,
    pub width: f64,
    pub bars: Vec<Bar<'a>>,
    /// At most this many of the bars have their label under them.
    pub labels: usize,
    /// Logarithmic heights let a few heavy clients show beside many light ones.
    pub is_logarithmic: bool,
}

impl Plot<'_> {
    pub fn render(&self) -> Markup {
        let most = self.bars.iter().map(Bar::total).max().unwrap_or(0).max(1);
        let middle = if self.is_logarithmic {
            most.isqrt()
        } else {
            most / 2
        };
        html! {
            svg viewBox={"0 0 " (self.width) " 205"} role="img" aria-label=(self.description) {
                @for value in [0, middle, most] {
                    @let y = self.y(value, most);
                    line x1=(LEFT) x2=(self.width) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (value) }
                }
                @for (index, bar) in self.bars.iter().enumerate() { (self.bar(index, bar, most)) }
            }
        }
    }

    fn y(&self, value: u64, most: u64) -> f64 {
        let scale = |value: u64| {
            if self.is_logarithmic {
                (value as f64).ln_1p()
            } else {
                value as f64
            }
        };
        TOP + HEIGHT * (1.0 - scale(value) / scale(most))
    }

    fn bar(&self, index: usize, bar: &Bar, most: u64) -> Markup {
        let rounded = |number: f64| format!("{number:.1}");
        let step = (self.width - LEFT) / self.bars.len() as f64;
        let x = rounded(LEFT + step * index as f64);
        let mut rectangles = Vec::new();
        let mut below = 0;
        for (colour, value) in bar.parts.iter().filter(|(_, value)| *value > 0) {
            let top = self.y(below + value, most);
            let height = self.y(below, most) - top;
            rectangles.push(html! {
                rect x=(x) width=(rounded(step * 0.9)) y=(rounded(top)) height=(rounded(height))
                    fill=(colour) {}
            });
            below += value;
        }
        let has_label = index.is_multiple_of(self.bars.len().div_ceil(self.labels));
        html! {
            g {
                title { (bar.label) ": " (bar.total()) }
                @for rectangle in rectangles { (rectangle) }
            }
            @if has_label { text x=(x) y="198" { (bar.label) } }
        }
    }
}
