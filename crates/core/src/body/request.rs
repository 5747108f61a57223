//! Reads one request's body as it passes to the upstream.
//!
//! Each chunk goes into [`RequestBodyReader::on_chunk`], until [`RequestBodyReader::is_done`]. What comes
//! out may go upstream at once, because the bytes that complete the body are withheld. Those come out
//! with the last chunk, and the host must hold that one until the limits have decided.

use std::rc::Rc;

use super::form::FormScanner;
use super::json::{JsonScanner, is_space};
use super::multipart::{MultipartScanner, parameters};
use super::providers::BodyFields;
use super::request_values::RequestValues;
use crate::request::{Body, BodyFault, Request, split_once};

/// A document may be followed by this much white space.
const MAX_TRAILING_BYTES: usize = 1_024;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub struct RequestBodyReader {
    fields: Rc<BodyFields>,
    values: RequestValues,
    declared: Declared,
    /// This is the request's content length, if it has one.
    length: Option<u64>,
    /// The first byte that is no space or byte-order mark has come.
    has_begun: bool,
    /// A byte came before it that only UTF-16 and UTF-32 have there.
    may_be_wide: bool,
    /// Every gRPC message begins with such bytes.
    is_grpc: bool,
    json: Option<JsonScanner>,
    /// This many bytes have come since the document closed, with the one that closed it.
    closing_bytes: usize,
    withheld: Vec<u8>,
    is_done: bool,
    /// If the call is streamed, the upstream is to be asked for its usage.
    pub wants_usage: bool,
    has_added_option: bool,
    /// Some limit could refuse the request, so its end must wait for the decision.
    pub withholds: bool,
}

/// This is what the content type says. A body that begins like JSON is read as JSON as well, since
/// clients send JSON under any type, and some bodies are valid both ways.
enum Declared {
    /// The type is JSON or absent, which some servers take for JSON.
    Json,
    Form(FormScanner),
    Multipart(MultipartScanner),
    Other,
}

/// Says whether the request is for OpenAI's chat or completions API, whose streams report usage only if asked.
pub fn may_need_usage_option(request: &Request) -> bool {
    let is_for_completions = |path: &[u8]| {
        path.strip_suffix(b"/")
            .unwrap_or(path)
            .ends_with(b"/completions")
    };
    request
        .path_readings()
        .iter()
        .any(|path| is_for_completions(path))
}

fn declared(request: &Request) -> Result<Declared, BodyFault> {
    let is_plain = |coding: &[u8]| coding.is_empty() || coding.eq_ignore_ascii_case(b"identity");
    if !request.header("content-encoding").all(is_plain) {
        return Err(BodyFault::Compressed);
    }
    let lines: Vec<_> = request.header("content-type").collect();
    let content_type = lines.join(&b',');
    let lower = content_type.to_ascii_lowercase();
    let has = |text: &str| memchr::memmem::find(&lower, text.as_bytes()).is_some();
    let declared = match split_once(&lower, b';').0.trim_ascii() {
        b"application/x-www-form-urlencoded" if !has("multipart/") => {
            Declared::Form(FormScanner::default())
        }
        name if name.starts_with(b"multipart/") && !name.contains(&b',') && !has("urlencoded") => {
            Declared::Multipart(MultipartScanner::new(&content_type)?)
        }
        // It names a form in some odd way, such as in a second line, and a server might heed that.
        _ if has("urlencoded") || has("multipart/") => return Err(BodyFault::Malformed),
        name if name.is_empty() || name.ends_with(b"json") => Declared::Json,
        // A server that parses any body as JSON may heed this, whatever the type.
        _ if parameters(&lower, "charset")
            .any(|charset| charset.starts_with(b"utf") && !charset.ends_with(b"8")) =>
        {
            return Err(BodyFault::Charset);
        }
        _ => return Ok(Declared::Other),
    };
    let is_readable =
        |charset: &[u8]| matches!(charset, b"utf-8" | b"utf8" | b"us-ascii" | b"iso-8859-1");
    if parameters(&lower, "charset").all(is_readable) {
        Ok(declared)
    } else {
        Err(BodyFault::Charset)
    }
}

impl RequestBodyReader {
    pub fn new(fields: Rc<BodyFields>, request: &Request) -> Self {
        let mut values = RequestValues::default();
        values.path = request.path_readings().swap_remove(0).into();
        let declared = declared(request).unwrap_or_else(|fault| {
            values.body.fault = Some(fault);
            Declared::Other
        });
        let length = request.header("content-length").next();
        Self {
            fields,
            values,
            declared,
            length: length.and_then(|text| str::from_utf8(text).ok()?.parse().ok()),
            has_begun: false,
            may_be_wide: false,
            is_grpc: request.grpc_content_type().is_some(),
            withholds: true,
            json: None,
            closing_bytes: 0,
            withheld: Vec::new(),
            is_done: false,
            wants_usage: false,
            has_added_option: false,
        }
    }

