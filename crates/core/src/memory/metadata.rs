//! A request's metadata, given outright.

use serde_json::Value as Json;

use crate::request::{Metadata, SourceAddress, Value};

/// A field that is left at its default is unknown.
#[derive(Default)]
pub struct FixedMetadata {
    pub source_address: Option<SourceAddress>,
    pub claims: Json,
    pub peer: Json,
    pub route: Json,
    pub properties: Json,
    pub was_cut_short: bool,
}

fn find(mut json: &Json, path: &[String]) -> Option<Value> {
    for name in path {
        json = json.get(name)?;
    }
    Value::from_json(json)
}

impl Metadata for FixedMetadata {
    fn source_address(&self) -> Option<SourceAddress> {
        self.source_address
    }

    fn claim(&self, path: &[String]) -> Option<Value> {
        find(&self.claims, path)
    }

    fn peer(&self) -> Option<Value> {
        Value::from_json(&self.peer)
    }

    fn route(&self) -> Option<Value> {
        Value::from_json(&self.route)
    }

    fn property(&self, path: &[String]) -> Option<Value> {
        find(&self.properties, path)
    }

    fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }
}
