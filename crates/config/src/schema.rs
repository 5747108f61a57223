//! The JSON Schema, made from the document's own types.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use dripgate_core::algorithm::MAX_UNITS;
use dripgate_core::policy::{Count, Rate};
use dripgate_core::request::Attribute;
use dripgate_core::time::Duration;

use crate::choice::Choice;
use crate::cost::{Cost, MAX_WEIGHT, WEIGHT_NAMES};
use crate::document::Document;
use crate::list::List;
use crate::scalar::{KeyPart, Scalar, Sourced, Statuses, Whole};
use crate::secret::Secret;

pub fn json_schema() -> serde_json::Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<Document>()
        .to_value();
    schema["title"] = "Dripgate config".into();
    schema
}

/// This says what a scalar looks like in JSON.
pub trait Shape {
    fn shape() -> Schema;
}

impl<T: Shape> JsonSchema for Scalar<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::shape()
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("List of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({
            "anyOf": [{"type": "array", "items": item, "minItems": 1}, item],
        })
    }
}

impl<T: Choice> Shape for T {
    fn shape() -> Schema {
        json_schema!({"enum": T::words()})
    }
}

impl<T: Shape> Shape for Sourced<T> {
    fn shape() -> Schema {
        let properties = serde_json::json!({"from": Attribute::shape(), "default": T::shape()});
        let sourced = json_schema!({
            "type": "object",
            "properties": properties,
            "required": ["from", "default"],
            "additionalProperties": false,
        });
        json_schema!({"anyOf": [T::shape(), sourced]})
    }
}

impl<const MIN: u64, const MAX: u64> Shape for Whole<MIN, MAX> {
    fn shape() -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "minimum": MIN,
            "maximum": MAX,
            "pattern": "^[0-9][0-9.eE+]*$",
        })
    }
}

impl Shape for Cost {
    fn shape() -> Schema {
        let weight =
            serde_json::json!({"type": ["number", "string"], "minimum": 0, "maximum": MAX_WEIGHT});
        let properties: serde_json::Map<_, _> = WEIGHT_NAMES
            .iter()
            .map(|name| (name.to_string(), weight.clone()))
            .collect();
        let weights = json_schema!({"type": "object", "properties": properties, "minProperties": 1, "additionalProperties": false});
        json_schema!({"anyOf": [Sourced::<Whole<1, MAX_UNITS>>::shape(), {"const": "tokens"}, weights]})
    }
}

impl Shape for Secret {
    fn shape() -> Schema {
        let variable = json_schema!({
            "type": "object",
            "properties": {"env": {"type": "string"}},
            "required": ["env"],
            "additionalProperties": false,
        });
        json_schema!({"anyOf": [String::shape(), variable]})
    }
}

impl Shape for Count {
    fn shape() -> Schema {
        json_schema!({
            "anyOf": [Whole::<0, MAX_UNITS>::shape(), {"const": "unlimited"}],
        })
    }
}

impl Shape for String {
    fn shape() -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

impl Shape for Attribute {
    fn shape() -> Schema {
        let examples = [
            "ip",
            "header.x-api-key",
            "query.key",
            "cookie.session",
            "jwt.sub",
            "peer",
            "path",
            "method",
            "host",
            "route",
            "body.username",
            "llm.model",
        ];
        json_schema!({"type": "string", "examples": examples})
    }
}

impl Shape for KeyPart {
    fn shape() -> Schema {
        let properties =
            serde_json::json!({"from": Attribute::shape(), "ignore_case": {"type": "boolean"}});
        let folded = json_schema!({
            "type": "object",
            "properties": properties,
            "required": ["from"],
            "additionalProperties": false,
        });
        json_schema!({"anyOf": [Attribute::shape(), folded]})
    }
}

impl Shape for Duration {
    fn shape() -> Schema {
        json_schema!({
            "type": "string",
            "pattern": "^[0-9.]* *[A-Za-z]+$",
            "examples": ["100ms", "30s", "15m", "1h"],
        })
    }
}

impl Shape for Rate {
    fn shape() -> Schema {
        json_schema!({
            "type": "string",
            "pattern": "^(unlimited|[0-9][0-9.eE+]* */ *[0-9.]* *[A-Za-z]+)$",
            "examples": ["10/s", "100/minute", "unlimited"],
        })
    }
}

impl Shape for Statuses {
    fn shape() -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "minimum": 100,
            "maximum": 599,
            "pattern": "^[1-5]([0-9]{2}|[xX]{2})$",
        })
    }
}
