//! The response to a refused request.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::llm;
use super::quota_headers::add_quota_headers;
use crate::headers::Response;
use crate::limiter::{Reason, Refusal};
use crate::policy::Policy;
use crate::request::{KeyError, MAX_KEYS_PER_REQUEST};

const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

struct Status {
    http: u16,
    title: &'static str,
    grpc: &'static str,
}

pub fn refusal<'a>(policy: &'a Policy, refusal: &Refusal) -> Response<'a> {
    let settings = &policy.limits[refusal.limit].refusal;
    let status = status(refusal.reason, settings.status);
    let mut response = Response {
        status: status.http,
        headers: Vec::with_capacity(8),
        body: "".into(),
    };
    for (name, value) in &settings.headers {
        response.headers.push((name, value.into()));
    }
    if let Some(wait) = refusal.retry_after {
        let seconds = itoa::Buffer::new()
            .format(wait.secs_rounded_up().max(1))
            .to_owned();
        response.headers.push(("retry-after", seconds.into()));
    }
    if let Some(quotas) = &refusal.quotas {
        add_quota_headers(policy, quotas, Some(refusal), &mut response);
    }
    if llm::style_of(&policy.limits[refusal.limit]).is_some() {
        llm::add_retry_headers(&mut response, refusal);
    }
    if refusal.is_grpc {
        make_grpc(&mut response, &status, policy, refusal);
    } else {
        add_body(&mut response, &status, policy, refusal);
    }
    response
}

fn status(reason: Reason, configured: Option<u16>) -> Status {
    let (http, title, grpc) = match (reason, configured) {
        (Reason::Exhausted | Reason::TooCostly, None | Some(429)) | (Reason::Shed, _) => {
            (429, "Too Many Requests", "8")
        }
        (Reason::Exhausted | Reason::TooCostly, Some(status)) => (status, "Rate Limited", "8"),
        (Reason::StoreFailed, _) => (503, "Service Unavailable", "14"),
        (Reason::BadKey(_), _) => (400, "Bad Request", "3"),
    };
    Status { http, title, grpc }
}

/// A gRPC refusal has status 200 and only headers. A gRPC-Web bridge would turn anything else into `UNAVAILABLE`.
fn make_grpc(response: &mut Response, status: &Status, policy: &Policy, refusal: &Refusal) {
    let pushback = match refusal.retry_after {
        Some(wait) => wait.millis_rounded_up().max(1).to_string(),
        // A negative pushback tells a gRPC client not to retry.
        None => "-1".into(),
    };
    let message = utf8_percent_encode(&detail(policy, refusal), GRPC_MESSAGE_ESCAPES).to_string();
    response.status = 200;
    response.headers.extend([
        ("grpc-status", status.grpc.into()),
        ("grpc-message", message.into()),
        ("grpc-retry-pushback-ms", pushback.into()),
    ]);
}

fn add_body<'a>(
    response: &mut Response<'a>,
    status: &Status,
    policy: &'a Policy,
    refusal: &Refusal,
) {
    let limit = &policy.limits[refusal.limit];
    // A body of the user's own speaks of a limit that was reached, so every other refusal keeps ours.
    let (own_body, own_type) = match refusal.reason {
        Reason::Exhausted | Reason::TooCostly => (
            limit.refusal.body.as_deref(),
            limit.refusal.content_type.as_deref(),
        ),
        _ => (None, None),
    };
    let default_type = if let Some(body) = own_body {
        response.body = body.into();
        "text/plain; charset=utf-8"
    } else if let Some(style) = llm::style_of(limit) {
        response.body = llm::error_body(style, limit, status.http, &detail(policy, refusal)).into();
        "application/json"
    } else {
        response.body = problem_document(status, &detail(policy, refusal), &limit.name).into();
        "application/problem+json"
    };
    response
        .headers
        .push(("content-type", own_type.unwrap_or(default_type).into()));
}

/// This is joined by hand because a flood is made of refusals. Only the detail can need escapes.
fn problem_document(status: &Status, detail: &str, limit: &str) -> String {
    let mut digits = itoa::Buffer::new();
    let detail = serde_json::to_string(detail).unwrap_or_default();
    [
        r#"{"title":""#,
        status.title,
        r#"","status":"#,
        digits.format(status.http),
        r#","detail":"#,
        &detail,
        r#","limit":""#,
        limit,
        "\"}\n",
    ]
    .concat()
}

fn detail(policy: &Policy, refusal: &Refusal) -> String {
    let problem: Cow<str> = match refusal.reason {
        Reason::Exhausted => "has been reached".into(),
        Reason::TooCostly => "does not allow this request, however long it waits".into(),
        Reason::Shed => "has too many requests waiting to be checked".into(),
        Reason::StoreFailed => "cannot be checked at the moment".into(),
        Reason::BadKey(KeyError::Missing(attribute)) => {
            format!("needs {}", policy.attributes.list[attribute]).into()
        }
        Reason::BadKey(KeyError::Body(fault)) => {
            format!("needs the request's body, which {fault}").into()
        }
        Reason::BadKey(KeyError::TooMany) => {
            format!("takes at most {MAX_KEYS_PER_REQUEST} different keys in one request").into()
        }
    };
    [
        "The limit ",
        &policy.limits[refusal.limit].name,
        " ",
        &problem,
        ".",
    ]
    .concat()
}
