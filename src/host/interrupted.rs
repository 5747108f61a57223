//! For tests of races: lets something happen after each reading of the clock, which comes between
//! the reading of a page and its writing.

use std::cell::RefCell;
use std::rc::Rc;

use super::{Host, MemoryHost, Metric, Shared};

pub struct Interrupted {
    pub host: Rc<MemoryHost>,
    pub interruption: RefCell<Box<dyn FnMut()>>,
}

impl Host for Interrupted {
    fn monotonic_us(&self) -> u64 {
        let now_us = self.host.monotonic_us();
        (self.interruption.borrow_mut())();
        now_us
    }

    fn wall_us(&self) -> u64 {
        self.host.wall_us()
    }

    fn random(&self) -> u64 {
        self.host.random()
    }

    fn get(&self, name: &str) -> Shared {
        self.host.get(name)
    }

    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool {
        self.host.set(name, value, cas)
    }

    fn record(&self, metric: Metric, value: u64) {
        self.host.record(metric, value);
    }
}
