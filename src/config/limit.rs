//! Checks one limit, and compiles it.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::compile::plain_text;
use super::document::{self, Document, List};
use super::scalar::{Choice, KeyPart, Mode, QuotaStyle, Scalar, Scope};
use super::{
    Amount, ConfigError, Field, FinalCost, Limit, OnStoreFailure, QuotaHeaders, Response, Terms, matches, terms,
};
use crate::algorithm::Algorithm;
use crate::request::{Attribute, AttributeId, Attributes, Index, MissingKey};

const MAX_NAME_BYTES: usize = 64;
const MAX_KEY_PARTS: usize = 8;
const MAX_STATUSES: usize = 100;
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 32;

pub const NO_STORE: &str = "needs a store; add `store` at the top level, or remove this";

/// The top-level settings that a limit may replace.
pub struct Inherited {
    mode: Mode,
    response: Response,
    quota_headers: QuotaHeaders,
    on_store_failure: Option<OnStoreFailure>,
    has_store: bool,
}

impl Inherited {
    pub fn new(document: &Document, root: &Field) -> Result<Self, ConfigError> {
        let x_ratelimit = QuotaHeaders { x_ratelimit: true, ..QuotaHeaders::default() };
        Ok(Self {
            mode: chosen(&document.mode).unwrap_or(Mode::Enforce),
            response: response(document.response.as_ref(), Response::default(), root)?,
            quota_headers: quota_headers(document.quota_headers.as_ref(), x_ratelimit, root)?,
            on_store_failure: chosen(&document.on_store_failure),
            has_store: document.store.is_some(),
        })
    }
}

fn chosen<T: Copy>(field: &Option<Scalar<T>>) -> Option<T> {
    field.as_ref().map(|Scalar(choice)| *choice)
}

pub fn compile(
    limit: &document::Limit,
    field: &Field,
    inherited: &Inherited,
    attributes: &mut Attributes,
) -> Result<Limit, ConfigError> {
    let Scalar(name) = limit
        .name
        .as_ref()
        .ok_or_else(|| field.key("name").error("is required; it identifies the limit's counters and metrics"))?;
    let name = word(name, "", &field.key("name"))?;
    let algorithm = chosen(&limit.algorithm).unwrap_or(Algorithm::TokenBucket);
    let key = key(limit, field, attributes)?;

    let mut compiler = terms::Compiler { algorithm, attributes, window: None };
    let terms = compiler.limit(limit, field)?;
    let (overrides, distinct_terms) = compiler.overrides(limit, terms, field)?;
    let window = compiler.window.map(|period| period.to_string()).unwrap_or_default();
    let key_names: Vec<String> = key.iter().map(|id| attributes.list[*id].to_string()).collect();
    let identity = format!("{name}\n{}\n{window}\n{}", algorithm.word(), key_names.join("\n"));

    if let (Some(fits), Some(unless)) = (&limit.r#match, &limit.unless) {
        field.refuse_if(
            matches::spelling(fits) == matches::spelling(unless),
            "unless",
            "is the same as match, so the limit would never apply; change one",
        )?;
    }
    field.refuse_if(
        limit.ban.is_some() && key.is_empty(),
        "ban",
        "without a key it would ban every client; add a key",
    )?;
    field.refuse_if(
        limit.ban.is_some() && key.iter().all(|part| attributes.list[*part].is_target()),
        "ban",
        "the key says only what is asked for, so one client could have all banned; add a part that names the client, such as ip",
    )?;
    for (key, given) in [("final_cost", limit.final_cost.is_some()), ("count_status", limit.count_status.is_some())] {
        field.refuse_if(
            given && algorithm == Algorithm::Concurrency,
            key,
            "concurrency does not use it: a slot is freed however the request ends; remove it",
        )?;
    }
    let status_field = field.key("count_status");
    let count_status =
        limit.count_status.as_ref().map(|statuses| statuses.entries(&status_field, MAX_STATUSES)).transpose()?;

    let ban_us = limit.ban.as_ref().map_or(0, |Scalar(ban)| ban.us);

    Ok(Limit {
        name,
        identity: SipHasher13::new().hash(identity.as_bytes()),
        numbers: numbers(&terms, &distinct_terms, ban_us, attributes),
        algorithm,
        missing_key: missing_key(limit, field, attributes)?,
        key,
        matcher: matches::optional(limit.r#match.as_ref(), &field.key("match"), attributes)?,
        unless: matches::optional(limit.unless.as_ref(), &field.key("unless"), attributes)?,
        terms,
        override_index: Index::new(overrides.iter().map(|entry| Some(&entry.matcher.clauses[..]))),
        overrides,
        distinct_terms,
        final_cost: limit
            .final_cost
            .as_ref()
            .map(|Scalar(source)| final_cost(source, &field.key("final_cost")))
            .transpose()?,
        count_status: count_status.into_iter().flatten().map(|(_, Scalar(statuses))| statuses.0.clone()).collect(),
        ban_us,
        on_store_failure: on_store_failure(limit, field, inherited)?,
        shadow: chosen(&limit.mode).unwrap_or(inherited.mode) == Mode::Shadow,
        response: response(limit.response.as_ref(), inherited.response.clone(), field)?,
        quota_headers: quota_headers(limit.quota_headers.as_ref(), inherited.quota_headers, field)?,
    })
}

/// Two configs give a limit the same hash if its numbers are the same, however they are written.
fn numbers(terms: &Terms, of_overrides: &[Terms], ban_us: u64, attributes: &Attributes) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(&ban_us.to_le_bytes());
    for Terms { count, period, burst, queue, cost } in of_overrides.iter().chain([terms]) {
        for Amount { from, default } in [*count, burst.unwrap_or(*count), *cost] {
            hasher.write(&default.to_le_bytes());
            if let Some(from) = from {
                hasher.write(attributes.list[from].to_string().as_bytes());
            }
        }
        hasher.write(&period.us().to_le_bytes());
        hasher.write(&queue.to_le_bytes());
    }
    hasher.finish()
}

