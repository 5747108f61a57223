//! Checks one limit, and compiles it.

use std::ops::RangeInclusive;

use dripgate_core::algorithm::{Algorithm, Ban, BanTrigger};
use dripgate_core::policy::{
    FinalCost, Limit, OnStoreFailure, QuotaStyle, QuotaStyles, RefusalSettings, Scope, Terms,
};
use dripgate_core::request::{Attribute, AttributeId, Attributes, Index, Matcher, MissingKey};

use crate::choice::{Mode, ScopeChoice};
use crate::document::{self, Document};
use crate::error::{ConfigError, Field};
use crate::identity::{identity, numbers_hash};
use crate::matches::{self, MatchCompiler};
use crate::response::{quota_styles, refusal_settings};
use crate::scalar::{KeyPart, Scalar, given};
use crate::terms::TermsCompiler;
use crate::text::safe_name;

const MAX_KEY_PARTS: usize = 8;
const MAX_STATUSES: usize = 100;

pub const NO_STORE: &str = "needs a store; add `store` at the top level, or remove this";

/// A limit has these top-level settings unless it replaces them.
pub struct Inherited {
    mode: Mode,
    refusal: RefusalSettings,
    quota_styles: QuotaStyles,
    on_store_failure: Option<OnStoreFailure>,
    has_store: bool,
}

impl Inherited {
    pub fn new(document: &Document) -> Result<Self, ConfigError> {
        Ok(Self {
            mode: given(&document.mode).unwrap_or(Mode::Enforce),
            refusal: refusal_settings(
                &document.response,
                &RefusalSettings::default(),
                &Field::ROOT,
            )?,
            quota_styles: quota_styles(
                &document.quota_headers,
                &[QuotaStyle::XRatelimit],
                &Field::ROOT,
            )?,
            on_store_failure: given(&document.on_store_failure),
            has_store: document.store.is_some(),
        })
    }
}

