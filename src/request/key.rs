//! Keys: the values that name a client, and the digest that stands for them everywhere else.

use std::fmt;
use std::hash::Hasher;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher24};
use smallvec::SmallVec;

use super::{Attribute, AttributeId, Reader};

/// A request with repeated key values is charged under each combination, up to this many.
pub const MAX_KEYS_PER_REQUEST: usize = 4;

/// What a limit does when a part of its key is absent or empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum MissingKey {
    Ip,
    Shared,
    Skip,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part<'a> {
    Text(&'a [u8]),
    Network(IpNet),
    /// The client's address, in place of a part that is missing.
    Fallback(IpNet),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    pub parts: SmallVec<[Part<'a>; 2]>,
    /// CORS preflights are counted apart.
    pub preflight: bool,
    /// A part is missing and no other names a client, so clients that cannot be told apart share it.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    Missing(AttributeId),
    TooMany,
}

/// Every key that the request is charged under.
pub fn keys<'a>(
    reader: &'a Reader,
    attributes: &[AttributeId],
    missing: MissingKey,
) -> Result<SmallVec<[Key<'a>; 1]>, KeyError> {
    let preflight = reader.is_preflight;
    let network = || Some(reader.attributes.client_ip.as_ref()?.network(reader.address()?));
    let mut keys: SmallVec<[Key; 1]> =
        SmallVec::from_buf([Key { parts: SmallVec::new(), preflight, is_shared: false }]);
    let (mut lacks_part, mut names_client) = (false, false);
    for &attribute in attributes {
        let mut texts = reader.texts(attribute);
        let found = match reader.attributes.list[attribute] {
            Attribute::Ip => network().map(Part::Network),
            _ => texts.next().map(Part::Text),
        };
        let first = match (found, missing) {
            (Some(part), _) => part,
            _ if preflight => return Err(KeyError::Missing(attribute)),
            (None, MissingKey::Skip | MissingKey::Reject) => return Err(KeyError::Missing(attribute)),
            (None, MissingKey::Ip) => network().map_or(Part::Unknown, Part::Fallback),
            (None, MissingKey::Shared) => Part::Unknown,
        };
        lacks_part |= first == Part::Unknown;
        names_client |= first != Part::Unknown && !reader.attributes.list[attribute].is_target();
        let so_far = keys.len();
        for text in texts {
            if keys.len() + so_far > MAX_KEYS_PER_REQUEST {
                return Err(KeyError::TooMany);
            }
            for at in 0..so_far {
                let mut key = keys[at].clone();
                key.parts.push(Part::Text(text));
                keys.push(key);
            }
        }
        keys[..so_far].iter_mut().for_each(|key| key.parts.push(first));
    }
    keys.iter_mut().for_each(|key| key.is_shared = lacks_part && !names_client);
    Ok(keys)
}

impl Key<'_> {
    pub fn has_missing_part(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Fallback(_) | Part::Unknown))
    }

    /// Each part has a tag and a length, so parts cannot run together or pass for another kind.
    /// The digest names counters in Redis: changing it would lose them.
    pub fn digest(&self, secret: &[u8; 16]) -> u128 {
        let mut hasher = SipHasher24::new_with_key(secret);
        let mut write = |tag: u8, bytes: &[u8]| {
            hasher.write(&((bytes.len() as u64) << 8 | u64::from(tag)).to_le_bytes());
            hasher.write(bytes);
        };
        for part in &self.parts {
            match part {
                Part::Text(text) => write(b't', text),
                Part::Network(IpNet::V4(network)) | Part::Fallback(IpNet::V4(network)) => {
                    write(b'a', &network.addr().octets())
                }
                Part::Network(IpNet::V6(network)) | Part::Fallback(IpNet::V6(network)) => {
                    write(b'a', &network.addr().octets())
                }
                Part::Unknown => write(b'u', &[]),
            }
        }
        if self.preflight {
            write(b'p', &[]);
        }
        hasher.finish128().as_u128()
    }
}

/// For people, in the CLI. Bytes that are not printable ASCII are escaped.
impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.parts.is_empty() {
            f.write_str("(everyone)")?;
        }
        for (at, part) in self.parts.iter().enumerate() {
            f.write_str(if at > 0 { ", " } else { "" })?;
            match part {
                Part::Text(text) => write!(f, "{}", text.escape_ascii()),
                Part::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                    write!(f, "{}", network.addr())
                }
                Part::Network(network) => write!(f, "{network}"),
                Part::Fallback(network) => write!(f, "(missing, so {network})"),
                Part::Unknown => f.write_str("(missing)"),
            }?;
        }
        f.write_str(if self.preflight { " (preflight)" } else { "" })
    }
}
