//! What one round of heartbeats found.

use super::routing::Probe;
use crate::store::{Answer, Failure};

pub struct Summary {
    /// This is the most members that any copy of the list has, if any copy answered.
    pub members: Option<u64>,
    /// This says what is wrong, in words for the log.
    pub problem: Option<String>,
}

impl Summary {
    pub fn of(probes: &[Probe]) -> Self {
        let mut members = None;
        let mut is_any_full = false;
        let mut failures = Vec::new();
        for probe in probes {
            match &probe.result {
                Ok(Answer::Members { count, is_full, .. }) => {
                    members = members.max(Some(*count));
                    is_any_full |= is_full;
                }
                Ok(_) => failures.push(Failure::unreadable()),
                Err(failure) => failures.push(failure.clone()),
            }
        }
        let problem = match (failures.first(), members) {
            (Some(failure), None) => Some(format!(
                "the store failed: {failure}; on_store_failure applies until it is back"
            )),
            (Some(failure), Some(_)) => Some(format!(
                "part of the store failed: {failure}; on_store_failure applies to its keys"
            )),
            (None, _) if is_any_full => {
                Some("the store has no memory left; on_store_failure applies to new keys".into())
            }
            (None, _) => None,
        };
        Self { members, problem }
    }
}
