//! One worker's view of a namespace's records in shared data. It is the core's clock and process state.

use std::cell::Cell;

use dripgate_core::host::{Clock, FleetStatus, OperatorRecord, ProcessState, Warning};
use dripgate_core::store::Route;
use dripgate_core::time::Now;

use crate::names::{Name, Record};
use crate::process_record::ProcessRecord;
use crate::vm::{Row, Vm};

/// Past this many warnings in a namespace, the oldest may be given again.
const MAX_WARNINGS: usize = 10_000;

pub struct Namespace {
    pub vm: Vm,
    pub hash: u64,
    /// All the namespace's names in shared data are made from this one.
    pub stem: Name,
    /// This is the record as this worker last saw it.
    record: Cell<ProcessRecord>,
}

impl Namespace {
    pub fn new(vm: Vm, name: &str, max_keys: u64) -> Self {
        let hash = Name::hash(name);
        let stem = Name::stem(hash);
        let record = ProcessRecord::update(&vm, stem.record(Record::Process).as_str(), |record| {
            record.max_keys = record.max_keys.max(max_keys);
        });
        Self {
            vm,
            hash,
            stem,
            record: Cell::new(record),
        }
    }

    pub fn record(&self) -> ProcessRecord {
        self.record.get()
    }

    /// Reads the record again, which also follows a step of the wall clock.
    pub fn refresh(&self) {
        self.update_process(&mut |_| ());
    }

    fn update_process(&self, change: &mut dyn FnMut(&mut ProcessRecord)) {
        let name = self.stem.record(Record::Process);
        self.record
            .set(ProcessRecord::update(&self.vm, name.as_str(), change));
    }

    pub fn update_rows<const WORDS: usize, T>(
        &self,
        record: Record,
        change: impl FnMut(&mut Vec<[u64; WORDS]>) -> T,
    ) -> T {
        self.vm
            .shared_data
            .update_rows(self.stem.record(record).as_str(), change)
    }

    pub fn update_list<const WORDS: usize, R: Row<WORDS>, T>(
        &self,
        record: Record,
        change: impl FnMut(&mut Vec<R>) -> T,
    ) -> T {
        self.vm
            .shared_data
            .update_list(self.stem.record(record).as_str(), change)
    }

    fn is_new_warning_row(&self, row: [u64; 2]) -> bool {
        self.update_rows(Record::Warnings, |rows| {
            if rows.contains(&row) {
                return false;
            }
            rows.push(row);
            rows.drain(..rows.len().saturating_sub(MAX_WARNINGS));
            true
        })
    }
}

impl Clock for Namespace {
    fn now(&self) -> Now {
        let monotonic = self.vm.clocks.monotonic();
        Now {
            monotonic,
            unix: self.record().unix_offset.convert(monotonic),
        }
    }
}

impl ProcessState for Namespace {
    fn update_record(&self, record: OperatorRecord, change: &mut dyn FnMut(&mut Vec<u8>)) {
        self.vm
            .shared_data
            .update(self.stem.record(Record::Operator(record)).as_str(), change);
    }

    fn fleet_status(&self) -> FleetStatus {
        self.record().fleet
    }

    fn update_fleet_status(&self, change: &mut dyn FnMut(&mut FleetStatus)) {
        self.update_process(&mut |record| change(&mut record.fleet));
    }

    fn route(&self) -> Route {
        self.update_list(Record::Route, |routes: &mut Vec<Route>| {
            routes.first().copied().unwrap_or_default()
        })
    }

    fn set_route(&self, route: Route) {
        self.update_list(Record::Route, |routes| *routes = vec![route]);
    }

    fn is_first_warning(&self, warning: Warning) -> bool {
        match warning {
            Warning::BadNumber { limit } => self.is_new_warning_row([limit, 0]),
            Warning::MissingCost { limit } => self.is_new_warning_row([limit, 1]),
            Warning::UnknownClient => {
                let mut is_first = false;
                self.update_process(&mut |record| {
                    is_first = !record.has_warned_of_unknown_client;
                    record.has_warned_of_unknown_client = true;
                });
                is_first
            }
        }
    }
}

impl Row<2> for Route {
    fn from_words([routing_key, is_by_seeds]: [u64; 2]) -> Self {
        if is_by_seeds == 1 {
            Self::ClusterBySeeds
        } else {
            Self::Server {
                routing_key: usize::try_from(routing_key).unwrap_or(0),
            }
        }
    }

    fn to_words(&self) -> [u64; 2] {
        match *self {
            Self::Server { routing_key } => [routing_key as u64, 0],
            Self::Cluster => [0, 0],
            Self::ClusterBySeeds => [0, 1],
        }
    }
}
