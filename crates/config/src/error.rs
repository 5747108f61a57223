//! A refusal of a config: the field, its value and the fix.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Segment {
    Key(String),
    Index(usize),
}

/// This is the path to a field, such as `limits[0].rate`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Field(pub Vec<Segment>);

impl Field {
    /// This is the whole document.
    pub const ROOT: Self = Self(Vec::new());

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
        ConfigError {
            field: self.clone(),
            value: None,
            problem: problem.into(),
        }
    }

    /// Refuses the field `key` below this one if it is wrong.
    pub(crate) fn refuse_if(
        &self,
        is_wrong: bool,
        key: &str,
        problem: &str,
    ) -> Result<(), ConfigError> {
        if is_wrong {
            Err(self.key(key).error(problem))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(key) if position == 0 => f.write_str(&excerpt(key))?,
                Segment::Key(key) => write!(f, ".{}", excerpt(key))?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ConfigError {
    pub field: Field,
    /// The value is shown as JSON.
    pub value: Option<String>,
    /// This says what is wrong, and what to write instead.
    pub problem: String,
}

impl ConfigError {
    /// Adds the field's value, unless that may be or hold a secret, because the error goes to Envoy's log.
    pub(crate) fn with_value_from(mut self, document: &Value) -> Self {
        let value = self
            .field
            .0
            .iter()
            .try_fold(document, |value, segment| match segment {
                Segment::Key(key) => value.get(key),
                Segment::Index(index) => value.get(index),
            });
        if let Some(value) = value
            && !value.is_object()
            && !value.is_array()
            && !may_be_secret(&self.field)
        {
            self.value = Some(excerpt(&value.to_string()));
        }
        self
    }
}

/// The secret may be under a misspelt or misplaced field.
fn may_be_secret(Field(segments): &Field) -> bool {
    let is_key = |segment: &Segment, word| matches!(segment, Segment::Key(key) if key == word);
    if segments
        .iter()
        .any(|segment| is_key(segment, "operator") || is_key(segment, "token"))
    {
        return true;
    }
    let is_like = |segment: &Segment, word| matches!(segment, Segment::Key(key) if strsim::osa_distance(key, word) <= 2);
    let is_near_secret = segments
        .iter()
        .any(|segment| is_like(segment, "store") || is_like(segment, "secret"));
    let is_harmless = segments
        .last()
        .is_some_and(|last| is_like(last, "cluster") || is_like(last, "timeout"));
    is_near_secret && !is_harmless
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

/// Makes users' text short, and puts it on one line.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let shown: String = text
        .chars()
        .take(MAX_CHARS)
        .map(|char| if char.is_control() { '\u{fffd}' } else { char })
        .collect();
    if text.chars().nth(MAX_CHARS).is_some() {
        shown + "…"
    } else {
        shown
    }
}

/// Returns the fix for a word that is none of `known`.
pub fn suggest(word: &str, known: &[&str]) -> String {
    let word = excerpt(word);
    let distance =
        |known: &str| strsim::osa_distance(&word.replace('-', "_"), &known.replace('-', "_"));
    match known.iter().min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= 1 + nearest.len() / 4 => {
            format!("did you mean {nearest}?")
        }
        _ => format!("write one of {}", known.join(", ")),
    }
}
