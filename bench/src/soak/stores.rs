//! The two kinds of store that the soak runs on, and what befalls each.

use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;
use dripgate_tests::relay::Relay;

use super::pause;

pub trait Store {
    fn setup(&self) -> Setup;

    /// A server that has counters.
    fn server(&self) -> &Redis;

    /// Loses counters or their latest changes twice at most, and leaves the store whole.
    fn fail_over(&mut self);
}

/// A primary and its replica, behind a stable address.
pub struct Pair {
    primary: Redis,
    replica: Redis,
    address: Relay,
}

impl Pair {
    pub fn start() -> Self {
        let (primary, replica) = Redis::with_replica();
        Self {
            address: Relay::to(primary.port),
            primary,
            replica,
        }
    }
}

impl Store for Pair {
    fn setup(&self) -> Setup {
        Setup::example("fleet").redis(self.address.port)
    }

    fn server(&self) -> &Redis {
        &self.primary
    }

    /// The primary is demoted with its connections open. The new one is later killed, and starts again empty.
    fn fail_over(&mut self) {
        self.primary.hand_over_to(&self.replica);
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.address.switch_to(self.primary.port);
        for _ in 0..5 {
            pause();
        }
        self.primary.process.kill();
        pause();
        self.primary.restart_empty();
        self.replica.await_link();
    }
}

/// Three shards, of which the second has a replica.
pub struct Cluster {
    shards: [Redis; 3],
    replica: Redis,
}

impl Cluster {
    pub fn start() -> Self {
        let shards = Redis::cluster();
        Self {
            replica: Redis::replica_in_cluster(&shards, 1),
            shards,
        }
    }
}

impl Store for Cluster {
    fn setup(&self) -> Setup {
        Setup::example("fleet-cluster").redis(self.shards[0].port)
    }

    fn server(&self) -> &Redis {
        &self.shards[2]
    }

    /// The second shard is killed, its replica is promoted, and it comes back as that one's replica.
    fn fail_over(&mut self) {
        self.shards[1].process.kill();
        pause();
        self.replica.query::<()>("CLUSTER FAILOVER TAKEOVER");
        std::mem::swap(&mut self.shards[1], &mut self.replica);
        for _ in 0..3 {
            pause();
        }
        self.replica.restart();
        self.replica.await_link();
    }
}
