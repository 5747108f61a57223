//! The bounded table of counters that a proxy's workers share.
//!
//! Shared data can never delete a name, so the names are a fixed set of pages. A secret hash places
//! each counter in one page, and a page changes by compare-and-set.

mod group;
mod name;
mod page;
mod proxy;
mod region;
mod rows;
mod sweep;
mod varint;

use std::rc::Rc;

use siphasher::sip128;

use crate::algorithm::{Counter, Rule, Step};
use crate::config::{Limit, Policy};
use crate::host::{Host, Metric};
use group::Seat;
use name::Name;
pub use name::Record;
use page::{Owner, Page};
pub use proxy::Proxy;
use region::Region;
pub use rows::update as update_rows;

/// One moment, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic_us: u64,
    /// Unix time that never steps back.
    pub wall_us: u64,
}

impl Now {
    /// The reading for a counter that is, or is not, aligned to UTC.
    pub fn us(self, aligned: bool) -> u64 {
        if aligned { self.wall_us } else { self.monotonic_us }
    }

    pub fn for_rule(self, rule: &Rule) -> u64 {
        self.us(rule.algorithm.is_aligned())
    }
}

/// Names a counter within this proxy. Clients cannot predict it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterId {
    place: u64,
    fingerprint: u64,
    owner: Owner,
}

/// A copy of a counter's page, whose changes count once it is committed.
pub struct Opened {
    id: CounterId,
    name: Name,
    cas: u32,
    page: Page,
    is_of_sets: bool,
    /// How many counters its changes have forgotten; `None` while it is as it was read.
    forgotten: Option<u64>,
}

impl Opened {
    /// Whether it serves this counter too.
    pub fn holds(&self, id: CounterId) -> bool {
        self.id.place == id.place && page::are_siblings(self.id.fingerprint, id.fingerprint)
    }

    pub fn counter(&self, id: CounterId, rule: &Rule, now: Now) -> Counter {
        self.page.counter(id.fingerprint).unwrap_or_else(|| Counter::new(rule, now.for_rule(rule)))
    }
}

pub struct Table {
    pub host: Rc<dyn Host>,
    namespace: String,
    name: Name,
    regions: [Region; 2],
    /// By each limit's place in the policy.
    seats: Vec<Seat>,
    proxy: Proxy,
    sweep_step: u64,
}

impl Table {
    /// `default_namespace` stands in where the policy names none.
    pub fn new(host: Rc<dyn Host>, policy: &Policy, default_namespace: &str) -> Self {
        let namespace = policy.namespace.as_deref().unwrap_or(default_namespace);
        let (name, max_keys) = (Name::new(Name::hash(namespace)), policy.max_keys);
        let record = name.record(Record::Proxy);
        let (proxy, ()) = Proxy::update(&*host, record.as_str(), |proxy| proxy.max_keys = proxy.max_keys.max(max_keys));
        let mut table = Self {
            sweep_step: host.random() >> 1,
            host,
            namespace: namespace.into(),
            name,
            regions: Region::both(max_keys),
            seats: Vec::new(),
            proxy,
        };
        let identities: Vec<u64> = policy.limits.iter().map(|limit| limit.identity).collect();
        table.use_aliases(&policy.limits, &identities);
        table.renew_namespace(table.now());
        table
    }

    /// From now on each limit finds its counters under the alias at its place, which at first is its identity.
    pub fn use_aliases(&mut self, limits: &[Limit], aliases: &[u64]) {
        self.seats = self.update_rows(Record::Groups, |groups| group::seats(groups, limits, aliases));
    }

    pub fn now(&self) -> Now {
        let monotonic_us = self.host.monotonic_us();
        Now { monotonic_us, wall_us: monotonic_us.saturating_add_signed(self.proxy.wall_offset_us) }
    }

    /// What the workers of this proxy agreed on when this one last looked.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    pub fn update_proxy<T>(&mut self, change: impl FnMut(&mut Proxy) -> T) -> T {
        let result;
        (self.proxy, result) = Proxy::update(&*self.host, self.name.record(Record::Proxy).as_str(), change);
        result
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Changes the rows of a record atomically.
    pub fn update_rows<const WORDS: usize, T>(
        &self,
        record: Record,
        change: impl FnMut(&mut Vec<[u64; WORDS]>) -> T,
    ) -> T {
        rows::update(&*self.host, self.name.record(record).as_str(), change)
    }

    /// `limit` is its place in the policy.
    pub fn id(&self, limit: usize, key_digest: u128) -> CounterId {
        let (seat, mut bytes) = (self.seats[limit], [0; 24]);
        bytes[..8].copy_from_slice(&seat.group.to_le_bytes());
        bytes[8..].copy_from_slice(&key_digest.to_le_bytes());
        let [low, high] = self.proxy.secret;
        let (place, hash) = sip128::SipHasher13::new_with_keys(low, high).hash(&bytes).as_u64();
        CounterId { place, fingerprint: page::fingerprint(hash, seat.number), owner: seat.owner }
    }

    /// Read the clock after this, never before: only then is it no earlier than the page's writer's.
    pub fn open(&self, id: CounterId, rule: &Rule) -> Opened {
        let is_of_sets = rule.algorithm.is_set();
        let region = &self.regions[usize::from(is_of_sets)];
        let name = region.page_name(self.name, id.place % region.pages);
        let shared = self.host.get(name.as_str());
        let page = Page::open(shared.value, id.fingerprint);
        Opened { id, name, cas: shared.cas, page, is_of_sets, forgotten: None }
    }

    /// Puts the counter in the copy of its page, and says whether that changed the page.
    pub fn put(&self, opened: &mut Opened, id: CounterId, counter: &Counter, now: Now) -> bool {
        let region = &self.regions[usize::from(opened.is_of_sets)];
        let add_census = |holdings: &mut _| region.add_holdings(holdings, &*self.host, self.name, now);
        let Some(forgotten) = opened.page.put(id, counter, region.bounds, &add_census, now) else {
            return false;
        };
        *opened.forgotten.get_or_insert(0) += forgotten;
        true
    }

    /// Stores the page, unless another worker has changed it since it was opened.
    #[must_use]
    pub fn commit(&self, opened: &Opened) -> bool {
        let Some(forgotten) = opened.forgotten else {
            return true;
        };
        let stored = self.host.set(opened.name.as_str(), opened.page.bytes(), opened.cas);
        if stored && forgotten > 0 {
            self.host.record(Metric::Forgotten, forgotten);
        }
        stored
    }

    /// Changes one counter atomically. `change` gets the time on the counter's clock, and runs again
    /// if another worker wrote first; each repeat means that somebody made progress.
    pub fn update<T>(&self, id: CounterId, rule: &Rule, mut change: impl FnMut(&mut Counter, u64) -> T) -> T {
        loop {
            let mut opened = self.open(id, rule);
            let now = self.now();
            let mut counter = opened.counter(id, rule, now);
            let result = change(&mut counter, now.for_rule(rule));
            self.put(&mut opened, id, &counter, now);
            if self.commit(&opened) {
                return result;
            }
        }
    }

    /// Carries out the steps atomically, and returns how long any ban has left.
    pub fn apply(&self, id: CounterId, rule: &Rule, holder: u64, steps: impl IntoIterator<Item = Step> + Clone) -> u64 {
        if steps.clone().into_iter().next().is_none() {
            return 0;
        }
        self.update(id, rule, |counter, now_us| {
            for step in steps.clone() {
                counter.apply(step, rule, holder, now_us);
            }
            counter.ban_left_us(now_us)
        })
    }
}

#[cfg(test)]
mod tests;
