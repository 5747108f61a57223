//! What the limits can know of a request: its attributes, how they match, and the keys they make.

mod address;
mod attribute;
mod condition;
mod credentials;
mod glob;
pub mod grpc;
mod key;
mod lookup;
mod matcher;
mod path;
mod pattern;
pub mod property;
mod reader;
mod regex;
mod values;

pub use address::{ClientIp, IpSource, parse as parse_address};
pub use attribute::{Attribute, AttributeId, Attributes};
pub use condition::{Condition, Reading};
pub use key::{Key, KeyError, MAX_KEYS_PER_REQUEST, MissingKey, Part, keys};
pub use matcher::{Clause, Index, Matcher};
pub use pattern::{Patterns, network};
pub use reader::{METHOD_OVERRIDES, Reader};
pub use regex::Regex;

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
            // A browser adds no such header to a preflight, and a server may take the request for that method.
            && !METHOD_OVERRIDES.into_iter().any(has)
    }

    /// The content type, if it is that of gRPC or gRPC-Web.
    pub fn grpc_content_type(&self) -> Option<&'a [u8]> {
        self.header("content-type").next().filter(|value| grpc::is_content_type(value))
    }
}
