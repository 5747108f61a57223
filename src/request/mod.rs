//! What the limits can know of a request: its attributes, how they match, and the keys they make.

mod address;
mod attribute;
mod key;
mod matcher;
mod path;
mod pattern;
pub mod property;
mod reader;

pub use address::{ClientIp, IpSource};
pub use attribute::{Attribute, AttributeId, Attributes};
pub use key::{Key, KeyError, MAX_KEYS_PER_REQUEST, MissingKey, Part, keys};
pub use matcher::{Clause, Condition, Index, Matcher, Reading};
pub use pattern::Patterns;
pub use reader::Reader;

pub type Header<'a> = (&'a [u8], &'a [u8]);

/// Reads an Envoy attribute by its path, in Envoy's encoding (see [`property`]).
pub type Properties<'a> = &'a dyn Fn(&[&str]) -> Option<Vec<u8>>;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Names are in lower case. `:path`, `:method` and `:authority` are among them.
    pub headers: &'a [Header<'a>],
    pub properties: Properties<'a>,
}

impl<'a> Request<'a> {
    /// The value of each line of this header.
    pub fn header<'n>(&self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        self.headers.iter().filter(move |(key, _)| *key == name.as_bytes()).map(|(_, value)| *value)
    }

    fn is_preflight(&self) -> bool {
        let has = |name| self.header(name).any(|value| !value.is_empty());
        self.header(":method").next() == Some(b"OPTIONS") && has("origin") && has("access-control-request-method")
    }

    /// As Envoy judges it, since Envoy turns a refusal into a gRPC reply for just these.
    pub fn is_grpc(&self) -> bool {
        let subtype = self.header("content-type").next().and_then(|value| value.strip_prefix(b"application/grpc"));
        matches!(subtype, Some([] | [b'+', ..]))
    }
}
