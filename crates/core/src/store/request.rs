//! The things that a worker asks of the store.

use super::operation::Operation;
use crate::algorithm::{Holder, Rule, Step};
use crate::time::{Duration, StoreTime};

/// One batch changes at most this many counters.
pub const MAX_BATCH_COUNTERS: usize = 256;
/// A call lives this much longer than `store.timeout`, so that a late reply still tells what was charged.
pub const CALL_GRACE: Duration = Duration::from_secs(5);
/// A Cluster has this many copies of the list of members, so that one lost shard is told from a lost store.
pub const MEMBER_COPIES: usize = 4;

/// A call is one request on its way to the store and back.
pub type CallId = u64;

#[derive(Debug)]
pub enum Request {
    /// It gets one answer for each of its changes.
    Batch(Batch),
    /// It gets one answer.
    Heartbeat(Heartbeat),
    /// It asks for a new connection to the store, and its answer means nothing.
    Reconnect,
    Operation(Route, Operation),
}

/// A route says how commands find their server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One server has all the counters, so a whole batch is one multi-key command. Where the store's
    /// name has several addresses, each routing key always leads to the same one of them.
    Server { routing_key: usize },
    /// Each counter has a command of its own, which goes to its shard.
    Cluster,
    /// Each command goes to whichever node the store's name leads to now, which redirects it.
    ClusterBySeeds,
}

impl Route {
    pub fn is_cluster(self) -> bool {
        !matches!(self, Self::Server { .. })
    }
}

impl Default for Route {
    fn default() -> Self {
        Self::Server { routing_key: 0 }
    }
}

#[derive(Debug)]
pub struct Batch {
    pub route: Route,
    /// This worker holds any slots that the batch takes.
    pub holder: Holder,
    /// Once the store's clock has passed this, the batch does nothing.
    pub deadline: StoreTime,
    /// The server may lack the script that carries out a batch.
    pub needs_script: bool,
    pub changes: Vec<Change>,
}

/// A change is the steps that one counter undergoes, atomically.
#[derive(Debug)]
pub struct Change {
    /// The store has the counter under this name.
    pub key: String,
    pub steps: Vec<(Rule, Step)>,
}

/// A heartbeat keeps a proxy in the fleet's list of members, and shows that the server takes writes.
#[derive(Clone, Copy, Debug)]
pub struct Heartbeat {
    pub route: Route,
    /// It goes to this copy of the list. A store that is no Cluster has only the first.
    pub copy: usize,
    pub proxy: u64,
    /// The proxy stays a member for this long. With `None`, the heartbeat only looks.
    pub life: Option<Duration>,
}
