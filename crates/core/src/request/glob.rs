//! Patterns in which `*` is any text, and a set of them that need not try each one.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Below this many, trying each is quicker than looking for their literals.
const FILE_FROM: usize = 8;
/// It stands before the first byte of a text and after its last, so that a short literal at either end counts as longer.
const EDGE: u8 = 0;

/// A gram is a run of four bytes.
type Gram = [u8; 4];

pub fn fits(glob: &[u8], text: &[u8]) -> bool {
    let mut pieces = glob.split(|byte| *byte == b'*');
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else {
        return first == text;
    };
    let Some(mut rest) = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last))
    else {
        return false;
    };
    for piece in pieces {
        match memchr::memmem::find(rest, piece) {
            Some(at) => rest = &rest[at + piece.len()..],
            None => return false,
        }
    }
    true
}

/// Maps globs to items. Past the first few, each glob is filed under four bytes that any text which
/// fits it must have, chosen among its own to be the rarest.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct GlobSet {
    globs: Vec<(Box<[u8]>, usize)>,
    /// This and `unfiled` hold indices into `globs`.
    by_gram: HashMap<Gram, SmallVec<[usize; 2]>>,
    unfiled: Vec<usize>,
}

impl GlobSet {
    pub fn is_empty(&self) -> bool {
        self.globs.is_empty()
    }

    pub fn insert(&mut self, glob: &[u8], item: usize) {
        let index = self.globs.len();
        self.globs.push((glob.into(), item));
        let edged = [&[EDGE], glob, &[EDGE]].concat();
        let grams = edged
            .array_windows()
            .filter(|gram: &&Gram| !gram.contains(&b'*'));
        match grams.min_by_key(|gram| self.by_gram.get(*gram).map_or(0, SmallVec::len)) {
            Some(gram) if index >= FILE_FROM => self.by_gram.entry(*gram).or_default().push(index),
            _ => self.unfiled.push(index),
        }
    }

    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize)) {
        let mut try_each = |indices: &[usize]| {
            for (glob, item) in indices.iter().map(|index| &self.globs[*index]) {
                if fits(glob, text) {
                    found(*item);
                }
            }
        };
        try_each(&self.unfiled);
        if self.by_gram.is_empty() {
            return;
        }
        let mut lists: SmallVec<[&[usize]; 4]> = SmallVec::new();
        let mut gram = u32::MAX << 8 | u32::from(EDGE);
        for byte in text.iter().chain([&EDGE]) {
            gram = gram << 8 | u32::from(*byte);
            lists.extend(
                self.by_gram
                    .get(&gram.to_be_bytes())
                    .map(SmallVec::as_slice),
            );
        }
        // A text may repeat a gram any number of times, and its globs must still be tried only once.
        lists.sort_unstable_by_key(|list| list[0]);
        lists.dedup_by_key(|list| list[0]);
        for list in lists {
            try_each(list);
        }
    }
}