/// A name that is safe in a metric, a header, a log line and a Redis key.
pub fn word(text: &str, more_marks: &str, field: &Field) -> Result<String, ConfigError> {
    let allowed = |char: char| char.is_ascii_alphanumeric() || "-_".contains(char) || more_marks.contains(char);
    if !(1..=MAX_NAME_BYTES).contains(&text.len()) || !text.chars().all(allowed) {
        return Err(field.error(format!("write 1 to {MAX_NAME_BYTES} letters, digits or marks from -_{more_marks}")));
    }
    Ok(text.into())
}

fn key(limit: &document::Limit, field: &Field, attributes: &mut Attributes) -> Result<Vec<AttributeId>, ConfigError> {
    let (field, mut key) = (field.key("key"), Vec::new());
    for (field, Scalar(KeyPart(attribute))) in
        limit.key.as_ref().map(|parts| parts.entries(&field, MAX_KEY_PARTS)).transpose()?.into_iter().flatten()
    {
        // The CLI finds out from the list what a request must have, so it holds the attribute as sent too.
        matches::attribute_id(attribute.as_sent(), &field, attributes)?;
        let id = matches::attribute_id(attribute, &field, attributes)?;
        if key.contains(&id) {
            return Err(field.error("is in the key twice; keep one"));
        }
        key.push(id);
    }
    Ok(key)
}

fn missing_key(limit: &document::Limit, field: &Field, attributes: &Attributes) -> Result<MissingKey, ConfigError> {
    let (written, has_ip) = (chosen(&limit.missing_key), attributes.client_ip.is_some());
    field.refuse_if(
        written.is_some() && limit.key.is_none(),
        "missing_key",
        "does nothing without a key; add a key, or remove this",
    )?;
    field.refuse_if(written == Some(MissingKey::Ip) && !has_ip, "missing_key", matches::NO_CLIENT_IP)?;
    Ok(written.unwrap_or(if has_ip { MissingKey::Ip } else { MissingKey::Shared }))
}

