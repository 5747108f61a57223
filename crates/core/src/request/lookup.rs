//! A lookup from values to the patterns that they fit, whose cost does not grow with the number of patterns.

use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::glob::GlobSet;
use super::path;
use super::pattern::{Pattern, sha256};

type Items = SmallVec<[usize; 2]>;

/// Maps patterns to items, and finds the items whose pattern a value fits.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Lookup {
    exact: HashMap<Box<[u8]>, Items>,
    globs: GlobSet,
    hashes: HashMap<[u8; 32], Items>,
    networks: HashMap<IpNet, Items>,
    prefix_lengths: Vec<u8>,
    /// This is a trie of path segments, with its root first.
    nodes: Vec<Node>,
    /// This has the node that a segment with a `*` in it leads to from each parent. Only building needs it.
    #[serde(skip)]
    glob_nodes: HashMap<(usize, Box<[u8]>), usize>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Node {
    literal: HashMap<Vec<u8>, usize>,
    globs: Option<Box<GlobSet>>,
    /// `*` leads to this node.
    one: Option<usize>,
    /// `**` leads to this node.
    any: Option<usize>,
    /// This node was reached by `**`, so it takes any segment and stays.
    repeats: bool,
    items: Items,
}

impl Lookup {
    pub fn insert(&mut self, pattern: &Pattern, item: usize) {
        match pattern {
            Pattern::Text(text) if text.contains(&b'*') => self.globs.insert(text, item),
            Pattern::Text(text) => self.exact.entry(text.clone()).or_default().push(item),
            Pattern::Network(network) => {
                self.networks.entry(*network).or_default().push(item);
                if !self.prefix_lengths.contains(&network.prefix_len()) {
                    self.prefix_lengths.push(network.prefix_len());
                }
            }
            Pattern::Hash(hash) => self.hashes.entry(**hash).or_default().push(item),
            Pattern::Path(pattern) => self.insert_path(pattern, item),
        }
    }

    fn insert_path(&mut self, pattern: &[u8], item: usize) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let mut at = 0;
        for segment in path::segments(pattern) {
            let new = self.nodes.len();
            let node = &mut self.nodes[at];
            at = match segment {
                b"*" => *node.one.get_or_insert(new),
                b"**" => *node.any.get_or_insert(new),
                _ if segment.contains(&b'*') => *self
                    .glob_nodes
                    .entry((at, segment.into()))
                    .or_insert_with(|| {
                        node.globs.get_or_insert_default().insert(segment, new);
                        new
                    }),
                _ => *node.literal.entry(segment.into()).or_insert(new),
            };
            if at == new {
                self.nodes.push(Node {
                    repeats: segment == b"**",
                    ..Node::default()
                });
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
        if let Some(items) = self.find_hash(text) {
            found(items);
        }
        self.globs.find(text, |item| found(&[item]));
        if !self.nodes.is_empty() {
            self.find_path(text, found);
        }
    }

    pub fn find_hash(&self, text: &[u8]) -> Option<&Items> {
        if self.hashes.is_empty() {
            None
        } else {
            self.hashes.get(&sha256(text))
        }
    }

    pub fn find_address(&self, address: IpAddr, found: &mut dyn FnMut(&[usize])) {
        let networks = self
            .prefix_lengths
            .iter()
            .filter_map(|length| IpNet::new(address, *length).ok());
        for items in networks.filter_map(|network| self.networks.get(&network.trunc())) {
            found(items);
        }
        // These stand for regexes, which see the address as text.
        if !self.globs.is_empty() || !self.exact.is_empty() {
            self.find_text(address.to_string().as_bytes(), found);
        }
    }

    /// Walks all branches at once, so no path can make it backtrack.
    fn find_path(&self, path: &[u8], found: &mut dyn FnMut(&[usize])) {
        let with_empty_runs = |at: usize| std::iter::successors(Some(at), |at| self.nodes[*at].any);
        let mut active: SmallVec<[usize; 8]> = with_empty_runs(0).collect();
        for segment in path::segments(path) {
            let mut next: SmallVec<[usize; 8]> = SmallVec::new();
            for at in active {
                let node = &self.nodes[at];
                let one = if segment.is_empty() { None } else { node.one };
                let literal = node.literal.get(segment).copied();
                let same = node.repeats.then_some(at);
                for step in [literal, one, same].into_iter().flatten() {
                    next.extend(with_empty_runs(step));
                }
                if let Some(globs) = &node.globs {
                    globs.find(segment, |step| next.extend(with_empty_runs(step)));
                }
            }
            if next.is_empty() {
                return;
            }
            next.sort_unstable();
            next.dedup();
            active = next;
        }
        for at in active {
            found(&self.nodes[at].items);
        }
    }
}
