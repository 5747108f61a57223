//! Random numbers that a seed repeats.

use std::cell::Cell;

use siphasher::sip::SipHasher13;

use crate::host::Random;

pub struct SeededRandom {
    seed: u64,
    draws: Cell<u64>,
}

impl SeededRandom {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            draws: Cell::new(0),
        }
    }
}

impl Random for SeededRandom {
    fn next_u64(&self) -> u64 {
        self.draws.update(|draws| draws + 1);
        SipHasher13::new_with_keys(self.seed, self.draws.get()).hash(&[])
    }
}
