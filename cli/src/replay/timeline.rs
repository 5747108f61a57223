//! Requests and refusals over time, in a number of steps that the log's length cannot grow.

use std::collections::BTreeMap;

use dripgate::config::Policy;

use super::report::{StepReport, TimelineReport, time};

const MAX_STEPS: u64 = 240;
/// Each is a multiple of the one before; after the last they double.
const WIDTHS_S: [u64; 11] = [1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 21_600, 86_400];

#[derive(Clone, Default)]
struct Step {
    requests: u64,
    /// By limit.
    refused: BTreeMap<usize, u64>,
}

#[derive(Default)]
pub struct Timeline {
    pub first_us: u64,
    /// How often the steps have been widened.
    widened: usize,
    steps: Vec<Step>,
}

impl Timeline {
    fn width_us(&self) -> u64 {
        let listed = self.widened.min(WIDTHS_S.len() - 1);
        (WIDTHS_S[listed] * 1_000_000) << (self.widened - listed)
    }

    fn step(&self, time_us: u64) -> usize {
        (time_us / self.width_us() - self.first_us / self.width_us()) as usize
    }

    fn start_us(&self, step: usize) -> u64 {
        (self.first_us / self.width_us() + step as u64) * self.width_us()
    }

    fn at(&mut self, time_us: u64) -> &mut Step {
        let step = self.step(time_us);
        self.steps.resize_with(self.steps.len().max(step + 1), Step::default);
        &mut self.steps[step]
    }

    /// Times must not go back.
    pub fn add(&mut self, time_us: u64, refused_by: Option<usize>) {
        if self.steps.is_empty() {
            self.first_us = time_us;
        }
        while self.step(time_us) as u64 >= MAX_STEPS {
            let starts_us: Vec<u64> = (0..self.steps.len()).map(|step| self.start_us(step)).collect();
            self.widened += 1;
            for (start_us, narrow) in starts_us.into_iter().zip(std::mem::take(&mut self.steps)) {
                let wide = self.at(start_us);
                wide.requests += narrow.requests;
                narrow.refused.into_iter().for_each(|(limit, count)| *wide.refused.entry(limit).or_default() += count);
            }
        }
        let step = self.at(time_us);
        step.requests += 1;
        refused_by.into_iter().for_each(|limit| *step.refused.entry(limit).or_default() += 1);
    }

    pub fn refused(&self) -> u64 {
        self.steps.iter().flat_map(|step| step.refused.values()).sum()
    }

    pub fn report(&self, policy: &Policy) -> TimelineReport {
        let report = |(at, step): (usize, &Step)| StepReport {
            start: time(self.start_us(at)),
            requests: step.requests,
            refused: step.refused.iter().map(|(limit, count)| (policy.limits[*limit].name.clone(), *count)).collect(),
        };
        TimelineReport {
            step_seconds: self.width_us() / 1_000_000,
            steps: self.steps.iter().enumerate().map(report).collect(),
        }
    }
}
