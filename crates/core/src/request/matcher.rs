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
    lookups: Vec<(AttributeId, Lookup)>,
    always: Vec<usize>,
}

impl Index {
    /// Takes each item's clauses, or `None` for an item that fits every request.
    pub fn new<'a>(items: impl ExactSizeIterator<Item = Option<&'a [Clause]>> + Clone) -> Self {
        if items.len() < LOOKUP_FROM {
            return Self {
                lookups: Vec::new(),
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
                let lookup = index.lookup(rarest.attribute);
                for pattern in rarest.patterns() {
                    lookup.insert(pattern, item);
                }
            }
        }
        index
    }

    fn lookup(&mut self, attribute: AttributeId) -> &mut Lookup {
        let index = self
            .lookups
            .iter()
            .position(|(id, _)| *id == attribute)
            .unwrap_or_else(|| {
                self.lookups.push((attribute, Lookup::default()));
                self.lookups.len() - 1
            });
        &mut self.lookups[index].1
    }

    /// Returns in order every item that fits in either reading, and perhaps a few more.
    pub(crate) fn candidates(&self, reader: &Reader) -> SmallVec<[usize; 8]> {
        let mut items = SmallVec::from_slice(&self.always);
        for (attribute, lookup) in &self.lookups {
            let mut add = |found: &[usize]| items.extend_from_slice(found);
            match reader.values(*attribute) {
                Values::Address(Some(address)) => lookup.find_address(*address, &mut add),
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
