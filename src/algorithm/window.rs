//! Fixed windows and sliding counters: a count per window that is aligned to UTC.

use super::meter::Capacity;
use super::saved::positive;
use super::wide::{divide, divide_up, multiply};
use super::{Load, Rule, Save};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Window {
    /// Whether the previous window still weighs.
    pub sliding: bool,
    pub end_us: u64,
    length_us: u64,
    current: u64,
    previous: u64,
    pub capacity: Capacity,
}

impl Window {
    pub fn new(sliding: bool, rule: &Rule, now_us: u64) -> Self {
        Self {
            sliding,
            end_us: rule.period.window(now_us).1,
            length_us: rule.period.us(),
            current: 0,
            previous: 0,
            capacity: Capacity::new(rule),
        }
    }

    /// `current` and `previous` this many windows on. Each window repays one capacity of any debt.
    fn after(&self, windows: u64) -> (u64, u64) {
        let Some(skipped) = windows.checked_sub(1) else {
            return (self.current, self.previous.min(self.capacity.units));
        };
        let last = self.current.saturating_sub(skipped.saturating_mul(self.capacity.units));
        let previous = last.min(self.capacity.units);
        (last - previous, if self.sliding { previous } else { 0 })
    }

    pub fn advance(&mut self, rule: &Rule, now_us: u64) {
        if now_us >= self.end_us {
            let end_us = rule.period.window(now_us).1;
            // To the nearest, because months differ in length.
            (self.current, self.previous) = self.after((end_us - self.end_us + self.length_us / 2) / self.length_us);
            self.end_us = end_us;
            self.capacity.hidden = 0;
        }
        if self.capacity.units != rule.capacity {
            self.current = self.capacity.resize(self.current, rule);
        }
    }

    pub fn spent(&self, now_us: u64) -> u64 {
        // Eviction asks without advancing first.
        let windows = now_us.checked_sub(self.end_us).map_or(0, |past_us| past_us / self.length_us + 1);
        let (current, previous) = self.after(windows);
        let in_view_us = (self.end_us + windows * self.length_us - now_us).min(self.length_us);
        current + divide_up(multiply(previous, in_view_us), self.length_us)
    }

    pub fn add(&mut self, units: u64) {
        self.current += units;
    }

    /// Only a sliding counter weighs an earlier window, and only the one just before the present.
    pub fn add_to_previous(&mut self, units: u64, charged_end_us: u64) {
        if self.sliding && charged_end_us + self.length_us == self.end_us {
            self.previous = (self.previous + units).min(self.capacity.units);
        }
    }

    /// The units in the previous window and in the present one, each with that window's end.
    pub fn charges(&self) -> [(u64, u64); 2] {
        [(self.previous, self.end_us.saturating_sub(self.length_us)), (self.current, self.end_us)]
    }

    /// A refund goes to the window that was charged, and nowhere once that one is out of view.
    pub fn refund(&mut self, units: u64, charged_end_us: u64) {
        if charged_end_us == self.end_us {
            self.current = self.current.saturating_sub(units);
        } else if charged_end_us + self.length_us == self.end_us {
            self.previous = self.previous.saturating_sub(units);
        }
    }

    pub fn wait_us(&self, spent: u64, rule: &Rule, now_us: u64) -> u64 {
        let end_of = |windows: u64| match windows {
            0 => self.end_us,
            _ => {
                rule.period
                    .window(
                        self.end_us.saturating_add(windows.saturating_mul(self.length_us)).min(1 << 62)
                            - self.length_us / 2,
                    )
                    .1
            }
        };
        let windows = self.current.saturating_sub(spent).div_ceil(self.capacity.units);
        let (current, previous) = self.after(windows);
        let spare = spent - current;
        let at_us = if previous > spare {
            end_of(windows).saturating_sub(divide(multiply(spare, self.length_us), previous).0)
        } else {
            windows.checked_sub(1).map_or(now_us, end_of)
        };
        at_us.saturating_sub(now_us)
    }

    pub fn expiry_us(&self) -> u64 {
        if self.current == 0 && self.previous == 0 {
            return 0;
        }
        let to_repay = self.current.div_ceil(self.capacity.units);
        let later = (to_repay + u64::from(self.sliding)).saturating_sub(1);
        // The months that repay a debt may be longer than the mean one.
        let margin_us = if to_repay > 1 { self.length_us / 8 } else { 0 };
        (self.end_us + margin_us).saturating_add(later.saturating_mul(self.length_us))
    }

    pub fn save(&self, out: &mut impl Save) {
        out.time(self.end_us);
        out.duration(self.length_us);
        out.number(self.current);
        out.number(self.previous);
        self.capacity.save(out);
    }

    pub fn load(sliding: bool, from: &mut impl Load) -> Option<Self> {
        Some(Self {
            sliding,
            end_us: from.time()?,
            length_us: positive(from.duration())?,
            current: from.number()?,
            previous: from.number()?,
            capacity: Capacity::load(from)?,
        })
    }
}
