//! Numbers that arrive with a request or a response. A bad one never adds allowance.

use super::rate::Rate;
use super::terms::{Amount, MAX_LOG, Terms};
use crate::algorithm::{Algorithm, MAX_UNITS, Period};
use crate::request::{AttributeId, Reader};

fn parse_number(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    // Rust would also read `inf` and `nan`.
    if !text.starts_with(|char: char| char.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

/// Rounds up, to no more than the largest cost.
pub fn parse_final_cost(text: &[u8]) -> Option<u64> {
    Some((parse_number(text)?.ceil() as u64).min(MAX_UNITS))
}

fn parse_cost(text: &[u8]) -> Option<u64> {
    if parse_number(text)? >= 1.0 {
        parse_final_cost(text)
    } else {
        None
    }
}

fn parse_burst(text: &[u8]) -> Option<u64> {
    let units = parse_number(text)? as u64;
    (1..=MAX_UNITS).contains(&units).then_some(units)
}

/// The text may be a count, `unlimited` or a whole rate. Only a bucket's period can change.
pub fn parse_rate(text: &[u8], own_period: Period, algorithm: Algorithm) -> Option<Rate> {
    let most = if algorithm == Algorithm::SlidingLog {
        MAX_LOG
    } else {
        MAX_UNITS
    };
    if let Some(count) = parse_number(text) {
        let count = count as u64;
        return (count <= most).then_some(Rate::Limited {
            count,
            period: own_period,
        });
    }
    let rate = str::from_utf8(text).ok()?.parse().ok()?;
    let is_usable = match rate {
        Rate::Unlimited => true,
        Rate::Limited {
            period: Period::Every(_),
            ..
        } if algorithm.is_bucket() => true,
        Rate::Limited { count, period } => {
            period == own_period && algorithm != Algorithm::Concurrency && count <= most
        }
    };
    is_usable.then_some(rate)
}

/// Reads the numbers of one request. An attribute that is absent or cannot be read takes its default.
pub struct Numbers<'r, 'a> {
    pub reader: &'r Reader<'a>,
    /// This is the first attribute that had a value which could not be read.
    pub unreadable: Option<AttributeId>,
}

impl Numbers<'_, '_> {
    /// Of repeated values, the strictest stands.
    fn read<T: Copy>(
        &mut self,
        amount: Amount<T>,
        parse: impl Fn(&[u8]) -> Option<T>,
        is_stricter: impl Fn(T, T) -> bool,
    ) -> T {
        let Some(attribute) = amount.from else {
            return amount.default;
        };
        let mut strictest = None;
        for text in self.reader.texts(attribute) {
            let value = parse(text).unwrap_or_else(|| {
                self.unreadable.get_or_insert(attribute);
                amount.default
            });
            if strictest.is_none_or(|strictest| is_stricter(value, strictest)) {
                strictest = Some(value);
            }
        }
        strictest.unwrap_or(amount.default)
    }

    pub fn cost(&mut self, cost: Amount) -> u64 {
        self.read(cost, parse_cost, |one, other| one > other)
    }

    pub fn burst(&mut self, burst: Amount) -> u64 {
        self.read(burst, parse_burst, |one, other| one < other)
    }

    pub fn rate(&mut self, terms: &Terms, algorithm: Algorithm) -> Rate {
        let rate = Amount {
            from: terms.count.from,
            default: Rate::new(terms.count.default, terms.period),
        };
        self.read(
            rate,
            |text| parse_rate(text, terms.period, algorithm),
            Rate::is_lower_than,
        )
    }
}
