//! The attributes, which are the one vocabulary for keys, matches and numbers.
//!
//! A new attribute needs a variant here, a name in `from_str`, `fmt` and `VOCABULARY`, and an arm in
//! `read` in `reader.rs`. If no header holds it, it also needs a method in `Metadata`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::address::ClientIp;
use super::credentials;

const VOCABULARY: &str = "ip, header.NAME, query.NAME, cookie.NAME, jwt.CLAIM, peer, path, path.N, method, host, route, property.A.B, body.A.B or llm.model";
const MAX_BODY_NAME_BYTES: usize = 256;
/// The last four bytes of a shorter secret would give too much of it away.
const MIN_BYTES_TO_SHOW_END: usize = 12;
const MAX_SEGMENTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Attribute {
    Ip,
    Header(String),
    Query(String),
    Cookie(String),
    Jwt(Vec<String>),
    Peer,
    Path,
    /// Segments are counted from 1.
    PathSegment(usize),
    Method,
    Host,
    Route,
    Property(Vec<String>),
    /// This is a field of the request's JSON or form.
    Body(Vec<String>),
    LlmModel,
    /// This is a part of a key that has `ignore_case`.
    AnyCase(Box<Attribute>),
}

impl Attribute {
    /// Says whether it names what is asked for, as opposed to who asks.
    pub fn is_target(&self) -> bool {
        match self {
            Self::Path
            | Self::PathSegment(_)
            | Self::Method
            | Self::Host
            | Self::Route
            | Self::LlmModel => true,
            Self::Ip
            | Self::Header(_)
            | Self::Query(_)
            | Self::Cookie(_)
            | Self::Jwt(_)
            | Self::Peer
            | Self::Property(_)
            | Self::Body(_) => false,
            Self::AnyCase(inner) => inner.is_target(),
        }
    }

    /// Returns the attribute itself, without `ignore_case`.
    pub fn as_sent(&self) -> &Self {
        if let Self::AnyCase(inner) = self {
            inner
        } else {
            self
        }
    }

    /// Says whether its value may let whoever knows it pass for the client.
    pub fn may_be_secret(&self) -> bool {
        match self.as_sent() {
            Self::Header(name) => {
                !["user-agent", "origin", "x-forwarded-for", "x-real-ip"].contains(&name.as_str())
            }
            Self::Query(_) | Self::Cookie(_) | Self::Body(_) | Self::Property(_) => true,
            _ => false,
        }
    }

    /// Returns a value as a report may show it. Of what may be a secret, that is at most its end.
    pub fn show(&self, text: &[u8], shows_secrets: bool) -> String {
        match text.len() {
            _ if shows_secrets || !self.may_be_secret() => text.escape_ascii().to_string(),
            length @ MIN_BYTES_TO_SHOW_END.. => format!("...{}", text[length - 4..].escape_ascii()),
            _ => "...".into(),
        }
    }

    pub fn is_in_body(&self) -> bool {
        matches!(self.as_sent(), Self::Body(_) | Self::LlmModel)
    }

    pub(super) fn is_credential(&self) -> bool {
        matches!(self, Self::Header(name) if name == credentials::HEADER)
    }

    /// Returns a header's name in lower case, if HTTP allows it.
    pub fn header_name(name: &str) -> Result<String, String> {
        let is_token =
            |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_token) {
            return Err(
                "a header's name has letters, digits and marks such as -, with no spaces or colons"
                    .into(),
            );
        }
        Ok(name.to_ascii_lowercase())
    }
}

/// Splits at dots, except inside double quotes.
fn segments(mut text: &str) -> Result<Vec<String>, String> {
    let mut segments = Vec::new();
    loop {
        let (segment, rest) = match text.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or("a quote is not closed")?,
            None => text.split_at(text.find('.').unwrap_or(text.len())),
        };
        if segment.is_empty() || segment.contains(char::is_control) || segment.trim() != segment {
            return Err(
                "a part of the name is empty, or has a stray space or control character".into(),
            );
        }
        segments.push(segment.to_owned());
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("a name has at most {MAX_SEGMENTS} parts"));
        }
        if rest.is_empty() {
            return Ok(segments);
        }
        text = rest
            .strip_prefix('.')
            .ok_or("put a dot after the closing quote")?;
    }
}

impl FromStr for Attribute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = segments(text.trim())?;
        let kind = names.remove(0).to_ascii_lowercase();
        // Headers, query parameters and cookies do not nest, so a dot can only be part of the name.
        let name = names.join(".");
        match (kind.as_str(), names.is_empty()) {
            ("ip", true) => Ok(Self::Ip),
            ("peer", true) => Ok(Self::Peer),
            ("path", true) => Ok(Self::Path),
            ("method", true) => Ok(Self::Method),
            ("host", true) => Ok(Self::Host),
            ("route", true) => Ok(Self::Route),
            // A request has its host under `:authority`, so this header would never be found.
            ("header", false) if name.eq_ignore_ascii_case("host") => Ok(Self::Host),
            ("header", false) => Self::header_name(&name).map(Self::Header),
            ("query", false) => Ok(Self::Query(name)),
            ("cookie", false) => Ok(Self::Cookie(name)),
            ("jwt", false) => Ok(Self::Jwt(names)),
            ("property", false) => Ok(Self::Property(names)),
            ("body", false) if name.len() > MAX_BODY_NAME_BYTES => Err(format!(
                "a field's name has at most {MAX_BODY_NAME_BYTES} bytes"
            )),
            ("body", false)
                if names
                    .iter()
                    .any(|name| name.bytes().all(|byte| byte.is_ascii_digit())) =>
            {
                Err("leave the index out; a name leads into every member of an array".into())
            }
            ("body", false) => Ok(Self::Body(names)),
            ("llm", false) if name.eq_ignore_ascii_case("model") => Ok(Self::LlmModel),
            ("path", false) => match name.parse() {
                Ok(number @ 1..=64) => Ok(Self::PathSegment(number)),
                _ => Err("write path.1 to path.64 for one segment of the path".into()),
            },
            _ => Err(format!("not an attribute; write {VOCABULARY}")),
        }
    }
}

/// The spelling is part of a counter's identity: changing it would lose stored counts.
impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, names) = match self {
            Self::Ip => ("ip", &[][..]),
            Self::Peer => ("peer", &[][..]),
            Self::Path => ("path", &[][..]),
            Self::Method => ("method", &[][..]),
            Self::Host => ("host", &[][..]),
            Self::Route => ("route", &[][..]),
            Self::PathSegment(number) => return write!(f, "path.{number}"),
            Self::AnyCase(inner) => return write!(f, "{inner} (in any case)"),
            Self::Header(name) => ("header", std::slice::from_ref(name)),
            Self::Query(name) => ("query", std::slice::from_ref(name)),
            Self::Cookie(name) => ("cookie", std::slice::from_ref(name)),
            Self::LlmModel => ("llm.model", &[][..]),
            Self::Body(names) => ("body", &names[..]),
            Self::Jwt(names) => ("jwt", &names[..]),
            Self::Property(names) => ("property", &names[..]),
        };
        f.write_str(kind)?;
        for name in names {
            if name.contains('.') {
                write!(f, ".\"{name}\"")?;
            } else {
                write!(f, ".{name}")?;
            }
        }
        Ok(())
    }
}

/// This is an attribute's index in [`Attributes::list`].
pub type AttributeId = usize;

/// These are the attributes that a policy names, with the settings that say where to find some of them.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Attributes {
    pub list: Vec<Attribute>,
    pub client_ip: Option<ClientIp>,
    /// The host keeps verified claims under one of these names.
    pub jwt_payloads: Vec<String>,
}
