//! Envoy's encoding of attribute values and header maps.
//!
//! A value has no type tag. Text is its bytes, a boolean is one byte, and a number is eight. Maps and
//! lists are pairs: a count, two lengths for each pair, and then each half with a NUL after it.

use dripgate_core::request::{Header, Value};

/// This reads an attribute of Envoy's by its path, and gives it in Envoy's encoding.
pub type Properties<'a> = &'a dyn Fn(&[&str]) -> Option<Vec<u8>>;

/// Returns the pairs in these bytes, or `None` if they are anything else.
pub fn decode_pairs(bytes: &[u8]) -> Option<Vec<Header<'_>>> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (lengths, mut rest) =
        rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
    let mut next = |length: [u8; 4]| {
        let (text, after) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
        rest = after.strip_prefix(b"\0")?;
        Some(text)
    };
    let (lengths, _) = lengths.as_chunks();
    let (length_pairs, _) = lengths.as_chunks();
    let mut pairs = Vec::with_capacity(length_pairs.len());
    for [key, value] in length_pairs {
        pairs.push((next(*key)?, next(*value)?));
    }
    rest.is_empty().then_some(pairs)
}

#[cfg(any(test, target_arch = "wasm32"))]
pub fn encode_pairs(pairs: &[Header]) -> Vec<u8> {
    let size: usize = pairs
        .iter()
        .map(|(key, value)| key.len() + value.len() + 10)
        .sum();
    let mut bytes = Vec::with_capacity(4 + size);
    bytes.extend((pairs.len() as u32).to_le_bytes());
    for (key, value) in pairs {
        bytes.extend((key.len() as u32).to_le_bytes());
        bytes.extend((value.len() as u32).to_le_bytes());
    }
    for (key, value) in pairs {
        for half in [key, value] {
            bytes.extend_from_slice(half);
            bytes.push(0);
        }
    }
    bytes
}

/// Works out a value's type from its bytes.
pub fn decode_value(bytes: Vec<u8>) -> Value {
    let Some(pairs) = decode_pairs(&bytes) else {
        return decode_scalar(bytes);
    };
    if pairs.iter().all(|(_, value)| value.is_empty()) {
        Value::List(
            pairs
                .iter()
                .map(|(member, _)| decode_scalar(member.to_vec()))
                .collect(),
        )
    } else {
        // Nothing looks inside a map, so its values stay as they are.
        Value::Map(
            pairs
                .iter()
                .map(|(name, value)| (name.to_vec(), Value::Text(value.to_vec())))
                .collect(),
        )
    }
}

fn decode_scalar(bytes: Vec<u8>) -> Value {
    let is_text = || str::from_utf8(&bytes).is_ok_and(|text| !text.contains(char::is_control));
    match (&bytes[..], <[u8; 8]>::try_from(&bytes[..])) {
        ([0], _) => Value::Bool(false),
        ([1], _) => Value::Bool(true),
        // As doubles these would be denormal or NaN.
        ([.., 0, 0] | [.., 0xff, 0xff], Ok(word)) => Value::Integer(i64::from_le_bytes(word)),
        (_, Ok(word)) if !is_text() => Value::Number(f64::from_le_bytes(word)),
        _ => Value::Text(bytes),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_from_envoy_names_the_same_client_as_its_json_does_in_the_cli() {
        let three = 3f64.to_le_bytes();
        let cases = [
            (json!("alice"), b"alice".to_vec()),
            (json!("12345678"), b"12345678".to_vec()),
            (json!(true), vec![1]),
            (json!(12_345_678), 12_345_678f64.to_le_bytes().to_vec()),
            (json!(-7), (-7i64).to_le_bytes().to_vec()),
            (json!(["x", 3]), encode_pairs(&[(b"x", b""), (&three, b"")])),
            (
                json!({"a": "b", "tier": 3}),
                encode_pairs(&[(b"tier", &three), (b"a", b"b")]),
            ),
        ];
        for (json, encoded) in cases {
            assert_eq!(
                decode_value(encoded).into_texts(),
                Value::from_json(&json).unwrap().into_texts(),
                "{json}"
            );
        }
    }

    #[test]
    fn a_map_names_a_client_by_its_sorted_pairs_as_it_did_in_the_first_release() {
        let texts = decode_value(encode_pairs(&[(b"b", b"2"), (b"a", b"1")])).into_texts();
        assert_eq!(texts[..], [encode_pairs(&[(b"a", b"1"), (b"b", b"2")])]);
    }
}
