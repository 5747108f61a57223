//! Reads one response's body as it passes to the client.
//!
//! Each chunk goes into [`ResponseBodyReader::on_chunk`], and [`ResponseBodyReader::report`] has what
//! was found. It takes JSON, a JSON array, lines of JSON and server-sent events, plain or gzipped.

use std::io::{self, Write};
use std::rc::Rc;

use flate2::write::MultiGzDecoder;

use super::json::JsonScanner;
use super::providers::BodyFields;
use super::response_values::Report;
use super::sse::EventScanner;

pub struct ResponseBodyReader {
    input: Input,
    edits: bool,
}

enum Input {
    Plain(Box<Content>),
    Gzip(Box<MultiGzDecoder<Content>>),
}

/// This takes the body once it is uncompressed.
struct Content {
    fields: Rc<BodyFields>,
    format: Format,
    report: Report,
}

enum Format {
    /// One document may follow another, as in Ollama's streams.
    Json(JsonScanner),
    Events(EventScanner),
    Unreadable,
}

impl ResponseBodyReader {
    /// Takes the values of those two headers. `hides_usage` keeps the event that has only the usage from the client.
    pub fn new(
        fields: Rc<BodyFields>,
        content_type: &[u8],
        content_encoding: &[u8],
        hides_usage: bool,
    ) -> Self {
        let coding = content_encoding.to_ascii_lowercase();
        let is_gzip = matches!(&coding[..], b"gzip" | b"x-gzip");
        let format = if !is_gzip && !matches!(&coding[..], b"" | b"identity") {
            Format::Unreadable
        } else if content_type
            .to_ascii_lowercase()
            .starts_with(b"text/event-stream")
        {
            Format::Events(EventScanner::new(hides_usage))
        } else {
            Format::Json(JsonScanner::default())
        };
        let edits = hides_usage && matches!(format, Format::Events(_));
        let mut report = Report::default();
        report.has_running_totals = matches!(format, Format::Events(_));
        let content = Content {
            fields,
            format,
            report,
        };
        let input = if is_gzip {
            Input::Gzip(Box::new(MultiGzDecoder::new(content)))
        } else {
            Input::Plain(Box::new(content))
        };
        Self { input, edits }
    }

    /// Says whether the client gets other bytes than the upstream sent. Those are never compressed.
    pub fn edits(&self) -> bool {
        self.edits
    }

    pub fn report(&self) -> &Report {
        match &self.input {
            Input::Plain(content) => &content.report,
            Input::Gzip(decoder) => &decoder.get_ref().report,
        }
    }

    /// Returns the bytes that take the chunk's place, unless it stays as it is.
    pub fn on_chunk(&mut self, chunk: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let content = match &mut self.input {
            Input::Plain(content) => {
                content.scan(chunk);
                &mut **content
            }
            Input::Gzip(decoder) => {
                let is_wanted = !matches!(decoder.get_ref().format, Format::Unreadable);
                if is_wanted
                    && decoder
                        .write_all(chunk)
                        .and_then(|()| decoder.flush())
                        .is_err()
                {
                    decoder.get_mut().format = Format::Unreadable;
                }
                decoder.get_mut()
            }
        };
        content.report.is_over |= is_last;
        if !self.edits {
            return None;
        }
        let Format::Events(events) = &mut content.format else {
            return Some(Vec::new());
        };
        if is_last {
            events.finish();
        }
        let output = std::mem::take(&mut events.output);
        (output != chunk).then_some(output)
    }
}

impl Content {
    fn scan(&mut self, mut bytes: &[u8]) {
        let fields = &self.fields.response;
        match &mut self.format {
            Format::Events(events) => events.feed(bytes, fields, &mut self.report),
            Format::Json(json) => loop {
                let Ok(rest) = json.feed(bytes, fields, &mut self.report) else {
                    self.format = Format::Unreadable;
                    return;
                };
                if !json.is_closed() {
                    return;
                }
                self.report.is_over |= self.report.has_usage;
                json.reset();
                bytes = rest;
            },
            Format::Unreadable => {}
        }
    }
}

impl Write for Content {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
