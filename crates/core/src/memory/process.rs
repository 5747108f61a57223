//! The state of a process whose workers all run on one thread.

use std::cell::{Cell, RefCell};

use foldhash::HashSet;

use crate::host::{FleetStatus, OperatorRecord, ProcessState, Warning};
use crate::store::Route;

pub struct MemoryProcessState {
    fleet_status: Cell<FleetStatus>,
    route: Cell<Route>,
    warnings: RefCell<HashSet<Warning>>,
    records: RefCell<foldhash::HashMap<OperatorRecord, Vec<u8>>>,
}

impl MemoryProcessState {
    pub fn new(proxy_id: u64) -> Self {
        Self {
            fleet_status: Cell::new(FleetStatus::new(proxy_id)),
            route: Cell::default(),
            warnings: RefCell::default(),
            records: RefCell::default(),
        }
    }
}

impl ProcessState for MemoryProcessState {
    fn update_record(&self, record: OperatorRecord, change: &mut dyn FnMut(&mut Vec<u8>)) {
        change(self.records.borrow_mut().entry(record).or_default());
    }

    fn fleet_status(&self) -> FleetStatus {
        self.fleet_status.get()
    }

    fn update_fleet_status(&self, change: &mut dyn FnMut(&mut FleetStatus)) {
        let mut status = self.fleet_status.get();
        change(&mut status);
        self.fleet_status.set(status);
    }

    fn route(&self) -> Route {
        self.route.get()
    }

    fn set_route(&self, route: Route) {
        self.route.set(route);
    }

    fn is_first_warning(&self, warning: Warning) -> bool {
        self.warnings.borrow_mut().insert(warning)
    }
}
