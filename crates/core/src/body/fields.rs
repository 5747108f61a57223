//! The fields that a scanner looks for, as a tree of names. Each field has meanings of some type `M`.

use std::borrow::Cow;

use crate::request::{MAX_BODY_VALUE_BYTES, fold_case};

/// This is a node's index in its tree.
pub type Node = usize;

pub const ROOT: Node = 0;

pub struct Fields<M> {
    nodes: Vec<Entry<M>>,
}

struct Entry<M> {
    children: Vec<(Box<[u8]>, Node)>,
    meanings: Vec<M>,
}

impl<M> Default for Entry<M> {
    fn default() -> Self {
        Self {
            children: Vec::new(),
            meanings: Vec::new(),
        }
    }
}

impl<M> Default for Fields<M> {
    fn default() -> Self {
        Self {
            nodes: vec![Entry::default()],
        }
    }
}

impl<M: Copy> Fields<M> {
    pub fn insert<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, meaning: M) {
        let mut node = ROOT;
        for name in path {
            node = match self.child(node, name.as_bytes()) {
                Some((child, _)) => child,
                None => {
                    let child = self.nodes.len();
                    self.nodes.push(Entry::default());
                    self.nodes[node]
                        .children
                        .push((name.as_bytes().into(), child));
                    child
                }
            };
        }
        self.nodes[node].meanings.push(meaning);
    }

    /// Finds a name in any letter case, as Go's servers do, and says whether its case was exact.
    pub fn child(&self, node: Node, name: &[u8]) -> Option<(Node, bool)> {
        let folded = (!name.is_ascii()).then(|| fold_case(name));
        let (known, child) = self.nodes[node]
            .children
            .iter()
            .find(|(known, _)| match &folded {
                Some(folded) => fold_case(known) == *folded,
                None => known.eq_ignore_ascii_case(name),
            })?;
        Some((*child, **known == *name))
    }

    pub fn has_children(&self, node: Node) -> bool {
        !self.nodes[node].children.is_empty()
    }

    pub fn is_wanted(&self, node: Node) -> bool {
        !self.nodes[node].meanings.is_empty()
    }

    pub fn report(&self, node: Node, found: Found, sink: &mut impl Sink<M>) {
        for meaning in &self.nodes[node].meanings {
            sink.on_field(*meaning, found);
        }
    }
}

pub trait Sink<M> {
    fn on_field(&mut self, meaning: M, found: Found);
}

/// This is a value that was found under a wanted name. Each member of an array is found by itself.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub kind: Kind,
    /// This is the value as it was written, without its quotes. A long one is cut short.
    pub written: &'a [u8],
    /// This is how long it was before any cut.
    pub length: usize,
    /// Every name on the way to it had the letter case that was asked for, and no array was on the way.
    pub is_exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    JsonString,
    /// This is a number, `true`, `false` or `null`.
    JsonWord,
    /// An object begins here.
    JsonObject,
    /// An array begins here, and its members follow.
    JsonArray,
    /// This is a form's value, which needs no more decoding.
    Text,
}

impl<'a> Found<'a> {
    pub fn is_word(&self, word: &str) -> bool {
        self.kind == Kind::JsonWord && self.written == word.as_bytes()
    }

    /// Returns what a server would take it for, or `None` if it is too long or wrongly escaped.
    /// Null and an object give empty text, which counts as absent.
    pub fn text(&self) -> Option<Cow<'a, [u8]>> {
        if self.length > MAX_BODY_VALUE_BYTES {
            return None;
        }
        Some(match self.kind {
            Kind::JsonString => return unescape(self.written),
            Kind::JsonWord if self.is_word("null") => b"".into(),
            // `7`, `7.0` and `0.7e1` are one number, and so must name one client.
            Kind::JsonWord if self.written.iter().any(|byte| b".eE".contains(byte)) => {
                match self.number() {
                    Some(number) => number.to_string().into_bytes().into(),
                    None => self.written.into(),
                }
            }
            Kind::JsonWord | Kind::JsonObject | Kind::JsonArray | Kind::Text => self.written.into(),
        })
    }

    /// Reads a number that is not negative. It may be in quotes, as some servers allow.
    pub fn number(&self) -> Option<f64> {
        if !self.written.first()?.is_ascii_digit() || self.length > self.written.len() {
            return None;
        }
        str::from_utf8(self.written).ok()?.parse().ok()
    }
}

/// Takes the inside of a JSON string.
pub fn unescape(written: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !written.contains(&b'\\') {
        return Some(written.into());
    }
    let text: String = serde_json::from_slice(&[b"\"", written, b"\""].concat()).ok()?;
    Some(text.into_bytes().into())
}

/// This keeps the start of a text that comes in pieces, and counts all of it.
#[derive(Default)]
pub struct Clipped {
    pub bytes: Vec<u8>,
    pub length: usize,
}

impl Clipped {
    pub fn push(&mut self, piece: &[u8]) {
        let room = MAX_BODY_VALUE_BYTES - self.bytes.len();
        self.bytes
            .extend_from_slice(&piece[..piece.len().min(room)]);
        self.length = self.length.saturating_add(piece.len());
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.length = 0;
    }

    pub fn is_whole(&self) -> bool {
        self.length == self.bytes.len()
    }

    pub fn found(&self, kind: Kind, is_exact: bool) -> Found<'_> {
        Found {
            kind,
            written: &self.bytes,
            length: self.length,
            is_exact,
        }
    }
}
