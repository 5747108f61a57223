//! Checks the top level of a document, and compiles it.

use foldhash::HashSet;
use ipnet::IpNet;
use siphasher::sip128::SipHasher24;

use super::document::{self, Document, List};
use super::limit::{self, Inherited};
use super::scalar::Scalar;
use super::{Config, ConfigError, Field, MAX_LIMITS, Policy, Store, matches};
use crate::algorithm::{MILLISECOND_US, SECOND_US};
use crate::request::{self, Attribute, Attributes, ClientIp, Index, IpSource, MissingKey};

const DEFAULT_MAX_KEYS: u64 = 1_000_000;
const DEFAULT_TIMEOUT_US: u64 = 100 * MILLISECOND_US;
const MAX_TIMEOUT_US: u64 = 10 * SECOND_US;
const MAX_TRUSTED_PROXIES: usize = 1_000;
const MAX_JWT_PAYLOADS: usize = 16;

pub fn compile(document: Document) -> Result<Config, ConfigError> {
    let root = Field::default();
    if document.redis_adapter.is_some() {
        return adapter(&document, &root);
    }
    let mut attributes = Attributes {
        list: Vec::new(),
        regexes: 0,
        client_ip: document
            .client_ip
            .as_ref()
            .map(|client_ip| compile_client_ip(client_ip, &root.key("client_ip")))
            .transpose()?,
        jwt_payloads: jwt_payloads(document.jwt_payload.as_ref(), &root.key("jwt_payload"))?,
    };
    let store = document.store.as_ref().map(|store| compile_store(store, &root.key("store"))).transpose()?;
    let namespace =
        document.namespace.as_ref().map(|Scalar(text)| limit::word(text, ".", &root.key("namespace"))).transpose()?;
    root.refuse_if(
        store.is_some() && namespace.is_none(),
        "namespace",
        "is required with a store; name the fleet that shares these counters",
    )?;
    root.refuse_if(store.is_none() && document.on_store_failure.is_some(), "on_store_failure", limit::NO_STORE)?;

    let inherited = Inherited::new(&document, &root)?;
    let field = root.key("limits");
    let written = document
        .limits
        .as_ref()
        .ok_or_else(|| field.error("is required; list at least one limit, with a name and a rate"))?;
    let (mut limits, mut names) = (Vec::new(), HashSet::default());
    for (field, limit) in written.entries(&field, MAX_LIMITS)? {
        let limit = limit::compile(limit, &field, &inherited, &mut attributes)?;
        field.refuse_if(!names.insert(limit.name.clone()), "name", "another limit has this name; give each its own")?;
        limits.push(limit);
    }

    let secret = document.store.as_ref().and_then(|store| store.secret.as_ref()).map_or("", |Scalar(secret)| secret);
    let mut policy = Policy {
        index: Index::new(limits.iter().map(|limit| limit.matcher.as_ref().map(|matcher| &matcher.clauses[..]))),
        limits,
        exempt: matches::optional(document.exempt.as_ref(), &root.key("exempt"), &mut attributes)?,
        attributes,
        namespace,
        max_keys: document.max_keys.as_ref().map_or(DEFAULT_MAX_KEYS, |Scalar(max_keys)| max_keys.0),
        store,
        digest_key: SipHasher24::new().hash(secret.as_bytes()).as_bytes(),
        warnings: Vec::new(),
    };
    policy.warnings = unused_settings(&document, &policy, &root);
    Ok(Config::Filter(Box::new(policy)))
}

fn adapter(document: &Document, root: &Field) -> Result<Config, ConfigError> {
    let Document {
        limits,
        exempt,
        client_ip,
        max_keys,
        namespace,
        jwt_payload,
        store,
        mode,
        response,
        quota_headers,
        on_store_failure,
        redis_adapter: _,
    } = document;
    let filter_fields = [
        limits.is_some(),
        exempt.is_some(),
        client_ip.is_some(),
        max_keys.is_some(),
        namespace.is_some(),
        jwt_payload.is_some(),
        store.is_some(),
        mode.is_some(),
        response.is_some(),
        quota_headers.is_some(),
        on_store_failure.is_some(),
    ];
    root.refuse_if(
        filter_fields.contains(&true),
        "redis_adapter",
        "stands alone in the network filter's config; move the other fields to the HTTP filter's",
    )?;
    Ok(Config::RedisAdapter)
}

