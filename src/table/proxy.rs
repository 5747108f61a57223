//! The one record that all workers of a proxy share for a namespace.

use crate::algorithm::MILLISECOND_US;
use crate::host::Host;

const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub(super) secret: [u64; 2],
    /// The most that the wall clock has ever been ahead of the monotonic one. Following only its
    /// steps forward means that a step back cannot open a window twice.
    pub(super) wall_offset_us: i64,
    /// The largest so far, which says how many pages may exist.
    pub(super) max_keys: u64,
    /// Names this proxy among the fleet's members.
    pub id: u64,
    /// How many proxies the store last showed.
    pub proxies: u64,
    /// Whether the log last said that the store failed.
    pub store_failed: bool,
    /// The monotonic time at which that changed.
    pub store_changed_us: u64,
    pub warned_of_unknown_client: bool,
}

impl Proxy {
    /// Reads or creates the record and changes it atomically.
    pub(super) fn update<T>(host: &dyn Host, name: &str, mut change: impl FnMut(&mut Self) -> T) -> (Self, T) {
        host.update(name, |bytes| {
            // In this order a pause between the readings can only make the offset too small.
            let wall_offset_us = host.wall_us().cast_signed() - host.monotonic_us().cast_signed();
            let mut proxy = Self::decode(bytes).unwrap_or_else(|| Self {
                secret: [host.random(), host.random()],
                wall_offset_us,
                max_keys: 0,
                id: host.random(),
                proxies: 1,
                store_failed: false,
                store_changed_us: 0,
                warned_of_unknown_client: false,
            });
            if wall_offset_us.saturating_sub(proxy.wall_offset_us) > MILLISECOND_US.cast_signed() {
                proxy.wall_offset_us = wall_offset_us;
            }
            let result = change(&mut proxy);
            *bytes = proxy.encode().concat();
            (proxy, result)
        })
    }

    fn encode(&self) -> [[u8; 8]; 8] {
        let flags =
            u64::from(self.store_failed) | u64::from(self.warned_of_unknown_client) << 1 | self.store_changed_us << 2;
        let [low, high] = self.secret;
        [VERSION, low, high, self.wall_offset_us.cast_unsigned(), self.max_keys, self.id, self.proxies, flags]
            .map(u64::to_le_bytes)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 8] = bytes.as_chunks().0.try_into().ok()?;
        let [version, low, high, wall_offset_us, max_keys, id, proxies, flags] = words.map(u64::from_le_bytes);
        let is_sound = max_keys <= crate::config::MAX_KEYS && wall_offset_us.cast_signed().unsigned_abs() < 1 << 52;
        (version == VERSION && is_sound).then_some(Self {
            secret: [low, high],
            wall_offset_us: wall_offset_us.cast_signed(),
            max_keys,
            id,
            proxies: proxies.clamp(1, 1 << 20),
            store_failed: flags & 1 != 0,
            store_changed_us: flags >> 2,
            warned_of_unknown_client: flags & 2 != 0,
        })
    }
}
