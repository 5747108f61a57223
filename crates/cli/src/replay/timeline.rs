//! Requests and refusals over time, in a number of steps that the log's length cannot grow.

use std::collections::BTreeMap;

use dripgate_core::policy::Policy;
use dripgate_core::time::{Duration, UnixTime};

use super::report::{StepReport, TimelineReport, show_time};

const MAX_STEPS: usize = 240;
/// Each is a multiple of the one before, and after the last they double.
const WIDTHS_S: [u64; 11] = [1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 21_600, 86_400];

#[derive(Clone, Default)]
struct Step {
    requests: u64,
    /// Refusals are kept under their limit's index.
    refused: BTreeMap<usize, u64>,
}

#[derive(Default)]
pub struct Timeline {
    pub first: UnixTime,
    times_widened: usize,
    steps: Vec<Step>,
}

impl Timeline {
    fn width(&self) -> Duration {
        let listed = self.times_widened.min(WIDTHS_S.len() - 1);
        Duration::from_secs(WIDTHS_S[listed] << (self.times_widened - listed))
    }

    fn start_of(&self, step: usize) -> UnixTime {
        self.first.round_down(self.width()) + self.width() * step as u64
    }

    fn index_of(&self, time: UnixTime) -> usize {
        (time.since(self.start_of(0)).as_micros() / self.width().as_micros()) as usize
    }

    fn step_at(&mut self, time: UnixTime) -> &mut Step {
        let index = self.index_of(time);
        if index >= self.steps.len() {
            self.steps.resize_with(index + 1, Step::default);
        }
        &mut self.steps[index]
    }

    /// Times must not go back.
    pub fn add(&mut self, time: UnixTime, refused_by: Option<usize>) {
        if self.steps.is_empty() {
            self.first = time;
        }
        while self.index_of(time) >= MAX_STEPS {
            self.widen();
        }
        let step = self.step_at(time);
        step.requests += 1;
        if let Some(limit) = refused_by {
            *step.refused.entry(limit).or_default() += 1;
        }
    }

    fn widen(&mut self) {
        let starts: Vec<UnixTime> = (0..self.steps.len())
            .map(|step| self.start_of(step))
            .collect();
        self.times_widened += 1;
        for (start, narrow) in starts.into_iter().zip(std::mem::take(&mut self.steps)) {
            let wide = self.step_at(start);
            wide.requests += narrow.requests;
            for (limit, count) in narrow.refused {
                *wide.refused.entry(limit).or_default() += count;
            }
        }
    }

    pub fn refused(&self) -> u64 {
        self.steps
            .iter()
            .flat_map(|step| step.refused.values())
            .sum()
    }

    pub fn report(&self, policy: &Policy) -> TimelineReport {
        let mut steps = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let refused = step
                .refused
                .iter()
                .map(|(limit, count)| (policy.limits[*limit].name.clone(), *count));
            steps.push(StepReport {
                start: show_time(self.start_of(index)),
                requests: step.requests,
                refused: refused.collect(),
            });
        }
        TimelineReport {
            step_seconds: self.width().as_secs(),
            steps,
        }
    }
}
