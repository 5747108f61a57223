//! An estimate of Redis's clock, on which writes carry their deadlines.

use crate::algorithm::SECOND_US;
use crate::table::Now;

/// After this long a lower reading replaces the estimate, in case Redis's clock has stepped back.
const TRUST_US: u64 = 5 * SECOND_US;

pub struct StoreClock {
    /// How much more than the monotonic clock it reads.
    offset_us: i64,
    trusted_until_us: u64,
}

impl StoreClock {
    /// Until Redis answers, the wall clock is the best guess.
    pub fn new(now: Now) -> Self {
        Self { offset_us: now.wall_us.cast_signed() - now.monotonic_us.cast_signed(), trusted_until_us: 0 }
    }

    /// A reading is old by the time it arrives, so the highest is the truest. Among shards it is
    /// that of the fastest clock, which would otherwise find every write late.
    pub fn observe(&mut self, store_us: u64, now: Now) {
        let offset_us = store_us.cast_signed() - now.monotonic_us.cast_signed();
        if offset_us >= self.offset_us || now.monotonic_us >= self.trusted_until_us {
            *self = Self { offset_us, trusted_until_us: now.monotonic_us + TRUST_US };
        }
    }

    pub fn store_us(&self, monotonic_us: u64) -> u64 {
        monotonic_us.saturating_add_signed(self.offset_us)
    }
}
