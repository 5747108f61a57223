//! One attribute and the values that it may have, read generously or strictly.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::attribute::AttributeId;
use super::credentials;
use super::lookup::Lookup;
use super::pattern::{Pattern, Patterns};
use super::reader::Reader;
use super::regex::Regex;
use super::values::{Reading, Values};

/// Below this many, trying each is quicker than a lookup.
pub(super) const LOOKUP_FROM: usize = 4;

/// A condition says that one attribute must fit one of some values.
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
    /// This is one value that the two readings take differently.
    Spelled(Box<Spellings>),
    Many(Box<Lookups>),
}

#[derive(Debug, Deserialize, Serialize)]
struct Spellings {
    generous: Pattern,
    strict: Pattern,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Lookups {
    /// Only the compiler needs these, to build an index.
    #[serde(skip)]
    patterns: Vec<Pattern>,
    generous: Lookup,
    strict: Option<Lookup>,
    regexes: Vec<Regex>,
}

impl Lookups {
    fn has_text(&self, text: &[u8], reading: Reading) -> bool {
        let lookup = match (reading, &self.strict) {
            (Reading::Strict, Some(strict)) => strict,
            _ => &self.generous,
        };
        let mut fits = false;
        lookup.find_text(text, &mut |items| fits |= !items.is_empty());
        fits || (!text.is_empty() && self.regexes.iter().any(|regex| regex.fits(text, reading)))
    }

    fn has_address(&self, address: IpAddr) -> bool {
        let mut fits = false;
        self.generous
            .find_address(address, &mut |items| fits |= !items.is_empty());
        fits || self
            .regexes
            .iter()
            .any(|regex| regex.fits(address.to_string().as_bytes(), Reading::Strict))
    }
}

impl Allowed {
    fn new(mut values: Vec<Patterns>, regexes: Vec<Regex>) -> Self {
        if regexes.is_empty()
            && values.len() < LOOKUP_FROM
            && values.iter().all(|value| value.strict.is_none())
        {
            return Self::Few(values.into_iter().map(|value| value.generous).collect());
        }
        if let (
            [
                Patterns {
                    generous: Pattern::Text(_),
                    ..
                },
            ],
            [],
        ) = (&values[..], &regexes[..])
            && let Some(Patterns {
                generous,
                strict: Some(strict),
            }) = values.pop()
        {
            return Self::Spelled(Box::new(Spellings { generous, strict }));
        }
        let mut lookups = Box::<Lookups>::default();
        let has_two_readings = values.iter().any(|value| value.strict.is_some());
        for Patterns { generous, strict } in values {
            let strict = strict.or_else(|| has_two_readings.then(|| generous.clone()));
            lookups.generous.insert(&generous, 0);
            lookups.patterns.push(generous);
            if let Some(strict) = strict {
                lookups.strict.get_or_insert_default().insert(&strict, 0);
            }
        }
        lookups.patterns.extend(
            regexes
                .iter()
                .map(|regex| Pattern::Text(regex.glob.clone())),
        );
        lookups.regexes = regexes;
        Self::Many(lookups)
    }

    fn has_text(&self, text: &[u8], reading: Reading) -> bool {
        match self {
            Self::Few(patterns) => patterns.iter().any(|pattern| pattern.fits_text(text)),
            Self::Spelled(spellings) => match reading {
                Reading::Generous => spellings.generous.fits_text(text),
                Reading::Strict => spellings.strict.fits_text(text),
            },
            Self::Many(lookups) => lookups.has_text(text, reading),
        }
    }

    fn has_hash_of(&self, text: &[u8]) -> bool {
        match self {
            Self::Few(patterns) => patterns.iter().any(|pattern| pattern.is_hash_of(text)),
            Self::Spelled(_) => false,
            Self::Many(lookups) => lookups.generous.find_hash(text).is_some(),
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        match self {
            Self::Few(patterns) => patterns.iter().any(|pattern| pattern.fits_address(address)),
            Self::Spelled(_) => false,
            Self::Many(lookups) => lookups.has_address(address),
        }
    }
}

impl Condition {
    pub fn new(attribute: AttributeId, values: Vec<Patterns>, regexes: Vec<Regex>) -> Self {
        Self {
            attribute,
            values: Allowed::new(values, regexes),
        }
    }

    /// A request that fits the condition fits one of these in a generous reading.
    pub(super) fn patterns(&self) -> &[Pattern] {
        match &self.values {
            Allowed::Few(patterns) => patterns,
            Allowed::Spelled(spellings) => std::slice::from_ref(&spellings.generous),
            Allowed::Many(lookups) => &lookups.patterns,
        }
    }

    pub fn fits(&self, reader: &Reader, reading: Reading) -> bool {
        let values = reader.values(self.attribute);
        if let Values::Address(address) = values {
            return address.is_some_and(|address| self.values.has_address(address));
        }
        if let Values::Unknown = values {
            return reading == Reading::Generous;
        }
        // A hash may be that of a credential's token alone, since a hash cannot be taken apart.
        let is_credential = matches!(values, Values::Credentials { .. });
        let fits_strictly = || {
            values.fits_as_sent(|text| {
                self.values.has_text(text, Reading::Strict)
                    || (is_credential && self.values.has_hash_of(credentials::token(text)))
            })
        };
        if reading == Reading::Strict {
            return fits_strictly();
        }
        // A regex such as `[^a-z]+` may fit only as sent, and what fits strictly must fit generously too.
        let has_regex =
            matches!(&self.values, Allowed::Many(lookups) if !lookups.regexes.is_empty());
        values.any_reading(|text| self.values.has_text(text, Reading::Generous))
            || (has_regex && fits_strictly())
    }
}
