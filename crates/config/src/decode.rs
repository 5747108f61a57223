//! From the bytes that Envoy hands over to a JSON value.

use std::fmt;

use prost::Message;
use prost_types::value::Kind;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{ConfigError, Field, excerpt};

pub const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 12;
const TWICE: &str = "is given twice; keep one";

/// Takes JSON, or a binary `google.protobuf.Struct`.
pub fn decode(bytes: &[u8]) -> Result<Value, ConfigError> {
    let root = Field::ROOT;
    if bytes.len() > MAX_BYTES {
        return Err(root.error(format!(
            "the config has {} bytes; the most is {MAX_BYTES}",
            bytes.len()
        )));
    }
    if bytes.trim_ascii().is_empty() {
        return Err(
            root.error("the config is empty; give the plugin a configuration with `limits`")
        );
    }
    // A Struct may begin like JSON, with a newline and a brace, but is never valid JSON as a whole.
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let error = match serde_json::from_slice(json) {
        Ok(UniqueKeys(value)) => return Ok(value),
        Err(error) => error,
    };
    match prost_types::Struct::decode(bytes) {
        Ok(map) if !map.fields.is_empty() => Ok(from_protobuf(Some(Kind::StructValue(map)))),
        _ => Err(root.error(format!(
            "the config is not valid JSON: {error}; \
             to write YAML, pass it as a google.protobuf.Struct"
        ))),
    }
}

fn from_protobuf(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list
            .values
            .into_iter()
            .map(|member| from_protobuf(member.kind))
            .collect(),
        Some(Kind::StructValue(map)) => Value::Object(
            map.fields
                .into_iter()
                .map(|(key, value)| (key, from_protobuf(value.kind)))
                .collect(),
        ),
    }
}

/// Puts field names in lower case and whole numbers in one form, and refuses nulls and deep nesting.
pub fn tidy(value: Value, field: &Field) -> Result<Value, ConfigError> {
    match value {
        _ if field.0.len() > MAX_DEPTH => {
            Err(field.error(format!("no config nests deeper than {MAX_DEPTH} levels")))
        }
        Value::Null if field.0.is_empty() => {
            Err(field.error("the config is empty; it needs `limits`"))
        }
        Value::Null => Err(field.error("has no value; give it one, or remove it")),
        Value::Number(number) => Ok(match number.as_f64() {
            Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15 => {
                (float as i64).into()
            }
            _ => number.into(),
        }),
        Value::Array(members) => members
            .into_iter()
            .enumerate()
            .map(|(index, member)| tidy(member, &field.index(index)))
            .collect(),
        Value::Object(fields) => {
            let mut tidied = Map::new();
            for (key, value) in fields {
                // A name with a dot is an attribute, whose later parts may depend on their case.
                let key = if key.contains('.') {
                    key
                } else {
                    key.to_ascii_lowercase()
                };
                let field = field.key(&key);
                if tidied.insert(key, tidy(value, &field)?).is_some() {
                    return Err(field.error(TWICE));
                }
            }
            Ok(tidied.into())
        }
        scalar => Ok(scalar),
    }
}

/// This is a JSON value that refuses a repeated key, where [`Value`] would keep the last in silence.
pub struct UniqueKeys(pub Value);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueVisitor).map(Self)
    }
}

struct UniqueVisitor;

impl<'de> Visitor<'de> for UniqueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut values = Vec::new();
        while let Some(UniqueKeys(value)) = members.next_element()? {
            values.push(value);
        }
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, UniqueKeys(value))) = entries.next_entry::<String, _>()? {
            if fields.contains_key(&key) {
                return Err(A::Error::custom(format!("{} {TWICE}", excerpt(&key))));
            }
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}
