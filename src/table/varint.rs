//! A counter's numbers in as few bytes as they need.
//!
//! Numbers are LEB128. A duration drops its trailing zeros: the low two bits say whether it is in
//! microseconds, milliseconds or seconds. A time is a signed duration from the time before it.

use crate::algorithm::{Load, MILLISECOND_US, SECOND_US, Save};

/// No counter holds a larger number, so arithmetic on what is read cannot overflow.
const MAX_NUMBER: u64 = 1 << 53;

#[inline(always)]
pub fn write(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Past the end every number is zero, because format 1 left trailing zeros off.
#[inline(always)]
pub fn read(bytes: &mut &[u8]) -> Option<u64> {
    match bytes.split_first() {
        None => Some(0),
        Some((byte @ ..0x80, rest)) => {
            *bytes = rest;
            Some((*byte).into())
        }
        _ => read_long(bytes),
    }
}

fn read_long(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift, mut rest) = (0, 0, *bytes);
    while let [byte, after @ ..] = rest {
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        (shift, rest) = (shift + 7, after);
        if *byte < 0x80 {
            break;
        }
    }
    *bytes = rest;
    Some(number)
}

fn shorten(us: u64) -> u64 {
    if !us.is_multiple_of(MILLISECOND_US) {
        us << 2
    } else if !us.is_multiple_of(SECOND_US) {
        (us / MILLISECOND_US) << 2 | 1
    } else {
        (us / SECOND_US) << 2 | 2
    }
}

fn lengthen(short: u64) -> Option<u64> {
    (short >> 2).checked_mul(*[1, MILLISECOND_US, SECOND_US].get(short as usize & 3)?).filter(|us| *us <= MAX_NUMBER)
}

pub struct Writer<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub last_time_us: u64,
}

impl Save for Writer<'_> {
    fn number(&mut self, number: u64) {
        write(self.bytes, number);
    }

    fn duration(&mut self, us: u64) {
        write(self.bytes, shorten(us));
    }

    fn time(&mut self, us: u64) {
        write(self.bytes, shorten(us.abs_diff(self.last_time_us)) << 1 | u64::from(us < self.last_time_us));
        self.last_time_us = us;
    }

    fn earlier_second(&mut self, us: u64) {
        write(self.bytes, (self.last_time_us / SECOND_US).saturating_sub(us / SECOND_US));
    }
}

pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub last_time_us: u64,
}

impl Load for Reader<'_> {
    fn number(&mut self) -> Option<u64> {
        read(&mut self.bytes).filter(|number| *number <= MAX_NUMBER)
    }

    fn duration(&mut self) -> Option<u64> {
        lengthen(read(&mut self.bytes)?)
    }

    fn time(&mut self) -> Option<u64> {
        let signed = read(&mut self.bytes)?;
        let distance_us = lengthen(signed >> 1)?;
        self.last_time_us = match signed & 1 {
            0 => self.last_time_us + distance_us,
            _ => self.last_time_us.checked_sub(distance_us)?,
        };
        (self.last_time_us <= MAX_NUMBER).then_some(self.last_time_us)
    }

    fn earlier_second(&mut self) -> Option<u64> {
        Some((self.last_time_us / SECOND_US).checked_sub(read(&mut self.bytes)?)? * SECOND_US)
    }
}
