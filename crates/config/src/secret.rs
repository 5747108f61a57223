//! Secrets, which a config may hold or leave to the environment.

use serde_json::Value;

use crate::error::{ConfigError, Field};
use crate::scalar::Parse;

/// This returns the value of an environment variable, if it is set.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// This is written as text, or as `{env: NAME}`.
#[derive(Clone)]
pub enum Secret {
    Text(String),
    Variable(String),
}

impl Parse for Secret {
    fn parse(value: &Value) -> Result<Self, String> {
        let Some(fields) = value.as_object() else {
            return String::parse(value).map(Self::Text);
        };
        let is_name = |name: &&str| {
            name.starts_with(|char: char| !char.is_ascii_digit())
                && name
                    .chars()
                    .all(|char| char.is_ascii_alphanumeric() || char == '_')
        };
        match (
            fields.get("env").and_then(Value::as_str).filter(is_name),
            fields.len(),
        ) {
            (Some(name), 1) => Ok(Self::Variable(name.into())),
            _ => Err("write {env: NAME}, with a name of letters, digits and _".into()),
        }
    }
}

impl Secret {
    pub fn variable(&self) -> Option<String> {
        match self {
            Self::Text(_) => None,
            Self::Variable(name) => Some(name.clone()),
        }
    }

    /// A value that came from a file often ends in a line break, which is no part of the secret.
    pub fn resolve(&self, environment: Environment, field: &Field) -> Result<String, ConfigError> {
        match self {
            Self::Text(text) if text.is_empty() => {
                Err(field.error("is empty; write a long random text, or remove it"))
            }
            Self::Text(text) => Ok(text.clone()),
            Self::Variable(name) => match environment(name).as_deref().map(str::trim) {
                None | Some("") => Err(field.error(format!(
                    "the variable {name} is not set; give it to the proxy, and pass it on to the \
                     plugin as `dripgate init` does"
                ))),
                Some(text) => Ok(text.into()),
            },
        }
    }
}
