//! Matches, and an index that finds the few among thousands that may fit a request.

use std::net::IpAddr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::pattern::{Lookup, Pattern, Patterns};
use super::reader::Values;
use super::{AttributeId, Reader};

/// Below this many, trying each is quicker than an index.
const INDEX_FROM: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// For what applies a limit: any way to read the request may fit.
    Generous,
    /// For what loosens one: the request must fit as sent, in every repeated value.
    Strict,
}

/// One attribute must fit one of these values.
#[derive(Debug, Deserialize, Serialize)]
pub struct Condition {
    pub attribute: AttributeId,
    values: Allowed,
}

/// A config may have a hundred thousand conditions of one value each, so those take no lookup.
#[derive(Debug, Deserialize, Serialize)]
enum Allowed {
    /// Each of these is tried in turn, and means the same in both readings.
    Few(SmallVec<[Pattern; 1]>),
    Many(Box<Lookups>),
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Lookups {
    /// Only the compiler needs these, to build an [`Index`].
    #[serde(skip)]
    patterns: Vec<Pattern>,
    generous: Lookup,
    strict: Option<Lookup>,
}

impl Lookups {
    fn of(&self, reading: Reading) -> &Lookup {
        match (reading, &self.strict) {
            (Reading::Strict, Some(strict)) => strict,
            _ => &self.generous,
        }
    }
}

impl Allowed {
    fn has_text(&self, text: &[u8], reading: Reading) -> bool {
        match self {
            Self::Few(patterns) => patterns.iter().any(|pattern| pattern.fits_text(text)),
            Self::Many(lookups) => {
                let mut fits = false;
                lookups.of(reading).find_text(text, &mut |items| fits |= !items.is_empty());
                fits
            }
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        match self {
            Self::Few(patterns) => patterns.iter().any(|pattern| pattern.fits_address(address)),
            Self::Many(lookups) => {
                let mut fits = false;
                lookups.generous.find_address(address, &mut |items| fits |= !items.is_empty());
                fits
            }
        }
    }
}

impl Condition {
    pub fn new(attribute: AttributeId, values: Vec<Patterns>) -> Self {
        if values.len() < INDEX_FROM && values.iter().all(|value| value.strict.is_none()) {
            return Self { attribute, values: Allowed::Few(values.into_iter().map(|value| value.generous).collect()) };
        }
        let mut lookups = Box::<Lookups>::default();
        for Patterns { generous, strict } in values {
            lookups.generous.insert(&generous, 0);
            lookups.patterns.push(generous);
            if let Some(strict) = strict {
                lookups.strict.get_or_insert_default().insert(&strict, 0);
            }
        }
        Self { attribute, values: Allowed::Many(lookups) }
    }

    fn patterns(&self) -> &[Pattern] {
        match &self.values {
            Allowed::Few(patterns) => patterns,
            Allowed::Many(lookups) => &lookups.patterns,
        }
    }

    pub fn fits(&self, reader: &Reader, reading: Reading) -> bool {
        let text_fits = |text: &[u8]| self.values.has_text(text, reading);
        match (reader.values(self.attribute), reading) {
            (Values::Repeated(texts), Reading::Strict) => !texts.is_empty() && texts.iter().all(|text| text_fits(text)),
            (Values::Spelled { as_sent, .. }, Reading::Strict) => as_sent.is_some_and(text_fits),
            (Values::Address(address), _) => address.is_some_and(|address| self.values.has_address(address)),
            (values, _) => values.texts().any(text_fits),
        }
    }
}

fn find_any(lookup: &Lookup, values: &Values, found: &mut dyn FnMut(&[usize])) {
    match values {
        Values::Repeated(texts) | Values::Members(texts) | Values::Spelled { readings: texts, .. } => {
            texts.iter().for_each(|text| lookup.find_text(text, found));
        }
        Values::Address(Some(address)) => lookup.find_address(*address, found),
        Values::Address(None) => {}
    }
}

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
        let index = (clauses.len() >= INDEX_FROM).then(|| Box::new(Index::new(items)));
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
        if items.len() < INDEX_FROM {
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
            find_any(lookup, reader.values(*attribute), &mut |found| items.extend_from_slice(found));
        }
        if items.len() > self.always.len() {
            items.sort_unstable();
            items.dedup();
        }
        items
    }
}
