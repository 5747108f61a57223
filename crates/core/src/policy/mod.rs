//! A policy is a config that has been checked and compiled. It never changes, and threads may share it.
//!
//! [`Policy::matches`] finds which of its limits apply to a request, with which numbers and keys.

mod compiled;
mod limit;
mod matching;
mod numbers;
mod rate;
mod terms;
mod tokens;

pub use compiled::{MAX_KEYS, OperatorSettings, Policy, StoreSettings};
pub use limit::{
    FinalCost, Limit, OnStoreFailure, Override, QuotaStyle, QuotaStyles, RefusalSettings, Scope,
};
pub use matching::{Applies, Match, Skip};
pub use numbers::parse_final_cost;
pub(crate) use numbers::parse_rate;
pub use rate::{Count, Rate, parse_duration, parse_whole_number};
pub use terms::{Amount, MAX_LOG, Terms};
pub use tokens::Weights;
pub(crate) use tokens::{DEFAULT_OUTPUT_CAP, Tokens, tokens_in_bytes};
