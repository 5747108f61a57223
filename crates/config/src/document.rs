//! The config as users write it. The comments here are what editors show from the JSON Schema.

use std::collections::BTreeMap;

use dripgate_core::algorithm::{Algorithm, MAX_UNITS};
use dripgate_core::policy::{Count, MAX_KEYS, OnStoreFailure, QuotaStyle, Rate};
use dripgate_core::request::{Attribute, MissingKey};
use dripgate_core::time::Duration;
use serde::Deserialize;
use serde_json::Value;

use crate::choice::{Mode, ScopeChoice};
use crate::cost::Cost;
use crate::error::{ConfigError, Field, Segment, excerpt, suggest};
use crate::list::List;
use crate::scalar::{KeyPart, Scalar, Sourced, Statuses, Whole};
use crate::secret::Secret;

pub type Optional<T> = Option<Scalar<T>>;
pub type Units = Sourced<Whole<1, MAX_UNITS>>;
pub type Queue = Whole<0, 100_000>;
pub type QuotaHeaders = List<Scalar<Option<QuotaStyle>>>;
/// A match has attributes, each with the values that fit it.
pub type Match = BTreeMap<String, Value>;

/// A Dripgate config.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map with `limits`")]
pub struct Document {
    /// Every limit that matches a request applies to it, in any order.
    pub limits: Option<List<Limit>>,
    /// Requests that are neither counted nor limited.
    pub exempt: Option<List<Match>>,
    /// How to find the client's address. Required where `ip` is named.
    pub client_ip: Option<ClientIp>,
    /// Live counters that the proxy keeps without forgetting one. Default: 1000000.
    pub max_keys: Optional<Whole<1, MAX_KEYS>>,
    /// Configs share counters only under the same namespace. Default: the plugin's name.
    pub namespace: Optional<String>,
    /// The `payload_in_metadata` names under which jwt_authn leaves claims. Default: payload.
    pub jwt_payload: Option<List<Scalar<String>>>,
    /// Redis, for limits that hold across a fleet.
    pub store: Option<Store>,
    /// `shadow` counts and reports, but never refuses or delays. Default: enforce.
    pub mode: Optional<Mode>,
    /// What a refusal looks like.
    pub response: Option<Response>,
    /// x-ratelimit, github, openai or anthropic, with or without ietf; or none. Default: x-ratelimit.
    pub quota_headers: Option<QuotaHeaders>,
    /// What fleet limits do while Redis fails. Required with a store.
    pub on_store_failure: Optional<OnStoreFailure>,
    /// Turns on the API for `top`, `bans`, `block` and `grant`.
    pub operator: Option<Operator>,
    /// A GET of this path tells the caller its own quota, and spends nothing.
    pub quota_path: Optional<String>,
    /// Alone in a config, makes the module the network filter in front of Redis.
    pub redis_adapter: Option<RedisAdapter>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map with `name` and `rate`")]
pub struct Limit {
    /// Identifies the counters, metrics and log lines. Letters, digits, - and _.
    pub name: Optional<String>,
    /// COUNT/PERIOD, such as 100/minute or 5/15m; or unlimited.
    pub rate: Optional<Sourced<Rate>>,
    /// The attributes that name a client. Default: one counter for all.
    pub key: Option<List<Scalar<KeyPart>>>,
    /// An attribute that is safe to show an operator beside a client's digest.
    pub label: Optional<Attribute>,
    /// For a key part that is absent or empty. Default: ip if client_ip is set, else shared.
    pub missing_key: Optional<MissingKey>,
    /// The limit applies only where this fits.
    pub r#match: Option<List<Match>>,
    /// The limit does not apply where this fits.
    pub unless: Option<List<Match>>,
    /// Default: token_bucket.
    pub algorithm: Optional<Algorithm>,
    /// A token bucket's capacity. Default: the rate's count.
    pub burst: Optional<Units>,
    /// Requests per key that may wait for their turn, in a bucket.
    pub queue: Optional<Queue>,
    /// Requests in flight per key, for the concurrency algorithm.
    pub max: Optional<Sourced<Count>>,
    /// Units that a request takes; or `tokens`, or a weight for each kind of token. Default: 1.
    pub cost: Optional<Cost>,
    /// Other numbers for some requests. The first that fits wins.
    pub overrides: Option<List<Override>>,
    /// response.header.NAME, response.body.A.B or property.A.B, read when the response ends. `cost` is then the reserve.
    pub final_cost: Optional<String>,
    /// Only responses with these statuses stay counted, such as 401 or 5xx.
    pub count_status: Option<List<Scalar<Statuses>>>,
    /// A key that this limit refuses stays refused for this long.
    pub ban: Optional<Duration>,
    /// Default: fleet with a store, else local.
    pub scope: Optional<ScopeChoice>,
    /// Replaces the top-level mode.
    pub mode: Optional<Mode>,
    /// Replaces the fields that it names of the top-level response.
    pub response: Option<Response>,
    /// Replaces the top-level quota_headers.
    pub quota_headers: Option<QuotaHeaders>,
    /// Replaces the top-level on_store_failure.
    pub on_store_failure: Optional<OnStoreFailure>,
}

/// Inherits from its limit what it does not name.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a map with `match` and a number to change"
)]
pub struct Override {
    pub r#match: Option<List<Match>>,
    pub rate: Optional<Sourced<Rate>>,
    pub burst: Optional<Units>,
    pub queue: Optional<Queue>,
    pub max: Optional<Sourced<Count>>,
    pub cost: Optional<Cost>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {trusted_hops: 1}")]
pub struct ClientIp {
    /// How many proxies stand in front of Envoy; 0 if clients connect directly.
    pub trusted_hops: Optional<Whole<0, 32>>,
    /// The CIDRs of the proxies in front of Envoy. The client is the first address before them.
    pub trusted_proxies: Option<List<Scalar<String>>>,
    /// `envoy` for the address that Envoy found, or header.NAME.
    pub from: Optional<String>,
    /// Addresses with the same prefix count as one client. Default: 32.
    pub ipv4_prefix: Optional<Whole<1, 32>>,
    /// Default: 64.
    pub ipv6_prefix: Optional<Whole<1, 128>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a map such as {cluster: dripgate_store}"
)]
pub struct Store {
    /// The Envoy cluster that leads to the Redis adapter.
    pub cluster: Optional<String>,
    /// How long a request waits for Redis, not counting delays in a busy proxy. Default: 100ms.
    pub timeout: Optional<Duration>,
    /// Keys the digests, so that nobody without it can test a guess at a client's key.
    pub secret: Optional<Secret>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a map such as {token: {env: DRIPGATE_TOKEN}}"
)]
pub struct Operator {
    /// Dripgate answers every request under this path itself. Default: /_dripgate.
    pub path: Optional<String>,
    /// The bearer token for that path, of 32 characters or more.
    pub token: Optional<Secret>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {status: 429}")]
pub struct Response {
    /// Default: 429.
    pub status: Optional<Whole<400, 599>>,
    /// Default: a problem document that names the limit.
    pub body: Optional<String>,
    pub content_type: Optional<String>,
    /// More headers for a refusal.
    pub headers: Option<BTreeMap<String, Scalar<String>>>,
    /// Lengthens Retry-After by a random time up to this.
    pub jitter: Optional<Duration>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "{}")]
