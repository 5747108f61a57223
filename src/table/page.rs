//! One page of counters, which is a version byte and then entries, and what it forgets when it is full.

use std::cmp::Reverse;

use dripgate_core::algorithm::{Counter, EvictionPriority};
use dripgate_core::time::Now;
use foldhash::HashMap;

use super::entry::{self, Entry, Fingerprint, HEAD_BYTES, Owner};

const VERSION: u8 = 1;
const FIRST_ENTRY: usize = 1;

/// This says how much each limit holds, in the units of [`Bounds::weight`].
pub type Holdings = HashMap<Owner, usize>;

/// A page holds no more than this.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub counters: usize,
    /// Only counters that vary in size need a bound in bytes.
    pub bytes: Option<usize>,
}

impl Bounds {
    /// Returns how much of a page an entry takes, which is one counter's part of it, or more if it is long.
    fn weight(self, entry: &Entry) -> usize {
        self.bytes
            .map_or(1, |bytes| entry.span().len().max(bytes / self.counters))
    }

    fn allows_bytes(self, bytes: usize) -> bool {
        self.bytes.is_none_or(|most| bytes <= most)
    }
}

pub struct Page {
    bytes: Vec<u8>,
    /// The siblings that it was opened for have no entry before this offset.
    search_from: usize,
}

impl Page {
    /// Bytes that are not a page count as an empty one, since any plugin can write to shared data.
    pub fn open(mut bytes: Vec<u8>) -> Self {
        if bytes.first() != Some(&VERSION) {
            bytes = vec![VERSION];
        }
        Self {
            bytes,
            search_from: FIRST_ENTRY,
        }
    }

    /// Opens it for one counter and its siblings, which are then found without another search.
    pub fn open_for(bytes: Vec<u8>, fingerprint: Fingerprint) -> Self {
        let Self {
            bytes,
            mut search_from,
        } = Self::open(bytes);
        while let Some(entry) = Entry::at(&bytes, search_from)
            && !entry.fingerprint.is_sibling(fingerprint)
        {
            search_from = entry.end();
        }
        Self { bytes, search_from }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == FIRST_ENTRY
    }

    fn find(&self, fingerprint: Fingerprint) -> Option<Entry> {
        let mut entry = Entry::at(&self.bytes, self.search_from)?;
        while entry.fingerprint != fingerprint {
            entry = Entry::at(&self.bytes, entry.end())?;
        }
        Some(entry)
    }

    pub fn counter(&self, fingerprint: Fingerprint) -> Option<Counter> {
        self.find(fingerprint)?.counter(&self.bytes)
    }

    /// Stores the counter and says how many live ones were forgotten to make room, or returns `None`
    /// if the page is as it was. `add_census` adds what each limit holds in other pages.
    pub fn put(
        &mut self,
        fingerprint: Fingerprint,
        owner: Owner,
        counter: &Counter,
        bounds: Bounds,
        add_census: &dyn Fn(&mut Holdings),
        now: Now,
    ) -> Option<u64> {
        let entry = entry::encode(fingerprint, owner, counter, now);
        match self.find(fingerprint) {
            Some(old) if self.bytes[old.span()] == entry => return None,
            Some(old) if old.span().len() == entry.len() => {
                self.bytes[old.span()].copy_from_slice(&entry);
                return Some(0);
            }
            Some(old) => {
                self.bytes.drain(old.span());
            }
            None if entry.is_empty() => return None,
            None => {}
        }
        self.prune(now);
        let mut forgotten = 0;
        while owner != Owner::KEYLESS
            && !self.has_room(entry.len(), bounds)
            && let Some((priority, victim)) = self.victim(fingerprint, bounds, add_census, now)
        {
            self.bytes.drain(victim.span());
            self.search_from = FIRST_ENTRY;
            forgotten += u64::from(priority != EvictionPriority::Unused);
        }
        self.bytes.extend_from_slice(&entry);
        Some(forgotten)
    }

    /// Returns the entries that may be forgotten, with their owners.
    fn keyed_entries(&self) -> impl Iterator<Item = (Owner, Entry)> {
        let first = Entry::at(&self.bytes, FIRST_ENTRY);
        let entries = std::iter::successors(first, |entry| Entry::at(&self.bytes, entry.end()));
        entries
            .map(|entry| (entry.owner(&self.bytes), entry))
            .filter(|(owner, _)| *owner != Owner::KEYLESS)
    }

    fn has_room(&self, new_bytes: usize, bounds: Bounds) -> bool {
        // No entry is shorter than its head, which spares most pages the count.
        if self.bytes.len() <= bounds.counters * HEAD_BYTES
            && bounds.allows_bytes(self.bytes.len() + new_bytes)
        {
            return true;
        }
        let mut counters = 0;
        let mut bytes = FIRST_ENTRY + new_bytes;
        for (_, entry) in self.keyed_entries() {
            counters += 1;
            bytes += entry.span().len();
        }
        counters < bounds.counters && bounds.allows_bytes(bytes)
    }

    pub fn add_holdings(&self, holdings: &mut Holdings, bounds: Bounds, now: Now) {
        for (owner, entry) in self.keyed_entries() {
            if entry.is_live(now) {
                *holdings.entry(owner).or_default() += bounds.weight(&entry);
            }
        }
    }

    /// Chooses the entry to forget. Of the limit that holds the most, it is the one that has spent the least.
    fn victim(
        &self,
        newcomer: Fingerprint,
        bounds: Bounds,
        add_census: &dyn Fn(&mut Holdings),
        now: Now,
    ) -> Option<(EvictionPriority, Entry)> {
        let mut holdings = Holdings::default();
        self.add_holdings(&mut holdings, bounds, now);
        add_census(&mut holdings);
        let (largest, _) = holdings
            .into_iter()
            .max_by_key(|(owner, holding)| (*holding, Reverse(*owner)))?;
        let priority = |entry: &Entry| match entry.counter(&self.bytes) {
            Some(counter) => counter.eviction_priority(counter.local_time(now)),
            None => EvictionPriority::Unused,
        };
        let candidates = self.keyed_entries().filter(|(owner, _)| *owner == largest);
        // Siblings are new together and would only ever push each other out, so just bans outrank them.
        candidates
            .map(|(_, entry)| (priority(&entry), entry))
            .min_by_key(|(priority, entry)| {
                (
                    *priority == EvictionPriority::Banned,
                    entry.fingerprint.is_sibling(newcomer),
                    *priority,
                )
            })
    }

    /// Drops expired entries and any bytes that are no entry, and says whether there were any.
    pub fn prune(&mut self, now: Now) -> bool {
        let mut read = FIRST_ENTRY;
        let mut written = FIRST_ENTRY;
        while let Some(entry) = Entry::at(&self.bytes, read) {
            if entry.is_live(now) {
                if written < read {
                    self.bytes.copy_within(entry.span(), written);
                }
                written += entry.span().len();
            }
            read = entry.end();
        }
        let is_changed = written < self.bytes.len();
        if is_changed {
            self.bytes.truncate(written);
            self.search_from = FIRST_ENTRY;
        }
        is_changed
    }
}
