//! A counter is saved as a row of whole numbers, and each store chooses how to write them.

use crate::time::{CounterTime, Duration};

pub trait Save {
    fn number(&mut self, number: u64);

    fn duration(&mut self, duration: Duration) {
        self.number(duration.as_micros());
    }

    fn time(&mut self, time: CounterTime) {
        self.number(time.as_micros());
    }

    /// Writes a whole second that is no later than the last time that was written.
    fn earlier_second(&mut self, time: CounterTime) {
        self.number(time.as_micros());
    }
}

/// Reads what [`Save`] wrote. `None` means that the bytes are not a counter's.
pub trait Load {
    fn number(&mut self) -> Option<u64>;

    fn duration(&mut self) -> Option<Duration> {
        self.number().map(Duration::from_micros)
    }

    fn time(&mut self) -> Option<CounterTime> {
        self.number().map(CounterTime::from_micros)
    }

    fn earlier_second(&mut self) -> Option<CounterTime> {
        self.number().map(CounterTime::from_micros)
    }

    /// Reads a number that arithmetic divides by, and so refuses zero.
    fn divisor(&mut self) -> Option<u64> {
        self.number().filter(|number| *number > 0)
    }

    /// Reads a duration that arithmetic divides by, and so refuses zero.
    fn period(&mut self) -> Option<Duration> {
        self.duration().filter(|duration| !duration.is_zero())
    }
}
