//! The three things that a worker asks of the store.

use crate::algorithm::{Rule, Step};

#[derive(Debug)]
pub enum Request {
    /// It gets one answer for each of its changes.
    Batch(Batch),
    /// It gets one answer.
    Heartbeat(Heartbeat),
    /// Asks for a new connection to Redis. Its answer means nothing.
    Reconnect,
}

/// How commands find their server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One server has all the counters, so a whole batch is one multi-key command. Where the store's
    /// name has several addresses, Envoy chooses by a command's first key, which has this number.
    Server { lead: usize },
    /// Each counter has a command of its own, which Envoy sends to its shard.
    Cluster,
    /// The same, through whichever node the store's name leads to now, which redirects it.
    ClusterBySeeds,
}

impl Route {
    pub fn is_cluster(self) -> bool {
        !matches!(self, Self::Server { .. })
    }
}

#[derive(Debug)]
pub struct Batch {
    pub route: Route,
    /// Names this worker as the holder of the slots that it takes.
    pub holder: u64,
    /// Once Redis's clock has passed this, the batch does nothing.
    pub deadline_us: u64,
    /// Whether the server may lack the script.
    pub needs_script: bool,
    pub changes: Vec<Change>,
}

/// The steps that one counter undergoes, atomically.
#[derive(Debug)]
pub struct Change {
    /// The counter's name in Redis.
    pub key: String,
    pub steps: Vec<(Rule, Step)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Heartbeat {
    pub route: Route,
    /// Which copy of the list of members it goes to, on a Cluster. One server has only the first.
    pub copy: usize,
    pub proxy: u64,
    /// How long the proxy stays a member. With `None` it only looks, and shows that the server takes writes.
    pub life_us: Option<u64>,
}
