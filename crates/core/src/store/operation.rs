//! What an operator's commands ask of the store, and are told.

use serde::{Deserialize, Serialize};

use crate::time::Duration;

/// Each of these gets one answer, except that `Counters` gets one for each key.
#[derive(Clone, Debug)]
pub enum Operation {
    /// It reads these counters, and may then delete them. Each answer is `Applied`.
    Counters { keys: Vec<String>, deletes: bool },
    /// The answer is `Adjustments`, with no bytes if the store still has this version.
    ReadAdjustments { known: u64 },
    /// It writes only if the store has the version `old`. The answer is `Adjustments`, with no bytes.
    SwapAdjustments {
        old: u64,
        new: u64,
        bytes: Vec<u8>,
        life: Duration,
    },
    /// It adds each score to its ranking, or for a ban replaces it. The answer is `Scores`, with none.
    Report(Vec<(Ranking, Score)>),
    /// The answer is `Scores`, with the first `count` of each ranking.
    ReadRankings {
        rankings: Vec<Ranking>,
        count: usize,
    },
}

/// A ranking is a bounded list of one limit's clients, with the highest scores first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranking {
    pub identity: u64,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The score is the units that were spent in the period with this number.
    Units(u64),
    /// The score is the requests that were refused in the period with this number.
    Refusals(u64),
    /// The score is when a ban ends, in Unix seconds.
    Bans,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Score {
    pub digest: u128,
    pub amount: u64,
    pub label: String,
}
