//! Writes numbers in names and log lines, where `format!` would cost more than a counter's lookup.

/// Fills `digits` with the number's last hexadecimal digits.
pub fn hex(digits: &mut [u8], mut number: u128) -> &str {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number & 15) as usize];
        number >>= 4;
    }
    // SAFETY: Every byte has just been set to ASCII.
    unsafe { str::from_utf8_unchecked(digits) }
}
