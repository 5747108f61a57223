//! The numbers that govern one counter.

use std::fmt;

use jiff::{Timestamp, ToSpan, civil::Date, tz::Offset};
use serde::{Deserialize, Serialize};

use super::wide::{divide, divide_up, multiply};
use super::{DAY_US, MILLISECOND_US, SECOND_US};

/// No counter takes longer than this to become whole, which keeps its times exact in a Lua double.
const HORIZON_US: u64 = 36_500 * DAY_US;
const MAX_SPENT: u64 = 1_000_000_000_000_000;
/// Two microseconds over, which no duration in a config can be.
const MEAN_MONTH_US: u64 = 2_629_746 * SECOND_US + 2;
const WEEK_US: u64 = 7 * DAY_US;
/// 5 January 1970, the first Monday of Unix time.
const FIRST_MONDAY_US: u64 = 4 * DAY_US;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Concurrency,
}

impl Algorithm {
    pub fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }

    /// Whether it counts in windows that are aligned to UTC, and so needs the wall clock.
    pub fn is_aligned(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingCounter)
    }

    /// Whether its counters grow with what they hold.
    pub fn is_set(self) -> bool {
        matches!(self, Self::SlidingLog | Self::Concurrency)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Period {
    Every { us: u64 },
    Month,
}

impl Period {
    /// A month counts as the mean Gregorian one.
    pub fn us(self) -> u64 {
        match self {
            Self::Every { us } => us,
            Self::Month => MEAN_MONTH_US,
        }
    }

    /// The reverse of [`Self::us`].
    pub fn from_us(us: u64) -> Self {
        if us == MEAN_MONTH_US { Self::Month } else { Self::Every { us } }
    }

    /// The start and end of the aligned window that holds this Unix time.
    pub fn window(self, time_us: u64) -> (u64, u64) {
        match self {
            Self::Every { us } => {
                let origin_us = if us.is_multiple_of(WEEK_US) { FIRST_MONDAY_US } else { 0 };
                let end_us = time_us + us - (time_us + us - origin_us) % us;
                (end_us.saturating_sub(us), end_us)
            }
            Self::Month => month(time_us).unwrap_or((time_us, time_us + MEAN_MONTH_US)),
        }
    }
}

fn month(time_us: u64) -> Option<(u64, u64)> {
    let unix_us = |date: Date| u64::try_from(Offset::UTC.to_timestamp(date.into()).ok()?.as_microsecond()).ok();
    let time = Timestamp::from_microsecond(time_us.try_into().ok()?).ok()?;
    let first = Offset::UTC.to_datetime(time).date().first_of_month();
    Some((unix_us(first)?, unix_us(first.checked_add(1.month()).ok()?)?))
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Every { us } = *self else {
            return f.write_str("month");
        };
        let units = [
            (WEEK_US, "week", "w"),
            (DAY_US, "day", "d"),
            (3_600 * SECOND_US, "hour", "h"),
            (60 * SECOND_US, "minute", "m"),
            (SECOND_US, "second", "s"),
        ];
        match units.into_iter().find(|(unit_us, ..)| us.is_multiple_of(*unit_us)) {
            Some((unit_us, word, _)) if unit_us == us => f.write_str(word),
            Some((unit_us, _, letter)) => write!(f, "{}{letter}", us / unit_us),
            None => write!(f, "{}ms", us / MILLISECOND_US),
        }
    }
}

/// A limit's numbers for one request, after overrides. `count` and `capacity` are at least 1 in any
/// rule that reaches a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub algorithm: Algorithm,
    pub count: u64,
    /// For `concurrency`, the life of a slot.
    pub period: Period,
    pub capacity: u64,
    /// Requests that may wait for their turn.
    pub queue: u64,
    /// Zero for no bans.
    pub ban_us: u64,
    /// Whether a refusal starts a ban. Otherwise only strikes do.
    pub bans_on_refusal: bool,
}

impl Rule {
    /// A rule whose capacity is its count, with no queue and no bans.
    pub fn new(algorithm: Algorithm, count: u64, period: Period) -> Self {
        Self { algorithm, count, period, capacity: count, queue: 0, ban_us: 0, bans_on_refusal: false }
    }

    /// The most that a counter can hold, debt included.
    pub fn ceiling(&self) -> u64 {
        divide(multiply(HORIZON_US, self.count), self.period.us()).0.min(MAX_SPENT)
    }

    /// The units that the rate gives in this long, rounded up.
    pub fn refill(&self, duration_us: u64) -> u64 {
        divide_up(multiply(duration_us, self.count), self.period.us())
    }

    /// The most that a counter may hold after it admits a request of this cost.
    pub fn room(&self, cost: u64) -> u64 {
        match self.queue {
            0 => self.capacity,
            queue => (self.capacity + queue * cost).min(self.ceiling()),
        }
    }
}

/// The rate, as a config would write it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.algorithm {
            Algorithm::Concurrency => write!(f, "{}/at-once", self.count),
            _ => write!(f, "{}/{}", self.count, self.period),
        }
    }
}
