//! The rates of the paths that Dripgate answers itself, in fixed memory.

use std::net::IpAddr;

use siphasher::sip::SipHasher13;

use crate::host::{Host, OperatorRecord};
use crate::request::{Reader, SourceAddress};
use crate::time::{Duration, Instant};

/// Addresses are hashed to this many buckets, which all a process's workers share.
const BUCKETS: usize = 1_024;
/// An address may send this many at once, and then one a second.
const PER_ADDRESS: Pace = Pace {
    interval: Duration::SECOND,
    burst: 10,
};
const PER_WORKER: Pace = Pace {
    interval: Duration::from_millis(10),
    burst: 100,
};

struct Pace {
    interval: Duration,
    burst: u64,
}

impl Pace {
    /// `full_at` is when the bucket will be full again.
    fn take(&self, full_at: &mut Instant, now: Instant) -> bool {
        let next = now.max(*full_at) + self.interval;
        let has_room = next.since(now) <= self.interval * self.burst;
        if has_room {
            *full_at = next;
        }
        has_room
    }
}

pub struct Throttle {
    host: Host,
    record: OperatorRecord,
    worker_full_at: Instant,
}

impl Throttle {
    pub fn for_wrong_tokens(host: Host) -> Self {
        Self {
            host,
            record: OperatorRecord::WrongTokens,
            worker_full_at: Instant::ORIGIN,
        }
    }

    pub fn for_quota_requests(host: Host) -> Self {
        Self {
            host,
            record: OperatorRecord::QuotaRequests,
            worker_full_at: Instant::ORIGIN,
        }
    }

    pub fn admits(&mut self, reader: &Reader) -> bool {
        let now = self.host.clock.now().monotonic;
        let salt = self.host.process.fleet_status().proxy_id;
        let bucket = SipHasher13::new_with_keys(salt, 0).hash(&network(reader)) as usize % BUCKETS;
        let mut has_room = false;
        self.host.process.update_record(self.record, &mut |bytes| {
            bytes.resize(BUCKETS * 8, 0);
            let word = &mut bytes.as_chunks_mut().0[bucket];
            let mut full_at = Instant::from_micros(u64::from_le_bytes(*word));
            has_room = PER_ADDRESS.take(&mut full_at, now);
            *word = full_at.as_micros().to_le_bytes();
        });
        // An address that is past its own rate takes nothing from the others'.
        has_room && PER_WORKER.take(&mut self.worker_full_at, now)
    }
}

/// Callers whose address is not known beyond doubt all count as one.
fn network(reader: &Reader) -> Vec<u8> {
    let peer = || match reader.request.metadata.source_address()? {
        SourceAddress::Peer(address) => Some(address.to_canonical()),
        SourceAddress::Forwarded(_) => None,
    };
    match reader.address().or_else(peer) {
        Some(IpAddr::V4(address)) => address.octets().into(),
        Some(IpAddr::V6(address)) => address.octets()[..8].into(),
        None => Vec::new(),
    }
}
