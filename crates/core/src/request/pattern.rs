//! The values that a match allows. One that no request could ever fit is refused, with the fix.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use sha2::{Digest, Sha256};

use super::address::{canonical, is_nat64};
use super::attribute::Attribute;
use super::text::bare_host;
use super::{credentials, glob, path};

const BARE_REGEX: &str =
    "looks like a regular expression; write {regex: '…'}, or use * for any text";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(super) enum Pattern {
    /// `*` is any text.
    Text(Box<[u8]>),
    /// `*` is any text within one segment, and `**` any number of segments.
    Path(Box<[u8]>),
    Network(IpNet),
    /// A text fits if this is its SHA-256.
    Hash(Box<[u8; 32]>),
}

pub(super) fn sha256(text: &[u8]) -> [u8; 32] {
    Sha256::digest(text).into()
}

/// A path is matched only through a `Lookup`.
impl Pattern {
    pub fn fits_text(&self, text: &[u8]) -> bool {
        matches!(self, Self::Text(pattern) if !text.is_empty() && glob::fits(pattern, text))
            || self.is_hash_of(text)
    }

    pub fn is_hash_of(&self, text: &[u8]) -> bool {
        matches!(self, Self::Hash(hash) if !text.is_empty() && **hash == sha256(text))
    }

    pub fn fits_address(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(network) if network.contains(&address))
    }
}

/// This is one value of a match, as each reading takes it.
#[derive(Debug)]
pub struct Patterns {
    pub(super) generous: Pattern,
    /// It is set only for attributes whose two readings differ.
    pub(super) strict: Option<Pattern>,
}

impl Patterns {
    pub fn new(attribute: &Attribute, text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("an empty value counts as absent and never fits; \"*\" means present");
        }
        if text.starts_with(".*")
            || (text.starts_with('^') && (text.ends_with('$') || text.contains(".*")))
        {
            return Err(BARE_REGEX);
        }
        if let Some(digits) = text
            .strip_prefix("sha256:")
            .filter(|digits| !digits.contains('*'))
            && !attribute.is_target()
            && *attribute != Attribute::Ip
        {
            let hash = parse_hash(digits)
                .ok_or("sha256: takes 64 hexadecimal digits, which `dripgate hash` makes")?;
            return Ok(Self {
                generous: Pattern::Hash(hash.into()),
                strict: None,
            });
        }
        let bytes = text.as_bytes();
        let (generous, strict) = match attribute {
            Attribute::Ip => (Pattern::Network(parse_network(text)?), None),
            Attribute::Path => {
                let as_sent = path_pattern(text)?;
                (
                    Pattern::Path(generous_path(&as_sent).into()),
                    Some(Pattern::Path(as_sent.into())),
                )
            }
            Attribute::PathSegment(_) if text.contains('/') => {
                return Err("a segment has no slash; match on path");
            }
            Attribute::PathSegment(_) => {
                let as_sent = segment_pattern(text)?.into_bytes();
                (
                    Pattern::Text(generous_path(&as_sent).split_off(1).into()),
                    Some(Pattern::Text(as_sent.into())),
                )
            }
            Attribute::Method => (Pattern::Text(method(text)?.into()), None),
            Attribute::Host => (Pattern::Text(host(text)?.into()), None),
            Attribute::Header(_) | Attribute::Cookie(_)
                if text.trim() != text || text.contains(['\r', '\n', '\0']) =>
            {
                return Err(
                    "no request has a value with a line break, or with a space at either end; remove it",
                );
            }
            Attribute::Cookie(_) if text.contains(';') => {
                return Err("a cookie ends at ; so give its value alone");
            }
            _ if attribute.is_credential() => (
                Pattern::Text(credentials::generous_pattern(bytes).into()),
                Some(Pattern::Text(bytes.into())),
            ),
            _ => (Pattern::Text(bytes.into()), None),
        };
        Ok(Self { generous, strict })
    }
}

fn parse_hash(digits: &str) -> Option<[u8; 32]> {
    if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let halves = [&digits[..32], &digits[32..]]
        .map(|half| u128::from_str_radix(half, 16).unwrap_or(0).to_be_bytes());
    halves.as_flattened().try_into().ok()
}

fn generous_path(pattern: &[u8]) -> Vec<u8> {
    path::readings(pattern).swap_remove(0).into_owned()
}

