//! A host in plain memory, whose clock moves only when it is told to. Replays and tests run on it.

mod clock;
mod counters;
mod metadata;
mod metrics;
mod process;
mod random;

use std::rc::Rc;

pub use clock::ManualClock;
pub use counters::MemoryCounters;
use counters::PolicyCounters;
pub use metadata::FixedMetadata;
pub use metrics::MemoryMetrics;
use process::MemoryProcessState;
pub use random::SeededRandom;

use crate::host::{Host, Random};
use crate::policy::Policy;

/// Limiters that are made on the same one of these are like the workers of one process.
#[derive(Clone)]
pub struct MemoryHost {
    pub clock: Rc<ManualClock>,
    pub counters: Rc<MemoryCounters>,
    pub metrics: Rc<MemoryMetrics>,
    random: Rc<SeededRandom>,
    process: Rc<MemoryProcessState>,
}

impl MemoryHost {
    pub fn new(seed: u64) -> Self {
        let clock = Rc::new(ManualClock::default());
        let random = Rc::new(SeededRandom::new(seed));
        Self {
            counters: Rc::new(MemoryCounters::new(clock.clone())),
            metrics: Rc::default(),
            process: Rc::new(MemoryProcessState::new(random.next_u64())),
            clock,
            random,
        }
    }

    /// Returns the host for one limiter with this policy.
    pub fn host_for(&self, policy: &Policy) -> Host {
        Host {
            clock: self.clock.clone(),
            random: self.random.clone(),
            counters: Rc::new(PolicyCounters::new(self.counters.clone(), policy)),
            metrics: self.metrics.clone(),
            process: self.process.clone(),
        }
    }
}
