//! The whole of a policy.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::limit::Limit;
use super::matching::Match;
use crate::request::{Attributes, Index, Matcher, Reader, Reading};
use crate::time::Duration;

/// No policy's `max_keys` is larger than this.
pub const MAX_KEYS: u64 = 100_000_000;

#[derive(Debug, Deserialize, Serialize)]
pub struct Policy {
    /// Everywhere else, a limit is known by its index in this list.
    pub limits: Vec<Limit>,
    /// This finds the limits whose `match` may fit a request.
    pub index: Index,
    pub exempt: Option<Matcher>,
    pub attributes: Attributes,
    /// It is always set if there is a store.
    pub namespace: Option<String>,
    pub max_keys: u64,
    pub store: Option<StoreSettings>,
    /// This keys the hash that makes a digest of a client's key.
    pub digest_key: [u8; 16],
    pub operator: Option<OperatorSettings>,
    /// It is in lower case, with no slash at its end.
    pub quota_path: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct OperatorSettings {
    /// It is in lower case, with no slash at its end.
    pub path: String,
    /// This is the token's SHA-256.
    pub token_hash: [u8; 32],
    /// The token came from this environment variable.
    pub token_variable: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct StoreSettings {
    /// The host reaches the store by this name.
    pub cluster: String,
    pub timeout: Duration,
    /// The secret came from this environment variable.
    pub secret_variable: Option<String>,
}

impl Policy {
    /// Says what each limit that may apply makes of the request. An exempt request meets no limit.
    pub fn matches<'a>(&'a self, reader: &'a Reader) -> impl Iterator<Item = (usize, Match<'a>)> {
        let is_exempt = self
            .exempt
            .as_ref()
            .is_some_and(|exempt| exempt.fits(reader, Reading::Strict));
        let candidates = if is_exempt {
            SmallVec::new()
        } else {
            self.index.candidates(reader)
        };
        candidates
            .into_iter()
            .map(|index| (index, Match::new(&self.limits[index], reader)))
    }

    pub fn reads_bodies(&self) -> bool {
        self.limits
            .iter()
            .any(|limit| limit.waits_for_body || limit.reads_response_body())
    }

    pub fn has_fleet_limits(&self) -> bool {
        self.limits.iter().any(Limit::is_fleet)
    }

    /// Returns the namespace under which the store has this policy's counters.
    pub fn store_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }
}

/// The build fails here if a policy stops being safe to share between threads.
const _: fn(&Policy) -> &(dyn Send + Sync) = |policy| policy;
