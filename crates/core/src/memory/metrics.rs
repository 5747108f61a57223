//! Metrics that can be read back.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::host::{Metric, MetricKind, Metrics};

#[derive(Default)]
pub struct MemoryMetrics(RefCell<HashMap<Metric, u64>>);

impl MemoryMetrics {
    /// Returns a gauge's value, or the sum of all that was recorded for any other metric.
    pub fn get(&self, metric: Metric) -> u64 {
        self.0.borrow().get(&metric).copied().unwrap_or(0)
    }
}

impl Metrics for MemoryMetrics {
    fn record(&self, metric: Metric, value: u64) {
        let mut metrics = self.0.borrow_mut();
        let total = metrics.entry(metric).or_default();
        match metric.kind() {
            MetricKind::Gauge => *total = value,
            MetricKind::Counter | MetricKind::Histogram => *total += value,
        }
    }
}
