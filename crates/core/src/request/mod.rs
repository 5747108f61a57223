//! What the limits can know of a request: its attributes, how they match, and the keys that they make.
//!
//! An *attribute* is something such as `ip` or `header.x-api-key`. A [`Reader`] finds the values that
//! each has in one [`Request`]. A [`Matcher`] says whether those fit a config's `match`, and a [`Key`]
//! is the values that name a client.

mod address;
mod attribute;
mod body;
mod condition;
mod credentials;
mod glob;
pub mod grpc;
mod http;
mod key;
mod lookup;
mod matcher;
mod metadata;
mod model;
mod path;
mod pattern;
mod reader;
mod regex;
mod text;
mod values;

pub use address::{ClientIp, IpSource};
pub use attribute::{Attribute, AttributeId, Attributes};
pub use body::{Body, BodyFault};
pub(crate) use body::{MAX_BODY_DEPTH, MAX_BODY_VALUE_BYTES};
pub use condition::Condition;
pub use http::{Header, METHOD_OVERRIDES, Request};
pub use key::{Key, KeyError, MAX_KEYS_PER_REQUEST, MissingKey, keys};
pub use matcher::{Clause, Index, Matcher};
pub use metadata::{Metadata, NoMetadata, SourceAddress, Value};
pub use pattern::{Patterns, parse_network};
pub use reader::Reader;
pub use regex::Regex;
pub use text::parse_address;
pub(crate) use text::{decode_form, fold_case, split_once, unquote};
pub use values::Reading;
