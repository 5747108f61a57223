//! A scanner for a URL-encoded form. Bytes go into [`FormScanner::feed`], and [`FormScanner::end_pair`] must follow the last.

use super::fields::{Clipped, Fields, Found, Kind, Node, ROOT, Sink};
use crate::request::decode_form;

#[derive(Default)]
pub struct FormScanner {
    state: State,
    text: Clipped,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    InName,
    /// The value belongs to this field, if it is wanted.
    InValue(Option<Node>),
}

/// Finds the field of a form's name. Frameworks take `user[name]` and `user.name` for `name` within `user`.
pub fn field_named<M: Copy>(name: &[u8], fields: &Fields<M>) -> Option<Node> {
    let nested = || {
        let parts = name
            .split(|byte| b"[].".contains(byte))
            .map(<[u8]>::trim_ascii);
        // An index stands for a member of an array, which has the array's own place.
        let mut names = parts.filter(|part| !part.iter().all(u8::is_ascii_digit));
        names.try_fold(ROOT, |node, name| Some(fields.child(node, name)?.0))
    };
    let whole = fields.child(ROOT, name).map(|(node, _)| node);
    whole.or_else(nested).filter(|node| fields.is_wanted(*node))
}

impl FormScanner {
    pub fn feed<M: Copy>(&mut self, mut bytes: &[u8], fields: &Fields<M>, sink: &mut impl Sink<M>) {
        loop {
            let end = match self.state {
                State::InName => memchr::memchr2(b'&', b'=', bytes),
                State::InValue(_) => memchr::memchr(b'&', bytes),
            };
            if !matches!(self.state, State::InValue(None)) {
                self.text.push(&bytes[..end.unwrap_or(bytes.len())]);
            }
            let Some(end) = end else {
                return;
            };
            if bytes[end] == b'=' {
                self.state = State::InValue(field_named(&decode_form(&self.text.bytes), fields));
                self.text.clear();
            } else {
                self.end_pair(fields, sink);
            }
            bytes = &bytes[end + 1..];
        }
    }

    pub fn end_pair<M: Copy>(&mut self, fields: &Fields<M>, sink: &mut impl Sink<M>) {
        if let State::InValue(Some(node)) = std::mem::take(&mut self.state) {
            let written = &decode_form(&self.text.bytes);
            let length = if self.text.is_whole() {
                written.len()
            } else {
                self.text.length
            };
            fields.report(
                node,
                Found {
                    kind: Kind::Text,
                    written,
                    length,
                    is_exact: false,
                },
                sink,
            );
        }
        self.text.clear();
    }
}
