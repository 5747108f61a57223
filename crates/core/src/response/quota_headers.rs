//! Quota headers tell a client what it has left. Each style of them has a file beside this one.
//!
//! A new style needs a variant of `QuotaStyle`, a word in the config crate's `choice.rs`, and a
//! writer that is named in both functions here.

use super::{ietf, llm, x_ratelimit};
use crate::headers::Headers;
use crate::limiter::{Quotas, Refusal};
use crate::policy::Policy;

/// Says whether any style sets this header.
pub fn is_quota_header(name: &str) -> bool {
    x_ratelimit::NAMES.contains(&name) || ietf::NAMES.contains(&name) || llm::sets_header(name)
}

/// `refusal` is `None` for the upstream's response.
pub fn add_quota_headers(
    policy: &Policy,
    quotas: &Quotas,
    refusal: Option<&Refusal>,
    headers: &mut dyn Headers,
) {
    x_ratelimit::write(policy, quotas, refusal, headers);
    ietf::write(policy, quotas, refusal, headers);
    llm::write(policy, quotas, refusal, headers);
}