pub struct RedisAdapter {}

impl Document {
    pub fn read(value: &Value) -> Result<Self, ConfigError> {
        if !value.is_object() {
            return Err(Field::ROOT.error("the config is not a map; it starts with `limits:`"));
        }
        serde_path_to_error::deserialize(value).map_err(|error| {
            let segments = error.path().iter().filter_map(|segment| match segment {
                serde_path_to_error::Segment::Seq { index } => Some(Segment::Index(*index)),
                serde_path_to_error::Segment::Map { key } => Some(Segment::Key(key.clone())),
                _ => None,
            });
            let field = Field(segments.collect());
            field.error(reword(&error.inner().to_string(), &field))
        })
    }
}

/// Turns serde's two kinds of complaint into fixes. Every other message is already ours.
fn reword(message: &str, field: &Field) -> String {
    let expected = message
        .rsplit_once(", expected ")
        .map(|(_, expected)| expected);
    match (field.0.last(), expected) {
        (Some(Segment::Key(key)), Some(known)) if message.starts_with("unknown field") => {
            // serde puts each name between backticks.
            let known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
            format!("unknown field; {}", suggest(key, &known))
        }
        _ if message.starts_with("unknown field") => "unknown field; remove it".into(),
        (_, Some(expected)) if message.starts_with("invalid ") => {
            format!("write {}", excerpt(expected))
        }
        _ => message.into(),
    }
}
