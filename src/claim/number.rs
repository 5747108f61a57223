//! Numbers that arrive with a request or a response. A bad one never adds allowance.

use std::cmp::Ordering;

use crate::algorithm::{Algorithm, MAX_UNITS, Period};
use crate::config::{Amount, MAX_LOG, Terms, UNLIMITED, parse_rate};
use crate::request::Reader;

/// A count in a period. Rates compare by how much they allow.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub count: u64,
    pub period: Period,
}

impl Rate {
    pub fn compare(&self, other: &Self) -> Ordering {
        let per = |rate: &Self, other: &Self| {
            (rate.count == UNLIMITED, u128::from(rate.count) * u128::from(other.period.us()))
        };
        per(self, other).cmp(&per(other, self))
    }
}

fn parse(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    // Rust would also read `inf` and `nan`.
    text.starts_with(|char: char| char.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Rounded up, and no more than the largest cost.
pub fn final_cost(text: &[u8]) -> Option<u64> {
    parse(text).map(|units| (units.ceil() as u64).min(MAX_UNITS))
}

/// Reads the numbers of one request. An attribute that is absent takes its default, and so does one that cannot be read.
pub struct Numbers<'r, 'a> {
    pub reader: &'r Reader<'a>,
    /// The first attribute that had a value which could not be read.
    pub unreadable: Option<usize>,
}

impl Numbers<'_, '_> {
    /// Of repeated values, the least by `compare` stands.
    fn read<T: Copy>(
        &mut self,
        from: Option<usize>,
        default: T,
        parse: impl Fn(&[u8]) -> Option<T>,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> T {
        let Some(from) = from else {
            return default;
        };
        let values = self.reader.texts(from).map(|text| {
            parse(text).unwrap_or_else(|| {
                self.unreadable.get_or_insert(from);
                default
            })
        });
        values.min_by(compare).unwrap_or(default)
    }

    pub fn cost(&mut self, cost: Amount) -> u64 {
        let parse = |text: &[u8]| if parse(text)? >= 1.0 { final_cost(text) } else { None };
        self.read(cost.from, cost.default, parse, |one, other| other.cmp(one))
    }

    pub fn burst(&mut self, burst: Amount) -> u64 {
        let parse = |text: &[u8]| Some(parse(text)? as u64).filter(|units| (1..=MAX_UNITS).contains(units));
        self.read(burst.from, burst.default, parse, Ord::cmp)
    }

    /// The attribute may hold a count, `unlimited` or a whole rate. Only a bucket's period can change.
    pub fn rate(&mut self, terms: &Terms, algorithm: Algorithm) -> Rate {
        let most = if algorithm == Algorithm::SlidingLog { MAX_LOG } else { MAX_UNITS };
        let parse = |text: &[u8]| {
            if let Some(count) = parse(text).map(|count| count as u64) {
                return (count <= most).then_some(Rate { count, period: terms.period });
            }
            let (count, period) = parse_rate(str::from_utf8(text).ok()?)?;
            let is_sound = match period {
                // Only `unlimited` has no period.
                None => true,
                Some(Period::Every { .. }) if algorithm.is_bucket() => true,
                Some(period) => period == terms.period && algorithm != Algorithm::Concurrency && count <= most,
            };
            is_sound.then_some(Rate { count, period: period.unwrap_or(terms.period) })
        };
        self.read(terms.count.from, Rate { count: terms.count.default, period: terms.period }, parse, Rate::compare)
    }
}
