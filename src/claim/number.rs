//! Numbers that arrive with a request or a response. A bad one never adds allowance.

use crate::algorithm::MAX_UNITS;
use crate::config::{Amount, UNLIMITED};
use crate::request::Reader;

fn parse(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    // Rust would also read `inf` and `nan`.
    text.starts_with(|char: char| char.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Rounded up, and no more than the largest cost.
pub fn final_cost(text: &[u8]) -> Option<u64> {
    parse(text).map(|units| (units.ceil() as u64).min(MAX_UNITS))
}

/// Of repeated values, the highest.
pub fn cost(amount: Amount, reader: &Reader) -> u64 {
    let read = |text| final_cost(text).filter(|_| parse(text) >= Some(1.0)).unwrap_or(amount.default);
    amount.from.and_then(|from| reader.texts(from).map(read).max()).unwrap_or(amount.default)
}

/// A count, a burst or a max; of repeated values, the lowest. Where 0 is allowed, so is `unlimited`.
pub fn allowance(amount: Amount, least: u64, most: u64, reader: &Reader) -> u64 {
    let read = |text: &[u8]| match parse(text).map(|units| units as u64) {
        Some(units) if (least..=most).contains(&units) => units,
        None if least == 0 && text.trim_ascii().eq_ignore_ascii_case(b"unlimited") => UNLIMITED,
        _ => amount.default,
    };
    amount.from.and_then(|from| reader.texts(from).map(read).min()).unwrap_or(amount.default)
}
