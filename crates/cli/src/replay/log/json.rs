//! Takes the wanted fields of a line in JSON, and copies nothing else.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::{self, Fields, Place};
use super::values::Values;

/// A field within a group such as `request` ranks after every field that has a wanted name in full.
const GROUPED_RANK: u8 = 100;
const MAX_DEPTH: usize = 8;

pub fn read<'a>(
    line: &'a [u8],
    fields: &Fields,
    values: &mut Values<'a>,
) -> Result<(), &'static str> {
    let mut json = serde_json::Deserializer::from_slice(line);
    let object = Object {
        fields,
        values,
        name: &mut Vec::new(),
        is_in_groups: false,
        depth: 0,
    };
    json.deserialize_map(object)
        .and_then(|()| json.end())
        .map_err(|_| "not valid JSON")
}

struct Object<'f, 'v, 'a> {
    fields: &'f Fields,
    values: &'v mut Values<'a>,
    /// This has the names of the objects around the fields, each with a dot after it.
    name: &'v mut Vec<u8>,
    /// Each of those is only a group, so a field is also known by its own name.
    is_in_groups: bool,
    depth: usize,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Object<'_, '_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        let start = self.name.len();
        while let Some(Key(key)) = entries.next_key()? {
            self.name.truncate(start);
            let in_full = if start == 0 {
                self.fields.find(key.as_bytes())
            } else {
                self.name.extend_from_slice(key.as_bytes());
                self.fields.find(self.name)
            };
            let by_own_name = if self.is_in_groups {
                self.fields.find(key.as_bytes())
            } else {
                None
            };
            let Some(found) = in_full.or(by_own_name) else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            let value: &RawValue = entries.next_value()?;
            if !value.get().starts_with('{') {
                let added_rank = if in_full.is_some() { 0 } else { GROUPED_RANK };
                for place in &found.places {
                    let text = text(value, self.fields.takes_list(place.column));
                    let is_something_else = match place.column {
                        // Loggers also use this name for a level, such as `info`.
                        fields::STATUS => !text.first().is_some_and(u8::is_ascii_digit),
                        // An `ip` inside a group may be anybody's, and must not outrank the peer.
                        fields::CLIENT => in_full.is_none(),
                        _ => false,
                    };
                    if !is_something_else {
                        self.values.offer(
                            Place {
                                rank: place.rank + added_rank,
                                ..*place
                            },
                            text,
                        );
                    }
                }
            } else if self.depth < MAX_DEPTH {
                self.name.truncate(start);
                self.name.extend(key.bytes().chain([b'.']));
                let is_in_groups = if start == 0 { in_full } else { by_own_name }
                    .is_some_and(|name| name.is_group);
                let inner = Object {
                    values: self.values,
                    name: self.name,
                    is_in_groups,
                    depth: self.depth + 1,
                    ..self
                };
                value.deserialize_map(inner).map_err(A::Error::custom)?;
            }
        }
        Ok(())
    }
}

fn text(value: &RawValue, takes_list: bool) -> Cow<'_, [u8]> {
    match value.get().as_bytes() {
        // Caddy and Traefik hide credentials so, and they would all count as one client's.
        b"null" | br#"["REDACTED"]"# | br#""REDACTED""# => Cow::Borrowed(&[]),
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => inner.trim_ascii().into(),
        raw @ [b'"', ..] => serde_json::from_str::<String>(value.get())
            .map_or(raw.into(), |text| text.into_bytes().into()),
        // These are the lines of a header.
        raw @ [b'[', ..] if !takes_list => serde_json::from_str::<Vec<String>>(value.get())
            .map_or(raw.into(), |lines| lines.join(",").into_bytes().into()),
        raw => raw.into(),
    }
}
