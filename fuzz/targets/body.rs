//! Any bytes as a request's body and as a response's. The first two choose the content type and the size of chunks.
#![no_main]

use std::rc::Rc;

use dripgate_core::body::{BodyFields, RequestBodyReader, ResponseBodyReader};
use dripgate_core::request::{NoMetadata, Request};

const CONFIG: &str = r#"{"limits": [{"name": "a", "key": ["body.user", "body.a.b", "llm.model"], "rate": "9/s", "cost": "tokens"},
  {"name": "b", "rate": "9/s", "final_cost": "response.body.cost"}]}"#;
const TYPES: [&str; 4] = [
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data; boundary=b",
    "text/event-stream",
];

thread_local!(static FIELDS: Rc<BodyFields> = Rc::new(BodyFields::new(&dripgate_fuzz::policy(CONFIG.as_bytes()))));

/// Returns the reader once it is done, and checks that the upstream would get the very same bytes.
fn read_request(content_type: &[u8], body: &[u8], size: usize) -> RequestBodyReader {
    let request = Request {
        headers: &[(b"content-type", content_type)],
        metadata: &NoMetadata,
    };
    let mut reader = RequestBodyReader::new(FIELDS.with(Rc::clone), &request);
    let mut sent = Vec::new();
    for chunk in body.chunks(size).chain([&b""[..]]) {
        let replacement = if reader.is_done() {
            None
        } else {
            reader.on_chunk(chunk, chunk.is_empty())
        };
        sent.extend(replacement.unwrap_or(chunk.into()));
    }
    assert!(reader.is_done() && sent == body);
    reader
}

/// Returns what the client would get, and the estimate of the output.
fn read_response(content_type: &[u8], coding: &[u8], body: &[u8], size: usize) -> (Vec<u8>, u64) {
    let mut reader = ResponseBodyReader::new(FIELDS.with(Rc::clone), content_type, coding, true);
    let mut sent = Vec::new();
    for chunk in body.chunks(size).chain([&b""[..]]) {
        sent.extend(
            reader
                .on_chunk(chunk, chunk.is_empty())
                .unwrap_or(chunk.into()),
        );
    }
    (sent, reader.report().output_seen)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [kind, size, body @ ..] = bytes else {
        return;
    };
    let (content_type, size) = (
        TYPES[usize::from(*kind) % TYPES.len()].as_bytes(),
        usize::from(*size % 16) + 1,
    );
    let [cut, whole] = [size, usize::MAX].map(|size| read_request(content_type, body, size));
    assert_eq!(cut.body().is_readable(), whole.body().is_readable());
    if whole.body().is_readable() && content_type != b"text/event-stream" {
        assert_eq!(cut.body(), whole.body());
    }
    assert_eq!(
        read_response(content_type, b"", body, size),
        read_response(content_type, b"", body, usize::MAX)
    );
    read_response(content_type, b"gzip", body, size);
});
