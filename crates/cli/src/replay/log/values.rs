//! The values found in one line. Where several fields could fill a column, the best name wins.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::fields::{Column, Fields, Place};

pub struct Values<'a>(SmallVec<[(Cow<'a, [u8]>, u8); 20]>);

impl<'a> Values<'a> {
    pub fn new(fields: &Fields) -> Self {
        Self(smallvec![(Cow::Borrowed(&[][..]), u8::MAX); fields.count()])
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// It is empty where the line has none.
    pub fn get(&self, column: Column) -> &[u8] {
        &self.0[column].0
    }

    /// Logs write `-` for a value that is absent.
    pub fn offer(&mut self, place: Place, value: Cow<'a, [u8]>) {
        if place.rank < self.0[place.column].1 && !matches!(&value[..], b"" | b"-") {
            self.0[place.column] = (value, place.rank);
        }
    }
}

pub fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}
