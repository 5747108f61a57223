//! The styles `x-ratelimit` and `github`, whose headers speak for one limit.

use std::cmp::Reverse;

use crate::algorithm::{Algorithm, Rule};
use crate::headers::Headers;
use crate::limiter::{Quota, Quotas, Refusal};
use crate::policy::{Policy, QuotaStyle};
use crate::time::{Duration, UnixTime};

const LIMIT: &str = "x-ratelimit-limit";
const REMAINING: &str = "x-ratelimit-remaining";
const RESET: &str = "x-ratelimit-reset";
const USED: &str = "x-ratelimit-used";
const RESOURCE: &str = "x-ratelimit-resource";

pub const NAMES: [&str; 5] = [LIMIT, REMAINING, RESET, USED, RESOURCE];

pub fn write(
    policy: &Policy,
    quotas: &Quotas,
    refusal: Option<&Refusal>,
    headers: &mut dyn Headers,
) {
    let Some(quota) = tightest(policy, quotas, refusal) else {
        return;
    };
    // Of the upstream's own headers and ours, the stricter stand.
    if let Some(theirs) = headers.get(REMAINING) {
        if least_number(&theirs).is_some_and(|theirs| theirs < quota.requests_left()) {
            return;
        }
        headers.remove(USED);
        headers.remove(RESOURCE);
    }
    let limit = &policy.limits[quota.limit];
    let reset = quota.reset(refusal);
    let mut set =
        |name, number: u64| headers.set(name, itoa::Buffer::new().format(number).as_bytes());
    set(LIMIT, quota.rule.capacity);
    set(REMAINING, quota.remaining.units);
    if limit.quota_styles.contains(&QuotaStyle::Github) {
        let reset_at = snap_to_window(&quota.rule, quotas.now.unix + reset);
        set(RESET, reset_at.since(UnixTime::ORIGIN).secs_rounded_up());
        set(
            USED,
            quota.rule.capacity.saturating_sub(quota.remaining.units),
        );
        headers.set(RESOURCE, limit.name.as_bytes());
    } else {
        set(RESET, reset.secs_rounded_up());
    }
}

/// Returns the quota that a refusal names, or else the one with the fewest requests left.
fn tightest<'a>(
    policy: &Policy,
    quotas: &'a Quotas,
    refusal: Option<&Refusal>,
) -> Option<&'a Quota> {
    let candidates = quotas.list.iter().filter(|quota| {
        let styles = &policy.limits[quota.limit].quota_styles;
        let is_shown = styles
            .iter()
            .any(|style| matches!(style, QuotaStyle::XRatelimit | QuotaStyle::Github));
        is_shown && quota.is_refused == refusal.is_some()
    });
    candidates.min_by_key(|quota| {
        let is_named = refusal.is_some_and(|refusal| refusal.limit == quota.limit);
        (
            !is_named,
            quota.requests_left(),
            Reverse(quota.remaining.reset),
            &policy.limits[quota.limit].name,
        )
    })
}

pub fn least_number(lines: &[u8]) -> Option<u64> {
    let lines = str::from_utf8(lines).ok()?.split(',');
    lines.filter_map(|line| line.trim().parse().ok()).min()
}

/// A window ends on the store's clock, which this proxy knows only to within a round trip. Rounded
/// up, a time just past the end would be a whole second late.
fn snap_to_window(rule: &Rule, estimate: UnixTime) -> UnixTime {
    let (edge, _) = rule.period.window(estimate);
    let is_just_past = estimate.since(edge) < Duration::SECOND / 2;
    if rule.algorithm == Algorithm::FixedWindow && is_just_past {
        edge
    } else {
        estimate
    }
}
