//! Rates and durations as people write them, in a config or in an attribute's value.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::algorithm::{MAX_UNITS, Period};
use crate::time::Duration;

const MAX_DURATION: Duration = Duration::from_days(366);

/// A count is how many units a limit allows in its period, or at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Count {
    Limited(u64),
    Unlimited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Limited { count: u64, period: Period },
    Unlimited,
}

impl Rate {
    pub fn new(count: Count, period: Period) -> Self {
        match count {
            Count::Limited(count) => Self::Limited { count, period },
            Count::Unlimited => Self::Unlimited,
        }
    }

    pub(super) fn is_lower_than(self, other: Self) -> bool {
        match (self, other) {
            (Self::Unlimited, _) => false,
            (Self::Limited { .. }, Self::Unlimited) => true,
            (
                Self::Limited { count, period },
                Self::Limited {
                    count: other_count,
                    period: other_period,
                },
            ) => {
                let scaled = |count, period: Period| {
                    u128::from(count) * u128::from(period.length().as_micros())
                };
                scaled(count, other_period) < scaled(other_count, period)
            }
        }
    }
}

/// Reads `COUNT/PERIOD` or `unlimited`. An error says what to write instead.
impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        let Some((count, period)) = text.split_once('/') else {
            return Err(
                "write a rate as COUNT/PERIOD, such as 100/minute or 5/15m, or unlimited".into(),
            );
        };
        let Some(count @ ..=MAX_UNITS) = parse_whole_number(count) else {
            return Err(format!(
                "a rate's count is a whole number from 0 to {MAX_UNITS}; \
                 for less than one, lengthen the period, as in 1/2s"
            ));
        };
        let period = match period.trim().to_ascii_lowercase().as_str() {
            "month" | "1month" | "1 month" => Period::CalendarMonth,
            _ => Period::Every(parse_duration(period)?),
        };
        Ok(Self::Limited { count, period })
    }
}

/// Reads a whole number in any form, such as `5`, `5.0` or `1e6`.
pub fn parse_whole_number(text: &str) -> Option<u64> {
    let number: f64 = text.trim().parse().ok()?;
    (number.fract() == 0.0 && number >= 0.0).then_some(number as u64)
}

/// Reads `15m`, `2 hours`, or a unit alone for one of it. An error says what to write instead.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const OUT_OF_RANGE: &str = "a duration is whole milliseconds, from 1ms to 366d";
    let text = text.trim();
    let unit_start = text.find(|char: char| !char.is_ascii_digit() && char != '.');
    let (number, unit) = text.split_at(unit_start.unwrap_or(text.len()));
    let unit = parse_unit(unit.trim())?;
    let number: f64 = if number.is_empty() {
        1.0
    } else {
        number.parse().map_err(|_| OUT_OF_RANGE)?
    };
    let duration = Duration::from_micros((number * unit.as_micros() as f64).round() as u64);
    if duration.is_zero()
        || duration > MAX_DURATION
        || !duration.is_multiple_of(Duration::MILLISECOND)
    {
        return Err(OUT_OF_RANGE);
    }
    Ok(duration)
}

fn parse_unit(unit: &str) -> Result<Duration, &'static str> {
    if unit == "M" {
        return Err("M could be minutes or months; write m, or month");
    }
    match unit.to_ascii_lowercase().as_str() {
        "ms" | "millisecond" | "milliseconds" => Ok(Duration::MILLISECOND),
        "s" | "sec" | "secs" | "second" | "seconds" => Ok(Duration::SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Ok(Duration::MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => Ok(Duration::HOUR),
        "d" | "day" | "days" => Ok(Duration::DAY),
        "w" | "week" | "weeks" => Ok(Duration::WEEK),
        _ => Err(
            "write a duration as one number and a unit (ms, s, m, h, d or w), such as 90s or 30d",
        ),
    }
}
