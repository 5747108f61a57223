//! The algorithms by name, and the numbers that govern one counter.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::period::Period;
use super::wide::{divide, divide_up, multiply};
use crate::time::{CounterTime, Duration, Now};

/// No count, burst or cost is larger than this.
pub const MAX_UNITS: u64 = 1_000_000_000_000;
/// A concurrency slot lapses when its holder has not renewed it for this long.
pub const SLOT_LIFE: Duration = Duration::from_secs(25);
/// A holder renews its slots this often, so two renewals in a row may fail.
pub const SLOT_RENEWAL: Duration = Duration::from_secs(8);

/// No counter takes longer than this to become whole, which keeps its times exact in a double.
const HORIZON: Duration = Duration::from_days(36_500);
const MAX_SPENT: u64 = 1_000_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Concurrency,
}

/// The rest of the limiter tells algorithms apart only by the family of their meters.
#[derive(PartialEq)]
enum Family {
    Bucket,
    Window,
    Set,
}

impl Algorithm {
    /// A config uses these names. They are part of a counter's identity, so changing one would lose stored counts.
    pub const NAMES: &[(&str, Self)] = &[
        ("token_bucket", Self::TokenBucket),
        ("leaky_bucket", Self::LeakyBucket),
        ("fixed_window", Self::FixedWindow),
        ("sliding_log", Self::SlidingLog),
        ("sliding_counter", Self::SlidingCounter),
        ("concurrency", Self::Concurrency),
    ];

    pub fn name(self) -> &'static str {
        let entry = Self::NAMES.iter().find(|(_, algorithm)| *algorithm == self);
        entry.map_or("", |(name, _)| name)
    }

    fn family(self) -> Family {
        match self {
            Self::TokenBucket | Self::LeakyBucket => Family::Bucket,
            Self::FixedWindow | Self::SlidingCounter => Family::Window,
            Self::SlidingLog | Self::Concurrency => Family::Set,
        }
    }

    pub fn is_bucket(self) -> bool {
        self.family() == Family::Bucket
    }

    /// Says whether it counts in windows, which are aligned to UTC and so need a wall clock.
    pub fn is_window(self) -> bool {
        self.family() == Family::Window
    }

    /// Says whether its counters grow with what they hold.
    pub fn is_set(self) -> bool {
        self.family() == Family::Set
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ban {
    pub duration: Duration,
    pub trigger: BanTrigger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum BanTrigger {
    /// Any refusal begins a ban.
    Refusal,
    /// A ban begins only when strikes, which are responses that `count_status` names, use up the capacity.
    Strikes,
}

/// A rule has a limit's numbers for one request, after overrides.
///
/// `count` and `capacity` are at least 1 in any rule that reaches a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub algorithm: Algorithm,
    pub count: u64,
    /// For `concurrency`, this is the life of a slot.
    pub period: Period,
    /// A client that has spent nothing may spend this many units at once.
    pub capacity: u64,
    /// This many requests may wait for their turn.
    pub queue: u64,
    pub ban: Option<Ban>,
}

impl Rule {
    /// Makes a rule whose capacity is its count, with no queue and no ban.
    pub fn new(algorithm: Algorithm, count: u64, period: Period) -> Self {
        Self {
            algorithm,
            count,
            period,
            capacity: count,
            queue: 0,
            ban: None,
        }
    }

    /// Returns the most that a counter can hold, debt included.
    pub fn ceiling(&self) -> u64 {
        let (units, _) = divide(
            multiply(HORIZON.as_micros(), self.count),
            self.period.length().as_micros(),
        );
        units.min(MAX_SPENT)
    }

    /// Returns the units that the rate gives in this long, rounded up.
    pub fn refill(&self, duration: Duration) -> u64 {
        divide_up(
            multiply(duration.as_micros(), self.count),
            self.period.length().as_micros(),
        )
    }

    /// Returns the most that a counter may hold after it admits a request of this cost.
    pub fn room(&self, cost: u64) -> u64 {
        match self.queue {
            0 => self.capacity,
            queue => (self.capacity + queue * cost).min(self.ceiling()),
        }
    }

    pub fn bans_on_refusal(&self) -> bool {
        self.ban
            .is_some_and(|ban| ban.trigger == BanTrigger::Refusal)
    }

    /// Reads the clock on which this process runs the rule's counters.
    pub fn local_time(&self, now: Now) -> CounterTime {
        if self.algorithm.is_window() {
            now.unix.for_counter()
        } else {
            now.monotonic.for_counter()
        }
    }
}

/// Shows the rate as a config would write it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.algorithm {
            Algorithm::Concurrency => write!(f, "{}/at-once", self.count),
            _ => write!(f, "{}/{}", self.count, self.period),
        }
    }
}
