//! What Envoy gives a wasm VM: shared data, clocks, randomness and metrics.

use std::rc::Rc;

use dripgate_core::host::{Metrics, Random};
use dripgate_core::time::{Instant, UnixTime};

/// A record of rows begins with this word.
const ROWS_VERSION: [u8; 8] = 1u64.to_le_bytes();

#[derive(Clone)]
pub struct Vm {
    pub shared_data: Rc<dyn SharedData>,
    pub clocks: Rc<dyn Clocks>,
    pub random: Rc<dyn Random>,
    pub metrics: Rc<dyn Metrics>,
}

pub trait Clocks {
    fn monotonic(&self) -> Instant;

    /// This clock may step either way.
    fn wall(&self) -> UnixTime;
}

/// Shared data is named values that all of a proxy's workers can read and write. So can any other
/// plugin, and no name can ever be deleted.
pub trait SharedData {
    fn get(&self, name: &str) -> Versioned;

    /// Writes unless the value has changed since `cas` was read, and says whether it wrote.
    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool;
}

/// This is a value in shared data, with the compare-and-set token that a write must show.
#[derive(Debug)]
pub struct Versioned {
    pub value: Vec<u8>,
    pub cas: u32,
}

impl Versioned {
    /// The token of a missing value is made up. Zero would overwrite a value that another worker has
    /// just created, while any other token creates a missing value and fails on an existing one.
    pub const MISSING: Self = Self {
        value: Vec::new(),
        cas: u32::MAX,
    };
}

impl dyn SharedData + '_ {
    /// Changes a value atomically. `change` runs again if another worker wrote first.
    pub fn update<T>(&self, name: &str, mut change: impl FnMut(&mut Vec<u8>) -> T) -> T {
        loop {
            let before = self.get(name);
            let mut value = before.value.clone();
            let result = change(&mut value);
            if value == before.value || self.set(name, &value, before.cas) {
                return result;
            }
        }
    }

    /// Changes a record that is a version and then rows of one length, all in 8-byte words.
    /// Bytes of another version count as no rows.
    pub(crate) fn update_rows<const WORDS: usize, T>(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Vec<[u64; WORDS]>) -> T,
    ) -> T {
        self.update(name, |bytes| {
            let (words, _) = bytes
                .strip_prefix(&ROWS_VERSION)
                .unwrap_or_default()
                .as_chunks();
            let (rows, _) = words.as_chunks();
            let mut rows: Vec<[u64; WORDS]> =
                rows.iter().map(|row| row.map(u64::from_le_bytes)).collect();
            let result = change(&mut rows);
            bytes.clear();
            if !rows.is_empty() {
                bytes.extend(ROWS_VERSION);
            }
            for word in rows.as_flattened() {
                bytes.extend(word.to_le_bytes());
            }
            result
        })
    }

    /// Does what [`Self::update_rows`] does, for rows that stand for a type.
    pub(crate) fn update_list<const WORDS: usize, R: Row<WORDS>, T>(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Vec<R>) -> T,
    ) -> T {
        self.update_rows(name, |rows| {
            let mut list = rows.iter().copied().map(R::from_words).collect();
            let result = change(&mut list);
            *rows = list.iter().map(R::to_words).collect();
            result
        })
    }
}

/// A type that has this can be kept as a row of a record. The order of its words is part of the stored format.
pub trait Row<const WORDS: usize> {
    fn from_words(words: [u64; WORDS]) -> Self;

    fn to_words(&self) -> [u64; WORDS];
}
