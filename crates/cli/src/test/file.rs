//! The file that `dripgate test` reads.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Tests of a Dripgate config.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// Each test starts with nothing spent, at midnight UTC on 1 January 2027.
    pub tests: Vec<Test>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Time that passes first, such as 30s.
    pub wait: Option<String>,
    /// A URL or a path, with or without a method before it. Default: GET /.
    pub request: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Value>,
    /// The client's address.
    pub ip: Option<IpAddr>,
    /// What Envoy knows, such as jwt.sub.
    #[serde(default)]
    pub attributes: BTreeMap<String, Value>,
    /// Text, or a map that is sent as JSON.
    pub body: Option<Value>,
    /// How often the request is sent, all at the same moment. Default: 1.
    pub times: Option<u32>,
    /// The request stays in flight until the test ends.
    #[serde(default)]
    pub hold: bool,
    /// What the upstream answers. Default: 200, with nothing.
    #[serde(default)]
    pub upstream: Upstream,
    /// The status that the client must get each time.
    pub expect: u16,
    /// The limit that must refuse it.
    pub refused_by: Option<String>,
    /// Headers that the last response must have.
    #[serde(default)]
    pub expect_headers: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, Value>,
    /// Text, or a map that is sent as JSON.
    pub body: Option<Value>,
}

/// Text stands as it is, and anything else as JSON.
pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}