/// Returns the pattern with `*` in place of each named parameter.
fn path_pattern(text: &str) -> Result<Vec<u8>, &'static str> {
    let segments = text
        .split('/')
        .map(segment_pattern)
        .collect::<Result<Vec<_>, _>>()?;
    if text.contains(['?', '#']) {
        return Err("the query is no part of a path; match on query.NAME");
    } else if !path::is_normal(text.as_bytes()) {
        return Err(
            "write a plain path that starts with /, with no //, dot segments, ; or needless escapes",
        );
    }
    Ok(segments.join("/").into())
}

fn segment_pattern(segment: &str) -> Result<String, &'static str> {
    const PARAMETER: &str = "write one segment as {name}, a part of one as in {name}.json, and any number of them as **, or write {regex: '…'}";
    let is_name = |char: char| char.is_ascii_alphanumeric() || "_-".contains(char);
    let starts_name =
        |text: &str| text.starts_with(|char: char| char.is_ascii_alphabetic() || char == '_');
    if segment.contains(['[', ']', '^', '|', '\\'])
        || segment.contains(".*")
        || segment.contains(".+")
        || segment.ends_with('$')
    {
        return Err(BARE_REGEX);
    } else if segment.contains("**") && segment != "**" {
        return Err(
            "** is any number of whole segments, so it stands between slashes; within a segment, write *",
        );
    }
    if let Some(name) = segment.strip_prefix(':').filter(|name| starts_name(name)) {
        // Routers differ on what may follow such a name.
        return if name.chars().all(is_name) {
            Ok("*".into())
        } else {
            Err(PARAMETER)
        };
    }
    let (mut pattern, mut rest) = (String::new(), segment);
    while let Some((before, inside)) = rest.split_once('{') {
        let (name, after) = inside.split_once('}').ok_or(PARAMETER)?;
        if !starts_name(name) || !name.chars().all(is_name) {
            return Err(PARAMETER);
        }
        pattern.push_str(before);
        // Two in a row would read as `**`.
        if !pattern.ends_with('*') {
            pattern.push('*');
        }
        rest = after.trim_start_matches('*');
    }
    pattern.push_str(rest);
    if pattern.contains(['}', '<', '>']) {
        Err(PARAMETER)
    } else {
        Ok(pattern)
    }
}

fn method(text: &str) -> Result<Vec<u8>, &'static str> {
    if text.contains([' ', ',', '|', '/']) {
        Err("write several methods as a list: [GET, POST]")
    } else if !text
        .chars()
        .all(|char| char.is_ascii_alphanumeric() || "-_*".contains(char))
    {
        Err("is no HTTP method; write one such as GET or POST")
    } else if text.eq_ignore_ascii_case("any") || text.eq_ignore_ascii_case("all") {
        Err("is no HTTP method; to match every method, leave method out")
    } else {
        Ok(text.to_ascii_uppercase().into())
    }
}

fn host(text: &str) -> Result<Vec<u8>, &'static str> {
    let is_address = text.starts_with('[') && text.ends_with(']');
    if bare_host(text.as_bytes()) != text.as_bytes() || text.contains('/') {
        Err("write the host alone, with no scheme, port, path or final dot")
    } else if text.starts_with('.') {
        Err("write *.example.com for the hosts under example.com")
    } else if !text.is_ascii() {
        Err("clients send an international name in its xn-- form; write that")
    } else if !is_address
        && !text
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || "-._*".contains(char))
    {
        Err(
            "is no host name; write one such as api.example.com or *.example.com, a list of them, or {regex: '…'}",
        )
    } else {
        Ok(text.to_ascii_lowercase().into())
    }
}

/// Reads an address or a CIDR. One that stands for IPv4 addresses becomes IPv4, as a client's address does.
pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let network = text
        .parse::<IpNet>()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network
        .map_err(|_| "write an address such as 203.0.113.7, or a CIDR such as 10.0.0.0/8")?
        .trunc();
    if is_nat64(network.addr()) && network.prefix_len() <= 96 {
        return Err(
            "a client behind NAT64 counts as the IPv4 address inside its own; write IPv4 networks",
        );
    }
    Ok(
        match (
            canonical(network.addr()),
            network.prefix_len().checked_sub(96),
        ) {
            (IpAddr::V4(inner), Some(prefix)) => {
                Ipv4Net::new(inner, prefix).map_or(network, IpNet::V4)
            }
            _ => network,
        },
    )
}
