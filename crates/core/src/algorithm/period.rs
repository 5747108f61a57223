//! A rate's period, and the windows into which it divides the calendar.

use std::fmt;

use jiff::{Timestamp, ToSpan, civil::Date, tz};
use serde::{Deserialize, Serialize};

use crate::time::{Duration, Time};

/// This is the mean Gregorian month and two microseconds. Stored formats hold only a period's length,
/// and no duration in a config can have this one.
const MEAN_MONTH: Duration = Duration::from_micros(2_629_746_000_002);
/// The first Monday of Unix time was 5 January 1970.
const FIRST_MONDAY: Duration = Duration::from_days(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Period {
    Every(Duration),
    CalendarMonth,
}

impl Period {
    /// A calendar month counts as the mean one.
    pub fn length(self) -> Duration {
        match self {
            Self::Every(length) => length,
            Self::CalendarMonth => MEAN_MONTH,
        }
    }

    /// Reads a period that was stored as its [`Self::length`].
    pub fn from_stored_length(length: Duration) -> Self {
        if length == MEAN_MONTH {
            Self::CalendarMonth
        } else {
            Self::Every(length)
        }
    }

    /// Returns the start and the end of the window that holds this time, whose clock must count from 1970.
    pub fn window<C: Copy>(self, time: Time<C>) -> (Time<C>, Time<C>) {
        match self {
            Self::Every(length) => {
                let origin = if length.is_multiple_of(Duration::WEEK) {
                    FIRST_MONDAY
                } else {
                    Duration::ZERO
                };
                let end = (time + length - origin).round_down(length) + origin;
                (end - length, end)
            }
            Self::CalendarMonth => calendar_month(time).unwrap_or((time, time + MEAN_MONTH)),
        }
    }

    pub fn window_end<C: Copy>(self, time: Time<C>) -> Time<C> {
        let (_, end) = self.window(time);
        end
    }
}

fn calendar_month<C>(time: Time<C>) -> Option<(Time<C>, Time<C>)> {
    let timestamp = Timestamp::from_microsecond(time.as_micros().try_into().ok()?).ok()?;
    let first_day = tz::Offset::UTC
        .to_datetime(timestamp)
        .date()
        .first_of_month();
    let next_first_day = first_day.checked_add(1.month()).ok()?;
    Some((midnight(first_day)?, midnight(next_first_day)?))
}

fn midnight<C>(date: Date) -> Option<Time<C>> {
    let timestamp = tz::Offset::UTC.to_timestamp(date.into()).ok()?;
    Some(Time::from_micros(
        timestamp.as_microsecond().try_into().ok()?,
    ))
}

/// The spelling is part of a counter's identity, so changing it would lose stored counts.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Every(length) = *self else {
            return f.write_str("month");
        };
        let units = [
            (Duration::WEEK, "week", "w"),
            (Duration::DAY, "day", "d"),
            (Duration::HOUR, "hour", "h"),
            (Duration::MINUTE, "minute", "m"),
            (Duration::SECOND, "second", "s"),
        ];
        for (unit, word, letter) in units {
            if length == unit {
                return f.write_str(word);
            }
            if length.is_multiple_of(unit) {
                return write!(f, "{}{letter}", length.as_micros() / unit.as_micros());
            }
        }
        write!(f, "{}ms", length.as_millis())
    }
}
