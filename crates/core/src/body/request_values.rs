//! Collects what a scanner finds in a request.

use super::fields::{Found, Kind, Sink};
use super::providers::{InRequest, OTHER_STREAM_OPTIONS};
use crate::policy::DEFAULT_OUTPUT_CAP;
use crate::request::{AttributeId, Body};

/// One attribute has at most this many different values in a body.
const MAX_VALUES: usize = 16;
/// All the values that are kept of one body have at most this many bytes.
const MAX_KEPT_BYTES: usize = 16_384;

#[derive(Default)]
pub struct RequestValues {
    pub body: Body,
    /// This is the request's path, in lower case.
    pub path: Vec<u8>,
    is_streamed: bool,
    /// Every server would read the request as asking for the usage of its stream.
    asks_for_usage: bool,
    other_stream_options: [Option<bool>; OTHER_STREAM_OPTIONS.len()],
}

impl Sink<InRequest> for RequestValues {
    fn on_field(&mut self, meaning: InRequest, found: Found) {
        let number = || found.number().map(|number| number as u64);
        match meaning {
            InRequest::Attribute(_) if found.kind == Kind::JsonArray => {}
            InRequest::Attribute(id) => self.add_value(id, found),
            InRequest::OutputCap(_) if found.is_word("null") => {}
            InRequest::OutputCap(endings) => {
                // A cap that the server may ignore can raise the reserve, and never lower it. To some, 0 means no cap.
                let is_heeded = found.is_exact
                    && endings
                        .iter()
                        .any(|ending| self.path.ends_with(ending.as_bytes()));
                let cap = match number() {
                    Some(cap @ 1..) if is_heeded => cap,
                    cap => cap.unwrap_or(0).max(DEFAULT_OUTPUT_CAP),
                };
                self.body.output_cap = self.body.output_cap.max(Some(cap));
            }
            InRequest::Answers => self.body.answers = self.body.answers.max(number()),
            InRequest::Stream => {
                self.is_streamed |= !found.is_word("false") && !found.is_word("null")
            }
            // Of a name that is repeated, servers heed the last.
            InRequest::StreamOptions => self.asks_for_usage = false,
            InRequest::IncludeUsage => {
                self.asks_for_usage = found.is_exact && found.is_word("true")
            }
            InRequest::OtherStreamOption(index) => {
                self.other_stream_options[index] = Some(found.is_word("true"))
            }
        }
    }
}

impl RequestValues {
    fn add_value(&mut self, id: AttributeId, found: Found) {
        let Body {
            values, unreadable, ..
        } = &mut self.body;
        if unreadable.contains(&id) {
            return;
        }
        let Some(text) = found.text() else {
            return unreadable.push(id);
        };
        let own = || values.iter().filter(|(other, _)| *other == id);
        if own().any(|(_, value)| **value == *text) {
            return;
        }
        let kept_bytes: usize = values.iter().map(|(_, value)| value.len()).sum();
        if own().count() == MAX_VALUES || kept_bytes + text.len() > MAX_KEPT_BYTES {
            unreadable.push(id);
        } else {
            values.push((id, text.into_owned()));
        }
    }

    /// Returns what to put before the closing brace of a streamed call that does not ask for its usage.
    pub fn usage_option(&self) -> Option<String> {
        if !self.is_streamed || self.asks_for_usage {
            return None;
        }
        // This replaces any options of the client's own, so it repeats those.
        let mut text = String::from(r#","stream_options":{"include_usage":true"#);
        for (name, value) in OTHER_STREAM_OPTIONS.iter().zip(self.other_stream_options) {
            if let Some(value) = value {
                text += &format!(r#","{name}":{value}"#);
            }
        }
        Some(text + "}")
    }
}
