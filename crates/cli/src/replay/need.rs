//! A client's *need* is the least count, in the limit's own period, that would have passed all its requests.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dripgate_core::algorithm::{Algorithm, Counter, Holder, MAX_UNITS, Rule, Step};
use dripgate_core::time::UnixTime;

use super::bucket::BucketNeed;

pub struct Need {
    /// This is raised whenever a request would not fit.
    pub count: u64,
    usage: Usage,
}

enum Usage {
    Bucket(BucketNeed),
    Counter(Counter),
    Slots {
        /// This has the end and the cost of each request in flight.
        in_flight: BinaryHeap<Reverse<(UnixTime, u64)>>,
        held: u64,
    },
}

/// Returns a rule with the algorithm and the period of `measure`, and this count.
pub fn with_count(measure: &Rule, count: u64) -> Rule {
    Rule {
        count,
        capacity: count,
        ..*measure
    }
}

impl Need {
    pub fn new(measure: &Rule, now: UnixTime) -> Self {
        let usage = match measure.algorithm {
            Algorithm::Concurrency => Usage::Slots {
                in_flight: BinaryHeap::new(),
                held: 0,
            },
            algorithm if algorithm.is_bucket() => Usage::Bucket(BucketNeed::default()),
            _ => Usage::Counter(Counter::new(measure, now.for_counter())),
        };
        Self { count: 1, usage }
    }

    pub fn add(&mut self, measure: &Rule, units: u64, now: UnixTime, end: UnixTime) {
        match &mut self.usage {
            Usage::Bucket(bucket) => {
                self.count = bucket
                    .add(self.count, units, now, measure.period.length())
                    .min(MAX_UNITS);
            }
            Usage::Counter(counter) => {
                let now = now.for_counter();
                counter.advance(&with_count(measure, self.count), now);
                self.count = self.count.max(counter.spent(now) + units).min(MAX_UNITS);
                counter.apply(
                    Step::Record { units },
                    &with_count(measure, self.count),
                    Holder::NOBODY,
                    now,
                );
            }
            Usage::Slots { in_flight, held } => {
                while let Some(&Reverse((ended, freed))) = in_flight.peek()
                    && ended <= now
                {
                    *held -= freed;
                    in_flight.pop();
                }
                in_flight.push(Reverse((end, units)));
                *held += units;
                self.count = self.count.max(*held).min(MAX_UNITS);
            }
        }
    }
}
