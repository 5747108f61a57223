//! The least count with which a bucket would have passed every request of one client.
//!
//! A bucket with a count and a burst of `c` passes them if no span of time `t` holds more than
//! `c * (period + t) / period` units. So `c` is set by the steepest line from the start of some span to
//! a point one period after the latest request, on the plot of units spent against time. Only
//! starts on the plot's lower convex hull can give that line, so only those are kept.

use dripgate_core::time::{Duration, UnixTime};
use smallvec::SmallVec;

#[derive(Clone, Copy)]
struct Point {
    time: UnixTime,
    spent: u64,
}

impl Point {
    /// Returns the units spent and the microseconds that passed from here to there.
    fn to(self, later: Self) -> (u128, u128) {
        (
            u128::from(later.spent - self.spent),
            u128::from(later.time.since(self.time).as_micros()),
        )
    }
}

#[derive(Default)]
pub struct BucketNeed {
    hull: SmallVec<[Point; 1]>,
    spent: u64,
}

impl BucketNeed {
    /// Takes the count that passed the earlier requests, and gives the one that passes this too.
    pub fn add(&mut self, mut count: u64, units: u64, now: UnixTime, period: Duration) -> u64 {
        let period_us = period.as_micros();
        self.add_start(Point {
            time: now,
            spent: self.spent,
        });
        self.spent = self.spent.saturating_add(units);
        let end = Point {
            time: now + period,
            spent: self.spent,
        };
        loop {
            let (units, span_us) = self.hull[0].to(end);
            count = count.max((units * u128::from(period_us)).div_ceil(span_us) as u64);
            // Once the bucket refills between two starts, the earlier one can never matter again.
            match self.hull.get(1).map(|next| self.hull[0].to(*next)) {
                Some((units, span_us))
                    if units * u128::from(period_us) <= u128::from(count) * span_us =>
                {
                    self.hull.remove(0)
                }
                _ => return count,
            };
        }
    }

    fn add_start(&mut self, start: Point) {
        if self.hull.last().is_some_and(|last| last.time == start.time) {
            return;
        }
        while let [.., before, last] = self.hull[..] {
            let (earlier_units, earlier_us) = before.to(last);
            let (later_units, later_us) = last.to(start);
            if earlier_units * later_us < later_units * earlier_us {
                break;
            }
            self.hull.pop();
        }
        self.hull.push(start);
    }
}
