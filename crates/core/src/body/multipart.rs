//! A scanner for a multipart form. Bytes go into [`MultipartScanner::feed`], and each wanted part comes out to a sink.
//!
//! Servers differ on odd input, and a client could hide a field from us in that difference. So whatever
//! is odd is a fault here: bare line feeds, folded headers, encoded names, or text after a boundary.

use super::fields::{Clipped, Fields, Kind, Node, Sink};
use super::form::field_named;
use crate::request::{BodyFault, split_once, unquote};

/// The standard allows 70 bytes.
const MAX_BOUNDARY_BYTES: usize = 200;

pub struct MultipartScanner {
    /// This is a line feed, two hyphens and the boundary.
    delimiter: Vec<u8>,
    /// The content so far ends with this many bytes of the delimiter.
    matched: usize,
    /// The byte before that match, or else the last byte, was a carriage return.
    has_return: bool,
    state: State,
    /// The present part belongs to this field, if it is wanted.
    field: Option<Node>,
    /// The present part has a transfer encoding that changes its bytes.
    is_encoded: bool,
    text: Clipped,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InContent,
    AfterDelimiter,
    InHeaders,
    Closed,
}

/// Returns the values of a header's parameters that have this name.
pub fn parameters<'a>(header: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let mut is_quoted = false;
    let is_separator = move |byte: &u8| {
        is_quoted ^= *byte == b'"';
        *byte == b';' && !is_quoted
    };
    let pairs = header
        .split(is_separator)
        .map(|parameter| split_once(parameter, b'='));
    pairs
        .filter(move |(key, _)| key.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, value)| unquote(value.trim_ascii()))
}

impl MultipartScanner {
    pub fn new(content_type: &[u8]) -> Result<Self, BodyFault> {
        let boundaries: Vec<_> = parameters(content_type, "boundary").collect();
        let mentions =
            memchr::memmem::find_iter(&content_type.to_ascii_lowercase(), b"boundary*").count();
        match boundaries[..] {
            [boundary]
                if mentions == 0
                    && (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len())
                    && !boundary.contains(&b'\\') =>
            {
                Ok(Self {
                    delimiter: [b"\n--", boundary].concat(),
                    // The first delimiter needs no line before it.
                    matched: 1,
                    has_return: true,
                    state: State::InContent,
                    field: None,
                    is_encoded: false,
                    text: Clipped::default(),
                })
            }
            _ => Err(BodyFault::Malformed),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Returns the bytes after the last hyphen of the closing delimiter.
    pub fn feed<'a, M: Copy>(
        &mut self,
        mut bytes: &'a [u8],
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<&'a [u8], BodyFault> {
        while let [byte, rest @ ..] = bytes {
            bytes = match self.state {
                State::Closed => break,
                State::InContent => self.scan_content(bytes, fields, sink)?,
                State::InHeaders => self.scan_header(bytes, fields)?,
                State::AfterDelimiter => {
                    self.after_delimiter(*byte)?;
                    rest
                }
            };
        }
        Ok(bytes)
    }

    fn scan_content<'a, M: Copy>(
        &mut self,
        bytes: &'a [u8],
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<&'a [u8], BodyFault> {
        let count = if bytes[0] == self.delimiter[self.matched] {
            self.matched += 1;
            1
        } else if self.matched > 0 {
            // A boundary has no line feed, so no later delimiter can have begun within this match.
            self.matched = 0;
            self.has_return = false;
            0
        } else {
            let count = memchr::memchr(b'\n', bytes).unwrap_or(bytes.len());
            self.has_return = bytes[count - 1] == b'\r';
            count
        };
        if self.field.is_some() {
            self.text.push(&bytes[..count]);
        }
        if self.matched == self.delimiter.len() {
            self.end_part(fields, sink)?;
        }
        Ok(&bytes[count..])
    }

    fn end_part<M: Copy>(
        &mut self,
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<(), BodyFault> {
        if !self.has_return || (self.is_encoded && self.field.is_some()) {
            return Err(BodyFault::Malformed);
        }
        if let Some(node) = self.field.take() {
            let mut found = self.text.found(Kind::Text, false);
            found.length = found.length.saturating_sub(1 + self.delimiter.len());
            found.written = &found.written[..found.length.min(found.written.len())];
            fields.report(node, found, sink);
        }
        self.text.clear();
        self.is_encoded = false;
        self.state = State::AfterDelimiter;
        Ok(())
    }

    fn after_delimiter(&mut self, byte: u8) -> Result<(), BodyFault> {
        self.text.push(&[byte]);
        self.state = match &self.text.bytes[..] {
            b"-" | b"\r" => return Ok(()),
            b"--" => State::Closed,
            b"\r\n" => State::InHeaders,
            _ => return Err(BodyFault::Malformed),
        };
        self.text.clear();
        Ok(())
    }

    fn scan_header<'a, M: Copy>(
        &mut self,
        bytes: &'a [u8],
        fields: &Fields<M>,
    ) -> Result<&'a [u8], BodyFault> {
        let end = memchr::memchr(b'\n', bytes);
        self.text.push(&bytes[..end.unwrap_or(bytes.len())]);
        if !self.text.is_whole() {
            return Err(BodyFault::Malformed);
        }
        let Some(end) = end else {
            return Ok(&[]);
        };
        let line = std::mem::take(&mut self.text).bytes;
        match line.strip_suffix(b"\r") {
            None | Some([b' ' | b'\t', ..]) => return Err(BodyFault::Malformed),
            Some([]) => {
                // Some servers take a delimiter right after the headers for the end of an empty part.
                self.state = State::InContent;
                self.matched = 1;
                self.has_return = true;
            }
            Some(line) => self.on_header(line, fields)?,
        }
        Ok(&bytes[end + 1..])
    }

    fn on_header<M: Copy>(&mut self, line: &[u8], fields: &Fields<M>) -> Result<(), BodyFault> {
        let (name, value) = split_once(line, b':');
        let is = |text: &[u8], word: &str| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes());
        if is(name, "content-transfer-encoding") {
            self.is_encoded |= !["7bit", "8bit", "binary"]
                .iter()
                .any(|plain| is(value, plain));
        } else if is(name, "content-disposition") {
            let has_encoded_name = ["name*", "name*0", "name*0*"]
                .iter()
                .any(|name| parameters(value, name).next().is_some());
            // Servers disagree on whether a backslash escapes a quote, and so on where a name begins.
            if has_encoded_name || memchr::memmem::find(value, b"\\\"").is_some() {
                return Err(BodyFault::Malformed);
            }
            for name in parameters(value, "name") {
                let field = field_named(name, fields);
                if name.contains(&b'\\') || (field.is_some() && self.field.is_some()) {
                    return Err(BodyFault::Malformed);
                }
                self.field = self.field.or(field);
            }
        }
        Ok(())
    }
}
