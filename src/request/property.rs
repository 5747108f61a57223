//! Envoy's encoding of attribute values and header maps.
//!
//! A value has no type tag. Text is its bytes, a boolean one byte, and a number eight. Maps and
//! lists are pairs: a count, two lengths per pair, then each half with a NUL after it.

use serde_json::Value;
use smallvec::{SmallVec, smallvec};

use super::Header;

/// The pairs in these bytes, or `None` if they are anything else.
pub fn pairs(bytes: &[u8]) -> Option<Vec<Header<'_>>> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (lengths, mut rest) = rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
    let mut next = |length: [u8; 4]| {
        let (text, after) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
        rest = after.strip_prefix(b"\0")?;
        Some(text)
    };
    let mut pairs = Vec::with_capacity(lengths.len() / 8);
    for [key, value] in lengths.as_chunks().0.as_chunks().0 {
        pairs.push((next(*key)?, next(*value)?));
    }
    rest.is_empty().then_some(pairs)
}

/// A value as text: one for each member of a list, otherwise just one.
pub fn texts(bytes: Vec<u8>) -> SmallVec<[Vec<u8>; 1]> {
    let members = pairs(&bytes).map(|mut pairs| {
        if pairs.iter().all(|(_, value)| value.is_empty()) {
            return pairs.iter().map(|(member, _)| scalar(member.to_vec())).collect();
        }
        // A map's order changes from one request to the next.
        pairs.sort_unstable();
        smallvec![encode_pairs(&pairs)]
    });
    members.unwrap_or_else(|| smallvec![scalar(bytes)])
}

fn scalar(bytes: Vec<u8>) -> Vec<u8> {
    let is_text = || str::from_utf8(&bytes).is_ok_and(|text| !text.contains(char::is_control));
    match (&bytes[..], <[u8; 8]>::try_from(&bytes[..])) {
        ([0], _) => b"false".into(),
        ([1], _) => b"true".into(),
        // As doubles these would be denormal or NaN.
        ([.., 0, 0] | [.., 0xff, 0xff], Ok(word)) => i64::from_le_bytes(word).to_string().into(),
        (_, Ok(word)) if !is_text() => f64::from_le_bytes(word).to_string().into(),
        _ => bytes,
    }
}

/// What Envoy would hand over for this path, if its attributes were this JSON.
pub fn find(attributes: &Value, path: &[&str]) -> Option<Vec<u8>> {
    encode(path.iter().try_fold(attributes, |value, name| value.get(name))?)
}

fn encode(value: &Value) -> Option<Vec<u8>> {
    let owned: Vec<(Vec<u8>, Vec<u8>)> = match value {
        Value::Null => return None,
        Value::Bool(flag) => return Some(vec![u8::from(*flag)]),
        Value::Number(number) => return Some(number.as_f64()?.to_le_bytes().into()),
        Value::String(text) => return Some(text.as_bytes().into()),
        Value::Array(members) => {
            members.iter().map(|member| Some((encode(member)?, Vec::new()))).collect::<Option<_>>()?
        }
        Value::Object(map) => {
            map.iter().map(|(key, value)| Some((key.as_bytes().into(), encode(value)?))).collect::<Option<_>>()?
        }
    };
    Some(encode_pairs(&owned.iter().map(|(key, value)| (&key[..], &value[..])).collect::<Vec<_>>()))
}

pub fn encode_pairs(pairs: &[Header]) -> Vec<u8> {
    let halves = || pairs.iter().flat_map(|(key, value)| [*key, *value]);
    let mut bytes = Vec::with_capacity(4 + halves().map(|half| half.len() + 5).sum::<usize>());
    bytes.extend((pairs.len() as u32).to_le_bytes());
    halves().for_each(|half| bytes.extend((half.len() as u32).to_le_bytes()));
    for half in halves() {
        bytes.extend_from_slice(half);
        bytes.push(0);
    }
    bytes
}
