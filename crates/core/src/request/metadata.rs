//! What the proxy knows of a request beyond its headers, as typed values.

use std::net::IpAddr;

use smallvec::{SmallVec, smallvec};

use super::text::parse_address;

/// The host answers these questions. The limiter asks only those that its policy needs, since
/// asking may be dear. A host leaves out whatever it cannot know.
pub trait Metadata {
    /// Returns the address that the proxy takes for the request's source.
    fn source_address(&self) -> Option<SourceAddress> {
        None
    }

    /// Tells the operator how to set up this host so that a client's address can be found.
    fn address_advice(&self) -> &'static str {
        "Check client_ip"
    }

    /// Returns a claim of a verified JWT. Each name after the first leads into a nested object.
    fn claim(&self, _path: &[String]) -> Option<Value> {
        None
    }

    /// Returns the identity that the peer proved by mutual TLS.
    fn peer(&self) -> Option<Value> {
        None
    }

    /// Returns the name of the route that the proxy chose.
    fn route(&self) -> Option<Value> {
        None
    }

    /// Returns what a config calls `property.A.B`.
    fn property(&self, _path: &[String]) -> Option<Value> {
        None
    }

    /// Says whether a request that has ended did so before its response was complete.
    fn was_cut_short(&self) -> bool {
        false
    }
}

/// This is the metadata of a request of which only the headers are known.
pub struct NoMetadata;

impl Metadata for NoMetadata {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceAddress {
    /// This is the other end of the connection.
    Peer(IpAddr),
    /// The proxy took this from `X-Forwarded-For`, which the client may have sent.
    Forwarded(IpAddr),
}

impl SourceAddress {
    /// Reads an address as a proxy reports it, in which port 0 shows that it came from a header.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let address = parse_address(text)?;
        Some(match address.port() {
            0 => Self::Forwarded(address.ip()),
            _ => Self::Peer(address.ip()),
        })
    }

    pub fn ip(self) -> IpAddr {
        match self {
            Self::Peer(ip) | Self::Forwarded(ip) => ip,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(Vec<u8>),
    Bool(bool),
    Integer(i64),
    Number(f64),
    List(Vec<Value>),
    Map(Vec<(Vec<u8>, Value)>),
}

impl Value {
    /// Returns `None` for a value that is null or holds a null, which counts as absent.
    pub fn from_json(json: &serde_json::Value) -> Option<Self> {
        use serde_json::Value as Json;
        Some(match json {
            Json::Null => return None,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => Self::Number(number.as_f64()?),
            Json::String(text) => Self::Text(text.as_bytes().into()),
            Json::Array(members) => {
                Self::List(members.iter().map(Self::from_json).collect::<Option<_>>()?)
            }
            Json::Object(fields) => {
                let mut members = Vec::new();
                for (name, value) in fields {
                    members.push((name.as_bytes().into(), Self::from_json(value)?));
                }
                Self::Map(members)
            }
        })
    }

    /// Returns the texts that keys and matches see. A list has one for each member, and anything else has one.
    pub fn into_texts(self) -> SmallVec<[Vec<u8>; 1]> {
        match self {
            Self::List(members) => members.into_iter().map(Self::into_text).collect(),
            other => smallvec![other.into_text()],
        }
    }

    fn into_text(self) -> Vec<u8> {
        match self {
            Self::Bool(flag) => flag.to_string().into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(_) | Self::List(_) | Self::Map(_) => self.into_bytes(),
        }
    }

    /// A map names a client by these bytes. They go into a key's digest, so changing them would lose stored counts.
    fn into_bytes(self) -> Vec<u8> {
        let pairs: Vec<[Vec<u8>; 2]> = match self {
            Self::Text(text) => return text,
            Self::Bool(flag) => return vec![flag.into()],
            Self::Integer(number) => return number.to_le_bytes().into(),
            Self::Number(number) => return number.to_le_bytes().into(),
            Self::List(members) => members
                .into_iter()
                .map(|member| [member.into_bytes(), Vec::new()])
                .collect(),
            Self::Map(members) => {
                let mut pairs: Vec<_> = members
                    .into_iter()
                    .map(|(name, value)| [name, value.into_bytes()])
                    .collect();
                // A map's order may change from one request to the next.
                pairs.sort_unstable();
                pairs
            }
        };
        let mut bytes = Vec::from((pairs.len() as u32).to_le_bytes());
        for half in pairs.as_flattened() {
            bytes.extend((half.len() as u32).to_le_bytes());
        }
        for half in pairs.as_flattened() {
            bytes.extend(half);
            bytes.push(0);
        }
        bytes
    }
}
