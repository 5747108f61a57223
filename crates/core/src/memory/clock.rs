//! A clock that moves only when it is told to.

use std::cell::Cell;

use crate::host::Clock;
use crate::time::{Duration, Instant, Now, Offset, UnixTime, clock};

#[derive(Default)]
pub struct ManualClock {
    monotonic: Cell<Instant>,
    unix_offset: Cell<Offset<clock::Monotonic, clock::Unix>>,
}

impl ManualClock {
    pub fn monotonic(&self) -> Instant {
        self.monotonic.get()
    }

    /// Moves both clocks, so that the monotonic one reads this.
    pub fn set(&self, time: Instant) {
        self.monotonic.set(time);
    }

    pub fn advance(&self, duration: Duration) {
        self.set(self.monotonic() + duration);
    }

    /// Steps the wall clock alone.
    pub fn set_unix(&self, time: UnixTime) {
        self.unix_offset
            .set(Offset::between(self.monotonic(), time));
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Now {
        let monotonic = self.monotonic();
        Now {
            monotonic,
            unix: self.unix_offset.get().convert(monotonic),
        }
    }
}
