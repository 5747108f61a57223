//! A YAML or JSON file: its documents, and the line on which each field stands.

use std::cell::OnceCell;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dripgate_config::{Field, MAX_BYTES, Segment, UniqueKeys};
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;
use serde_saphyr::Spanned;

/// This holds a config of the greatest size, with the indentation and the Envoy config around it.
const MAX_FILE_BYTES: usize = 2 * MAX_BYTES;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 4_000_000;

/// Opens a file, or for `-` standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(
        File::open(path).with_context(|| path.display().to_string())?,
    ))
}

/// This says where a text stands in its file.
#[derive(Clone, Copy)]
enum Origin {
    File,
    BlockAfter(u64),
    OneLine(u64),
}

impl Origin {
    /// Returns the file's line for this line of the text.
    fn line(self, line: u64) -> u64 {
        match self {
            Self::File => line,
            Self::BlockAfter(key_line) => key_line + line,
            Self::OneLine(line) => line,
        }
    }
}

pub struct YamlFile {
    pub name: String,
    text: String,
    origin: Origin,
    pub documents: Vec<Value>,
    /// This takes a second reading of the text, which most runs never need.
    places: OnceCell<Vec<Spanned<Places>>>,
    /// For each line, this says whether a `|` block starts after it.
    opens_block: OnceCell<Vec<bool>>,
}

impl YamlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        open(path)?
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| name.clone())?;
        ensure!(
            bytes.len() <= MAX_FILE_BYTES,
            "{name}: the file is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        );
        let text =
            String::from_utf8(bytes).with_context(|| format!("{name}: save the file as UTF-8"))?;
        let text = text
            .strip_prefix('\u{feff}')
            .map(String::from)
            .unwrap_or(text);
        Self::from_text(name, text, Origin::File)
    }

    /// Reads the YAML that a string in this file holds, as a ConfigMap's values do.
    pub fn within(&self, document: usize, field: &Field, text: &str) -> Result<Self> {
        let line = self.line(document, field);
        let opens_block = |line: &str| {
            line.rsplit_once(':')
                .is_some_and(|(_, value)| value.trim_start().starts_with('|'))
        };
        let openers = self
            .opens_block
            .get_or_init(|| self.text.lines().map(opens_block).collect());
        let is_block = openers.get(line as usize - 1) == Some(&true);
        Self::from_text(
            self.name.clone(),
            text.into(),
            if is_block {
                Origin::BlockAfter(line)
            } else {
                Origin::OneLine(line)
            },
        )
    }

    fn from_text(name: String, text: String, origin: Origin) -> Result<Self> {
        if let Some(line) = json_comment(&text) {
            bail!(
                "{name}:{}: JSON has no comments; remove this one, \
                 or start it with # so that it reads as YAML",
                origin.line(line)
            );
        }
        let documents = parse::<UniqueKeys>(&text).map_err(|error| {
            let line = error.location().map_or(String::new(), |location| {
                format!(":{}", origin.line(location.line()))
            });
            anyhow!(
                "{name}{line}: {}",
                error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
            )
        })?;
        let documents = documents
            .into_iter()
            .map(|UniqueKeys(document)| document)
            .collect();
        Ok(Self {
            name,
            text,
            origin,
            places: OnceCell::new(),
            opens_block: OnceCell::new(),
            documents,
        })
    }

    /// Returns this field and each around it that is there, from the document down, with the line of each.
    fn trail<'a>(
        &'a self,
        document: usize,
        field: &'a Field,
    ) -> impl Iterator<Item = (u64, &'a Spanned<Places>)> {
        let root = self
            .places
            .get_or_init(|| parse(&self.text).unwrap_or_default())
            .get(document);
        let mut segments = field.0.iter();
        std::iter::successors(
            root.map(|root| (root.referenced.line(), root)),
            move |(_, node)| {
                let children = &node.value.0;
                let child = match segments.next()? {
                    Segment::Index(index) => children.get(*index),
                    Segment::Key(wanted) => children
                        .iter()
                        .rfind(|(key, ..)| key.eq_ignore_ascii_case(wanted)),
                };
                child.map(|(_, line, child)| (*line, child))
            },
        )
    }

    pub fn line(&self, document: usize, field: &Field) -> u64 {
        self.origin.line(
            self.trail(document, field)
                .last()
                .map_or(1, |(line, _)| line),
        )
    }

    /// Returns a scalar as it stands in the file.
    pub fn written(&self, document: usize, field: &Field) -> Option<&str> {
        let span = self
            .trail(document, field)
            .nth(field.0.len())?
            .1
            .defined
            .span();
        self.text
            .get(span.byte_offset()? as usize..)?
            .get(..span.byte_len()? as usize)
    }
}

/// Returns the line on which a comment spoils what is otherwise JSON. YAML would take it for part of a key or a value.
fn json_comment(text: &str) -> Option<u64> {
    let error = serde_json::from_str::<IgnoredAny>(text).err()?;
    let rest = text
        .lines()
        .nth(error.line().checked_sub(1)?)?
        .get(error.column().checked_sub(1)?..)?;
    (rest.starts_with("//") || rest.starts_with("/* ") || rest == "/*")
        .then_some(error.line() as u64)
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_nodes: MAX_NODES,
        max_events: 2 * MAX_NODES,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_str_multiple_with_options(
        text,
        serde_saphyr::options! { budget: budget, with_snippet: false },
    )
}

/// These are a node's children, each with its key, if it has one, and its line.
#[derive(Default)]
struct Places(Vec<(String, u64, Spanned<Places>)>);

impl<'de> Deserialize<'de> for Places {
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

impl<'de> Visitor<'de> for Places {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    childless!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((String::new(), item.referenced.line(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, within)) = entries.next_entry::<Spanned<String>, Spanned<Self>>()? {
            self.0.push((key.value, key.referenced.line(), within));
        }
        Ok(self)
    }
}
