//! The values that fields take: numbers, durations, rates and attributes.

use std::ops::RangeInclusive;

use dripgate_core::algorithm::MAX_UNITS;
use dripgate_core::policy::{Count, Rate, parse_duration, parse_whole_number};
use dripgate_core::request::Attribute;
use dripgate_core::time::Duration;
use serde::Deserialize;
use serde_json::Value;

use crate::choice::Choice;
use crate::error::suggest;

/// Reads a field's value, or says what to write instead.
pub trait Parse: Sized {
    fn parse(value: &Value) -> Result<Self, String>;
}

/// This lets serde read anything that can [`Parse`].
#[derive(Deserialize)]
#[serde(try_from = "Value", bound = "T: Parse")]
pub struct Scalar<T>(pub T);

impl<T: Parse> TryFrom<Value> for Scalar<T> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        T::parse(&value).map(Self)
    }
}

/// Returns the field's value, if it is given.
pub fn given<T: Clone>(field: &Option<Scalar<T>>) -> Option<T> {
    field.as_ref().map(|Scalar(value)| value.clone())
}

/// YAML turns `name: 404` into a number, which is meant as text here.
impl Parse for String {
    fn parse(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err("write one piece of text here, in quotes if it has { or [".into()),
        }
    }
}

/// A list or a map counts as empty text, so that the caller's own complaint is made of it.
fn text_of(value: &Value) -> String {
    String::parse(value).unwrap_or_default()
}

impl Parse for Attribute {
    fn parse(value: &Value) -> Result<Self, String> {
        String::parse(value)?.parse()
    }
}

impl Parse for Duration {
    fn parse(value: &Value) -> Result<Self, String> {
        Ok(parse_duration(&String::parse(value)?)?)
    }
}

impl Parse for Rate {
    fn parse(value: &Value) -> Result<Self, String> {
        text_of(value).parse()
    }
}

impl<T: Choice> Parse for T {
    fn parse(value: &Value) -> Result<Self, String> {
        let text = text_of(value).trim().to_ascii_lowercase();
        match T::WORDS.iter().find(|(word, _)| *word == text) {
            Some((_, choice)) => Ok(*choice),
            None => Err(suggest(&text, &T::words())),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Whole<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> Parse for Whole<MIN, MAX> {
    fn parse(value: &Value) -> Result<Self, String> {
        match parse_whole_number(&text_of(value)) {
            Some(number) if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(format!("write a whole number from {MIN} to {MAX}")),
        }
    }
}

impl Parse for Count {
    fn parse(value: &Value) -> Result<Self, String> {
        if text_of(value).trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        Whole::<0, MAX_UNITS>::parse(value).map(|Whole(count)| Self::Limited(count))
    }
}

/// This is written as a value, or as `{from: ATTRIBUTE, default: VALUE}`.
pub struct Sourced<T> {
    pub from: Option<Attribute>,
    pub default: T,
}

impl<T: Parse> Parse for Sourced<T> {
    fn parse(value: &Value) -> Result<Self, String> {
        let Some(fields) = value.as_object() else {
            return Ok(Self {
                from: None,
                default: T::parse(value)?,
            });
        };
        let (Some(from), Some(default), 2) =
            (fields.get("from"), fields.get("default"), fields.len())
        else {
            return Err(
                "write {from: ATTRIBUTE, default: VALUE}, with both and nothing else".into(),
            );
        };
        Ok(Self {
            from: Some(Attribute::parse(from)?),
            default: T::parse(default)?,
        })
    }
}

/// This is written as an attribute, or as `{from: ATTRIBUTE, ignore_case: true}`.
pub struct KeyPart(pub Attribute);

impl Parse for KeyPart {
    fn parse(value: &Value) -> Result<Self, String> {
        let Some(fields) = value.as_object() else {
            return Attribute::parse(value).map(Self);
        };
        let ignore_case = fields
            .get("ignore_case")
            .map(|flag| text_of(flag).to_ascii_lowercase());
        let from = fields.get("from").map(Attribute::parse).transpose()?;
        match (from, ignore_case.as_deref(), fields.len()) {
            (Some(Attribute::Ip), Some("true"), 2) => {
                Err("an address has no letter case; write ip alone".into())
            }
            (Some(from), Some("true"), 2) => Ok(Self(Attribute::AnyCase(Box::new(from)))),
            (Some(from), Some("false"), 2) | (Some(from), None, 1) => Ok(Self(from)),
            _ => Err("write an attribute, or {from: ATTRIBUTE, ignore_case: true}".into()),
        }
    }
}

/// This is written as a status such as `401`, or as a class such as `5xx`.
pub struct Statuses(pub RangeInclusive<u16>);

impl Parse for Statuses {
    fn parse(value: &Value) -> Result<Self, String> {
        let text = text_of(value).to_ascii_lowercase();
        let class = text.strip_suffix("xx").and_then(parse_whole_number);
        match (class, parse_whole_number(&text)) {
            (Some(class @ 1..=5), _) => Ok(Self(class as u16 * 100..=class as u16 * 100 + 99)),
            (_, Some(status @ 100..=599)) => Ok(Self(status as u16..=status as u16)),
            _ => Err("write a status such as 401, or a class such as 5xx".into()),
        }
    }
}
