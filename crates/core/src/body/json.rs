//! A scanner for one JSON object or array.
//!
//! Bytes go into [`JsonScanner::feed`], and each wanted field comes out to a sink. It checks the
//! document's structure, but not the inside of a string that nobody wants. The streaming parsers on
//! crates.io collect each string whole, and a prompt is one string of many megabytes.

use super::fields::{Clipped, Fields, Kind, Node, ROOT, Sink, unescape};
use crate::request::{BodyFault, MAX_BODY_DEPTH};

#[derive(Default)]
pub struct JsonScanner {
    state: State,
    /// These objects and arrays are open.
    containers: Vec<Container>,
    /// This is where the next or the present value stands among the wanted fields.
    place: Option<Place>,
    text: Clipped,
    /// The last chunk ended within a string, just after a backslash.
    is_escaped: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BeforeRoot,
    BeforeValue,
    BeforeFirstMember,
    BeforeName,
    BeforeFirstName,
    InName,
    BeforeColon,
    InString,
    InWord,
    AfterValue,
    Closed,
}

#[derive(Clone, Copy)]
struct Place {
    node: Node,
    is_exact: bool,
}

struct Container {
    is_object: bool,
    place: Option<Place>,
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

impl JsonScanner {
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Makes it ready for another document.
    pub fn reset(&mut self) {
        self.state = State::BeforeRoot;
        self.containers.clear();
        self.is_escaped = false;
    }

    /// Returns the bytes after the one that closes the document. After a fault it must be reset.
    pub fn feed<'a, M: Copy>(
        &mut self,
        mut bytes: &'a [u8],
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<&'a [u8], BodyFault> {
        while let [byte, rest @ ..] = bytes {
            bytes = match self.state {
                State::Closed => break,
                State::InName => self.scan_name(bytes, fields),
                State::InString => self.scan_string(bytes, fields, sink),
                State::InWord => self.scan_word(bytes, fields, sink)?,
                _ if is_space(*byte) => rest,
                _ => {
                    self.on_mark(*byte, fields, sink)?;
                    rest
                }
            };
        }
        Ok(bytes)
    }

    /// Takes a byte outside any string or word.
    fn on_mark<M: Copy>(
        &mut self,
        byte: u8,
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<(), BodyFault> {
        let is_in_object = self
            .containers
            .last()
            .is_some_and(|container| container.is_object);
        self.text.clear();
        self.state = match (self.state, byte) {
            (State::BeforeRoot, b'{' | b'[') => {
                self.place = Some(Place {
                    node: ROOT,
                    is_exact: true,
                });
                self.open(byte == b'{', fields, sink)?
            }
            (State::BeforeFirstMember, b']') | (State::BeforeFirstName, b'}') => self.close(),
            (State::BeforeValue | State::BeforeFirstMember, b'{' | b'[') => {
                self.open(byte == b'{', fields, sink)?
            }
            (State::BeforeValue | State::BeforeFirstMember, b'"') => State::InString,
            (State::BeforeValue | State::BeforeFirstMember, _) => {
                self.text.push(&[byte]);
                State::InWord
            }
            (State::BeforeName | State::BeforeFirstName, b'"') => State::InName,
            (State::BeforeColon, b':') => State::BeforeValue,
            (State::AfterValue, b',') if is_in_object => State::BeforeName,
            (State::AfterValue, b',') => State::BeforeValue,
            (State::AfterValue, b'}') if is_in_object => self.close(),
            (State::AfterValue, b']') if !is_in_object => self.close(),
            _ => return Err(BodyFault::Malformed),
        };
        Ok(())
    }

    fn open<M: Copy>(
        &mut self,
        is_object: bool,
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<State, BodyFault> {
        if self.containers.len() == MAX_BODY_DEPTH {
            return Err(BodyFault::TooDeep);
        }
        self.containers.push(Container {
            is_object,
            place: self.place,
        });
        if is_object {
            self.report(Kind::JsonObject, fields, sink);
            Ok(State::BeforeFirstName)
        } else {
            self.report(Kind::JsonArray, fields, sink);
            if let Some(place) = &mut self.place {
                place.is_exact = false;
            }
            Ok(State::BeforeFirstMember)
        }
    }

    fn close(&mut self) -> State {
        // The members of an array all stand in the array's own place.
        self.place = self.containers.pop().and_then(|container| container.place);
        if self.containers.is_empty() {
            State::Closed
        } else {
            State::AfterValue
        }
    }

    fn scan_name<'a, M: Copy>(&mut self, bytes: &'a [u8], fields: &Fields<M>) -> &'a [u8] {
        let parent = self.containers.last().and_then(|container| container.place);
        let parent = parent.filter(|parent| fields.has_children(parent.node));
        let Some(rest) = self.scan_to_quote(bytes, parent.is_some()) else {
            return &[];
        };
        self.place = parent.filter(|_| self.text.is_whole()).and_then(|parent| {
            let (node, is_exact) = fields.child(parent.node, &unescape(&self.text.bytes)?)?;
            Some(Place {
                node,
                is_exact: is_exact && parent.is_exact,
            })
        });
        self.state = State::BeforeColon;
        rest
    }

