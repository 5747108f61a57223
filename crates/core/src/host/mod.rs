//! What a program must supply to run a limiter.
//!
//! A *process* is one proxy, and has several *workers*, each with a limiter of its own. The workers
//! share counters and a little other state. How they do so is the host's business.
//! [`crate::memory`] has the plainest implementation of each trait.

mod counters;
mod metrics;
mod process;

use std::rc::Rc;

pub use counters::{CounterId, Counters, Update};
pub use metrics::{LimitMetric, Metric, MetricKind, Metrics};
pub use process::{FleetStatus, MAX_PROXIES, OperatorRecord, ProcessState, Warning};

use crate::time::Now;

#[derive(Clone)]
pub struct Host {
    pub clock: Rc<dyn Clock>,
    pub random: Rc<dyn Random>,
    pub counters: Rc<dyn Counters>,
    pub metrics: Rc<dyn Metrics>,
    pub process: Rc<dyn ProcessState>,
}

pub trait Clock {
    /// A reading may be dear, so the limiter takes as few as it can.
    fn now(&self) -> Now;
}

pub trait Random {
    /// Returns a number that clients cannot predict.
    fn next_u64(&self) -> u64;
}