pub fn compile(
    written: &document::Limit,
    field: &Field,
    inherited: &Inherited,
    matches: &mut MatchCompiler,
) -> Result<Limit, ConfigError> {
    let Some(Scalar(name)) = &written.name else {
        return Err(field
            .key("name")
            .error("is required; it identifies the limit's counters and metrics"));
    };
    let name = safe_name(name, "", &field.key("name"))?;
    let algorithm = given(&written.algorithm).unwrap_or(Algorithm::TokenBucket);
    let key = key(written, field, matches)?;

    let mut compiler = TermsCompiler {
        algorithm,
        matches,
        key: &key,
        window: None,
    };
    let terms = compiler.limit(written, field)?;
    let (overrides, distinct_terms) = compiler.overrides(written, terms, field)?;
    let window = compiler.window;

    refuse_self_cancelling(written, field)?;
    let ban = ban(written, &key, &matches.attributes, field)?;
    refuse_late_counts_for_slots(written, algorithm, field)?;
    let count_status = count_status(written, field)?;
    let counts_tokens = distinct_terms
        .iter()
        .chain([&terms])
        .any(|terms| terms.weights.is_some());
    field.refuse_if(
        counts_tokens && written.final_cost.is_some(),
        "final_cost",
        "a cost in tokens is settled by the usage in the reply; remove one of the two",
    )?;
    let mut limit = Limit {
        counts_tokens,
        body_attributes: Vec::new(),
        waits_for_body: false,
        identity: identity(&name, algorithm, window, &key, &matches.attributes),
        numbers: numbers_hash(&terms, &distinct_terms, ban, &matches.attributes),
        name,
        algorithm,
        label: label(written, &key, field, matches)?,
        key,
        missing_key: missing_key(written, field, &matches.attributes)?,
        matcher: matches.optional(&written.r#match, &field.key("match"))?,
        unless: matches.optional(&written.unless, &field.key("unless"))?,
        terms,
        override_index: Index::new(
            overrides
                .iter()
                .map(|entry| Some(&entry.matcher.clauses[..])),
        ),
        overrides,
        distinct_terms,
        final_cost: final_cost(written, field)?,
        count_status,
        ban,
        scope: scope(written, field, inherited)?,
        is_shadow: given(&written.mode).unwrap_or(inherited.mode) == Mode::Shadow,
        refusal: refusal_settings(&written.response, &inherited.refusal, field)?,
        quota_styles: quota_styles(&written.quota_headers, &inherited.quota_styles, field)?,
    };
    limit.body_attributes = body_attributes(&limit, &matches.attributes);
    limit.waits_for_body = limit.reads_request_body();
    field.refuse_if(
        !limit.waits_for_body
            && limit
                .label
                .is_some_and(|id| matches.attributes.list[id].is_in_body()),
        "label",
        "is in the body, which this limit does not otherwise read; name a claim or a header",
    )?;
    Ok(limit)
}

fn body_attributes(limit: &Limit, attributes: &Attributes) -> Vec<AttributeId> {
    let list = &attributes.list;
    let overrides = limit.overrides.iter().map(|entry| &entry.matcher);
    let matchers = limit.matcher.iter().chain(&limit.unless).chain(overrides);
    let numbers = limit
        .distinct_terms
        .iter()
        .chain([&limit.terms])
        .flat_map(Terms::attributes);
    let mut named = vec![false; list.len()];
    for id in matchers.flat_map(Matcher::attributes).chain(numbers) {
        named[id] = true;
    }
    let is_in_key = |id: usize| {
        limit
            .key
            .iter()
            .any(|part| *list[*part].as_sent() == list[id])
    };
    (0..list.len())
        .filter(|id| list[*id].is_in_body() && (named[*id] || is_in_key(*id)))
        .collect()
}

fn key(
    written: &document::Limit,
    field: &Field,
    matches: &mut MatchCompiler,
) -> Result<Vec<AttributeId>, ConfigError> {
    let mut key = Vec::new();
    let Some(parts) = &written.key else {
        return Ok(key);
    };
    for (field, Scalar(KeyPart(attribute))) in parts.entries(&field.key("key"), MAX_KEY_PARTS)? {
        // The CLI finds out from the list what a request must have, so it holds the attribute as sent too.
        matches.attribute_id(attribute.as_sent(), &field)?;
        let id = matches.attribute_id(attribute, &field)?;
        if key.contains(&id) {
            return Err(field.error("is in the key twice; keep one"));
        }
        key.push(id);
    }
    Ok(key)
}

fn label(
    written: &document::Limit,
    key: &[AttributeId],
    field: &Field,
    matches: &mut MatchCompiler,
) -> Result<Option<AttributeId>, ConfigError> {
    let Some(Scalar(attribute)) = &written.label else {
        return Ok(None);
    };
    field.refuse_if(
        key.is_empty(),
        "label",
        "does nothing without a key; add a key, or remove this",
    )?;
    // Only the last part says what the value is, as in the metadata of `ext_authz`.
    let path = attribute.to_string().to_lowercase();
    let name = path.rsplit('.').next().unwrap_or_default();
    let is_named_so = [
        "key", "token", "secret", "password", "auth", "session", "cookie",
    ]
    .iter()
    .any(|word| name.contains(word));
    let is_in_key = key
        .iter()
        .any(|part| matches.attributes.list[*part].as_sent() == attribute);
    let is_field = matches!(attribute, Attribute::Body(_));
    // A user's name may be its own label, and that is a field of the body or a claim.
    field.refuse_if(
        attribute.may_be_secret() && (is_named_so || (is_in_key && !is_field)),
        "label",
        "may be a credential, and a label is shown and stored in the clear; \
         name something such as jwt.sub",
    )?;
    matches
        .attribute_id(attribute, &field.key("label"))
        .map(Some)
}

fn missing_key(
    written: &document::Limit,
    field: &Field,
    attributes: &Attributes,
) -> Result<MissingKey, ConfigError> {
    let has_ip = attributes.client_ip.is_some();
    let Some(choice) = given(&written.missing_key) else {
        return Ok(if has_ip {
            MissingKey::Ip
        } else {
            MissingKey::Shared
        });
    };
    field.refuse_if(
        written.key.is_none(),
        "missing_key",
        "does nothing without a key; add a key, or remove this",
    )?;
    field.refuse_if(
        choice == MissingKey::Ip && !has_ip,
        "missing_key",
        matches::NO_CLIENT_IP,
    )?;
    Ok(choice)
}

fn refuse_self_cancelling(written: &document::Limit, field: &Field) -> Result<(), ConfigError> {
    let (Some(matcher), Some(unless)) = (&written.r#match, &written.unless) else {
        return Ok(());
    };
    field.refuse_if(
        matches::spelling(matcher) == matches::spelling(unless),
        "unless",
        "is the same as match, so the limit would never apply; change one",
    )
}

fn ban(
    written: &document::Limit,
    key: &[AttributeId],
    attributes: &Attributes,
    field: &Field,
) -> Result<Option<Ban>, ConfigError> {
    let Some(duration) = given(&written.ban) else {
        return Ok(None);
    };
    field.refuse_if(
        key.is_empty(),
        "ban",
        "without a key it would ban every client; add a key",
    )?;
    field.refuse_if(
        key.iter().all(|part| attributes.list[*part].is_target()),
        "ban",
        "the key says only what is asked for, so one client could have all banned; \
         add a part that names the client, such as ip",
    )?;
    let trigger = if written.count_status.is_some() {
        BanTrigger::Strikes
    } else {
        BanTrigger::Refusal
    };
    Ok(Some(Ban { duration, trigger }))
}

fn refuse_late_counts_for_slots(
    written: &document::Limit,
    algorithm: Algorithm,
    field: &Field,
) -> Result<(), ConfigError> {
    const UNUSED: &str =
        "concurrency does not use it: a slot is freed however the request ends; remove it";
    if algorithm != Algorithm::Concurrency {
        return Ok(());
    }
    field.refuse_if(written.final_cost.is_some(), "final_cost", UNUSED)?;
    field.refuse_if(written.count_status.is_some(), "count_status", UNUSED)
}

fn count_status(
    written: &document::Limit,
    field: &Field,
) -> Result<Option<Vec<RangeInclusive<u16>>>, ConfigError> {
    let Some(list) = &written.count_status else {
        return Ok(None);
    };
    let field = field.key("count_status");
    let entries = list.entries(&field, MAX_STATUSES)?;
    Ok(Some(
        entries
            .map(|(_, Scalar(statuses))| statuses.0.clone())
            .collect(),
    ))
}

fn final_cost(written: &document::Limit, field: &Field) -> Result<Option<FinalCost>, ConfigError> {
    let Some(Scalar(source)) = &written.final_cost else {
        return Ok(None);
    };
    if let Some((first, rest)) = source.split_once('.')
        && first.eq_ignore_ascii_case("response")
    {
        match rest.parse() {
            Ok(Attribute::Header(name)) => return Ok(Some(FinalCost::Header(name))),
            Ok(Attribute::Body(path)) => return Ok(Some(FinalCost::Body(path))),
            _ => {}
        }
    }
    if let Ok(Attribute::Property(path)) = source.parse() {
        return Ok(Some(FinalCost::Property(path)));
    }
    Err(field.key("final_cost").error(
        "write response.header.NAME (a header or a trailer), response.body.A.B or property.A.B",
    ))
}

fn scope(
    written: &document::Limit,
    field: &Field,
    inherited: &Inherited,
) -> Result<Scope, ConfigError> {
    let scope = given(&written.scope);
    let own = given(&written.on_store_failure);
    if !inherited.has_store {
        field.refuse_if(scope == Some(ScopeChoice::Fleet), "scope", NO_STORE)?;
        field.refuse_if(own.is_some(), "on_store_failure", NO_STORE)?;
        return Ok(Scope::Local);
    }
    if scope == Some(ScopeChoice::Local) {
        field.refuse_if(
            own.is_some(),
            "on_store_failure",
            "a local limit never asks the store; remove it",
        )?;
        return Ok(Scope::Local);
    }
    match own.or(inherited.on_store_failure) {
        Some(choice) => Ok(Scope::Fleet(choice)),
        None => Err(Field::ROOT
            .key("on_store_failure")
            .error("is required with a store; write share, local, allow or deny")),
    }
}
