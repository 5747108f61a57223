//! The values that fields take: numbers, durations, rates, attributes and choices.

use serde::Deserialize;
use serde_json::Value;

use super::error::suggest;
use super::{OnStoreFailure, UNLIMITED};
use crate::algorithm::{Algorithm, DAY_US, MAX_UNITS, MILLISECOND_US, Period, SECOND_US};
use crate::request::{Attribute, MissingKey};

const MAX_DURATION_US: u64 = 366 * DAY_US;

/// Reads a field's value, or says what to write instead.
pub trait Parse: Sized {
    fn parse(value: &Value) -> Result<Self, String>;
}

/// Lets serde read anything that can [`Parse`].
#[derive(Deserialize)]
#[serde(try_from = "Value", bound = "T: Parse")]
pub struct Scalar<T>(pub T);

impl<T: Parse> TryFrom<Value> for Scalar<T> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        T::parse(&value).map(Self)
    }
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

impl Parse for Attribute {
    fn parse(value: &Value) -> Result<Self, String> {
        String::parse(value)?.parse()
    }
}

#[derive(Clone, Copy)]
pub struct Whole<const MIN: u64, const MAX: u64>(pub u64);

fn whole(text: &str) -> Option<u64> {
    text.trim().parse::<f64>().ok().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u64)
}

impl<const MIN: u64, const MAX: u64> Parse for Whole<MIN, MAX> {
    fn parse(value: &Value) -> Result<Self, String> {
        let number =
            String::parse(value).ok().and_then(|text| whole(&text)).filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("write a whole number from {MIN} to {MAX}"))
    }
}

#[derive(Clone, Copy)]
pub struct Duration {
    pub us: u64,
}

/// `15m`, `2 hours`, or a unit alone for one of it.
fn duration_us(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|char: char| !char.is_ascii_digit() && char != '.').unwrap_or(text.len()));
    let unit_us = match unit.trim().to_ascii_lowercase().as_str() {
        _ if unit.trim() == "M" => return Err("M could be minutes or months; write m, or month".into()),
        "ms" | "millisecond" | "milliseconds" => MILLISECOND_US,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND_US,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND_US,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3_600 * SECOND_US,
        "d" | "day" | "days" => DAY_US,
        "w" | "week" | "weeks" => 7 * DAY_US,
        _ => return Err("write a duration as one number and a unit (ms, s, m, h, d or w), such as 90s or 30d".into()),
    };
    let number = if number.is_empty() { Ok(1.0) } else { number.parse::<f64>() };
    let us = number.map(|number| (number * unit_us as f64).round() as u64).ok();
    us.filter(|us| (1..=MAX_DURATION_US).contains(us) && us.is_multiple_of(MILLISECOND_US))
        .ok_or_else(|| "a duration is whole milliseconds, from 1ms to 366d".into())
}

impl Parse for Duration {
    fn parse(value: &Value) -> Result<Self, String> {
        duration_us(&String::parse(value)?).map(|us| Self { us })
    }
}

#[derive(Clone, Copy)]
pub struct Rate {
    pub count: u64,
    /// `None` for `unlimited`.
    pub period: Option<Period>,
}

impl Parse for Rate {
    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value).unwrap_or_default();
        if is_unlimited(&text) {
            return Ok(Self { count: UNLIMITED, period: None });
        }
        let (count, period) =
            text.split_once('/').ok_or("write a rate as COUNT/PERIOD, such as 100/minute or 5/15m, or unlimited")?;
        let count = whole(count).filter(|count| *count <= MAX_UNITS).ok_or_else(|| {
            format!("a rate's count is a whole number from 0 to {MAX_UNITS}; for less than one, lengthen the period, as in 1/2s")
        })?;
        let period = match period.trim().to_ascii_lowercase().as_str() {
            "month" | "1month" | "1 month" => Period::Month,
            _ => Period::Every { us: duration_us(period)? },
        };
        Ok(Self { count, period: Some(period) })
    }
}

/// Reads `COUNT/PERIOD` or `unlimited`, which has no period, just as a config's `rate` is read.
pub fn parse_rate(text: &str) -> Option<(u64, Option<Period>)> {
    Rate::parse(&text.into()).ok().map(|rate| (rate.count, rate.period))
}

fn is_unlimited(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("unlimited")
}

/// Requests in flight: a number, or `unlimited`.
#[derive(Clone, Copy)]
pub struct Max(pub u64);

impl Parse for Max {
    fn parse(value: &Value) -> Result<Self, String> {
        match value.as_str() {
            Some(text) if is_unlimited(text) => Ok(Self(UNLIMITED)),
            _ => Whole::<0, MAX_UNITS>::parse(value).map(|Whole(max)| Self(max)),
        }
    }
}

