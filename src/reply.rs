//! A decision as a client and an access log see it: status, headers, body and filter state.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Write;

use itoa::Buffer;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::algorithm::{Algorithm, MILLISECOND_US, Rule, SECOND_US};
use crate::claim::Source;
use crate::config::Policy;
use crate::hex::hex;
use crate::limiter::{Note, Quota, Quotas, Reason, Refusal, Ruling};
use crate::request::{KeyError, MAX_KEYS_PER_REQUEST};

const LIMIT: &str = "x-ratelimit-limit";
const REMAINING: &str = "x-ratelimit-remaining";
const RESET: &str = "x-ratelimit-reset";
const USED: &str = "x-ratelimit-used";
const RESOURCE: &str = "x-ratelimit-resource";
const IETF_POLICY: &str = "ratelimit-policy";
const IETF_STANDING: &str = "ratelimit";

const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

pub fn is_quota_header(name: &str) -> bool {
    [LIMIT, REMAINING, RESET, USED, RESOURCE, IETF_POLICY, IETF_STANDING].contains(&name)
}

/// The headers of a response.
pub trait Headers {
    /// All its lines, joined by commas.
    fn get(&self, name: &str) -> Option<Vec<u8>>;
    fn set(&mut self, name: &'static str, value: &[u8]);
    fn remove(&mut self, name: &str);
}

/// The response to a refused request. For gRPC it has only headers.
#[derive(Debug)]
pub struct Reply<'a> {
    pub status: u16,
    pub headers: Vec<(&'a str, Cow<'a, str>)>,
    pub body: Cow<'a, str>,
}

impl Headers for Reply<'_> {
    fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.headers.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_bytes().into())
    }

    fn set(&mut self, name: &'static str, value: &[u8]) {
        self.remove(name);
        self.headers.push((name, String::from_utf8_lossy(value).into_owned().into()));
    }

    fn remove(&mut self, name: &str) {
        self.headers.retain(|(key, _)| *key != name);
    }
}

fn seconds(us: u64) -> u64 {
    us.div_ceil(SECOND_US)
}

pub fn refusal<'a>(policy: &'a Policy, refusal: &Refusal) -> Reply<'a> {
    let limit = &policy.limits[refusal.limit];
    let (response, name) = (&limit.response, limit.name.as_str());
    let (status, title, grpc_status) = match refusal.reason {
        Reason::Exhausted | Reason::NeverFits => match response.status {
            None | Some(429) => (429, "Too Many Requests", "8"),
            Some(status) => (status, "Rate Limited", "8"),
        },
        Reason::Shed => (429, "Too Many Requests", "8"),
        Reason::StoreFailed => (503, "Service Unavailable", "14"),
        Reason::BadKey(_) => (400, "Bad Request", "3"),
    };
    let detail = detail(policy, refusal);
    let mut reply = Reply { status, headers: Vec::with_capacity(8), body: "".into() };
    reply.headers.extend(response.headers.iter().map(|(name, value)| (name.as_str(), value.into())));
    reply.headers.push(("x-envoy-ratelimited", "true".into()));

    let retry_s = refusal.retry_us.map(|us| seconds(us).max(1));
    if let Some(retry_s) = retry_s {
        reply.headers.push(("retry-after", Buffer::new().format(retry_s).to_owned().into()));
    }
    if let Some(quotas) = &refusal.quotas {
        add_quota_headers(policy, quotas, Some(refusal), &mut reply);
    }

    if refusal.grpc {
        // A negative pushback tells a gRPC client not to retry.
        let pushback = refusal.retry_us.map_or("-1".into(), |us| us.div_ceil(MILLISECOND_US).max(1).to_string());
        let message = utf8_percent_encode(&detail, GRPC_MESSAGE_ESCAPES).to_string();
        reply.headers.extend([
            ("grpc-status", grpc_status.into()),
            ("grpc-message", message.into()),
            ("grpc-retry-pushback-ms", pushback.into()),
        ]);
        // Envoy's `grpc_web` filter would turn any other status, or a body, into `UNAVAILABLE`.
        reply.status = 200;
        return reply;
    }
    // A body of the user's own speaks of a limit that was reached, so every other refusal keeps ours.
    let is_over_limit = matches!(refusal.reason, Reason::Exhausted | Reason::NeverFits);
    let content_type = response.content_type.as_deref().filter(|_| is_over_limit);
    let default_type = match response.body.as_deref().filter(|_| is_over_limit) {
        Some(body) => {
            reply.body = body.into();
            "text/plain; charset=utf-8"
        }
        None => {
            let (mut status_text, detail) = (Buffer::new(), serde_json::to_string(&detail).unwrap_or_default());
            let pieces = [
                r#"{"title":""#,
                title,
                r#"","status":"#,
                status_text.format(status),
                r#","detail":"#,
                &detail,
                r#","limit":""#,
                name,
                "\"}\n",
            ];
            reply.body = pieces.concat().into();
            "application/problem+json"
        }
    };
    reply.headers.push(("content-type", content_type.unwrap_or(default_type).into()));
    reply
}

fn detail(policy: &Policy, refusal: &Refusal) -> String {
    let problem: Cow<str> = match refusal.reason {
        Reason::Exhausted => "has been reached".into(),
        Reason::NeverFits => "does not allow this request, however long it waits".into(),
        Reason::Shed => "has too many requests waiting to be checked".into(),
        Reason::StoreFailed => "cannot be checked at the moment".into(),
        Reason::BadKey(KeyError::Missing(attribute)) => format!("needs {}", policy.attributes.list[attribute]).into(),
        Reason::BadKey(KeyError::TooMany) => {
            format!("takes at most {MAX_KEYS_PER_REQUEST} different keys in one request").into()
        }
    };
    ["The limit ", &policy.limits[refusal.limit].name, " ", &problem, "."].concat()
}

