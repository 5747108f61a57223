//! Checks the top level of a document, and compiles it.

use dripgate_core::policy::{Limit, Policy, StoreSettings};
use dripgate_core::request::{Attribute, Attributes, Index, MissingKey};
use dripgate_core::time::Duration;
use foldhash::HashSet;
use siphasher::sip128::SipHasher24;

use crate::client_ip;
use crate::document::{self, Document};
use crate::error::{ConfigError, Field};
use crate::limit::{self, Inherited};
use crate::matches::MatchCompiler;
use crate::operator;
use crate::scalar::{Scalar, given};
use crate::secret::Environment;
use crate::text::{plain_text, safe_name};

const MAX_LIMITS: usize = 5_000;
const MAX_JWT_PAYLOADS: usize = 16;
const DEFAULT_MAX_KEYS: u64 = 1_000_000;
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

pub fn compile(document: &Document, environment: Environment) -> Result<Policy, ConfigError> {
    let root = Field::ROOT;
    let mut matches = MatchCompiler::new(Attributes {
        list: Vec::new(),
        client_ip: document
            .client_ip
            .as_ref()
            .map(client_ip::compile)
            .transpose()?,
        jwt_payloads: jwt_payloads(document)?,
    });
    let store = document.store.as_ref().map(compile_store).transpose()?;
    let namespace = namespace(document)?;
    root.refuse_if(
        store.is_none() && document.on_store_failure.is_some(),
        "on_store_failure",
        limit::NO_STORE,
    )?;
    let mut limits = compile_limits(document, &mut matches)?;
    let exempt = matches.optional(&document.exempt, &root.key("exempt"))?;
    let is_in_body = |id: usize| matches.attributes.list[id].is_in_body();
    if exempt
        .as_ref()
        .is_some_and(|exempt| exempt.attributes().any(is_in_body))
    {
        for limit in &mut limits {
            limit.waits_for_body = true;
        }
    }
    let clauses = limits
        .iter()
        .map(|limit| limit.matcher.as_ref().map(|matcher| &matcher.clauses[..]));
    let secret = document
        .store
        .as_ref()
        .and_then(|store| given(&store.secret));
    let secret = secret
        .map(|secret| secret.resolve(environment, &root.key("store").key("secret")))
        .transpose()?;
    if secret.is_none() {
        refuse_guessable_digests(&limits, &matches.attributes)?;
    }
    let operator = operator::operator(document, environment)?;
    Ok(Policy {
        index: Index::new(clauses),
        limits,
        exempt,
        attributes: matches.attributes,
        namespace,
        quota_path: operator::quota_path(document, operator.as_ref())?,
        operator,
        max_keys: given(&document.max_keys).map_or(DEFAULT_MAX_KEYS, |max_keys| max_keys.0),
        store,
        digest_key: SipHasher24::new()
            .hash(secret.unwrap_or_default().as_bytes())
            .as_bytes(),
    })
}

/// A field of a body is often a user's name, and whoever can read Redis could try names against its digest.
fn refuse_guessable_digests(limits: &[Limit], attributes: &Attributes) -> Result<(), ConfigError> {
    let is_in_body = |part: &usize| matches!(attributes.list[*part].as_sent(), Attribute::Body(_));
    let Some(limit) = limits
        .iter()
        .find(|limit| limit.is_fleet() && limit.key.iter().any(is_in_body))
    else {
        return Ok(());
    };
    Err(Field::ROOT.key("store").key("secret").error(format!(
        "is required, because the fleet limit {} has a field of the body in its key; write \
         {{env: DRIPGATE_SECRET}}, and make its value with `openssl rand -hex 32`",
        limit.name
    )))
}

fn namespace(document: &Document) -> Result<Option<String>, ConfigError> {
    let field = Field::ROOT.key("namespace");
    match &document.namespace {
        Some(Scalar(text)) => safe_name(text, ".", &field).map(Some),
        None if document.store.is_some() => {
            Err(field.error("is required with a store; name the fleet that shares these counters"))
        }
        None => Ok(None),
    }
}

fn compile_limits(
    document: &Document,
    matches: &mut MatchCompiler,
) -> Result<Vec<Limit>, ConfigError> {
    let inherited = Inherited::new(document)?;
    let field = Field::ROOT.key("limits");
    let Some(written) = &document.limits else {
        return Err(field.error("is required; list at least one limit, with a name and a rate"));
    };
    let mut limits = Vec::new();
    let mut names = HashSet::default();
    for (field, limit) in written.entries(&field, MAX_LIMITS)? {
        let limit = limit::compile(limit, &field, &inherited, matches)?;
        let is_new = names.insert(limit.name.clone());
        field.refuse_if(
            !is_new,
            "name",
            "another limit has this name; give each its own",
        )?;
        limits.push(limit);
    }
    Ok(limits)
}

/// These only warn, so that a push which removes the last limit that needs one is not refused.
pub fn unused_settings(document: &Document, policy: &Policy) -> Vec<ConfigError> {
    let attributes = &policy.attributes.list;
    let falls_back_to_ip =
        |limit: &Limit| !limit.key.is_empty() && limit.missing_key == MissingKey::Ip;
    let uses_ip = attributes.contains(&Attribute::Ip) || policy.limits.iter().any(falls_back_to_ip);
    let uses_claims = attributes
        .iter()
        .any(|attribute| matches!(attribute, Attribute::Jwt(_)));
    let mut unused = Vec::new();
    if document.client_ip.is_some() && !uses_ip {
        unused.push("client_ip");
    }
    if document.jwt_payload.is_some() && !uses_claims {
        unused.push("jwt_payload");
    }
    if document.store.is_some() && !policy.has_fleet_limits() {
        unused.push("store");
    }
    unused
        .into_iter()
        .map(|key| {
            Field::ROOT
                .key(key)
                .error("no limit uses it; it can be removed")
        })
        .collect()
}

fn jwt_payloads(document: &Document) -> Result<Vec<String>, ConfigError> {
    let Some(names) = &document.jwt_payload else {
        return Ok(vec!["payload".into()]);
    };
    let field = Field::ROOT.key("jwt_payload");
    names
        .entries(&field, MAX_JWT_PAYLOADS)?
        .map(|(field, Scalar(name))| plain_text(name, &field))
        .collect()
}

fn compile_store(store: &document::Store) -> Result<StoreSettings, ConfigError> {
    let field = Field::ROOT.key("store");
    let Some(Scalar(cluster)) = &store.cluster else {
        let problem = "is required; name the Envoy cluster that leads to the Redis adapter";
        return Err(field.key("cluster").error(problem));
    };
    field.refuse_if(
        cluster.contains("://"),
        "cluster",
        "takes the name of an Envoy cluster, not a URL",
    )?;
    let timeout = given(&store.timeout).unwrap_or(DEFAULT_TIMEOUT);
    field.refuse_if(
        timeout > MAX_TIMEOUT,
        "timeout",
        "write a duration from 1ms to 10s",
    )?;
    Ok(StoreSettings {
        cluster: plain_text(cluster, &field.key("cluster"))?,
        timeout,
        secret_variable: given(&store.secret).and_then(|secret| secret.variable()),
    })
}
