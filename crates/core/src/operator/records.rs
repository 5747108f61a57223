//! The records that a process's workers share for its operator. Each is a version byte and then Postcard,
//! so the order of its fields is part of the stored format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::{Host, OperatorRecord};
use crate::time::{Duration, Now};

const VERSION: u8 = 1;
/// With the workers' own refresh, a change in the store reaches all of them well within two seconds.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub trait Record: Default + Serialize + DeserializeOwned {
    const NAME: OperatorRecord;
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).unwrap_or_default()
}

pub fn decode<R: DeserializeOwned>(bytes: &[u8]) -> Option<R> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

/// Changes the record atomically. `change` runs again if another worker wrote first.
pub fn update<R: Record, T: Default>(host: &Host, mut change: impl FnMut(&mut R) -> T) -> T {
    let mut result = T::default();
    host.process.update_record(R::NAME, &mut |bytes| {
        let mut record = decode(bytes).unwrap_or_default();
        result = change(&mut record);
        *bytes = encode(&record);
    });
    result
}

/// Every worker reads this often, so it is small.
#[derive(Default, Deserialize, Serialize)]
pub struct Signals {
    /// This goes up with each change to the process's blocks and grants.
    pub changes: u64,
    /// The process has the store's blocks and grants of this version.
    pub fleet_version: u64,
    /// These are in microseconds on the monotonic clock.
    next_sync_at: u64,
    next_report_at: u64,
}

impl Record for Signals {
    const NAME: OperatorRecord = OperatorRecord::Signals;
}

/// One worker does these for its whole process.
#[derive(Clone, Copy)]
pub struct Duties {
    pub known_version: u64,
    pub reports: bool,
}

impl Signals {
    pub fn claim_duties(&mut self, now: Now) -> Option<Duties> {
        let micros = now.monotonic.as_micros();
        if micros < self.next_sync_at {
            return None;
        }
        self.next_sync_at = micros + SYNC_INTERVAL.as_micros();
        let reports = micros >= self.next_report_at;
        if reports {
            self.next_report_at = micros + REPORT_INTERVAL.as_micros();
        }
        Some(Duties {
            known_version: self.fleet_version,
            reports,
        })
    }
}
