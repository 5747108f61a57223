//! An estimate of the store's clock, on which writes carry their deadlines.

use crate::time::{Duration, Instant, Now, Offset, StoreTime, clock};

/// After this long a lower reading replaces the estimate, in case the store's clock has stepped back.
const TRUST_FOR: Duration = Duration::from_secs(5);

pub struct StoreClock {
    offset: Offset<clock::Monotonic, clock::Store>,
    trusted_until: Instant,
}

impl StoreClock {
    /// Until the store answers, the wall clock is the best guess.
    pub fn new(now: Now) -> Self {
        let guess = StoreTime::from_micros(now.unix.as_micros());
        Self {
            offset: Offset::between(now.monotonic, guess),
            trusted_until: now.monotonic,
        }
    }

    /// A reading is old by the time it arrives, so the highest is the truest. Among shards it is
    /// that of the fastest clock, which would otherwise find every write late.
    pub fn observe(&mut self, reading: StoreTime, now: Now) {
        let offset = Offset::between(now.monotonic, reading);
        if offset >= self.offset || now.monotonic >= self.trusted_until {
            self.offset = offset;
            self.trusted_until = now.monotonic + TRUST_FOR;
        }
    }

    /// Returns what the store's clock reads at this instant.
    pub fn at(&self, instant: Instant) -> StoreTime {
        self.offset.convert(instant)
    }
}
