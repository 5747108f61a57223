//! What the store answers, and what a failure says of a write's fate.

use std::fmt;

use super::operation::Score;
use crate::algorithm::Counter;
use crate::time::StoreTime;

/// Each answer has the time on the store's clock at which it was given.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// The steps were carried out on `before`, by the Cluster node with this number.
    Applied {
        at: StoreTime,
        node: u64,
        before: Option<Counter>,
    },
    /// The batch came after its deadline, and did nothing.
    TooLate { at: StoreTime },
    /// This answers a heartbeat. A store that is full takes no new counters.
    Members {
        at: StoreTime,
        count: u64,
        is_full: bool,
    },
    /// The fleet's blocks and grants have this version, which is 0 if there have never been any.
    Adjustments {
        at: StoreTime,
        version: u64,
        bytes: Vec<u8>,
    },
    /// This has a list for each ranking that was asked for.
    Scores {
        at: StoreTime,
        lists: Vec<Vec<Score>>,
    },
}

impl Answer {
    pub(crate) fn at(&self) -> StoreTime {
        match self {
            Self::Applied { at, .. }
            | Self::TooLate { at }
            | Self::Members { at, .. }
            | Self::Adjustments { at, .. }
            | Self::Scores { at, .. } => *at,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// This server has yet to see the script.
    NoScript,
    /// The command had several keys, and the store is a Cluster.
    CrossSlot,
    /// The server is a replica.
    ReadOnly,
    /// An error came back which shows that nothing was written.
    NotRun(String),
    /// An error came back which leaves that open.
    InDoubt(String),
    /// Nothing came back. Only a call that was sent may have written.
    NoReply { was_sent: bool, cause: &'static str },
}

impl Failure {
    pub fn unreadable() -> Self {
        Self::InDoubt("the answer is not one that Dripgate's scripts give".into())
    }

    pub fn timed_out() -> Self {
        Self::NoReply {
            was_sent: true,
            cause: "time-out",
        }
    }

    /// Says whether the command may have been carried out.
    pub fn is_in_doubt(&self) -> bool {
        matches!(
            self,
            Self::InDoubt(_) | Self::NoReply { was_sent: true, .. }
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoScript => f.write_str("Redis does not keep the script"),
            Self::CrossSlot => f.write_str("the keys are in different slots"),
            Self::ReadOnly => f.write_str("read-only (the server is a replica)"),
            Self::NotRun(cause) | Self::InDoubt(cause) => f.write_str(cause),
            Self::NoReply { cause, .. } => f.write_str(cause),
        }
    }
}
