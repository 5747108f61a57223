//! The field `cost`, which is a number of units or a price in tokens.

use dripgate_core::algorithm::MAX_UNITS;
use dripgate_core::policy::Weights;
use serde_json::{Map, Value};

use crate::error::suggest;
use crate::scalar::{Parse, Sourced, Whole};

pub const WEIGHT_NAMES: [&str; 3] = ["input_tokens", "cached_input_tokens", "output_tokens"];
pub const MAX_WEIGHT: f64 = 1e6;

pub enum Cost {
    Units(Sourced<Whole<1, MAX_UNITS>>),
    Tokens(Weights),
}

impl Parse for Cost {
    fn parse(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) if text.trim().eq_ignore_ascii_case("tokens") => {
                Ok(Self::Tokens(Weights::TOKENS))
            }
            Value::Object(fields)
                if fields.keys().any(|key| key.to_lowercase().contains("put")) =>
            {
                weights(fields).map(Self::Tokens)
            }
            Value::String(text) if text.to_lowercase().contains("token") => {
                Err("write tokens, or weights such as {input_tokens: 1, output_tokens: 4}".into())
            }
            _ => Sourced::parse(value).map(Self::Units),
        }
    }
}

fn weights(fields: &Map<String, Value>) -> Result<Weights, String> {
    let mut given = [None; 3];
    for (key, value) in fields {
        let Some(index) = WEIGHT_NAMES.iter().position(|name| name == key) else {
            return Err(format!(
                "has a field that is no weight; {}",
                suggest(key, &WEIGHT_NAMES)
            ));
        };
        let weight = String::parse(value)
            .ok()
            .and_then(|text| text.trim().parse::<f64>().ok());
        let parts = weight
            .filter(|weight| (0.0..=MAX_WEIGHT).contains(weight))
            .map(|weight| weight * Weights::ONE as f64);
        given[index] = match parts {
            Some(parts) if parts == 0.0 || parts.round() >= 1.0 => Some(parts.round() as u64),
            _ => {
                return Err(format!(
                    "write {key} as 0, or as a number from 0.000000001 to 1000000"
                ));
            }
        };
    }
    let [input, cached_input, output] = given;
    Ok(Weights {
        input: input.unwrap_or(0),
        cached_input: cached_input.or(input).unwrap_or(0),
        output: output.unwrap_or(0),
    })
}
