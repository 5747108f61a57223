//! Products that may need 128 bits. Most fit in 64, which is far quicker on a 32-bit target.

/// This is above any real quotient, and low enough that a few can be added.
const MAX_QUOTIENT: u64 = 1 << 60;

#[inline(always)]
pub fn multiply(one: u64, other: u64) -> u128 {
    let is_narrow = one.leading_zeros() + other.leading_zeros() >= 64;
    if is_narrow {
        one.wrapping_mul(other).into()
    } else {
        u128::from(one) * u128::from(other)
    }
}

/// Returns the quotient and the remainder.
#[inline(always)]
pub fn divide(number: u128, by: u64) -> (u64, u64) {
    if let Ok(number) = u64::try_from(number) {
        return ((number / by).min(MAX_QUOTIENT), number % by);
    }
    let by = u128::from(by);
    (
        (number / by).min(MAX_QUOTIENT.into()) as u64,
        (number % by) as u64,
    )
}

pub fn divide_up(number: u128, by: u64) -> u64 {
    let (quotient, remainder) = divide(number, by);
    quotient + u64::from(remainder > 0)
}