/// Adds quota headers to the upstream's response.
pub fn quota_headers(policy: &Policy, quotas: &Quotas, headers: &mut dyn Headers) {
    add_quota_headers(policy, quotas, None, headers);
}

fn add_quota_headers(policy: &Policy, quotas: &Quotas, refusal: Option<&Refusal>, headers: &mut dyn Headers) {
    let limit_of = |quota: &Quota| &policy.limits[quota.limit];
    let reset_us = |quota: &Quota| match refusal.and_then(|refusal| refusal.retry_us) {
        Some(retry_us) if quota.refused => retry_us.max(1),
        _ => quota.standing.reset_us,
    };
    let candidates = quotas
        .list
        .iter()
        .filter(|quota| limit_of(quota).quota_headers.x_ratelimit && quota.refused == refusal.is_some());
    let tightest = candidates.min_by_key(|quota| {
        let is_named = refusal.is_some_and(|refusal| refusal.limit == quota.limit);
        (!is_named, quota.requests_left(), Reverse(quota.standing.reset_us), &limit_of(quota).name)
    });
    if let Some(quota) = tightest {
        let github = limit_of(quota).quota_headers.github.then(|| (limit_of(quota).name.as_str(), quotas.now.wall_us));
        add_x_ratelimit(quota, reset_us(quota), github, headers);
    }

    let (mut policies, mut standings) = (String::new(), String::new());
    for quota in quotas.list.iter().filter(|quota| limit_of(quota).quota_headers.ietf) {
        let (name, rule) = (&limit_of(quota).name, &quota.rule);
        let (left, reset_s) = (quota.standing.remaining, seconds(reset_us(quota)));
        let (start_us, end_us) = rule.period.window(quotas.now.wall_us);
        // The window must be whole seconds, so the count is scaled to fit.
        let window_s = seconds(end_us - start_us).max(1);
        let count = u128::from(rule.count) * u128::from(window_s * SECOND_US) / u128::from(end_us - start_us).max(1);
        let _ = match rule.algorithm {
            Algorithm::Concurrency => write!(policies, r#", "{name}";q={};qu="concurrent-requests""#, rule.count),
            _ => write!(policies, r#", "{name}";q={};w={window_s}"#, count.min(999_999_999_999_999)),
        };
        let _ = write!(standings, r#", "{name}";a={left};w={reset_s};r={left};t={reset_s}"#);
    }
    for (name, ours) in [(IETF_POLICY, policies), (IETF_STANDING, standings)] {
        if let Some(alone) = ours.strip_prefix(", ") {
            match headers.get(name).filter(|theirs| !theirs.is_empty()) {
                Some(theirs) => headers.set(name, &[&theirs, ours.as_bytes()].concat()),
                None => headers.set(name, alone.as_bytes()),
            }
        }
    }
}

/// `github` is the resource's name and the Unix time, for that style.
fn add_x_ratelimit(quota: &Quota, reset_us: u64, github: Option<(&str, u64)>, headers: &mut dyn Headers) {
    if let Some(theirs) = headers.get(REMAINING) {
        let theirs = str::from_utf8(&theirs)
            .ok()
            .and_then(|lines| lines.split(',').filter_map(|line| line.trim().parse::<u64>().ok()).min());
        if theirs.is_some_and(|theirs| theirs < quota.requests_left()) {
            return;
        }
        headers.remove(USED);
        headers.remove(RESOURCE);
    }
    let mut set = |name, number: u64| headers.set(name, Buffer::new().format(number).as_bytes());
    set(LIMIT, quota.rule.capacity);
    set(REMAINING, quota.standing.remaining);
    set(RESET, seconds(github.map_or(reset_us, |(_, wall_us)| reset_time_us(&quota.rule, wall_us + reset_us))));
    if let Some((resource, _)) = github {
        set(USED, quota.rule.capacity.saturating_sub(quota.standing.remaining));
        headers.set(RESOURCE, resource.as_bytes());
    }
}

/// A window ends on the store's clock, which this proxy knows only to within a round trip. Rounded
/// up, a time just past the end would be a whole second late.
fn reset_time_us(rule: &Rule, estimate_us: u64) -> u64 {
    let (edge_us, _) = rule.period.window(estimate_us);
    if rule.algorithm == Algorithm::FixedWindow && estimate_us - edge_us < SECOND_US / 2 {
        edge_us
    } else {
        estimate_us
    }
}

/// The filter state `wasm.dripgate`. It holds no value that a client sent.
pub fn filter_state(policy: &Policy, note: &Note) -> String {
    let outcome = match note.ruling {
        Ruling::Refused => "refused",
        Ruling::Delayed => "delayed",
        Ruling::ShadowRefused => "shadow_refused",
    };
    let scope = match note.source {
        Source::Local => "local",
        Source::Fleet => "fleet",
        Source::Fallback { .. } => "fallback",
    };
    let head = ["outcome=", outcome, " limit=", &policy.limits[note.claim.limit].name];
    let mut state = String::with_capacity(160);
    state.extend(head);
    let mut digest = [0; 32];
    let key = match note.reason {
        Reason::BadKey(KeyError::Missing(_)) => "missing",
        Reason::BadKey(KeyError::TooMany) => "repeated",
        _ => {
            let _ = write!(state, " rate={}", note.claim.rule);
            hex(&mut digest, note.claim.digest)
        }
    };
    state.extend([" scope=", scope, " key=", key]);
    state
}
