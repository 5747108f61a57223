//! The bounded table of counters that a proxy's workers share.
//!
//! Shared data can never delete a name, so the names are a fixed set of pages. A secret hash places
//! each counter in one page, and a page changes by compare-and-set.

mod group;
mod page;
mod proxy;
mod rows;
mod varint;

use std::rc::Rc;

use siphasher::sip::SipHasher13;
use siphasher::sip128;

use crate::algorithm::{Counter, Rule, Step};
use crate::config::Policy;
use crate::hex::hex;
use crate::host::{Host, Metric};
use group::Seat;
use page::{Bounds, Page};
pub use proxy::Proxy;

/// Counters per page at `max_keys`. A page holds three times as many before it forgets one, which
/// chance alone brings about for fewer than one page in 10¹¹, even if all come in full groups.
const MEAN_COUNTERS: u64 = 60;
/// Sets vary in size, so their pages are fewer, and bounded in bytes too.
const MEAN_SETS: u64 = 64;
const SET_PAGE_BYTES: usize = 32 * 1024;
/// Each worker's sweep passes over the whole table in this many calls.
const SWEEPS_PER_ROUND: u64 = 256;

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
}

/// The pages for one class of counter.
struct Region {
    letter: u8,
    pages: u64,
    bounds: Bounds,
}

impl Region {
    fn new(letter: u8, max_keys: u64, mean: u64, bytes: usize) -> Self {
        let pages = (max_keys / mean).max(1);
        Self { letter, pages, bounds: Bounds { counters: (3 * max_keys / pages) as usize, bytes } }
    }

    fn both(max_keys: u64) -> [Self; 2] {
        [Self::new(b'c', max_keys, MEAN_COUNTERS, usize::MAX), Self::new(b's', max_keys, MEAN_SETS, SET_PAGE_BYTES)]
    }
}

/// What a namespace keeps in shared data beside its pages.
#[derive(Clone, Copy)]
pub enum Record {
    Groups,
    HandoverInbox,
    HandoverShelf,
    HandoverGeneration,
}

/// A name in shared data: `dg`, the namespace's hash, a letter and a number. At 21 bytes it is
/// short enough for Envoy to copy without allocating.
#[derive(Clone, Copy)]
struct Name([u8; 21]);

impl Name {
    fn new(namespace: &str) -> Self {
        let mut name = Self(*b"dg000000000000p000000");
        hex(&mut name.0[2..14], SipHasher13::new().hash(namespace.as_bytes()).into());
        name
    }

    fn record(self, record: Record) -> Self {
        match record {
            Record::Groups => self.with(b'g', 0),
            Record::HandoverInbox => self.with(b'h', 0),
            Record::HandoverShelf => self.with(b'h', 1),
            Record::HandoverGeneration => self.with(b'h', 2),
        }
    }

    fn page(self, region: &Region, number: u64) -> Self {
        self.with(region.letter, number)
    }

    fn with(mut self, letter: u8, number: u64) -> Self {
        self.0[14] = letter;
        hex(&mut self.0[15..], number.into());
        self
    }

    fn as_str(&self) -> &str {
        // SAFETY: a name is only ever given ASCII. Checking took as long as finding the counter.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }
}

/// A copy of a counter's page, whose changes count once it is committed.
pub struct Opened {
    id: CounterId,
    name: Name,
    cas: u32,
    page: Page,
    bounds: Bounds,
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

    /// Says whether that changed the page.
    pub fn put(&mut self, id: CounterId, counter: &Counter, now: Now) -> bool {
        let forgotten = self.page.put(id.fingerprint, counter, self.bounds, now);
        forgotten.inspect(|forgotten| *self.forgotten.get_or_insert(0) += forgotten).is_some()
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
    sweep_cursor: u64,
}

impl Table {
    /// `default_namespace` stands in where the policy names none.
    pub fn new(host: Rc<dyn Host>, policy: &Policy, default_namespace: &str) -> Self {
        let (name, max_keys) = (Name::new(policy.namespace.as_deref().unwrap_or(default_namespace)), policy.max_keys);
        let seats =
            rows::update(&*host, name.record(Record::Groups).as_str(), |groups| group::seats(groups, &policy.limits));
        let (proxy, ()) = Proxy::update(&*host, name.as_str(), |proxy| proxy.max_keys = proxy.max_keys.max(max_keys));
        Self {
            sweep_cursor: host.random() >> 1,
            host,
            namespace: policy.namespace.as_deref().unwrap_or(default_namespace).into(),
            name,
            regions: Region::both(max_keys),
            seats,
            proxy,
        }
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
        (self.proxy, result) = Proxy::update(&*self.host, self.name.as_str(), change);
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
        CounterId { place, fingerprint: page::fingerprint(hash, seat.number) }
    }

    /// Read the clock after this, never before: only then is it no earlier than the page's writer's.
    pub fn open(&self, id: CounterId, rule: &Rule) -> Opened {
        let region = &self.regions[usize::from(rule.algorithm.is_set())];
        let name = self.name.page(region, id.place % region.pages);
        let shared = self.host.get(name.as_str());
        let page = Page::open(shared.value, id.fingerprint);
        Opened { id, name, cas: shared.cas, page, bounds: region.bounds, forgotten: None }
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
            opened.put(id, &counter, now);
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

    /// Frees the expired counters in the next few pages, those of an earlier, larger `max_keys` too.
    pub fn sweep(&mut self) {
        self.update_proxy(|_| ());
        self.sweep_cursor += 1;
        let now = self.now();
        for region in Region::both(self.proxy.max_keys) {
            for number in (self.sweep_cursor % SWEEPS_PER_ROUND..region.pages).step_by(SWEEPS_PER_ROUND as usize) {
                let name = self.name.page(&region, number);
                let shared = self.host.get(name.as_str());
                let mut page = Page::open(shared.value, 0);
                if page.prune(now) {
                    // If another worker wrote first, the next round will come by again.
                    self.host.set(name.as_str(), page.bytes(), shared.cas);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
