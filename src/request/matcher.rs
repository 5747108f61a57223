//! Matches, and an index that finds the few among thousands that may fit a request.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::condition::LOOKUP_FROM;
use super::lookup::Lookup;
use super::pattern::Pattern;
use super::values::Values;
use super::{AttributeId, Condition, Reader, Reading};

/// Conditions that must all fit.
pub type Clause = SmallVec<[Condition; 1]>;

/// Clauses of which one must fit.
#[derive(Debug, Deserialize, Serialize)]
pub struct Matcher {
    pub clauses: SmallVec<[Clause; 1]>,
    index: Option<Box<Index>>,
}

impl Matcher {
    pub fn new(clauses: Vec<Clause>) -> Self {
        let items = clauses.iter().map(|clause| Some(std::slice::from_ref(clause)));
        let index = (clauses.len() >= LOOKUP_FROM).then(|| Box::new(Index::new(items)));
        Self { clauses: clauses.into(), index }
    }

    pub fn fits(&self, reader: &Reader, reading: Reading) -> bool {
        let fits = |clause: &Clause| clause.iter().all(|condition| condition.fits(reader, reading));
        match &self.index {
            None => self.clauses.iter().any(fits),
            Some(index) => index.candidates(reader).iter().any(|at| fits(&self.clauses[*at])),
        }
    }
}

/// Files each clause under its rarest condition.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Index {
    lookups: Vec<(AttributeId, Lookup)>,
    always: Vec<usize>,
}

impl Index {
    /// Takes each item's clauses, or `None` for an item that fits every request.
    pub fn new<'a>(items: impl ExactSizeIterator<Item = Option<&'a [Clause]>> + Clone) -> Self {
        if items.len() < LOOKUP_FROM {
            return Self { lookups: Vec::new(), always: (0..items.len()).collect() };
        }
        let mut uses: HashMap<(AttributeId, &Pattern), usize> = HashMap::default();
        for condition in items.clone().flatten().flatten().flatten() {
            condition
                .patterns()
                .iter()
                .for_each(|pattern| *uses.entry((condition.attribute, pattern)).or_default() += 1);
        }
        let commonness = |condition: &&Condition| {
            condition.patterns().iter().map(|pattern| uses[&(condition.attribute, pattern)]).max()
        };
        let mut index = Self::default();
        for (item, clauses) in items.enumerate() {
            let Some(clauses) = clauses else {
                index.always.push(item);
                continue;
            };
            for rarest in clauses.iter().filter_map(|clause| clause.iter().min_by_key(commonness)) {
                let lookup = index.lookup(rarest.attribute);
                rarest.patterns().iter().for_each(|pattern| lookup.insert(pattern, item));
            }
        }
        index
    }

    fn lookup(&mut self, attribute: AttributeId) -> &mut Lookup {
        let at = self.lookups.iter().position(|(id, _)| *id == attribute).unwrap_or_else(|| {
            self.lookups.push((attribute, Lookup::default()));
            self.lookups.len() - 1
        });
        &mut self.lookups[at].1
    }

    /// In order, every item that fits in either reading, and perhaps a few more.
    pub fn candidates(&self, reader: &Reader) -> SmallVec<[usize; 8]> {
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
