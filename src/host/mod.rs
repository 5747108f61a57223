//! What the limiter needs from the world: clocks, randomness, shared data and metrics.

#[cfg(test)]
mod interrupted;
mod memory;
mod metric;

#[cfg(test)]
pub use interrupted::Interrupted;
pub use memory::MemoryHost;
pub use metric::{LimitMetric, Metric, MetricKind};

/// A value in shared data, with the token that a write must show.
#[derive(Debug)]
pub struct Shared {
    pub value: Vec<u8>,
    pub cas: u32,
}

impl Default for Shared {
    /// A missing value. Its token is made up: zero would overwrite a value that another worker has
    /// just created, while any other token creates a missing value and fails on an existing one.
    fn default() -> Self {
        Self { value: Vec::new(), cas: u32::MAX }
    }
}

pub trait Host {
    /// Comparable between the workers of one proxy.
    fn monotonic_us(&self) -> u64;

    /// Unix time, which may step.
    fn wall_us(&self) -> u64;

    /// Unpredictable to clients.
    fn random(&self) -> u64;

    fn get(&self, name: &str) -> Shared;

    /// Writes unless the value has changed since `cas` was read, and says whether it wrote.
    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool;

    /// Adds to a counter, sets a gauge, or records one sample of a histogram.
    fn record(&self, metric: Metric, value: u64);
}

impl dyn Host + '_ {
    /// Changes a value atomically. `change` runs again if another worker wrote first.
    pub fn update<T>(&self, name: &str, mut change: impl FnMut(&mut Vec<u8>) -> T) -> T {
        loop {
            let shared = self.get(name);
            let mut value = shared.value.clone();
            let result = change(&mut value);
            if value == shared.value || self.set(name, &value, shared.cas) {
                return result;
            }
        }
    }
}
