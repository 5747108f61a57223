//! The values that a match allows, and a lookup whose cost does not grow with their number.

use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::reader::bare_host;
use super::{Attribute, path};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(super) enum Pattern {
    /// `*` is any text.
    Text(Box<[u8]>),
    /// `*` is one segment and `**` any number.
    Path(Box<[u8]>),
    Network(IpNet),
}

/// A path is matched only through a [`Lookup`].
impl Pattern {
    pub fn fits_text(&self, text: &[u8]) -> bool {
        match self {
            Self::Text(glob) if glob.contains(&b'*') => !text.is_empty() && glob_fits(glob, text),
            Self::Text(exact) => **exact == *text,
            Self::Path(_) | Self::Network(_) => false,
        }
    }

    pub fn fits_address(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(network) if network.contains(&address))
    }
}

/// One value of a match, as each reading takes it.
#[derive(Debug)]
pub struct Patterns {
    pub(super) generous: Pattern,
    /// For attributes where it differs.
    pub(super) strict: Option<Pattern>,
}

impl Patterns {
    pub fn new(attribute: &Attribute, text: &str) -> Result<Self, &'static str> {
        let bytes = text.as_bytes();
        let generous_path = || path::readings(bytes).swap_remove(0).into_owned();
        let (generous, strict) = match attribute {
            _ if text.is_empty() => return Err("an empty value counts as absent and never fits; \"*\" means present"),
            Attribute::Ip => (Pattern::Network(network(text)?), None),
            Attribute::Path => {
                if text.contains(['?', '#']) {
                    return Err("the query is no part of a path; match on query.NAME");
                } else if !path::is_normal(bytes) {
                    return Err(
                        "write a plain path that starts with /, with no //, dot segments, ; or needless escapes",
                    );
                } else if path::segments(bytes)
                    .any(|segment| segment.contains(&b'*') && !matches!(segment, b"*" | b"**"))
                {
                    return Err(
                        "in a path, * stands for one whole segment and ** for any number; write /files/* or /files/**",
                    );
                }
                (Pattern::Path(generous_path().into()), Some(Pattern::Path(bytes.into())))
            }
            Attribute::PathSegment(_) if text.contains('/') => return Err("a segment has no slash; match on path"),
            Attribute::PathSegment(_) => {
                (Pattern::Text(generous_path().split_off(1).into()), Some(Pattern::Text(bytes.into())))
            }
            Attribute::Method if text.contains([' ', ',', '|']) => {
                return Err("write several methods as a list: [GET, POST]");
            }
            Attribute::Method => (Pattern::Text(bytes.to_ascii_uppercase().into()), None),
            Attribute::Host if bare_host(bytes) != bytes => {
                return Err("write the host alone, with no scheme, port or final dot");
            }
            Attribute::Host => (Pattern::Text(bytes.to_ascii_lowercase().into()), None),
            _ => (Pattern::Text(bytes.into()), None),
        };
        Ok(Self { generous, strict })
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| "write an address such as 203.0.113.7, or a CIDR such as 10.0.0.0/8")?.trunc();
    Ok(match (network.addr().to_canonical(), network) {
        (IpAddr::V4(mapped), IpNet::V6(_)) => {
            Ipv4Net::new(mapped, network.prefix_len() - 96).map_or(network, IpNet::V4)
        }
        _ => network,
    })
}

type Items = SmallVec<[usize; 2]>;

/// Maps patterns to items, and finds the items whose pattern a value fits.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Lookup {
    exact: HashMap<Box<[u8]>, Items>,
    globs: Vec<(Box<[u8]>, usize)>,
    networks: HashMap<IpNet, Items>,
    prefix_lengths: Vec<u8>,
    /// A trie of path segments, with its root first.
    nodes: Vec<Node>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Node {
    literal: HashMap<Vec<u8>, usize>,
    one: Option<usize>,
    any: Option<usize>,
    /// Reached by `**`, so it takes any segment and stays.
    repeats: bool,
    items: Items,
}

impl Lookup {
    pub fn insert(&mut self, pattern: &Pattern, item: usize) {
        match pattern {
            Pattern::Text(text) if text.contains(&b'*') => self.globs.push((text.clone(), item)),
            Pattern::Text(text) => self.exact.entry(text.clone()).or_default().push(item),
            Pattern::Network(network) => {
                self.networks.entry(*network).or_default().push(item);
                if !self.prefix_lengths.contains(&network.prefix_len()) {
                    self.prefix_lengths.push(network.prefix_len());
                }
            }
            Pattern::Path(pattern) => self.insert_path(pattern, item),
        }
    }

    fn insert_path(&mut self, pattern: &[u8], item: usize) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let mut at = 0;
        for segment in path::segments(pattern) {
            let (new, node) = (self.nodes.len(), &mut self.nodes[at]);
            at = match segment {
                b"*" => *node.one.get_or_insert(new),
                b"**" => *node.any.get_or_insert(new),
                _ => *node.literal.entry(segment.into()).or_insert(new),
            };
            if at == new {
                self.nodes.push(Node { repeats: segment == b"**", ..Node::default() });
            }
        }
        self.nodes[at].items.push(item);
    }

    pub fn find_text(&self, text: &[u8], found: &mut dyn FnMut(&[usize])) {
        if text.is_empty() {
            return;
        }
        if let Some(items) = self.exact.get(text) {
            found(items);
        }
        self.globs.iter().filter(|(glob, _)| glob_fits(glob, text)).for_each(|(_, item)| found(&[*item]));
        if !self.nodes.is_empty() {
            self.find_path(text, found);
        }
    }

    pub fn find_address(&self, address: IpAddr, found: &mut dyn FnMut(&[usize])) {
        let networks = self.prefix_lengths.iter().filter_map(|length| IpNet::new(address, *length).ok());
        networks.filter_map(|network| self.networks.get(&network.trunc())).for_each(|items| found(items));
    }

    /// Walks all branches at once, so no path can make it backtrack.
    fn find_path(&self, path: &[u8], found: &mut dyn FnMut(&[usize])) {
        let with_empty_runs = |at: usize| std::iter::successors(Some(at), |at| self.nodes[*at].any);
        let mut active: SmallVec<[usize; 8]> = with_empty_runs(0).collect();
        for segment in path::segments(path) {
            let mut next: SmallVec<[usize; 8]> = smallvec![];
            for at in active {
                let node = &self.nodes[at];
                let steps = [
                    node.literal.get(segment).copied(),
                    node.one.filter(|_| !segment.is_empty()),
                    node.repeats.then_some(at),
                ];
                steps.into_iter().flatten().for_each(|step| next.extend(with_empty_runs(step)));
            }
            if next.is_empty() {
                return;
            }
            next.sort_unstable();
            next.dedup();
            active = next;
        }
        active.iter().for_each(|at| found(&self.nodes[*at].items));
    }
}

fn glob_fits(glob: &[u8], text: &[u8]) -> bool {
    let mut pieces = glob.split(|byte| *byte == b'*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after = |rest: &'_ [u8], piece: &[u8]| memchr::memmem::find(rest, piece).map(|at| at + piece.len());
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(&rest[after(rest, piece)?..]))).is_some()
}
