//! The least count with which a bucket would have passed every request of one client.
//!
//! A bucket with a count and a burst of `c` passes them if no span of time `t` holds more than
//! `c * (period + t) / period` units. So `c` is set by the steepest line from the start of some span to
//! a point one period after the latest request, on the plot of units spent against time. Only
//! starts on the plot's lower convex hull can give that line, so only those are kept.

use smallvec::SmallVec;

#[derive(Clone, Copy)]
struct Point {
    time_us: u64,
    spent: u64,
}

impl Point {
    /// The units spent and the time that passed from here to there.
    fn to(self, later: Self) -> (u128, u128) {
        (u128::from(later.spent - self.spent), u128::from(later.time_us - self.time_us))
    }
}

#[derive(Default)]
pub struct BucketNeed {
    hull: SmallVec<[Point; 1]>,
    spent: u64,
}

impl BucketNeed {
    /// Takes the count that passed the earlier requests, and gives the one that passes this too.
    pub fn add(&mut self, mut count: u64, units: u64, now_us: u64, period_us: u64) -> u64 {
        self.add_start(Point { time_us: now_us, spent: self.spent });
        self.spent = self.spent.saturating_add(units);
        let end = Point { time_us: now_us + period_us, spent: self.spent };
        loop {
            let (units, span_us) = self.hull[0].to(end);
            count = count.max((units * u128::from(period_us)).div_ceil(span_us) as u64);
            // Once the bucket refills between two starts, the earlier one can never matter again.
            match self.hull.get(1).map(|next| self.hull[0].to(*next)) {
                Some((units, span_us)) if units * u128::from(period_us) <= u128::from(count) * span_us => {
                    self.hull.remove(0)
                }
                _ => return count,
            };
        }
    }

    fn add_start(&mut self, start: Point) {
        if self.hull.last().is_some_and(|last| last.time_us == start.time_us) {
            return;
        }
        while let [.., before, last] = self.hull[..] {
            let ((earlier_units, earlier_us), (later_units, later_us)) = (before.to(last), last.to(start));
            if earlier_units * later_us < later_units * earlier_us {
                break;
            }
            self.hull.pop();
        }
        self.hull.push(start);
    }
}
