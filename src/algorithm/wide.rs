//! Products that may need 128 bits. Wasm has no such arithmetic, and most of them fit in 64.

/// Above any real quotient, and low enough that a few can be added.
const MAX_QUOTIENT: u64 = 1 << 60;

#[inline(always)]
pub fn multiply(one: u64, other: u64) -> u128 {
    let fits = one.leading_zeros() + other.leading_zeros() >= 64;
    if fits { one.wrapping_mul(other).into() } else { u128::from(one) * u128::from(other) }
}

/// The quotient and the remainder.
#[inline(always)]
pub fn divide(number: u128, by: u64) -> (u64, u64) {
    match u64::try_from(number) {
        Ok(number) => ((number / by).min(MAX_QUOTIENT), number % by),
        Err(_) => ((number / u128::from(by)).min(MAX_QUOTIENT.into()) as u64, (number % u128::from(by)) as u64),
    }
}

pub fn divide_up(number: u128, by: u64) -> u64 {
    let (quotient, rest) = divide(number, by);
    quotient + u64::from(rest > 0)
}
