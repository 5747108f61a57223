//! A refusal of a config: the field, its value and the mend.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Segment {
    Key(String),
    Index(usize),
}

/// The path to a field, such as `limits[0].rate`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Field(pub Vec<Segment>);

impl Field {
    pub fn key(&self, key: &str) -> Self {
        self.then(Segment::Key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Segment::Index(index))
    }

    fn then(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }

    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { field: self.clone(), value: None, problem: problem.into() }
    }

    /// Refuses the field `key` below this one when `refused` holds.
    pub fn refuse_if(&self, refused: bool, key: &str, problem: &str) -> Result<(), ConfigError> {
        if refused { Err(self.key(key).error(problem)) } else { Ok(()) }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, segment)| match segment {
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Key(key) => write!(f, "{}{}", if at > 0 { "." } else { "" }, excerpt(key)),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ConfigError {
    pub field: Field,
    /// As JSON.
    pub value: Option<String>,
    /// What is wrong, and what to write instead.
    pub problem: String,
}

impl ConfigError {
    pub(super) fn with_value_from(mut self, document: &Value) -> Self {
        let value = self.field.0.iter().try_fold(document, |value, segment| match segment {
            Segment::Key(key) => value.get(key),
            Segment::Index(index) => value.get(index),
        });
        // The error goes to Envoy's log, and the secret may be under a misspelt or misplaced field.
        let is_like =
            |segment: &Segment, word| matches!(segment, Segment::Key(key) if strsim::osa_distance(key, word) <= 2);
        let is_near_secret = self.field.0.iter().any(|segment| is_like(segment, "store") || is_like(segment, "secret"));
        let is_harmless = self.field.0.last().is_some_and(|last| is_like(last, "cluster") || is_like(last, "timeout"));
        let may_hold_secret =
            (is_near_secret && !is_harmless) || value.is_some_and(|value| value.is_object() || value.is_array());
        self.value = value.filter(|_| !may_hold_secret).map(|value| excerpt(&value.to_string()));
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.value, self.field.0.is_empty()) {
            (_, true) => f.write_str(&self.problem),
            (None, _) => write!(f, "{}: {}", self.field, self.problem),
            (Some(value), _) => write!(f, "{} = {value}: {}", self.field, self.problem),
        }
    }
}

impl std::error::Error for ConfigError {}

/// Users' text, short and on one line.
pub(super) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let shown: String =
        text.chars().take(MAX_CHARS).map(|char| if char.is_control() { '\u{fffd}' } else { char }).collect();
    if text.chars().nth(MAX_CHARS).is_some() { shown + "…" } else { shown }
}

/// The mend for a word that is none of `known`.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    let word = excerpt(word);
    let distance = |known: &str| strsim::osa_distance(&word.replace('-', "_"), &known.replace('-', "_"));
    match known.iter().min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= 1 + nearest.len() / 4 => format!("did you mean {nearest}?"),
        _ => format!("write one of {}", known.join(", ")),
    }
}
