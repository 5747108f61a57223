//! A scanner for server-sent events whose data is JSON.
//!
//! Bytes go into [`EventScanner::feed`], and what they say goes into a report. If the usage was asked for
//! behind the client's back, all events but that one also come out again. An event is then held only
//! until its own end.

use super::fields::Fields;
use super::json::JsonScanner;
use super::providers::InResponse;
use super::response_values::Report;

/// An event with nothing but the usage is shorter than this, so a longer one need not be held.
const MAX_HELD_BYTES: usize = 8_192;
const DATA: &[u8] = b"data:";
const DONE: &[u8] = b"[DONE]";

#[derive(Default)]
pub struct EventScanner {
    json: JsonScanner,
    is_malformed: bool,
    /// This is the start of the present line, which says what kind it is.
    line: Vec<u8>,
    /// The last line ended with a carriage return, so a line feed may yet belong to it.
    last_line: Option<LastLine>,
    hides_usage: bool,
    held: Vec<u8>,
    /// The start of the present event has gone out already.
    is_too_long: bool,
    pub output: Vec<u8>,
}

#[derive(Clone, Copy)]
enum LastLine {
    WithinEvent,
    EndOfEvent { was_hidden: bool },
}

impl EventScanner {
    pub fn new(hides_usage: bool) -> Self {
        Self {
            hides_usage,
            ..Self::default()
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8], fields: &Fields<InResponse>, report: &mut Report) {
        while let [first, rest @ ..] = bytes {
            if let (Some(last_line), b'\n') = (self.last_line.take(), first) {
                match last_line {
                    LastLine::WithinEvent => self.hold(b"\n"),
                    LastLine::EndOfEvent { was_hidden: false } if self.hides_usage => {
                        self.output.push(b'\n')
                    }
                    LastLine::EndOfEvent { .. } => {}
                }
                bytes = rest;
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                self.hold(bytes);
                return self.on_line_piece(bytes, fields, report);
            };
            self.hold(&bytes[..=end]);
            self.on_line_piece(&bytes[..end], fields, report);
            let line = self.end_line(report);
            self.last_line = (bytes[end] == b'\r').then_some(line);
            bytes = &bytes[end + 1..];
        }
    }

    /// The stream has ended, so an unfinished event goes out as it is.
    pub fn finish(&mut self) {
        self.output.append(&mut self.held);
    }

    fn on_line_piece(&mut self, piece: &[u8], fields: &Fields<InResponse>, report: &mut Report) {
        let (name, value) =
            piece.split_at(DATA.len().saturating_sub(self.line.len()).min(piece.len()));
        self.line.extend_from_slice(name);
        if !self.line.starts_with(DATA) {
            return;
        }
        let room = (DATA.len() + 1 + DONE.len()).saturating_sub(self.line.len());
        self.line.extend_from_slice(&value[..room.min(value.len())]);
        // A client may leave as soon as it has these bytes, with no wait for the line's end.
        report.is_over |= self.line[DATA.len()..].trim_ascii() == DONE;
        if !self.is_malformed {
            self.is_malformed = self.json.feed(value, fields, report).is_err();
            report.is_over |= report.event.is_last && self.json.is_closed();
        }
    }

    fn end_line(&mut self, report: &mut Report) -> LastLine {
        if !self.line.is_empty() {
            self.line.clear();
            return LastLine::WithinEvent;
        }
        let event = std::mem::take(&mut report.event);
        let was_hidden = event.has_usage && !event.has_choice && !self.is_too_long;
        if was_hidden {
            self.held.clear();
        }
        self.output.append(&mut self.held);
        self.json.reset();
        self.is_malformed = false;
        self.is_too_long = false;
        LastLine::EndOfEvent { was_hidden }
    }

    fn hold(&mut self, bytes: &[u8]) {
        if !self.hides_usage {
            return;
        }
        self.is_too_long |= self.held.len() + bytes.len() > MAX_HELD_BYTES;
        if self.is_too_long {
            self.output.append(&mut self.held);
            self.output.extend_from_slice(bytes);
        } else {
            self.held.extend_from_slice(bytes);
        }
    }
}
