//! The one record that all workers of a proxy share for a namespace.

use dripgate_core::host::{FleetStatus, MAX_PROXIES};
use dripgate_core::policy::MAX_KEYS;
use dripgate_core::time::{Duration, Instant, Offset, clock};

use crate::vm::Vm;

const VERSION: u64 = 1;
/// Two readings of the clocks differ by a little, so only a larger step of the wall clock is followed.
const MIN_STEP: Duration = Duration::MILLISECOND;
/// A larger offset than this is corrupt.
const MAX_OFFSET_MICROS: u64 = 1 << 52;

/// The last word has these two flags, and above them the time at which the first last changed.
const STORE_FAILED: u64 = 1;
const WARNED_OF_UNKNOWN_CLIENT: u64 = 2;
const FLAG_BITS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessRecord {
    /// This keys the hash that places counters, so that no client can aim at a page.
    pub secret: [u64; 2],
    /// This is the most that the wall clock has ever been ahead of the monotonic one. Following only
    /// its steps forward means that a step back cannot open a window twice.
    pub unix_offset: Offset<clock::Monotonic, clock::Unix>,
    /// This is the largest `max_keys` so far, which says how many pages may exist.
    pub max_keys: u64,
    pub fleet: FleetStatus,
    pub has_warned_of_unknown_client: bool,
}

impl ProcessRecord {
    /// Reads or creates the record, and changes it atomically.
    pub fn update(vm: &Vm, name: &str, mut change: impl FnMut(&mut Self)) -> Self {
        vm.shared_data.update(name, |bytes| {
            // In this order a pause between the readings can only make the offset too small.
            let wall = vm.clocks.wall();
            let monotonic = vm.clocks.monotonic();
            let unix_offset = Offset::between(monotonic, wall);
            let mut record = Self::decode(bytes).unwrap_or_else(|| Self {
                secret: [vm.random.next_u64(), vm.random.next_u64()],
                unix_offset,
                max_keys: 0,
                fleet: FleetStatus::new(vm.random.next_u64()),
                has_warned_of_unknown_client: false,
            });
            if wall.since(record.unix_offset.convert(monotonic)) > MIN_STEP {
                record.unix_offset = unix_offset;
            }
            change(&mut record);
            *bytes = record.encode();
            record
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut flags = self.fleet.changed_at.as_micros() << FLAG_BITS;
        if self.fleet.has_store_failed {
            flags |= STORE_FAILED;
        }
        if self.has_warned_of_unknown_client {
            flags |= WARNED_OF_UNKNOWN_CLIENT;
        }
        let [low, high] = self.secret;
        let offset = self.unix_offset.as_micros().cast_unsigned();
        let words = [
            VERSION,
            low,
            high,
            offset,
            self.max_keys,
            self.fleet.proxy_id,
            self.fleet.proxies,
            flags,
        ];
        words.map(u64::to_le_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (words, _) = bytes.as_chunks();
        let words: [[u8; 8]; 8] = words.try_into().ok()?;
        let [
            version,
            low,
            high,
            offset,
            max_keys,
            proxy_id,
            proxies,
            flags,
        ] = words.map(u64::from_le_bytes);
        let offset = offset.cast_signed();
        if version != VERSION || max_keys > MAX_KEYS || offset.unsigned_abs() >= MAX_OFFSET_MICROS {
            return None;
        }
        Some(Self {
            secret: [low, high],
            unix_offset: Offset::from_micros(offset),
            max_keys,
            fleet: FleetStatus {
                proxy_id,
                proxies: proxies.clamp(1, MAX_PROXIES),
                has_store_failed: flags & STORE_FAILED != 0,
                changed_at: Instant::from_micros(flags >> FLAG_BITS),
            },
            has_warned_of_unknown_client: flags & WARNED_OF_UNKNOWN_CLIENT != 0,
        })
    }
}
