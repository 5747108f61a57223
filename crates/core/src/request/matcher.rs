//! Matches, and an index that finds the few among thousands that may fit a request.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::attribute::AttributeId;
use super::condition::{Condition, LOOKUP_FROM};
use super::lookup::Lookup;
use super::pattern::Pattern;
use super::reader::Reader;
use super::values::{Reading, Values};

/// All the conditions of a clause must fit.
pub type Clause = SmallVec<[Condition; 1]>;

/// One of the clauses of a matcher must fit.
#[derive(Debug, Deserialize, Serialize)]
pub struct Matcher {
    pub clauses: SmallVec<[Clause; 1]>,
    index: Option<Box<Index>>,
}

impl Matcher {
    pub fn new(clauses: Vec<Clause>) -> Self {
        let items = clauses
            .iter()
            .map(|clause| Some(std::slice::from_ref(clause)));
        let index = (clauses.len() >= LOOKUP_FROM).then(|| Box::new(Index::new(items)));
        Self {
            clauses: clauses.into(),
            index,
        }
    }

    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        self.clauses
            .iter()
            .flatten()
            .map(|condition| condition.attribute)
    }

    pub fn fits(&self, reader: &Reader, reading: Reading) -> bool {
        let fits = |clause: &Clause| {
            clause
                .iter()
                .all(|condition| condition.fits(reader, reading))
        };
        match &self.index {
            None => self.clauses.iter().any(fits),
            Some(index) => index
                .candidates(reader)
                .iter()
                .any(|index| fits(&self.clauses[*index])),
        }
    }
}

/// An index finds the items whose clauses may fit. It files each clause under its rarest condition.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Index {
    drawers: Vec<Drawer>,
    always: Vec<usize>,
}

/// A drawer has the items that are filed under one attribute.
#[derive(Debug, Default, Deserialize, Serialize)]
struct Drawer {
    attribute: AttributeId,
    lookup: Lookup,
    items: Vec<usize>,
}

impl Index {
    /// Takes each item's clauses, or `None` for an item that fits every request.
    pub fn new<'a>(items: impl ExactSizeIterator<Item = Option<&'a [Clause]>> + Clone) -> Self {
        if items.len() < LOOKUP_FROM {
            return Self {
                drawers: Vec::new(),
                always: (0..items.len()).collect(),
            };
        }
        let mut uses: HashMap<(AttributeId, &Pattern), usize> = HashMap::default();
        let all_clauses = items.clone().flatten().flatten();
        for condition in all_clauses.flatten() {
            for pattern in condition.patterns() {
                *uses.entry((condition.attribute, pattern)).or_default() += 1;
            }
        }
        let commonness = |condition: &&Condition| {
            condition
                .patterns()
                .iter()
                .map(|pattern| uses[&(condition.attribute, pattern)])
                .max()
        };
        let mut index = Self::default();
        for (item, clauses) in items.enumerate() {
            let Some(clauses) = clauses else {
                index.always.push(item);
                continue;
            };
            for rarest in clauses
                .iter()
                .filter_map(|clause| clause.iter().min_by_key(commonness))
            {
                let drawer = index.drawer(rarest.attribute);
                drawer.items.push(item);
                for pattern in rarest.patterns() {
                    drawer.lookup.insert(pattern, item);
                }
            }
        }
        index
    }

    fn drawer(&mut self, attribute: AttributeId) -> &mut Drawer {
        let found = self
            .drawers
            .iter()
            .position(|drawer| drawer.attribute == attribute);
        let index = found.unwrap_or_else(|| {
            self.drawers.push(Drawer {
                attribute,
                ..Drawer::default()
            });
            self.drawers.len() - 1
        });
        &mut self.drawers[index]
    }

    /// Returns in order every item that fits in either reading, and perhaps a few more.
    pub(crate) fn candidates(&self, reader: &Reader) -> SmallVec<[usize; 8]> {
        let mut items = SmallVec::from_slice(&self.always);
        for Drawer {
            attribute,
            lookup,
            items: filed,
        } in &self.drawers
        {
            let mut add = |found: &[usize]| items.extend_from_slice(found);
            match reader.values(*attribute) {
                Values::Address(Some(address)) => lookup.find_address(*address, &mut add),
                Values::Unknown => add(filed),
                values => {
                    values.any_reading(|text| {
                        lookup.find_text(text, &mut add);
                        false
                    });
                }
            }
        }
        if items.len() > self.always.len() {
            items.sort_unstable();
            items.dedup();
        }
        items
    }
}
