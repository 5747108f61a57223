//! A key is the values that name a client. Its digest stands for those values everywhere else.

use std::hash::Hasher;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher24};
use smallvec::SmallVec;

use super::attribute::{Attribute, AttributeId, Attributes};
use super::body::BodyFault;
use super::reader::Reader;

/// A request with repeated key values is charged under each combination, up to this many.
pub const MAX_KEYS_PER_REQUEST: usize = 4;

/// This says what a limit does when a part of its key is absent or empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum MissingKey {
    Ip,
    Shared,
    Skip,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part<'a> {
    Text(&'a [u8]),
    Network(IpNet),
    /// The part is missing, and the client's address stands in for it.
    AddressInstead(IpNet),
    /// The part is missing, and nothing stands in for it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    parts: SmallVec<[Part<'a>; 2]>,
    /// CORS preflights are counted apart.
    is_preflight: bool,
    /// A part is missing and no other names a client, so clients that cannot be told apart share this key.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    Missing(AttributeId),
    TooMany,
    Body(BodyFault),
}

pub type Keys<'a> = SmallVec<[Key<'a>; 1]>;

/// Returns every key that the request is charged under.
pub fn keys<'a>(
    reader: &'a Reader,
    attributes: &[AttributeId],
    missing: MissingKey,
) -> Result<Keys<'a>, KeyError> {
    let empty = Key {
        parts: SmallVec::new(),
        is_preflight: reader.is_preflight,
        is_shared: false,
    };
    let mut keys = Keys::from_buf([empty]);
    let mut lacks_part = false;
    let mut names_client = false;
    for &id in attributes {
        let attribute = &reader.attributes.list[id];
        let mut texts = reader.texts(id);
        let found = match attribute {
            Attribute::Ip => client_network(reader).map(Part::Network),
            _ => texts.next().map(Part::Text),
        };
        let first = found
            .or_else(|| stand_in(reader, missing))
            .ok_or(KeyError::Missing(id))?;
        if first == Part::Unknown {
            lacks_part = true;
        } else if !attribute.is_target() {
            names_client = true;
        }
        add_part(&mut keys, first, texts)?;
    }
    for key in &mut keys {
        key.is_shared = lacks_part && !names_client;
    }
    Ok(keys)
}

fn client_network(reader: &Reader) -> Option<IpNet> {
    Some(
        reader
            .attributes
            .client_ip
            .as_ref()?
            .network(reader.address()?),
    )
}

/// Returns what takes the place of a missing part, if anything may.
fn stand_in<'a>(reader: &Reader, missing: MissingKey) -> Option<Part<'a>> {
    match missing {
        _ if reader.is_preflight => None,
        MissingKey::Skip | MissingKey::Reject => None,
        MissingKey::Ip => Some(client_network(reader).map_or(Part::Unknown, Part::AddressInstead)),
        MissingKey::Shared => Some(Part::Unknown),
    }
}

/// Adds the first value to each key, and makes a copy of each key for every further value.
fn add_part<'a>(
    keys: &mut Keys<'a>,
    first: Part<'a>,
    others: impl Iterator<Item = &'a [u8]>,
) -> Result<(), KeyError> {
    let originals = keys.len();
    for text in others {
        if keys.len() + originals > MAX_KEYS_PER_REQUEST {
            return Err(KeyError::TooMany);
        }
        for index in 0..originals {
            let mut key = keys[index].clone();
            key.parts.push(Part::Text(text));
            keys.push(key);
        }
    }
    for key in &mut keys[..originals] {
        key.parts.push(first);
    }
    Ok(())
}

impl Key<'_> {
    pub(crate) fn has_missing_part(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::AddressInstead(_) | Part::Unknown))
    }

    /// Each part has a tag and a length, so parts cannot run together or pass for another kind.
    /// The digest names stored counters, so changing it would lose them.
    pub fn digest(&self, secret: &[u8; 16]) -> u128 {
        let mut hasher = SipHasher24::new_with_key(secret);
        let mut write = |tag: u8, bytes: &[u8]| {
            hasher.write(&((bytes.len() as u64) << 8 | u64::from(tag)).to_le_bytes());
            hasher.write(bytes);
        };
        for part in &self.parts {
            match part {
                Part::Text(text) => write(b't', text),
                Part::Network(network) | Part::AddressInstead(network) => match network {
                    IpNet::V4(network) => write(b'a', &network.addr().octets()),
                    IpNet::V6(network) => write(b'a', &network.addr().octets()),
                },
                Part::Unknown => write(b'u', &[]),
            }
        }
        if self.is_preflight {
            write(b'p', &[]);
        }
        hasher.finish128().as_u128()
    }
}

impl Key<'_> {
    /// Shows the key, whose parts are these attributes, in printable ASCII.
    pub fn show(
        &self,
        ids: &[AttributeId],
        attributes: &Attributes,
        shows_secrets: bool,
    ) -> String {
        let show = |(part, id): (&Part, &AttributeId)| match part {
            Part::Text(text) => attributes.list[*id].show(text, shows_secrets),
            Part::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                network.addr().to_string()
            }
            Part::Network(network) => network.to_string(),
            Part::AddressInstead(network) => format!("(missing, so {network})"),
            Part::Unknown => "(missing)".into(),
        };
        let parts: Vec<String> = self.parts.iter().zip(ids).map(show).collect();
        let text = if parts.is_empty() {
            "(everyone)".into()
        } else {
            parts.join(", ")
        };
        if self.is_preflight {
            text + " (preflight)"
        } else {
            text
        }
    }
}
