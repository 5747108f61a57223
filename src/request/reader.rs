//! Reads each attribute of a request once, and only when something asks for it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::path::{self, split_once};
use super::{Attribute, AttributeId, Attributes, Request, property};

type Texts<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

#[derive(Debug)]
pub(super) enum Values<'a> {
    /// Each is a client's own word, and a server may act on any of them.
    Repeated(Texts<'a>),
    /// One value, or the members of one list, that Envoy vouches for.
    Members(Texts<'a>),
    /// A path or a segment: how it may be read, and how it was sent if that is beyond doubt.
    Spelled {
        readings: Texts<'a>,
        as_sent: Option<&'a [u8]>,
    },
    Address(Option<IpAddr>),
}

impl<'a> Values<'a> {
    /// The distinct values that name a client or give a number.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let texts = match self {
            Self::Repeated(texts) | Self::Members(texts) | Self::Spelled { readings: texts, .. } => &texts[..],
            Self::Address(_) => &[],
        };
        texts.iter().map(|text| &text[..]).filter(|text| !text.is_empty())
    }
}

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
        let _ = self.address.set(Some(address.to_canonical()));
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
            Attribute::Header(name) if name == "authorization" => {
                repeated(request.header(name).flat_map(credentials).map(Cow::from))
            }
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
                repeated(request.header(":method").map(|method| recase(method, u8::to_ascii_uppercase)))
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

fn distinct<'a>(values: impl Iterator<Item = Cow<'a, [u8]>>) -> Texts<'a> {
    let mut texts = Texts::new();
    values.for_each(|value| texts.push(value));
    if texts.len() > 1 {
        texts.sort_unstable();
        texts.dedup();
    }
    texts
}

/// To bytes, where `form_urlencoded` would make all invalid UTF-8 one value.
fn decode_form(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect()
}

/// The token of a `Bearer` or `Basic` credential.
pub(super) fn token(credential: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = split_once(credential.trim_ascii(), b' ');
    let is_known = [&b"bearer"[..], b"basic"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    is_known.then(|| token.trim_ascii())
}

/// Envoy joins repeated `Authorization` lines with commas, which a token never has.
fn credentials(joined: &[u8]) -> impl Iterator<Item = &[u8]> {
    let has_token = token(joined).is_some();
    joined.split(move |byte| has_token && *byte == b',')
}

fn unquote(text: &[u8]) -> &[u8] {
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
