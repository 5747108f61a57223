//! What the limiter keeps about a request whose body, or whose response's body, some limit reads.

use std::rc::Rc;

use crate::body::{BodyFields, RequestBodyReader, ResponseBodyReader};
use crate::policy::{Policy, Weights};
use crate::request::{Header, Metadata, Reader, Request};

pub struct Exchange {
    headers: SavedHeaders,
    /// This is `None` if no limit needs the request's body.
    pub request_body: Option<RequestBodyReader>,
    pub gate: Gate,
    /// Some limit may need the response's body.
    pub reads_response: bool,
    /// This is there once the response's headers have come, if some limit may need its body.
    pub response_body: Option<ResponseBodyReader>,
    /// This is there once the response's headers have come.
    pub status: Option<u16>,
    /// The response began before the limits had decided on the request's body.
    pub was_answered_early: bool,
    /// Each has the index of a limit that counts tokens, and the weights that the request chose.
    pub weights: Vec<(usize, Weights)>,
}

/// This says what becomes of the chunks of the request's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// They are read, and go upstream but for the body's end.
    Reading,
    /// They wait for the decision.
    Deciding,
    Open,
    Refused,
}

impl Exchange {
    pub fn new(request: &Request, body_fields: Option<&Rc<BodyFields>>) -> Self {
        Self {
            headers: SavedHeaders::new(request.headers),
            request_body: body_fields.map(|fields| RequestBodyReader::new(fields.clone(), request)),
            gate: if body_fields.is_some() {
                Gate::Reading
            } else {
                Gate::Open
            },
            reads_response: false,
            response_body: None,
            status: None,
            was_answered_early: false,
            weights: Vec::new(),
        }
    }

    /// Lends a reader of the request, with as much of its body as has come.
    pub fn with_reader<T>(
        &self,
        policy: &Policy,
        metadata: &dyn Metadata,
        read: impl FnOnce(Reader) -> T,
    ) -> T {
        let headers = self.headers.list();
        let reader = Reader::new(
            &policy.attributes,
            Request {
                headers: &headers,
                metadata,
            },
        );
        match &self.request_body {
            Some(request_body) => read(reader.with_body(request_body.body())),
            None => read(reader),
        }
    }
}

/// A host may no longer have a request's headers once it has sent them on.
struct SavedHeaders {
    bytes: Vec<u8>,
    lengths: Vec<(u32, u32)>,
}

impl SavedHeaders {
    fn new(headers: &[Header]) -> Self {
        let size = headers
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        let mut saved = Self {
            bytes: Vec::with_capacity(size),
            lengths: Vec::with_capacity(headers.len()),
        };
        for (name, value) in headers {
            saved.bytes.extend_from_slice(name);
            saved.bytes.extend_from_slice(value);
            saved.lengths.push((name.len() as u32, value.len() as u32));
        }
        saved
    }

    fn list(&self) -> Vec<Header<'_>> {
        let mut rest = &self.bytes[..];
        let mut take = |length: u32| rest.split_off(..length as usize).unwrap_or_default();
        self.lengths
            .iter()
            .map(|(name, value)| (take(*name), take(*value)))
            .collect()
    }
}
