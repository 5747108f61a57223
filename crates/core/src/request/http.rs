//! A request as the host hands it over.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::metadata::Metadata;
use super::text::{decode_form, split_once};
use super::{grpc, path};

/// By these headers a client can ask a server to take a request for one with another method.
pub const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

/// A header line is a name and a value.
pub type Header<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Names are in lower case. `:path`, `:method` and `:authority` are among them, as in HTTP/2.
    pub headers: &'a [Header<'a>],
    pub metadata: &'a dyn Metadata,
}

impl<'a> Request<'a> {
    /// Returns the value of each line of this header.
    pub fn header<'n>(
        &self,
        name: &'n str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        self.headers
            .iter()
            .filter(move |(key, _)| *key == name.as_bytes())
            .map(|(_, value)| *value)
    }

    pub(super) fn is_preflight(&self) -> bool {
        if self.header(":method").next() != Some(b"OPTIONS") {
            return false;
        }
        let has = |name| self.header(name).any(|value| !value.is_empty());
        // A browser adds no override to a preflight, and a server may take the request for that method.
        has("origin")
            && has("access-control-request-method")
            && !METHOD_OVERRIDES.into_iter().any(has)
    }

    /// Says whether it opens a tunnel, such as a WebSocket, whose bytes are no body.
    pub fn is_upgrade(&self) -> bool {
        let asks_for_it = |line: &[u8]| {
            line.split(|byte| *byte == b',')
                .any(|word| word.trim_ascii().eq_ignore_ascii_case(b"upgrade"))
        };
        let method = self.header(":method").next();
        // Only a GET can be upgraded, so these headers cannot hide the body of any other request.
        method == Some(b"CONNECT")
            || (method == Some(b"GET")
                && self.header("upgrade").next().is_some()
                && self.header("connection").any(asks_for_it))
    }

    /// Returns each value of this query parameter, decoded.
    pub(crate) fn query_values<'n>(
        &self,
        name: &'n str,
    ) -> impl Iterator<Item = Cow<'a, [u8]>> + use<'a, 'n> {
        let (_, query) = path::split_target(self.header(":path").next().unwrap_or_default());
        let fields = query
            .split(|byte| *byte == b'&')
            .map(|field| split_once(field, b'='));
        let named = fields.filter(move |(key, _)| *decode_form(key) == *name.as_bytes());
        named.map(|(_, value)| decode_form(value))
    }

    /// Returns everything that a server might take the path for, in lower case.
    pub(crate) fn path_readings(&self) -> SmallVec<[Cow<'a, [u8]>; 1]> {
        let (sent, _) = path::split_target(self.header(":path").next().unwrap_or_default());
        path::readings(sent)
    }

    /// Returns the content type, if it is that of gRPC or gRPC-Web.
    pub fn grpc_content_type(&self) -> Option<&'a [u8]> {
        self.header("content-type")
            .next()
            .filter(|value| grpc::is_content_type(value))
    }
}