/// A value, or `{from: ATTRIBUTE, default: VALUE}`.
pub struct Sourced<T> {
    pub from: Option<Attribute>,
    pub default: T,
}

impl<T: Parse> Parse for Sourced<T> {
    fn parse(value: &Value) -> Result<Self, String> {
        match value.as_object().map(|fields| (fields.get("from"), fields.get("default"), fields.len())) {
            None => Ok(Self { from: None, default: T::parse(value)? }),
            Some((Some(from), Some(default), 2)) => {
                Ok(Self { from: Some(Attribute::parse(from)?), default: T::parse(default)? })
            }
            Some(_) => Err("write {from: ATTRIBUTE, default: VALUE}, with both and nothing else".into()),
        }
    }
}

/// An attribute, or `{from: ATTRIBUTE, ignore_case: true}`.
pub struct KeyPart(pub Attribute);

impl Parse for KeyPart {
    fn parse(value: &Value) -> Result<Self, String> {
        let Some(fields) = value.as_object() else {
            return Attribute::parse(value).map(Self);
        };
        let ignore_case =
            fields.get("ignore_case").map(|flag| String::parse(flag).unwrap_or_default().to_ascii_lowercase());
        let from = fields.get("from").map(Attribute::parse).transpose()?;
        match (from, ignore_case.as_deref(), fields.len()) {
            (Some(Attribute::Ip), Some("true"), 2) => Err("an address has no letter case; write ip alone".into()),
            (Some(from), Some("true"), 2) => Ok(Self(Attribute::AnyCase(Box::new(from)))),
            (Some(from), Some("false"), 2) | (Some(from), None, 1) => Ok(Self(from)),
            _ => Err("write an attribute, or {from: ATTRIBUTE, ignore_case: true}".into()),
        }
    }
}

/// One of a few words, in any letter case.
pub trait Choice: Copy + PartialEq + 'static {
    const WORDS: &'static [(&'static str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, choice)| *choice == self).map_or("", |(word, _)| word)
    }
}

impl<T: Choice> Parse for T {
    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value).unwrap_or_default().trim().to_ascii_lowercase();
        let found = T::WORDS.iter().find(|(word, _)| *word == text).map(|(_, choice)| *choice);
        found.ok_or_else(|| suggest(&text, &T::WORDS.iter().map(|(word, _)| *word).collect::<Vec<_>>()))
    }
}

/// The words are part of a counter's identity: changing one would lose stored counts.
impl Choice for Algorithm {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("token_bucket", Self::TokenBucket),
        ("leaky_bucket", Self::LeakyBucket),
        ("fixed_window", Self::FixedWindow),
        ("sliding_log", Self::SlidingLog),
        ("sliding_counter", Self::SlidingCounter),
        ("concurrency", Self::Concurrency),
    ];
}

impl Choice for MissingKey {
    const WORDS: &'static [(&'static str, Self)] =
        &[("ip", Self::Ip), ("shared", Self::Shared), ("skip", Self::Skip), ("reject", Self::Reject)];
}

impl Choice for OnStoreFailure {
    const WORDS: &'static [(&'static str, Self)] =
        &[("share", Self::Share), ("local", Self::Local), ("allow", Self::Allow), ("deny", Self::Deny)];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Enforce,
    Shadow,
}

impl Choice for Mode {
    const WORDS: &'static [(&'static str, Self)] = &[("enforce", Self::Enforce), ("shadow", Self::Shadow)];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Local,
    Fleet,
}

impl Choice for Scope {
    const WORDS: &'static [(&'static str, Self)] = &[("local", Self::Local), ("fleet", Self::Fleet)];
}

#[derive(Clone, Copy, PartialEq)]
pub enum QuotaStyle {
    XRatelimit,
    Github,
    Ietf,
    None,
}

impl Choice for QuotaStyle {
    const WORDS: &'static [(&'static str, Self)] =
        &[("x-ratelimit", Self::XRatelimit), ("github", Self::Github), ("ietf", Self::Ietf), ("none", Self::None)];
}

/// `401`, or a class such as `5xx`.
pub struct Statuses(pub std::ops::RangeInclusive<u16>);

impl Parse for Statuses {
    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value).unwrap_or_default().to_ascii_lowercase();
        let range = match text.strip_suffix("xx") {
            Some(class) => whole(class).filter(|class| *class < 6).map(|class| (class * 100, class * 100 + 99)),
            None => whole(&text).map(|status| (status, status)),
        };
        let range = range.filter(|(first, last)| *first >= 100 && *last < 600);
        range
            .map(|(first, last)| Self(first as u16..=last as u16))
            .ok_or_else(|| "write a status such as 401, or a class such as 5xx".into())
    }
}
