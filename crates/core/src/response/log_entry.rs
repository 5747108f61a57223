//! What an access log is told of a request that was refused or delayed.

use std::fmt::Write;

use crate::counting::Source;
use crate::hex::hex;
use crate::limiter::{LogEntry, LogKind, Reason};
use crate::policy::Policy;
use crate::request::KeyError;

/// The text holds no value that a client sent.
pub fn log_text(policy: &Policy, entry: &LogEntry) -> String {
    let outcome = match entry.kind {
        LogKind::Refused => "refused",
        LogKind::Delayed => "delayed",
        LogKind::ShadowRefused => "shadow_refused",
    };
    let scope = match entry.source {
        Source::Local => "local",
        Source::Fleet => "fleet",
        Source::Fallback { .. } => "fallback",
    };
    let mut text = String::with_capacity(160);
    text.extend([
        "outcome=",
        outcome,
        " limit=",
        &policy.limits[entry.limit()].name,
    ]);
    let mut digits = [0; 32];
    let key = match entry.reason {
        Reason::BadKey(KeyError::Missing(_)) => "missing",
        Reason::BadKey(KeyError::TooMany) => "repeated",
        Reason::BadKey(KeyError::Body(_)) => "unreadable",
        _ => {
            let _ = write!(text, " rate={}", entry.charge.rule);
            hex(&mut digits, entry.charge.digest)
        }
    };
    text.extend([" scope=", scope, " key=", key]);
    text
}
