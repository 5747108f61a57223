//! The values that one attribute has in a request, and the ways to read them.

use std::borrow::Cow;
use std::net::IpAddr;

use smallvec::SmallVec;

use super::credentials::normal_form;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Whatever tightens a limit is read so: it is enough that some server might take the request to fit.
    Generous,
    /// Whatever loosens a limit is read so: the request must fit as it was sent, in every repeated value.
    Strict,
}

pub(super) type Texts<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

#[derive(Debug)]
pub(super) enum Values<'a> {
    /// Each is a client's own word, and a server may act on any of them.
    Repeated(Texts<'a>),
    /// The proxy vouches for this one value, or for these members of one list.
    Members(Texts<'a>),
    /// A path or a segment may be read in several ways. How it was sent is kept only if it leaves no doubt.
    Spelled {
        readings: Texts<'a>,
        as_sent: Option<&'a [u8]>,
    },
    /// The keys are the tokens, which were sent within whole credentials.
    Credentials {
        keys: Texts<'a>,
        as_sent: Texts<'a>,
    },
    /// The keys are the methods that a server would act on.
    Methods {
        keys: Texts<'a>,
        as_sent: Texts<'a>,
    },
    Address(Option<IpAddr>),
    /// It is in a body that has not come yet or cannot be read, so it might be anything.
    Unknown,
}

impl Values<'_> {
    /// Returns the distinct values that name a client or give a number.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let texts = match self {
            Self::Repeated(texts)
            | Self::Members(texts)
            | Self::Spelled {
                readings: texts, ..
            }
            | Self::Credentials { keys: texts, .. }
            | Self::Methods { keys: texts, .. } => &texts[..],
            Self::Address(_) | Self::Unknown => &[],
        };
        texts
            .iter()
            .map(|text| &text[..])
            .filter(|text| !text.is_empty())
    }

    /// Says whether anything that a server might take the attribute for fits.
    pub fn any_reading(&self, mut fits: impl FnMut(&[u8]) -> bool) -> bool {
        if self.texts().any(&mut fits) {
            return true;
        }
        match self {
            Self::Credentials { as_sent, .. } => as_sent
                .iter()
                .any(|text| fits(text) || normal_form(text).is_some_and(|normal| fits(&normal))),
            Self::Methods { as_sent, .. } => as_sent.iter().any(|text| fits(text)),
            _ => false,
        }
    }

    /// Says whether the attribute fits beyond doubt.
    pub fn fits_as_sent(&self, fits: impl Fn(&[u8]) -> bool) -> bool {
        match self {
            Self::Repeated(texts)
            | Self::Credentials { as_sent: texts, .. }
            | Self::Methods { as_sent: texts, .. } => {
                !texts.is_empty() && texts.iter().all(|text| fits(text))
            }
            Self::Members(texts) => texts.iter().any(|text| fits(text)),
            Self::Spelled { as_sent, .. } => as_sent.is_some_and(fits),
            Self::Address(_) | Self::Unknown => false,
        }
    }
}

pub(super) fn distinct<'a>(values: impl Iterator<Item = Cow<'a, [u8]>>) -> Texts<'a> {
    let mut texts = Texts::new();
    for value in values {
        texts.push(value);
    }
    if texts.len() > 1 {
        texts.sort_unstable();
        texts.dedup();
    }
    texts
}
