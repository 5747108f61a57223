//! Reads each attribute of a request once, and only when something asks for it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::address::canonical;
use super::path::{self, split_once};
use super::values::{Values, distinct};
use super::{Attribute, AttributeId, Attributes, Request, credentials, property};

/// The headers by which a client can ask a server to take a request for one with another method.
pub const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

pub struct Reader<'a> {
    pub request: Request<'a>,
    pub attributes: &'a Attributes,
    pub is_preflight: bool,
    values: SmallVec<[OnceCell<Values<'a>>; 4]>,
    address: OnceCell<Option<IpAddr>>,
}

impl<'a> Reader<'a> {
    pub fn new(attributes: &'a Attributes, request: Request<'a>) -> Self {
        let values = attributes.list.iter().map(|_| OnceCell::new()).collect();
        Self { request, attributes, is_preflight: request.is_preflight(), values, address: OnceCell::new() }
    }

    pub fn address(&self) -> Option<IpAddr> {
        *self.address.get_or_init(|| self.attributes.client_ip.as_ref()?.find(&self.request))
    }

    /// For callers who know the client's address outright. It must come before any reading.
    pub fn assume_address(&self, address: IpAddr) {
        let _ = self.address.set(Some(canonical(address)));
    }

    /// Whether the client's address was needed and could not be found.
    pub fn missed_address(&self) -> bool {
        self.address.get() == Some(&None)
    }

    /// The attribute's distinct values, without empty ones.
    pub fn texts(&self, attribute: AttributeId) -> impl Iterator<Item = &[u8]> {
        self.values(attribute).texts()
    }

    pub(super) fn values(&self, attribute: AttributeId) -> &Values<'a> {
        self.values[attribute].get_or_init(|| self.read(&self.attributes.list[attribute]))
    }

    fn read(&self, attribute: &Attribute) -> Values<'a> {
        let request = &self.request;
        let target = || request.header(":path").next().map(path::split_target);
        match attribute {
            Attribute::Ip => Values::Address(self.address()),
            Attribute::Header(name) if attribute.is_credential() => {
                let lines = || request.header(name).flat_map(credentials::lines);
                Values::Credentials {
                    keys: distinct(lines().map(|line| credentials::token(line).into())),
                    as_sent: distinct(lines().map(Cow::from)),
                }
            }
            Attribute::AnyCase(inner) => repeated(self.read(inner).texts().map(|text| fold(text).into())),
            Attribute::Header(name) => repeated(request.header(name).map(Cow::from)),
            Attribute::Query(name) => {
                let fields =
                    target().unwrap_or_default().1.split(|byte| *byte == b'&').map(|field| split_once(field, b'='));
                repeated(
                    fields
                        .filter(|(key, _)| *decode_form(key) == *name.as_bytes())
                        .map(|(_, value)| decode_form(value)),
                )
            }
            Attribute::Cookie(name) => {
                let cookies = request.header("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
                let named = cookies
                    .map(|cookie| split_once(cookie, b'='))
                    .filter(|(key, _)| key.trim_ascii() == name.as_bytes());
                repeated(named.map(|(_, value)| unquote(value.trim_ascii()).into()))
            }
            Attribute::Method => {
                let upper = |method| recase(method, u8::to_ascii_uppercase);
                let overrides = METHOD_OVERRIDES.into_iter().flat_map(|name| request.header(name));
                let overrides = overrides.flat_map(|line| line.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
                let as_sent = distinct(request.header(":method").chain(overrides).map(upper));
                // Servers answer HEAD by running what they would for GET.
                let keys =
                    as_sent.iter().map(|method| if **method == *b"HEAD" { b"GET".into() } else { method.clone() });
                Values::Methods { keys: distinct(keys), as_sent }
            }
            Attribute::Host => {
                repeated(request.header(":authority").map(|host| recase(bare_host(host), u8::to_ascii_lowercase)))
            }
            Attribute::Path | Attribute::PathSegment(_) => {
                let sent = target().map(|(path, _)| path);
                let (readings, as_sent) =
                    (sent.map(path::readings).unwrap_or_default(), sent.filter(|sent| path::is_normal(sent)));
                let Attribute::PathSegment(number) = *attribute else {
                    return Values::Spelled { readings, as_sent };
                };
                let segment =
                    |reading: &Cow<[u8]>| path::segments(reading).nth(number - 1).unwrap_or_default().to_vec().into();
                Values::Spelled {
                    readings: distinct(readings.iter().map(segment)),
                    as_sent: as_sent.and_then(|sent| path::segments(sent).nth(number - 1)),
                }
            }
            Attribute::Jwt(_) | Attribute::Peer | Attribute::Route | Attribute::Property(_) => {
                let mut found =
                    self.attributes.property_paths(attribute).filter_map(|path| (request.properties)(&path));
                let texts = found.find(|bytes| !bytes.is_empty()).into_iter().flat_map(property::texts);
                Values::Members(distinct(texts.map(Cow::from)))
            }
        }
    }
}

fn repeated<'a>(values: impl Iterator<Item = Cow<'a, [u8]>>) -> Values<'a> {
    Values::Repeated(distinct(values))
}

/// Folds letter case and trims spaces. Going through upper case joins `ß` with `ss`, and `ς` with `σ`.
fn fold(text: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(text.len());
    if let Ok(text) = str::from_utf8(text) {
        for char in
            text.trim().chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase)
        {
            folded.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes());
        }
    } else {
        folded.extend(text.trim_ascii().iter().map(u8::to_ascii_lowercase));
    }
    folded
}

/// To bytes, where `form_urlencoded` would make all invalid UTF-8 one value.
fn decode_form(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect()
}

pub(super) fn unquote(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(text)
}

fn recase(text: &[u8], case: fn(&u8) -> u8) -> Cow<'_, [u8]> {
    if text.iter().all(|byte| case(byte) == *byte) { text.into() } else { text.iter().map(case).collect() }
}

/// Without its port, or the dot that ends a fully qualified name.
pub(super) fn bare_host(authority: &[u8]) -> &[u8] {
    match authority.iter().position(|byte| *byte == b']').filter(|_| authority.starts_with(b"[")) {
        Some(end) => &authority[..=end],
        None => {
            let name = split_once(authority, b':').0;
            name.strip_suffix(b".").unwrap_or(name)
        }
    }
}