    /// Returns what is known so far, which is all that there is to know once it is done.
    pub fn body(&self) -> &Body {
        &self.values.body
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Says whether it asked for a usage that the client did not.
    pub fn has_added_option(&self) -> bool {
        self.has_added_option
    }

    /// Returns the bytes that take the chunk's place, unless it stays as it is.
    pub fn on_chunk(&mut self, chunk: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let offset = self.values.body.size;
        self.values.body.size += chunk.len() as u64;
        let is_last = is_last || self.length == Some(self.values.body.size);
        let mut result = self.values.body.fault.map_or(Ok(()), Err);
        result = result.and_then(|()| self.scan(chunk, offset));
        if is_last {
            result = result.and_then(|()| self.finish());
        }
        self.values.body.fault = result.err();
        let has_no_fields =
            self.has_begun && self.json.is_none() && matches!(self.declared, Declared::Other);
        self.is_done = is_last || has_no_fields || result.is_err();
        let option = self
            .values
            .usage_option()
            .filter(|_| self.wants_usage && self.is_done && result.is_ok());
        self.output(chunk, option)
    }

    /// Lets the values that came before a fault count, for a request that can no longer be refused.
    pub fn overlook_fault(&mut self) {
        self.values.body.fault = None;
        self.values.body.unreadable.clear();
    }

    /// Trailers have ended the body. A host cannot add bytes by then, so any that are withheld are lost.
    pub fn on_trailers(&mut self) {
        self.values.body.fault = self.values.body.fault.or(Some(BodyFault::Trailers));
        self.is_done = true;
    }

    fn scan(&mut self, chunk: &[u8], offset: u64) -> Result<(), BodyFault> {
        let for_json = if self.has_begun {
            chunk
        } else {
            self.begin(chunk, offset)?
        };
        let fields = &self.fields.request;
        let mut trailing = None;
        if let Some(json) = &mut self.json {
            let was_closed = json.is_closed();
            let rest = json.feed(for_json, fields, &mut self.values)?;
            trailing = json.is_closed().then_some((rest, was_closed));
        }
        match &mut self.declared {
            Declared::Form(form) => form.feed(chunk, fields, &mut self.values),
            Declared::Multipart(parts) if self.json.is_none() => {
                let was_closed = parts.is_closed();
                let rest = parts.feed(chunk, fields, &mut self.values)?;
                trailing = parts.is_closed().then_some((rest, was_closed));
            }
            _ => {}
        }
        if let Some((rest, was_closed)) = trailing {
            self.closing_bytes += rest.len() + usize::from(!was_closed);
            if self.closing_bytes > MAX_TRAILING_BYTES || !rest.iter().copied().all(is_space) {
                return Err(BodyFault::Malformed);
            }
        }
        Ok(())
    }

    /// Looks for the body's first byte, and returns the chunk from there.
    fn begin<'a>(&mut self, chunk: &'a [u8], offset: u64) -> Result<&'a [u8], BodyFault> {
        let mark = BYTE_ORDER_MARK
            .get(offset.min(3) as usize..)
            .unwrap_or_default();
        let is_wide = |byte: &u8| matches!(byte, 0 | 0xFE | 0xFF) && !self.is_grpc;
        let is_skipped = |(index, byte): &(usize, &u8)| {
            is_space(**byte) || is_wide(byte) || mark.get(*index) == Some(*byte)
        };
        let (skipped, rest) =
            chunk.split_at(chunk.iter().enumerate().take_while(is_skipped).count());
        self.may_be_wide |= skipped.iter().any(is_wide);
        match (rest.first(), &self.declared) {
            (None, _) => return Ok(rest),
            (Some(b'{' | b'['), _) if self.may_be_wide => return Err(BodyFault::Charset),
            // Its parts could hide within a string.
            (Some(b'{' | b'['), Declared::Multipart(_)) => return Err(BodyFault::Malformed),
            (Some(b'{' | b'['), _) => {
                self.json = Some(JsonScanner::default());
                self.values.body.is_json = true;
            }
            // It might be JSON with a comment first, which some servers read.
            (Some(_), Declared::Json) => return Err(BodyFault::Malformed),
            (Some(_), _) => {}
        }
        self.has_begun = true;
        Ok(rest)
    }

    fn finish(&mut self) -> Result<(), BodyFault> {
        if let Declared::Form(form) = &mut self.declared {
            form.end_pair(&self.fields.request, &mut self.values);
        }
        let must_close = self.json.is_some()
            || (self.has_begun && matches!(self.declared, Declared::Multipart(_)));
        if must_close && self.closing_bytes == 0 {
            Err(BodyFault::Malformed)
        } else {
            Ok(())
        }
    }

    fn output(&mut self, chunk: &[u8], option: Option<String>) -> Option<Vec<u8>> {
        let to_withhold = match self.declared {
            _ if self.is_done || !self.withholds => 0,
            // Any byte of a form might be its last.
            Declared::Form(_) if self.json.is_none() => 1,
            _ => self.closing_bytes,
        };
        if to_withhold == 0 && self.withheld.is_empty() && option.is_none() {
            return None;
        }
        let mut bytes = [&self.withheld, chunk].concat();
        let closing_byte = bytes.len().saturating_sub(self.closing_bytes);
        if let Some(option) = option
            && self.json.is_some()
            && bytes.get(closing_byte) == Some(&b'}')
        {
            bytes.splice(closing_byte..closing_byte, option.bytes());
            self.has_added_option = true;
        }
        self.withheld = bytes.split_off(bytes.len().saturating_sub(to_withhold));
        Some(bytes)
    }
}
