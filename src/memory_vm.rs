//! A VM in plain memory, on which tests, fuzzers and the simulation run the filter's code natively.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use dripgate_core::host::Clock;
use dripgate_core::memory::{ManualClock, MemoryMetrics, SeededRandom};
use dripgate_core::time::{Instant, UnixTime};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::vm::{Clocks, SharedData, Versioned, Vm};

/// Workers that are made on the same one of these are like the workers of one Envoy.
#[derive(Clone)]
pub struct MemoryVm {
    pub clock: Rc<ManualClock>,
    pub metrics: Rc<MemoryMetrics>,
    pub shared_data: Rc<MemorySharedData>,
    random: Rc<SeededRandom>,
}

impl MemoryVm {
    pub fn new(seed: u64) -> Self {
        Self {
            clock: Rc::default(),
            metrics: Rc::default(),
            shared_data: Rc::default(),
            random: Rc::new(SeededRandom::new(seed)),
        }
    }

    pub fn vm(&self) -> Vm {
        Vm {
            shared_data: self.shared_data.clone(),
            clocks: self.clock.clone(),
            random: self.random.clone(),
            metrics: self.metrics.clone(),
        }
    }

    /// Lets something happen after each reading of the clock, which comes between the reading of a
    /// page and its writing. That is how tests bring about races.
    #[cfg(test)]
    pub(crate) fn interrupted_vm(&self, interruption: impl FnMut() + 'static) -> Vm {
        struct Interrupted<F>(Rc<ManualClock>, RefCell<F>);

        impl<F: FnMut()> Clocks for Interrupted<F> {
            fn monotonic(&self) -> Instant {
                let now = self.0.monotonic();
                (self.1.borrow_mut())();
                now
            }

            fn wall(&self) -> UnixTime {
                self.0.wall()
            }
        }

        Vm {
            clocks: Rc::new(Interrupted(self.clock.clone(), RefCell::new(interruption))),
            ..self.vm()
        }
    }
}

impl Clocks for ManualClock {
    fn monotonic(&self) -> Instant {
        self.now().monotonic
    }

    fn wall(&self) -> UnixTime {
        self.now().unix
    }
}

#[derive(Default)]
pub struct MemorySharedData {
    values: RefCell<HashMap<SmallVec<[u8; 24]>, Versioned>>,
    bytes_copied: Cell<usize>,
}

impl MemorySharedData {
    /// Returns how many bytes have been read and written.
    pub fn bytes_copied(&self) -> usize {
        self.bytes_copied.get()
    }

    /// Returns the names in order.
    pub fn names(&self) -> Vec<String> {
        let values = self.values.borrow();
        let mut names: Vec<String> = values
            .keys()
            .map(|name| String::from_utf8_lossy(name).into())
            .collect();
        names.sort_unstable();
        names
    }

    /// Returns how many values there are, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        let values = self.values.borrow();
        (
            values.len(),
            values.values().map(|stored| stored.value.len()).sum(),
        )
    }
}

impl SharedData for MemorySharedData {
    fn get(&self, name: &str) -> Versioned {
        let values = self.values.borrow();
        let Some(stored) = values.get(name.as_bytes()) else {
            return Versioned::MISSING;
        };
        self.bytes_copied
            .update(|bytes| bytes.wrapping_add(stored.value.len()));
        Versioned {
            value: stored.value.clone(),
            cas: stored.cas,
        }
    }

    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool {
        self.bytes_copied
            .update(|bytes| bytes.wrapping_add(value.len()));
        let mut values = self.values.borrow_mut();
        let Some(stored) = values.get_mut(name.as_bytes()) else {
            values.insert(
                name.as_bytes().into(),
                Versioned {
                    value: value.to_vec(),
                    cas: 1,
                },
            );
            return true;
        };
        if stored.cas != cas {
            return false;
        }
        value.clone_into(&mut stored.value);
        stored.cas = stored.cas.wrapping_add(1);
        true
    }
}
