//! Finds another way to the store when the one in use has failed.
//!
//! The host's Redis client may know nothing of primaries and replicas, keep a connection that answers
//! only with errors, and never ask a Cluster's seeds again once it knows its nodes. So while heartbeats
//! fail, each round also sends *scouts*, which are heartbeats by other routes that change nothing.

use crate::store::{Answer, Failure, Heartbeat, MEMBER_COPIES, Route};

/// A round tries this many other routing keys.
const SCOUTS: usize = 8;
/// When this many routing keys in a row have led to a replica, the store's name has no primary that
/// the host's present connections can reach.
const REPLICAS_BEFORE_RECONNECT: usize = 32;

/// A probe is a heartbeat and what came of it.
pub struct Probe {
    pub heartbeat: Heartbeat,
    pub result: Result<Answer, Failure>,
}

impl Probe {
    fn met_replica(&self) -> bool {
        self.result == Err(Failure::ReadOnly)
    }

    /// Another server that takes writes may be a stranger to the counters, and moving there would count
    /// every client afresh. It is the right one if it has the fleet's members, which a promoted replica
    /// does, or if the server in use is itself a replica.
    fn leads_to_store(&self, is_at_replica: bool) -> bool {
        match self.result {
            Ok(Answer::Members { count, .. }) => {
                count > 0 || is_at_replica || self.heartbeat.route.is_cluster()
            }
            _ => false,
        }
    }
}

pub enum Advice {
    Stay,
    /// Another route is now in use.
    Rerouted,
    /// The connection should be replaced, since a new one may reach the new primary.
    Reconnect,
}

pub struct Routing {
    pub route: Route,
    last_routing_key: usize,
    replicas_in_a_row: usize,
}

impl Routing {
    pub fn new(route: Route) -> Self {
        Self {
            route,
            last_routing_key: 0,
            replicas_in_a_row: 0,
        }
    }

    /// Returns the routes, and the copies of the list of members, that scouts should try in the next round.
    pub fn scouts(&mut self, has_failed: bool) -> Vec<(Route, usize)> {
        let every_copy = |route| (0..MEMBER_COPIES).map(|copy| (route, copy)).collect();
        match self.route {
            // The seeds are a detour, which ends as soon as the direct way works again.
            Route::ClusterBySeeds => every_copy(Route::Cluster),
            _ if !has_failed => Vec::new(),
            Route::Cluster => every_copy(Route::ClusterBySeeds),
            Route::Server { .. } => {
                let mut scouts = Vec::new();
                for _ in 0..SCOUTS {
                    self.last_routing_key += 1;
                    scouts.push((
                        Route::Server {
                            routing_key: self.last_routing_key,
                        },
                        0,
                    ));
                }
                // The store may be a Cluster that the host has never reached directly.
                scouts.push((
                    Route::ClusterBySeeds,
                    self.last_routing_key / SCOUTS % MEMBER_COPIES,
                ));
                scouts
            }
        }
    }

    /// Takes a round's heartbeats by the route in use, and its scouts.
    pub fn on_round(&mut self, own: &[Probe], scouts: &[Probe]) -> Advice {
        if let Some(route) = self.better_route(own, scouts) {
            self.route = route;
            self.replicas_in_a_row = 0;
            return Advice::Rerouted;
        }
        if !own.iter().all(Probe::met_replica) {
            self.replicas_in_a_row = 0;
            return Advice::Stay;
        }
        self.replicas_in_a_row += scouts.iter().filter(|scout| scout.met_replica()).count();
        if self.replicas_in_a_row < REPLICAS_BEFORE_RECONNECT {
            return Advice::Stay;
        }
        self.replicas_in_a_row = 0;
        Advice::Reconnect
    }

    fn better_route(&self, own: &[Probe], scouts: &[Probe]) -> Option<Route> {
        let answered =
            |probes: &[Probe]| probes.iter().filter(|probe| probe.result.is_ok()).count();
        let met_cluster = own
            .iter()
            .chain(scouts)
            .any(|probe| probe.result == Err(Failure::CrossSlot));
        match self.route {
            Route::Server { .. } if met_cluster => Some(Route::Cluster),
            Route::ClusterBySeeds if answered(scouts) >= answered(own).max(1) => {
                Some(Route::Cluster)
            }
            Route::ClusterBySeeds => None,
            _ if answered(own) > 0 => None,
            _ => {
                let is_at_replica = own.iter().any(Probe::met_replica);
                let scout = scouts
                    .iter()
                    .find(|scout| scout.leads_to_store(is_at_replica))?;
                Some(scout.heartbeat.route)
            }
        }
    }
}
