//! A counter's numbers in as few bytes as they need.
//!
//! Numbers are LEB128. A duration drops its trailing zeros, and its low two bits say whether it is in
//! microseconds, milliseconds or seconds. A time is a signed duration from the time before it.

use dripgate_core::algorithm::{Load, Save};
use dripgate_core::time::{CounterTime, Duration};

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
    let mut number = 0;
    let mut shift = 0;
    let mut rest = *bytes;
    while let [byte, after @ ..] = rest {
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        shift += 7;
        rest = after;
        if *byte < 0x80 {
            break;
        }
    }
    *bytes = rest;
    Some(number)
}

fn shorten(duration: Duration) -> u64 {
    if !duration.is_multiple_of(Duration::MILLISECOND) {
        duration.as_micros() << 2
    } else if !duration.is_multiple_of(Duration::SECOND) {
        duration.as_millis() << 2 | 1
    } else {
        duration.as_secs() << 2 | 2
    }
}

fn lengthen(short: u64) -> Option<Duration> {
    const MAX: Duration = Duration::from_micros(MAX_NUMBER);
    let number = short >> 2;
    match short & 3 {
        0 if number <= MAX.as_micros() => Some(Duration::from_micros(number)),
        1 if number <= MAX.as_millis() => Some(Duration::from_millis(number)),
        2 if number <= MAX.as_secs() => Some(Duration::from_secs(number)),
        _ => None,
    }
}

fn whole_seconds(time: CounterTime) -> u64 {
    time.since(CounterTime::ORIGIN).as_secs()
}

pub struct Writer<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub last_time: CounterTime,
}

impl Save for Writer<'_> {
    fn number(&mut self, number: u64) {
        write(self.bytes, number);
    }

    fn duration(&mut self, duration: Duration) {
        write(self.bytes, shorten(duration));
    }

    fn time(&mut self, time: CounterTime) {
        let is_earlier = time < self.last_time;
        let distance = if is_earlier {
            self.last_time.since(time)
        } else {
            time.since(self.last_time)
        };
        write(self.bytes, shorten(distance) << 1 | u64::from(is_earlier));
        self.last_time = time;
    }

    fn earlier_second(&mut self, time: CounterTime) {
        write(
            self.bytes,
            whole_seconds(self.last_time).saturating_sub(whole_seconds(time)),
        );
    }
}

pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub last_time: CounterTime,
}

impl Load for Reader<'_> {
    fn number(&mut self) -> Option<u64> {
        read(&mut self.bytes).filter(|number| *number <= MAX_NUMBER)
    }

    fn duration(&mut self) -> Option<Duration> {
        lengthen(read(&mut self.bytes)?)
    }

    fn time(&mut self) -> Option<CounterTime> {
        let signed = read(&mut self.bytes)?;
        let distance = lengthen(signed >> 1)?.as_micros();
        let last = self.last_time.as_micros();
        let micros = if signed & 1 == 0 {
            last + distance
        } else {
            last.checked_sub(distance)?
        };
        self.last_time = CounterTime::from_micros(micros);
        (micros <= MAX_NUMBER).then_some(self.last_time)
    }

    fn earlier_second(&mut self) -> Option<CounterTime> {
        let seconds = whole_seconds(self.last_time).checked_sub(read(&mut self.bytes)?)?;
        Some(CounterTime::ORIGIN + Duration::from_secs(seconds))
    }
}
