//! A counter is saved as a row of whole numbers. Each store chooses how to write them.

pub trait Save {
    fn number(&mut self, number: u64);

    fn duration(&mut self, us: u64) {
        self.number(us);
    }

    fn time(&mut self, us: u64) {
        self.number(us);
    }

    /// A whole second that is no later than the last time.
    fn earlier_second(&mut self, us: u64) {
        self.number(us);
    }
}

/// Reads what [`Save`] wrote. `None` means that the bytes are not a counter's.
pub trait Load {
    fn number(&mut self) -> Option<u64>;

    fn duration(&mut self) -> Option<u64> {
        self.number()
    }

    fn time(&mut self) -> Option<u64> {
        self.number()
    }

    fn earlier_second(&mut self) -> Option<u64> {
        self.number()
    }
}

/// For the numbers that arithmetic divides by.
pub(super) fn positive(number: Option<u64>) -> Option<u64> {
    number.filter(|number| *number > 0)
}
