//! A YAML or JSON file: its documents, and the line on which each field stands.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use dripgate::config::{Field, MAX_BYTES, Segment, Unique};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

/// A config of the greatest size, and the indentation and the Envoy config around it.
const MAX_FILE_BYTES: usize = 2 * MAX_BYTES;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 4_000_000;

/// A file, or for `-` standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(File::open(path).with_context(|| path.display().to_string())?))
}

pub struct YamlFile {
    pub name: String,
    text: String,
    pub documents: Vec<Value>,
}

impl YamlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(|| name.clone())?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "{name}: the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let text = String::from_utf8(bytes).with_context(|| format!("{name}: save the file as UTF-8"))?;
        let documents = parse::<Unique>(&text).map_err(|error| {
            let line = error.location().map_or(String::new(), |location| format!(":{}", location.line()));
            anyhow!("{name}{line}: {}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        Ok(Self { name, text, documents: documents.into_iter().map(|Unique(document)| document).collect() })
    }

    /// The line of this field, or of the nearest one around it that is there.
    pub fn line(&self, document: usize, field: &Field) -> u64 {
        let documents = parse::<Spanned<Lines>>(&self.text).unwrap_or_default();
        let Some(root) = documents.get(document) else {
            return 1;
        };
        let (mut line, mut lines) = (root.referenced.line(), &root.value);
        for wanted in &field.0 {
            let is_wanted = |segment: &Segment| match (segment, wanted) {
                (Segment::Key(key), Segment::Key(wanted)) => key.eq_ignore_ascii_case(wanted),
                _ => segment == wanted,
            };
            match lines.0.iter().rfind(|(segment, ..)| is_wanted(segment)) {
                Some((_, its_line, within)) => (line, lines) = (*its_line, within),
                None => break,
            }
        }
        line
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES, max_events: 2 * MAX_NODES, enforce_alias_anchor_ratio: false };
    serde_saphyr::from_str_multiple_with_options(text, serde_saphyr::options! { budget: budget, with_snippet: false })
}

/// A node's children, each with its line.
#[derive(Default)]
struct Lines(Vec<(Segment, u64, Lines)>);

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! childless {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    childless!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((Segment::Index(self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, within)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((Segment::Key(key.value), key.referenced.line(), within));
        }
        Ok(self)
    }
}
