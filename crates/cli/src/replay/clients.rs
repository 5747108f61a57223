//! What each client asked for, and the rate that would have let all of it through.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use dripgate_core::algorithm::{Algorithm, Rule};
use dripgate_core::policy::{Applies, Count, Limit, Policy};
use dripgate_core::request::Key;
use dripgate_core::time::UnixTime;
use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::need::{Need, with_count};
use super::report::{ClientReport, show_time};

/// A report shows this much of a key.
const MAX_LABEL_CHARS: usize = 80;

struct Client {
    need: Need,
    requests: u64,
    refusals: Option<Box<Refusals>>,
}

struct Refusals {
    label: String,
    digest: u128,
    count: u64,
    first: UnixTime,
    last: UnixTime,
}

#[derive(Default)]
struct LimitClients {
    /// Clients are found by a hash of their key, which is quicker than its digest.
    clients: HashMap<[u64; 2], Client>,
    /// Needs are measured in the algorithm and the period of this rule, which is set once the limit has applied.
    measure: Option<Rule>,
}

impl LimitClients {
    /// A need is measured with a burst of its count, which must be said where the limit has another.
    fn describe(&self, need: u64, limit: &Limit) -> Option<String> {
        let rule = with_count(self.measure.as_ref()?, need);
        Some(match limit.terms.burst {
            Some(_) if limit.algorithm == Algorithm::LeakyBucket => format!("{rule}, queue {need}"),
            Some(_) => format!("{rule}, burst {need}"),
            None => rule.to_string(),
        })
    }
}

pub struct Summary {
    pub clients: usize,
    pub refused_clients: usize,
    pub rate_for_99: Option<String>,
    pub rate_for_99_9: Option<String>,
    /// This says how many clients needed a count of up to 1, 2, 4, 8 and so on.
    pub demand: Vec<u64>,
}

pub struct Clients {
    by_limit: Vec<LimitClients>,
    hashers: [RandomState; 2],
    shows_keys: bool,
}

impl Clients {
    pub fn new(limits: usize, shows_keys: bool) -> Self {
        Self {
            by_limit: (0..limits).map(|_| LimitClients::default()).collect(),
            hashers: Default::default(),
            shows_keys,
        }
    }

    fn id(&self, key: &Key) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    pub fn add(
        &mut self,
        index: usize,
        limit: &Limit,
        applies: &Applies,
        units: u64,
        now: UnixTime,
        end: UnixTime,
    ) {
        // An unlimited limit has no period, so it takes that of its first override to apply.
        let period = match limit.terms.count.default {
            Count::Limited(_) => limit.terms.period,
            Count::Unlimited => applies.rule.period,
        };
        let measure =
            *self.by_limit[index]
                .measure
                .get_or_insert(Rule::new(limit.algorithm, 1, period));
        for key in &applies.keys {
            let id = self.id(key);
            let new = || Client {
                need: Need::new(&measure, now),
                requests: 0,
                refusals: None,
            };
            let client = self.by_limit[index].clients.entry(id).or_insert_with(new);
            client.requests += 1;
            client.need.add(&measure, units, now, end);
        }
    }

    pub fn refuse(&mut self, index: usize, key: &Key, policy: &Policy, now: UnixTime) {
        let id = self.id(key);
        let Some(client) = self.by_limit[index].clients.get_mut(&id) else {
            return;
        };
        let refusals = client.refusals.get_or_insert_with(|| {
            let text = key.show(
                &policy.limits[index].key,
                &policy.attributes,
                self.shows_keys,
            );
            let label = text.chars().take(MAX_LABEL_CHARS).collect();
            Box::new(Refusals {
                label,
                digest: key.digest(&policy.digest_key),
                count: 0,
                first: now,
                last: now,
            })
        });
        refusals.count += 1;
        refusals.last = now;
    }

    pub fn summary(&self, index: usize, limit: &Limit) -> Summary {
        let of_limit = &self.by_limit[index];
        let mut needs: Vec<u64> = of_limit
            .clients
            .values()
            .map(|client| client.need.count)
            .collect();
        needs.sort_unstable();
        let rate_for = |thousandths: usize| {
            let passed = (needs.len() * thousandths).div_ceil(1_000);
            of_limit.describe(*needs[..passed].last()?, limit)
        };
        let mut demand = Vec::new();
        for need in &needs {
            let class = need.next_power_of_two().ilog2() as usize;
            demand.resize(class + 1, 0);
            demand[class] += 1;
        }
        Summary {
            clients: needs.len(),
            refused_clients: of_limit
                .clients
                .values()
                .filter(|client| client.refusals.is_some())
                .count(),
            rate_for_99: rate_for(990),
            rate_for_99_9: rate_for(999),
            demand,
        }
    }

    pub fn most_refused(&self, policy: &Policy, top: usize) -> Vec<ClientReport> {
        let mut refused = Vec::new();
        for (of_limit, limit) in self.by_limit.iter().zip(&policy.limits) {
            for client in of_limit.clients.values() {
                if let Some(refusals) = &client.refusals {
                    refused.push((of_limit, limit, client, refusals));
                }
            }
        }
        refused.sort_unstable_by_key(|(_, limit, _, refusals)| {
            (Reverse(refusals.count), &limit.name, refusals.digest)
        });
        let mut reports = Vec::new();
        for (of_limit, limit, client, refusals) in refused.into_iter().take(top) {
            reports.push(ClientReport {
                limit: limit.name.clone(),
                key: refusals.label.clone(),
                digest: format!("{:032x}", refusals.digest),
                requests: client.requests,
                refused: refusals.count,
                first_refused: show_time(refusals.first),
                last_refused: show_time(refusals.last),
                needed: of_limit
                    .describe(client.need.count, limit)
                    .unwrap_or_default(),
            });
        }
        reports
    }
}
