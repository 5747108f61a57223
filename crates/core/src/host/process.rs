//! What a process's workers share beside counters. It outlasts a change of config.

use crate::store::Route;
use crate::time::Instant;

/// A fleet never counts as having more proxies than this.
pub const MAX_PROXIES: u64 = 1 << 20;

/// This is what the process knows of its fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FleetStatus {
    /// This names the process among the fleet's members.
    pub proxy_id: u64,
    /// The store last showed this many members, which is at least 1.
    pub proxies: u64,
    /// The log last said that the store had failed.
    pub has_store_failed: bool,
    /// `has_store_failed` last changed at this time.
    pub changed_at: Instant,
}

impl FleetStatus {
    pub fn new(proxy_id: u64) -> Self {
        Self {
            proxy_id,
            proxies: 1,
            has_store_failed: false,
            changed_at: Instant::ORIGIN,
        }
    }
}

/// Each of these is logged only once in a process. A limit is named by its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Warning {
    UnknownClient,
    BadNumber { limit: u64 },
    MissingCost { limit: u64 },
}

/// The module `operator` keeps these. Their numbers name them in stored formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperatorRecord {
    Signals = 0,
    Adjustments = 1,
    Activity = 2,
    Bans = 3,
    WrongTokens = 4,
    QuotaRequests = 5,
}

pub trait ProcessState {
    /// Changes the record atomically. It is empty at first, and `change` may run more than once.
    fn update_record(&self, record: OperatorRecord, change: &mut dyn FnMut(&mut Vec<u8>));

    /// What this returns may be up to a second old.
    fn fleet_status(&self) -> FleetStatus;

    /// Changes the status atomically. `change` may run more than once.
    fn update_fleet_status(&self, change: &mut dyn FnMut(&mut FleetStatus));

    /// Returns the route to the store that a worker last had to search for, or else the default one.
    fn route(&self) -> Route;

    fn set_route(&self, route: Route);

    /// Notes that the warning is given, and says whether that is the first time.
    fn is_first_warning(&self, warning: Warning) -> bool;
}