    fn scan_string<'a, M: Copy>(
        &mut self,
        bytes: &'a [u8],
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> &'a [u8] {
        let is_wanted = self.place.is_some_and(|place| fields.is_wanted(place.node));
        let Some(rest) = self.scan_to_quote(bytes, is_wanted) else {
            return &[];
        };
        self.report(Kind::JsonString, fields, sink);
        self.state = State::AfterValue;
        rest
    }

    /// Returns the bytes after the closing quote, if that is in this chunk.
    fn scan_to_quote<'a>(&mut self, bytes: &'a [u8], is_wanted: bool) -> Option<&'a [u8]> {
        let mut start = usize::from(self.is_escaped);
        let end = loop {
            let quote = memchr::memchr(b'"', &bytes[start..]).map(|offset| start + offset);
            let before = &bytes[start..quote.unwrap_or(bytes.len())];
            let backslashes = before
                .iter()
                .rev()
                .take_while(|byte| **byte == b'\\')
                .count();
            self.is_escaped = backslashes % 2 == 1;
            match quote {
                Some(index) if self.is_escaped => start = index + 1,
                _ => break quote,
            }
        };
        if is_wanted {
            self.text.push(&bytes[..end.unwrap_or(bytes.len())]);
        }
        Some(&bytes[end? + 1..])
    }

    fn scan_word<'a, M: Copy>(
        &mut self,
        bytes: &'a [u8],
        fields: &Fields<M>,
        sink: &mut impl Sink<M>,
    ) -> Result<&'a [u8], BodyFault> {
        let is_in_word =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        let (piece, rest) =
            bytes.split_at(bytes.iter().take_while(|byte| is_in_word(byte)).count());
        self.text.push(piece);
        if !self.text.is_whole() {
            return Err(BodyFault::Malformed);
        }
        if !rest.is_empty() {
            let word = &self.text.bytes[..];
            if !is_number(word) && !matches!(word, b"true" | b"false" | b"null") {
                return Err(BodyFault::Malformed);
            }
            self.report(Kind::JsonWord, fields, sink);
            self.state = State::AfterValue;
        }
        Ok(rest)
    }

    fn report<M: Copy>(&self, kind: Kind, fields: &Fields<M>, sink: &mut impl Sink<M>) {
        if let Some(place) = self.place {
            fields.report(place.node, self.text.found(kind, place.is_exact), sink);
        }
    }
}

fn is_number(word: &[u8]) -> bool {
    /// Returns what follows one or more digits.
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }

    let mut rest = match word.strip_prefix(b"-").unwrap_or(word) {
        [b'0', rest @ ..] => Some(rest),
        whole => after_digits(whole),
    };
    if let Some([b'.', fraction @ ..]) = rest {
        rest = after_digits(fraction);
    }
    if let Some([b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..]) = rest {
        rest = after_digits(exponent);
    }
    rest.is_some_and(<[u8]>::is_empty)
}
