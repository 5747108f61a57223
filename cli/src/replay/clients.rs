//! What each client asked for, and the rate that would have let all of it through.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use dripgate::algorithm::{Algorithm, Counter, MAX_UNITS, Rule, Step};
use dripgate::claim::Applies;
use dripgate::config::{Limit, Policy, UNLIMITED};
use dripgate::request::Key;
use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::bucket::BucketNeed;
use super::report::{ClientReport, time};

/// Of a key, for people.
const MAX_LABEL_CHARS: usize = 80;

struct Client {
    /// The rate's count. It is raised whenever a request would not fit, so it ends as one that passes them all.
    need: u64,
    usage: Usage,
    requests: u64,
    refusals: Option<Box<Refusals>>,
}

enum Usage {
    Bucket(BucketNeed),
    Counter(Counter),
    /// The end and the cost of each request in flight, and their sum.
    Slots(BinaryHeap<Reverse<(u64, u64)>>, u64),
}

struct Refusals {
    label: String,
    digest: u128,
    count: u64,
    first_us: u64,
    last_us: u64,
}

impl Client {
    fn add(&mut self, measure: &Rule, units: u64, now_us: u64, end_us: u64) {
        self.requests += 1;
        let spent = match &mut self.usage {
            Usage::Bucket(bucket) => {
                self.need = bucket.add(self.need, units, now_us, measure.period.us()).min(MAX_UNITS);
                return;
            }
            Usage::Counter(counter) => {
                counter.advance(&with_count(measure, self.need), now_us);
                counter.spent(now_us)
            }
            Usage::Slots(in_flight, held) => {
                while let Some(&Reverse((_, freed))) = in_flight.peek().filter(|Reverse((end_us, _))| *end_us <= now_us)
                {
                    *held -= freed;
                    in_flight.pop();
                }
                in_flight.push(Reverse((end_us, units)));
                std::mem::replace(held, *held + units)
            }
        };
        self.need = self.need.max(spent + units).min(MAX_UNITS);
        if let Usage::Counter(counter) = &mut self.usage {
            counter.apply(Step::Record { units }, &with_count(measure, self.need), 0, now_us);
        }
    }

    fn refuse(&mut self, key: &Key, policy: &Policy, now_us: u64) {
        let label = || key.to_string().chars().take(MAX_LABEL_CHARS).collect();
        let refusals = self.refusals.get_or_insert_with(|| {
            Box::new(Refusals {
                label: label(),
                digest: key.digest(&policy.digest_key),
                count: 0,
                first_us: now_us,
                last_us: 0,
            })
        });
        (refusals.count, refusals.last_us) = (refusals.count + 1, now_us);
    }
}

/// A count of 1 in the limit's own period, or that of its first override to apply if it has none.
fn measure(limit: &Limit, applied: &Rule) -> Rule {
    Rule::new(
        limit.algorithm,
        1,
        if limit.terms.count.default == UNLIMITED { applied.period } else { limit.terms.period },
    )
}

fn with_count(measure: &Rule, count: u64) -> Rule {
    Rule { count, capacity: count, ..*measure }
}

/// A need is measured with a burst of the count, which must be said where the limit has another.
fn describe(need: &Rule, limit: &Limit) -> String {
    match limit.terms.burst {
        Some(_) if limit.algorithm == Algorithm::LeakyBucket => format!("{need}, queue {}", need.count),
        Some(_) => format!("{need}, burst {}", need.count),
        None => need.to_string(),
    }
}

pub struct Clients {
    /// For each limit, by a hash of the key that is quicker than its digest.
    by_limit: Vec<HashMap<[u64; 2], Client>>,
    /// For each limit that has applied, the rule from which its clients' needs are measured.
    measures: Vec<Option<Rule>>,
    hashers: [RandomState; 2],
}

impl Clients {
    pub fn new(limits: usize) -> Self {
        Self {
            by_limit: (0..limits).map(|_| HashMap::default()).collect(),
            measures: vec![None; limits],
            hashers: Default::default(),
        }
    }

    fn id(&self, key: &Key) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    fn describe(&self, at: usize, limit: &Limit, need: u64) -> Option<String> {
        Some(describe(&with_count(self.measures[at].as_ref()?, need), limit))
    }

    pub fn add(&mut self, at: usize, limit: &Limit, applies: &Applies, units: u64, now_us: u64, end_us: u64) {
        let rule = *self.measures[at].get_or_insert_with(|| measure(limit, &applies.rule));
        let usage = || match rule.algorithm {
            Algorithm::Concurrency => Usage::Slots(BinaryHeap::new(), 0),
            algorithm if algorithm.is_bucket() => Usage::Bucket(BucketNeed::default()),
            _ => Usage::Counter(Counter::new(&rule, now_us)),
        };
        for key in &applies.keys {
            let (id, new) = (self.id(key), || Client { need: 1, usage: usage(), requests: 0, refusals: None });
            self.by_limit[at].entry(id).or_insert_with(new).add(&rule, units, now_us, end_us);
        }
    }

    pub fn refuse(&mut self, limit: usize, key: &Key, policy: &Policy, now_us: u64) {
        let id = self.id(key);
        self.by_limit[limit].get_mut(&id).into_iter().for_each(|client| client.refuse(key, policy, now_us));
    }

    /// The count that each client needed, in rising order.
    fn needs(&self, limit: usize) -> Vec<u64> {
        let mut needs: Vec<u64> = self.by_limit[limit].values().map(|client| client.need).collect();
        needs.sort_unstable();
        needs
    }

    /// The clients, those who were refused, and the rates that pass 99% and 99.9% of them.
    pub fn summary(&self, at: usize, limit: &Limit) -> (usize, usize, [Option<String>; 2]) {
        let (clients, needs) = (&self.by_limit[at], self.needs(at));
        let rate = |thousandths: usize| {
            let count = needs[(needs.len() * thousandths).div_ceil(1_000).checked_sub(1)?];
            self.describe(at, limit, count)
        };
        (clients.len(), clients.values().filter(|client| client.refusals.is_some()).count(), [990, 999].map(rate))
    }

    /// How many clients needed a count of up to 1, 2, 4, 8 and so on.
    pub fn demand(&self, limit: usize) -> Vec<u64> {
        let mut classes = Vec::new();
        for class in self.needs(limit).into_iter().map(|need| need.next_power_of_two().ilog2() as usize) {
            classes.resize(class + 1, 0);
            classes[class] += 1;
        }
        classes
    }

    pub fn most_refused(&self, policy: &Policy, top: usize) -> Vec<ClientReport> {
        let of_limits =
            self.by_limit.iter().enumerate().flat_map(|(at, clients)| clients.values().map(move |client| (at, client)));
        let mut refused: Vec<_> =
            of_limits.filter_map(|(at, client)| Some((at, client, client.refusals.as_deref()?))).collect();
        refused.sort_unstable_by_key(|(at, _, refusals)| {
            (Reverse(refusals.count), &policy.limits[*at].name, refusals.digest)
        });
        let report = |(at, client, refusals): (usize, &Client, &Refusals)| ClientReport {
            limit: policy.limits[at].name.clone(),
            key: refusals.label.clone(),
            digest: format!("{:032x}", refusals.digest),
            requests: client.requests,
            refused: refusals.count,
            first_refused: time(refusals.first_us),
            last_refused: time(refusals.last_us),
            needed: self.describe(at, &policy.limits[at], client.need).unwrap_or_default(),
        };
        refused.into_iter().take(top).map(report).collect()
    }
}
