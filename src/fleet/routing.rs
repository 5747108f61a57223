//! Finding another way to the store when the one in use has failed.
//!
//! Envoy knows nothing of primaries and replicas, keeps a connection that answers only with errors,
//! and never asks a Cluster's seeds again once it knows its nodes. So while heartbeats fail, each
//! round also sends scouts: heartbeats by other routes, which change nothing.

use crate::store::{Answer, Failure, Heartbeat, MEMBER_COPIES, Route};
use crate::table::{Record, Table};

/// How many other first keys a round tries.
const SCOUTS: usize = 8;
/// When this many first keys in a row have led to a replica, the store's name has no primary that
/// Envoy's present connections can reach.
const REPLICAS_BEFORE_RECONNECT: usize = 32;

pub type Probe = (Heartbeat, Result<Answer, Failure>);

pub enum Change {
    None,
    /// Another route is now in use.
    Rerouted,
    /// The connection should be replaced, since a new one may reach the new primary.
    Reconnect,
}

pub struct Routing {
    pub route: Route,
    last_lead: usize,
    replicas_in_a_row: usize,
}

impl Routing {
    /// Starts from the detour that the proxy last found, so that a config push does not have to find it again.
    pub fn new(table: &Table) -> Self {
        let route = match table.update_rows(Record::Route, |rows: &mut Vec<[u64; 2]>| rows.first().copied()) {
            Some([_, 1]) => Route::ClusterBySeeds,
            Some([lead, _]) => Route::Server { lead: usize::try_from(lead).unwrap_or(0) },
            None => Route::Server { lead: 0 },
        };
        Self { route, last_lead: 0, replicas_in_a_row: 0 }
    }

    /// A Cluster shows itself at once, so that route is not kept: the store may be another by the next push.
    fn remember(&self, table: &Table) {
        let row = match self.route {
            Route::Server { lead } => [lead as u64, 0],
            Route::Cluster => [0, 0],
            Route::ClusterBySeeds => [0, 1],
        };
        table.update_rows(Record::Route, |rows| *rows = vec![row]);
    }

    /// The routes and copies that scouts should try in the next round.
    pub fn scouts(&mut self, has_failed: bool) -> Vec<(Route, usize)> {
        let every_copy = |route| (0..MEMBER_COPIES).map(|copy| (route, copy)).collect();
        match self.route {
            // The seeds are a detour, which ends as soon as the direct way works again.
            Route::ClusterBySeeds => every_copy(Route::Cluster),
            _ if !has_failed => Vec::new(),
            Route::Cluster => every_copy(Route::ClusterBySeeds),
            Route::Server { .. } => {
                let leads = self.last_lead + 1..=self.last_lead + SCOUTS;
                self.last_lead += SCOUTS;
                // The store may be a Cluster that Envoy has never reached directly.
                let by_seeds = (Route::ClusterBySeeds, self.last_lead / SCOUTS % MEMBER_COPIES);
                leads.map(|lead| (Route::Server { lead }, 0)).chain([by_seeds]).collect()
            }
        }
    }

    /// Takes a round's heartbeats by the route in use, and its scouts.
    pub fn on_round(&mut self, own: &[Probe], scouts: &[Probe], table: &Table) -> Change {
        let answered = |probes: &[Probe]| probes.iter().filter(|(_, result)| result.is_ok()).count();
        let is_replica = |(_, result): &Probe| *result == Err(Failure::ReadOnly);
        let better = match self.route {
            Route::Server { .. } if own.iter().chain(scouts).any(|(_, result)| *result == Err(Failure::CrossSlot)) => {
                Some(Route::Cluster)
            }
            Route::ClusterBySeeds => (answered(scouts) >= answered(own).max(1)).then_some(Route::Cluster),
            _ if answered(own) > 0 => None,
            _ => {
                let at_replica = own.iter().any(is_replica);
                scouts.iter().find(|scout| leads_to_store(scout, at_replica)).map(|(heartbeat, _)| heartbeat.route)
            }
        };
        if let Some(route) = better {
            self.route = route;
            self.remember(table);
            self.replicas_in_a_row = 0;
            return Change::Rerouted;
        }
        if !own.iter().all(is_replica) {
            self.replicas_in_a_row = 0;
            return Change::None;
        }
        self.replicas_in_a_row += scouts.iter().filter(|scout| is_replica(scout)).count();
        if self.replicas_in_a_row < REPLICAS_BEFORE_RECONNECT {
            return Change::None;
        }
        self.replicas_in_a_row = 0;
        Change::Reconnect
    }
}

/// Another server that takes writes may be a stranger to the counters, and moving there would count
/// every client afresh. It is the right one if it has the fleet's members, which a promoted replica
/// does, or if the server in use is itself a replica.
fn leads_to_store((heartbeat, result): &Probe, at_replica: bool) -> bool {
    match result {
        Ok(Answer::Members { count, .. }) => *count > 0 || at_replica || heartbeat.route.is_cluster(),
        _ => false,
    }
}
