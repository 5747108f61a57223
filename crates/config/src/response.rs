//! Checks `response` and `quota_headers`, and compiles them. A limit inherits both from the top level.

use dripgate_core::policy::{QuotaStyle, QuotaStyles, RefusalSettings};
use dripgate_core::request::Attribute;
use dripgate_core::response::is_quota_header;

use crate::document::{self, QuotaHeaders};
use crate::error::{ConfigError, Field};
use crate::scalar::{Scalar, given};
use crate::text::plain_text;

const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 32;

pub fn quota_styles(
    written: &Option<QuotaHeaders>,
    inherited: &[QuotaStyle],
    parent: &Field,
) -> Result<QuotaStyles, ConfigError> {
    let Some(written) = written else {
        return Ok(inherited.into());
    };
    let field = parent.key("quota_headers");
    let styles: Vec<_> = written
        .entries(&field, 2)?
        .map(|(_, Scalar(style))| *style)
        .collect();
    match styles[..] {
        [None] => Ok(QuotaStyles::new()),
        [Some(style)] => Ok([style][..].into()),
        // The other styles clash in their headers' names or in a refusal's body, so only `ietf` can stand beside one.
        [Some(one), Some(other)] if one != other && styles.contains(&Some(QuotaStyle::Ietf)) => {
            Ok([one, other].into())
        }
        _ => Err(field.error(
            "write x-ratelimit, github, openai or anthropic, with or without ietf; or none",
        )),
    }
}

pub fn refusal_settings(
    written: &Option<document::Response>,
    inherited: &RefusalSettings,
    parent: &Field,
) -> Result<RefusalSettings, ConfigError> {
    let mut settings = inherited.clone();
    let Some(written) = written else {
        return Ok(settings);
    };
    let field = parent.key("response");
    if let Some(status) = given(&written.status) {
        settings.status = Some(status.0 as u16);
    }
    if let Some(jitter) = given(&written.jitter) {
        settings.jitter = Some(jitter);
    }
    if let Some(body) = given(&written.body) {
        field.refuse_if(
            body.len() > MAX_BODY_BYTES,
            "body",
            "has more than 64 KiB; shorten it",
        )?;
        settings.body = Some(body);
    }
    if let Some(Scalar(content_type)) = &written.content_type {
        settings.content_type = Some(plain_text(content_type, &field.key("content_type"))?);
    }
    for (name, Scalar(value)) in written.headers.iter().flatten() {
        let field = field.key("headers").key(name);
        let name = Attribute::header_name(name).map_err(|problem| field.error(problem))?;
        if let Some(owner) = owner_of(&name) {
            return Err(field.error(format!("{owner} sets this header; remove it")));
        }
        settings.headers.retain(|(inherited, _)| *inherited != name);
        settings.headers.push((name, plain_text(value, &field)?));
    }
    field.refuse_if(
        settings.headers.len() > MAX_HEADERS,
        "headers",
        "a refusal has at most 32 headers of yours",
    )?;
    Ok(settings)
}

fn owner_of(header: &str) -> Option<&'static str> {
    match header {
        "content-type" => Some("content_type"),
        "content-length" | "transfer-encoding" | "connection" => Some("Envoy"),
        "retry-after" | "x-envoy-ratelimited" | "grpc-status" | "grpc-retry-pushback-ms" => {
            Some("every refusal")
        }
        _ if is_quota_header(header) => Some("quota_headers"),
        _ => None,
    }
}
