//! A host in memory whose clocks move only when told: for replays, simulations and tests.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::{Host, Metric, MetricKind, Shared};

#[derive(Default)]
pub struct MemoryHost {
    pub monotonic_us: Cell<u64>,
    /// The wall clock reads this much more than the monotonic one.
    pub wall_offset_us: Cell<i64>,
    seed: u64,
    draws: Cell<u64>,
    bytes_copied: Cell<usize>,
    data: RefCell<HashMap<SmallVec<[u8; 24]>, Shared>>,
    metrics: RefCell<HashMap<Metric, u64>>,
}

impl MemoryHost {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// A gauge's value, or the sum of all that was recorded.
    pub fn metric(&self, metric: Metric) -> u64 {
        self.metrics.borrow().get(&metric).copied().unwrap_or(0)
    }

    /// How many bytes have been read from shared data and written to it.
    pub fn bytes_copied(&self) -> usize {
        self.bytes_copied.get()
    }

    /// The names in shared data, in order.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.data.borrow().keys().map(|name| String::from_utf8_lossy(name).into()).collect();
        names.sort_unstable();
        names
    }

    /// How many values shared data holds, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        let data = self.data.borrow();
        (data.len(), data.values().map(|shared| shared.value.len()).sum())
    }
}

impl Host for MemoryHost {
    fn monotonic_us(&self) -> u64 {
        self.monotonic_us.get()
    }

    fn wall_us(&self) -> u64 {
        self.monotonic_us.get().saturating_add_signed(self.wall_offset_us.get())
    }

    fn random(&self) -> u64 {
        self.draws.update(|draws| draws + 1);
        SipHasher13::new_with_keys(self.seed, self.draws.get()).hash(&[])
    }

    fn get(&self, name: &str) -> Shared {
        let data = self.data.borrow();
        let Some(shared) = data.get(name.as_bytes()) else {
            return Shared::default();
        };
        self.bytes_copied.update(|bytes| bytes.wrapping_add(shared.value.len()));
        Shared { value: shared.value.clone(), cas: shared.cas }
    }

    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool {
        self.bytes_copied.update(|bytes| bytes.wrapping_add(value.len()));
        let mut data = self.data.borrow_mut();
        match data.get_mut(name.as_bytes()) {
            Some(shared) if shared.cas != cas => return false,
            Some(shared) => {
                value.clone_into(&mut shared.value);
                shared.cas = shared.cas.wrapping_add(1);
            }
            None => drop(data.insert(name.as_bytes().into(), Shared { value: value.to_vec(), cas: 1 })),
        }
        true
    }

    fn record(&self, metric: Metric, value: u64) {
        let mut metrics = self.metrics.borrow_mut();
        let total = metrics.entry(metric).or_default();
        *total = if metric.kind() == MetricKind::Gauge { value } else { *total + value };
    }
}
