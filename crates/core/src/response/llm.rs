//! The styles `openai` and `anthropic`, with which those providers' SDKs take Dripgate for the provider.

use serde_json::json;

use super::x_ratelimit::least_number;
use crate::headers::{Headers, Response};
use crate::limiter::{Quota, Quotas, Refusal};
use crate::policy::{Limit, Policy, QuotaStyle, Weights};
use crate::time::{Duration, UnixTime};

/// Anthropic's SDK would sleep through a wait of any length, so past this it is told not to retry.
const MAX_RETRIED_WAIT: Duration = Duration::MINUTE;

/// Each set of headers speaks for the limits of one style that have these weights, or none for requests.
struct HeaderSet {
    style: QuotaStyle,
    weights: Option<Weights>,
    /// These are the limit, the remainder and the reset.
    names: [&'static str; 3],
}

macro_rules! set {
    ($style:ident, $weights:expr, $before:literal, $after:literal) => {
        HeaderSet {
            style: QuotaStyle::$style,
            weights: $weights,
            names: [
                concat!($before, "limit", $after),
                concat!($before, "remaining", $after),
                concat!($before, "reset", $after),
            ],
        }
    };
}

const SETS: [HeaderSet; 6] = [
    set!(OpenAi, None, "x-ratelimit-", "-requests"),
    set!(OpenAi, Some(Weights::TOKENS), "x-ratelimit-", "-tokens"),
    set!(Anthropic, None, "anthropic-ratelimit-requests-", ""),
    set!(
        Anthropic,
        Some(Weights::TOKENS),
        "anthropic-ratelimit-tokens-",
        ""
    ),
    set!(
        Anthropic,
        Some(Weights::INPUT_TOKENS),
        "anthropic-ratelimit-input-tokens-",
        ""
    ),
    set!(
        Anthropic,
        Some(Weights::OUTPUT_TOKENS),
        "anthropic-ratelimit-output-tokens-",
        ""
    ),
];

pub fn sets_header(name: &str) -> bool {
    SETS.iter().any(|set| set.names.contains(&name))
}

pub fn style_of(limit: &Limit) -> Option<QuotaStyle> {
    let mut styles = limit.quota_styles.iter().copied();
    styles.find(|style| matches!(style, QuotaStyle::OpenAi | QuotaStyle::Anthropic))
}

pub fn write(
    policy: &Policy,
    quotas: &Quotas,
    refusal: Option<&Refusal>,
    headers: &mut dyn Headers,
) {
    if quotas
        .list
        .iter()
        .all(|quota| style_of(&policy.limits[quota.limit]).is_none())
    {
        return;
    }
    for set in &SETS {
        let belongs = |quota: &&Quota| {
            let limit = &policy.limits[quota.limit];
            style_of(limit) == Some(set.style) && limit.terms.weights == set.weights
        };
        let tightest = quotas
            .list
            .iter()
            .filter(belongs)
            .min_by_key(|quota| (!quota.is_refused, quota.remaining.units));
        let Some(quota) = tightest else {
            continue;
        };
        let [limit, remaining, reset] = set.names;
        // Of the provider's own headers and ours, the stricter stand.
        let theirs = headers
            .get(remaining)
            .and_then(|lines| least_number(&lines));
        if theirs.is_some_and(|theirs| theirs < quota.remaining.units) {
            continue;
        }
        let wait = quota.reset(refusal);
        let when = if set.style == QuotaStyle::OpenAi {
            go_duration(wait)
        } else {
            rfc_3339(quotas.now.unix + wait)
        };
        headers.set(
            limit,
            itoa::Buffer::new().format(quota.rule.capacity).as_bytes(),
        );
        headers.set(
            remaining,
            itoa::Buffer::new().format(quota.remaining.units).as_bytes(),
        );
        headers.set(reset, when.as_bytes());
    }
}

/// Writes a duration as OpenAI does, such as `250ms` or `6m0s`.
fn go_duration(duration: Duration) -> String {
    let seconds = duration.secs_rounded_up();
    match (seconds / 3_600, seconds / 60 % 60, seconds % 60) {
        _ if seconds == 1 && duration.millis_rounded_up() < 1_000 => {
            format!("{}ms", duration.millis_rounded_up())
        }
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

fn rfc_3339(time: UnixTime) -> String {
    let seconds = time.since(UnixTime::ORIGIN).secs_rounded_up().cast_signed();
    jiff::Timestamp::from_second(seconds)
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}

pub fn add_retry_headers(response: &mut Response, refusal: &Refusal) {
    if let Some(wait) = refusal.retry_after {
        response.headers.push((
            "retry-after-ms",
            wait.millis_rounded_up().max(1).to_string().into(),
        ));
    }
    if refusal
        .retry_after
        .is_none_or(|wait| wait > MAX_RETRIED_WAIT)
    {
        response.headers.push(("x-should-retry", "false".into()));
    }
}

pub fn error_body(style: QuotaStyle, limit: &Limit, status: u16, message: &str) -> String {
    let counted = if limit.counts_tokens {
        "tokens"
    } else {
        "requests"
    };
    let (openai_type, code, anthropic_type) = match status {
        400 => ("invalid_request_error", None, "invalid_request_error"),
        503 => ("server_error", None, "api_error"),
        _ => (counted, Some("rate_limit_exceeded"), "rate_limit_error"),
    };
    let body = if style == QuotaStyle::OpenAi {
        json!({"error": {"message": message, "type": openai_type, "param": null, "code": code}})
    } else {
        json!({"type": "error", "error": {"type": anthropic_type, "message": message}})
    };
    body.to_string()
}
