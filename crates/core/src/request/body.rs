//! What is known of a request's body. The module `body` finds it out.

use std::fmt;

use super::attribute::AttributeId;

/// JSON may nest this deep.
pub const MAX_BODY_DEPTH: usize = 128;
/// A value that a limit reads may have this many bytes, as it is written.
pub const MAX_BODY_VALUE_BYTES: usize = 4_096;

#[derive(Debug, Default, PartialEq)]
pub struct Body {
    /// These are the distinct values of each attribute that the body has.
    pub(crate) values: Vec<(AttributeId, Vec<u8>)>,
    /// These attributes have a value that is too long or wrongly escaped, or too many values.
    pub(crate) unreadable: Vec<AttributeId>,
    /// With a fault, nothing in the body can be trusted.
    pub(crate) fault: Option<BodyFault>,
    pub(crate) size: u64,
    pub(crate) is_json: bool,
    /// An LLM call allows this many output tokens for each answer.
    pub(crate) output_cap: Option<u64>,
    pub(crate) answers: Option<u64>,
}

impl Body {
    /// This stands for a request that has no body.
    pub(super) const NONE: &Self = &Self {
        values: Vec::new(),
        unreadable: Vec::new(),
        fault: None,
        size: 0,
        is_json: false,
        output_cap: None,
        answers: None,
    };

    pub fn is_readable(&self) -> bool {
        self.fault.is_none() && self.unreadable.is_empty()
    }

    /// Says why these attributes cannot all be read, if they cannot.
    pub(crate) fn fault_in(&self, attributes: &[AttributeId]) -> Option<BodyFault> {
        let has_bad_value = attributes.iter().any(|id| self.unreadable.contains(id));
        self.fault.or(has_bad_value.then_some(BodyFault::BadValue))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFault {
    Malformed,
    TooDeep,
    Compressed,
    Charset,
    BadValue,
    Trailers,
}

/// Finishes a sentence that begins "The body".
impl fmt::Display for BodyFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("is not well-formed JSON or a well-formed form"),
            Self::TooDeep => write!(f, "nests more than {MAX_BODY_DEPTH} levels deep"),
            Self::Compressed => f.write_str("is compressed"),
            Self::Charset => f.write_str("is not in UTF-8"),
            Self::BadValue => {
                f.write_str("has a field that is too long, wrongly escaped or repeated too often")
            }
            Self::Trailers => f.write_str("ends in trailers and has no content length"),
        }
    }
}
