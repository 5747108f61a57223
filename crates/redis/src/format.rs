//! A counter's value in Redis.
//!
//! Every number is a whole one below 2⁵³, as a little-endian double, which Lua reads and writes without rounding.

use dripgate_core::algorithm::{Counter, Load, Save};

/// This is the first byte of a stored counter.
pub const FORMAT_VERSION: u8 = 1;
const MAX_NUMBER: f64 = (1u64 << 53) as f64;

pub struct Doubles<T>(pub T);

impl Save for Doubles<&mut Vec<u8>> {
    fn number(&mut self, number: u64) {
        self.0.extend_from_slice(&(number as f64).to_le_bytes());
    }
}

impl Load for Doubles<&[u8]> {
    fn number(&mut self) -> Option<u64> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        let number = f64::from_le_bytes(*bytes);
        ((0.0..=MAX_NUMBER).contains(&number) && number.fract() == 0.0).then_some(number as u64)
    }
}

/// Reads the value of a counter's key.
pub fn decode_counter(stored: &[u8]) -> Option<Counter> {
    let mut numbers = Doubles(stored.strip_prefix(&[FORMAT_VERSION])?);
    let counter = Counter::load(&mut numbers)?;
    numbers.0.is_empty().then_some(counter)
}

/// Returns the bytes that the script stores for this counter.
pub fn encode_counter(counter: &Counter) -> Vec<u8> {
    let mut stored = vec![FORMAT_VERSION];
    counter.save(&mut Doubles(&mut stored));
    stored
}
