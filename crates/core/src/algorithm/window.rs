//! The meter of fixed windows and sliding counters, which has a count for each window of UTC.

use super::capacity::Capacity;
use super::encoding::{Load, Save};
use super::rule::Rule;
use super::step::ChargeId;
use super::wide::{divide, divide_up, multiply};
use crate::time::{CounterTime, Duration};

/// A debt is kept for this part of a window longer, since the months that repay it may be long ones.
pub const DEBT_MARGIN_PARTS: u64 = 8;
/// No wait ends later than this, which leaves room to add a period.
const FAR_FUTURE: CounterTime = CounterTime::from_micros(1 << 62);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// In a sliding counter the previous window still weighs, by as much of it as is in view.
    pub is_sliding: bool,
    pub end: CounterTime,
    length: Duration,
    current: u64,
    previous: u64,
    pub capacity: Capacity,
}

impl Window {
    pub fn new(is_sliding: bool, rule: &Rule, now: CounterTime) -> Self {
        Self {
            is_sliding,
            end: rule.period.window_end(now),
            length: rule.period.length(),
            current: 0,
            previous: 0,
            capacity: Capacity::new(rule),
        }
    }

    /// Returns `current` and `previous` this many windows on. Each window repays one capacity of any debt.
    fn counts_after(&self, windows: u64) -> (u64, u64) {
        let capacity = self.capacity.units;
        if windows == 0 {
            return (self.current, self.previous.min(capacity));
        }
        let unpaid = self
            .current
            .saturating_sub((windows - 1).saturating_mul(capacity));
        let previous = unpaid.min(capacity);
        (
            unpaid - previous,
            if self.is_sliding { previous } else { 0 },
        )
    }

    fn whole_windows_in(&self, duration: Duration) -> u64 {
        duration.as_micros() / self.length.as_micros()
    }

    pub fn advance(&mut self, rule: &Rule, now: CounterTime) {
        if now >= self.end {
            let end = rule.period.window_end(now);
            // This rounds to the nearest, because months differ in length.
            let windows = self.whole_windows_in(end.since(self.end) + self.length / 2);
            (self.current, self.previous) = self.counts_after(windows);
            self.end = end;
            self.capacity.hidden = 0;
        }
        if self.capacity.units != rule.capacity {
            self.current = self.capacity.resize(self.current, rule);
        }
    }

    /// This is right even if the window has not been advanced, because eviction asks without doing so.
    pub fn spent(&self, now: CounterTime) -> u64 {
        let (windows, end) = if now < self.end {
            (0, self.end)
        } else {
            let windows = self.whole_windows_in(now.since(self.end)) + 1;
            (windows, self.end + self.length * windows)
        };
        let (current, previous) = self.counts_after(windows);
        let in_view = end.since(now).min(self.length);
        current
            + divide_up(
                multiply(previous, in_view.as_micros()),
                self.length.as_micros(),
            )
    }

    pub fn add(&mut self, units: u64) {
        self.current += units;
    }

    fn is_previous(&self, ChargeId(charged_end): ChargeId) -> bool {
        charged_end + self.length == self.end
    }

    /// Only a sliding counter weighs an earlier window, and only the one just before the present.
    pub fn add_to_previous(&mut self, units: u64, charge: ChargeId) {
        if self.is_sliding && self.is_previous(charge) {
            self.previous = (self.previous + units).min(self.capacity.units);
        }
    }

    /// Returns the units in the previous window and in the present one.
    pub fn charges(&self) -> [(u64, ChargeId); 2] {
        [
            (self.previous, ChargeId(self.end - self.length)),
            (self.current, ChargeId(self.end)),
        ]
    }

    /// A refund goes to the window that was charged, and nowhere once that one is out of view.
    pub fn refund(&mut self, units: u64, charge: ChargeId) {
        if charge == ChargeId(self.end) {
            self.current = self.current.saturating_sub(units);
        } else if self.is_previous(charge) {
            self.previous = self.previous.saturating_sub(units);
        }
    }

    /// Returns the end of the window that is this many after the present one.
    fn end_after(&self, windows: u64, rule: &Rule) -> CounterTime {
        if windows == 0 {
            return self.end;
        }
        let middle = (self.end + self.length * windows).min(FAR_FUTURE) - self.length / 2;
        rule.period.window_end(middle)
    }

    pub fn wait(&self, spent: u64, rule: &Rule, now: CounterTime) -> Duration {
        let windows = self
            .current
            .saturating_sub(spent)
            .div_ceil(self.capacity.units);
        let (current, previous) = self.counts_after(windows);
        let spare = spent - current;
        if previous > spare {
            // The wait ends once so little of the previous window is in view that it weighs only `spare`.
            let (in_view, _) = divide(multiply(spare, self.length.as_micros()), previous);
            (self.end_after(windows, rule) - Duration::from_micros(in_view)).since(now)
        } else if windows > 0 {
            self.end_after(windows - 1, rule).since(now)
        } else {
            Duration::ZERO
        }
    }

    pub fn expiry(&self) -> Option<CounterTime> {
        if self.current == 0 && self.previous == 0 {
            return None;
        }
        let windows_to_repay = self.current.div_ceil(self.capacity.units);
        let later_windows = (windows_to_repay + u64::from(self.is_sliding)).saturating_sub(1);
        let mut expiry = self.end;
        if later_windows > 0 {
            expiry = expiry + self.length * later_windows;
        }
        if windows_to_repay > 1 {
            expiry = expiry + self.length / DEBT_MARGIN_PARTS;
        }
        Some(expiry)
    }

    pub fn save(&self, out: &mut impl Save) {
        out.time(self.end);
        out.duration(self.length);
        out.number(self.current);
        out.number(self.previous);
        self.capacity.save(out);
    }

    pub fn load(is_sliding: bool, from: &mut impl Load) -> Option<Self> {
        Some(Self {
            is_sliding,
            end: from.time()?,
            length: from.period()?,
            current: from.number()?,
            previous: from.number()?,
            capacity: Capacity::load(from)?,
        })
    }
}