/// These only warn, so that a push which removes the last limit that needs one is not refused.
fn unused_settings(document: &Document, policy: &Policy, root: &Field) -> Vec<ConfigError> {
    let names = |wanted: fn(&Attribute) -> bool| policy.attributes.list.iter().any(wanted);
    let falls_back_to_ip =
        policy.limits.iter().any(|limit| !limit.key.is_empty() && limit.missing_key == MissingKey::Ip);
    let settings = [
        ("client_ip", document.client_ip.is_some(), falls_back_to_ip || names(|attribute| *attribute == Attribute::Ip)),
        ("jwt_payload", document.jwt_payload.is_some(), names(|attribute| matches!(attribute, Attribute::Jwt(_)))),
        ("store", document.store.is_some(), policy.limits.iter().any(|limit| limit.is_fleet())),
    ];
    let unused = settings.into_iter().filter(|(_, given, used)| *given && !used);
    unused.map(|(key, ..)| root.key(key).error("no limit uses it; it can be removed")).collect()
}

fn compile_client_ip(client_ip: &document::ClientIp, field: &Field) -> Result<ClientIp, ConfigError> {
    let from = client_ip.from.as_ref().map(|Scalar(from)| match from.parse() {
        _ if from.eq_ignore_ascii_case("envoy") => Ok(IpSource::Envoy),
        Ok(Attribute::Header(name)) => Ok(IpSource::Header(name)),
        _ => Err(field.key("from").error("write envoy, or header.NAME")),
    });
    let proxies = client_ip.trusted_proxies.as_ref().map(|list| trusted_proxies(list, &field.key("trusted_proxies")));
    let source = match (&client_ip.trusted_hops, proxies.transpose()?, from.transpose()?) {
        (Some(Scalar(hops)), None, None) => IpSource::TrustedHops(hops.0 as usize),
        (None, Some(networks), None) => IpSource::trusted_proxies(networks, None),
        (None, Some(networks), Some(IpSource::Header(name))) => IpSource::trusted_proxies(networks, Some(name)),
        (None, None, Some(from)) => from,
        _ => {
            return Err(field.error(
                "give either trusted_hops (0 if clients connect directly) or from, and not both; or trusted_proxies, perhaps with from: header.NAME",
            ));
        }
    };
    Ok(ClientIp {
        source,
        ipv4_prefix: client_ip.ipv4_prefix.as_ref().map_or(32, |Scalar(prefix)| prefix.0 as u8),
        ipv6_prefix: client_ip.ipv6_prefix.as_ref().map_or(64, |Scalar(prefix)| prefix.0 as u8),
    })
}

fn trusted_proxies(list: &List<Scalar<String>>, field: &Field) -> Result<Vec<IpNet>, ConfigError> {
    let mut networks = Vec::new();
    for (field, Scalar(text)) in list.entries(field, MAX_TRUSTED_PROXIES)? {
        let network = request::network(text.trim()).map_err(|problem| field.error(problem))?;
        if network.prefix_len() == 0 {
            return Err(field.error(
                "trusts every client to name its own address; list your proxies' networks, or use trusted_hops",
            ));
        }
        networks.push(network);
    }
    Ok(networks)
}

fn jwt_payloads(names: Option<&List<Scalar<String>>>, field: &Field) -> Result<Vec<String>, ConfigError> {
    let Some(names) = names else {
        return Ok(vec!["payload".into()]);
    };
    names.entries(field, MAX_JWT_PAYLOADS)?.map(|(field, Scalar(name))| plain_text(name, &field)).collect()
}

fn compile_store(store: &document::Store, field: &Field) -> Result<Store, ConfigError> {
    let Scalar(cluster) = store.cluster.as_ref().ok_or_else(|| {
        field.key("cluster").error("is required; name the Envoy cluster that leads to the Redis adapter")
    })?;
    field.refuse_if(cluster.contains("://"), "cluster", "takes the name of an Envoy cluster, not a URL")?;
    let timeout_us = store.timeout.as_ref().map_or(DEFAULT_TIMEOUT_US, |Scalar(timeout)| timeout.us);
    field.refuse_if(timeout_us > MAX_TIMEOUT_US, "timeout", "write a duration from 1ms to 10s")?;
    field.refuse_if(
        store.secret.as_ref().is_some_and(|Scalar(secret)| secret.is_empty()),
        "secret",
        "is empty; write a long random text, or remove it",
    )?;
    Ok(Store { cluster: plain_text(cluster, &field.key("cluster"))?, timeout_us })
}

pub fn plain_text(text: &str, field: &Field) -> Result<String, ConfigError> {
    if text.is_empty() || text.len() > 4_096 || text.contains(char::is_control) {
        return Err(field.error("write 1 to 4096 bytes of text on one line"));
    }
    Ok(text.into())
}
