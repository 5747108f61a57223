//! The style `ietf`, whose headers list every limit as structured fields.

use std::fmt::Write;

use crate::algorithm::{Algorithm, Rule};
use crate::headers::Headers;
use crate::limiter::{Quotas, Refusal};
use crate::policy::{Policy, QuotaStyle};
use crate::time::{Duration, UnixTime};

const POLICY: &str = "ratelimit-policy";
const REMAINING: &str = "ratelimit";
/// A structured field's integers have at most fifteen digits.
const MAX_INTEGER: u128 = 999_999_999_999_999;

pub const NAMES: [&str; 2] = [POLICY, REMAINING];

pub fn write(
    policy: &Policy,
    quotas: &Quotas,
    refusal: Option<&Refusal>,
    headers: &mut dyn Headers,
) {
    // Every item begins with the separator, which is taken off the first unless the upstream has items too.
    let mut policies = String::new();
    let mut remainders = String::new();
    for quota in &quotas.list {
        let limit = &policy.limits[quota.limit];
        if !limit.quota_styles.contains(&QuotaStyle::Ietf) {
            continue;
        }
        let name = &limit.name;
        let _ = if quota.rule.algorithm == Algorithm::Concurrency {
            write!(
                policies,
                r#", "{name}";q={};qu="concurrent-requests""#,
                quota.rule.count
            )
        } else {
            let (count, seconds) = in_whole_seconds(&quota.rule, quotas.now.unix);
            write!(policies, r#", "{name}";q={count};w={seconds}"#)
        };
        let left = quota.remaining.units;
        let reset = quota.reset(refusal).secs_rounded_up();
        let _ = write!(
            remainders,
            r#", "{name}";a={left};w={reset};r={left};t={reset}"#
        );
    }
    append(POLICY, &policies, headers);
    append(REMAINING, &remainders, headers);
}

/// The window must be whole seconds, so this returns those and a count that is scaled to fit.
fn in_whole_seconds(rule: &Rule, now: UnixTime) -> (u128, u64) {
    let (start, end) = rule.period.window(now);
    let length = end.since(start);
    let seconds = length.secs_rounded_up().max(1);
    let scaled = u128::from(rule.count) * u128::from(Duration::from_secs(seconds).as_micros());
    let count = scaled / u128::from(length.as_micros().max(1));
    (count.min(MAX_INTEGER), seconds)
}

fn append(name: &'static str, items: &str, headers: &mut dyn Headers) {
    let Some(alone) = items.strip_prefix(", ") else {
        return;
    };
    match headers.get(name) {
        Some(theirs) if !theirs.is_empty() => {
            headers.set(name, &[&theirs, items.as_bytes()].concat())
        }
        _ => headers.set(name, alone.as_bytes()),
    }
}
