//! The time of a line.

use std::ops::Range;

use dripgate_core::time::{Duration, UnixTime};
use jiff::Timestamp;
use jiff::fmt::{strtime, temporal::DateTimeParser};

use super::values::number;

/// These are the years from 2001 to 2099, within which a Unix time's size gives away its unit.
const YEARS_US: Range<u64> = 1_000_000_000_000_000..4_102_444_800_000_000;

#[derive(Default)]
pub struct Times {
    /// Lines in a row often have the same time.
    last_text: Vec<u8>,
    last: UnixTime,
    pub has_fractions: bool,
}

impl Times {
    pub fn read(&mut self, text: &[u8]) -> Result<UnixTime, &'static str> {
        if text.is_empty() {
            return Err("no time; name its field with --field time=FIELD");
        }
        if text != self.last_text {
            self.last = parse(text)
                .map(UnixTime::from_micros)
                .ok_or("a time that is not RFC 3339 with an offset, Unix time or nginx's")?;
            self.has_fractions |= self.last.round_down(Duration::SECOND) != self.last;
            text.clone_into(&mut self.last_text);
        }
        Ok(self.last)
    }
}

fn parse(text: &[u8]) -> Option<u64> {
    let time: Timestamp = match text {
        [_, _, _, _, b'-', ..] => DateTimeParser::new().parse_timestamp(text).ok()?,
        [_, _, b'/', ..] => strtime::parse("%d/%b/%Y:%H:%M:%S %z", text)
            .ok()?
            .to_timestamp()
            .ok()?,
        _ => {
            let number = number(text)?;
            let in_each_unit =
                [1e6, 1e3, 1.0, 1e-3].map(|unit_us| (number * unit_us).round() as u64);
            return in_each_unit.into_iter().find(|us| YEARS_US.contains(us));
        }
    };
    u64::try_from(time.as_microsecond())
        .ok()
        .filter(|us| YEARS_US.contains(us))
}