fn final_cost(source: &str, field: &Field) -> Result<FinalCost, ConfigError> {
    let of_response = source.split_once('.').filter(|(first, _)| first.eq_ignore_ascii_case("response"));
    match (of_response.map(|(_, rest)| rest.parse()), source.parse()) {
        (Some(Ok(Attribute::Header(name))), _) => Ok(FinalCost::Header(name)),
        (_, Ok(Attribute::Property(names))) => Ok(FinalCost::Property(names)),
        _ => Err(field.error("write response.header.NAME (a header or a trailer), or property.A.B")),
    }
}

fn on_store_failure(
    limit: &document::Limit,
    field: &Field,
    inherited: &Inherited,
) -> Result<Option<OnStoreFailure>, ConfigError> {
    let (scope, own) = (chosen(&limit.scope), chosen(&limit.on_store_failure));
    field.refuse_if(scope == Some(Scope::Fleet) && !inherited.has_store, "scope", NO_STORE)?;
    field.refuse_if(own.is_some() && !inherited.has_store, "on_store_failure", NO_STORE)?;
    field.refuse_if(
        own.is_some() && scope == Some(Scope::Local),
        "on_store_failure",
        "a local limit never asks the store; remove it",
    )?;
    if scope == Some(Scope::Local) || !inherited.has_store {
        return Ok(None);
    }
    let required = || {
        Field::default().key("on_store_failure").error("is required with a store; write share, local, allow or deny")
    };
    own.or(inherited.on_store_failure).map(Some).ok_or_else(required)
}

fn quota_headers(
    written: Option<&List<Scalar<QuotaStyle>>>,
    inherited: QuotaHeaders,
    parent: &Field,
) -> Result<QuotaHeaders, ConfigError> {
    let (field, Some(written)) = (parent.key("quota_headers"), written) else {
        return Ok(inherited);
    };
    let styles: Vec<QuotaStyle> = written.entries(&field, 2)?.map(|(_, Scalar(style))| *style).collect();
    let has = |style| styles.contains(&style);
    if styles.len() == 2 && (has(QuotaStyle::None) || !has(QuotaStyle::Ietf) || styles[0] == styles[1]) {
        return Err(field.error("write x-ratelimit or github, with or without ietf; or none"));
    }
    let github = has(QuotaStyle::Github);
    Ok(QuotaHeaders { x_ratelimit: github || has(QuotaStyle::XRatelimit), github, ietf: has(QuotaStyle::Ietf) })
}

fn response(
    written: Option<&document::Response>,
    mut response: Response,
    parent: &Field,
) -> Result<Response, ConfigError> {
    let (field, Some(written)) = (parent.key("response"), written) else {
        return Ok(response);
    };
    response.status = chosen(&written.status).map(|status| status.0 as u16).or(response.status);
    response.jitter_us = chosen(&written.jitter).map_or(response.jitter_us, |jitter| jitter.us);
    if let Some(Scalar(body)) = &written.body {
        field.refuse_if(body.len() > MAX_BODY_BYTES, "body", "has more than 64 KiB; shorten it")?;
        response.body = Some(body.clone());
    }
    if let Some(Scalar(content_type)) = &written.content_type {
        response.content_type = Some(plain_text(content_type, &field.key("content_type"))?);
    }
    for (name, Scalar(value)) in written.headers.iter().flatten() {
        let field = field.key("headers").key(name);
        let name = Attribute::header_name(name).map_err(|problem| field.error(problem))?;
        if let Some(owner) = owner_of(&name) {
            return Err(field.error(format!("{owner} sets this header; remove it")));
        }
        response.headers.retain(|(inherited, _)| *inherited != name);
        response.headers.push((name, plain_text(value, &field)?));
    }
    field.refuse_if(response.headers.len() > MAX_HEADERS, "headers", "a refusal has at most 32 headers of yours")?;
    Ok(response)
}

fn owner_of(header: &str) -> Option<&'static str> {
    match header {
        "content-type" => Some("content_type"),
        "content-length" | "transfer-encoding" | "connection" => Some("Envoy"),
        "retry-after" | "x-envoy-ratelimited" | "grpc-status" | "grpc-retry-pushback-ms" => Some("every refusal"),
        _ if crate::reply::is_quota_header(header) => Some("quota_headers"),
        _ => None,
    }
}
