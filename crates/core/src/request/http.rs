//! A request as the host hands it over.

use super::grpc;
use super::metadata::Metadata;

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

    /// Returns the content type, if it is that of gRPC or gRPC-Web.
    pub fn grpc_content_type(&self) -> Option<&'a [u8]> {
        self.header("content-type")
            .next()
            .filter(|value| grpc::is_content_type(value))
    }
}
