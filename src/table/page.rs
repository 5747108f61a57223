//! One page of counters, as bytes.
//!
//! A page is a version byte and then entries. An entry is a 6-byte fingerprint, its expiry in
//! monotonic seconds (4 bytes), the length of the counter (LEB128) and the counter. Finding an entry
//! and freeing expired ones read no counter. A fingerprint's low two bits are its limit's seat, so
//! the counters that a group has for one key, its siblings, differ only in those.
//!
//! After the counter comes its [`Owner`], seven bits to a byte, each with its high bit set. The
//! counter's last byte never has that bit, so the owner is read from the end. Format 1 had no owner
//! and does not look past the counter, so both can use a page while one release replaces the other.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::{CounterId, Now, varint};
use crate::algorithm::{Counter, SECOND_US};

const VERSION: u8 = 1;
const FIRST_ENTRY: usize = 1;
const FINGERPRINT_BYTES: usize = 6;
const FINGERPRINT_MASK: u64 = (1 << (8 * FINGERPRINT_BYTES)) - 1;
const SEAT_MASK: u64 = 3;
const HEAD_BYTES: usize = FINGERPRINT_BYTES + 4;

pub fn fingerprint(hash: u64, seat: u64) -> u64 {
    hash & FINGERPRINT_MASK & !SEAT_MASK | seat
}

pub fn are_siblings(fingerprint: u64, other: u64) -> bool {
    fingerprint ^ other <= SEAT_MASK
}

/// The limit that an entry belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(u32);

impl Owner {
    /// Any limit without a key. Its entry is never forgotten, and takes none of a page's room.
    pub const KEYLESS: Self = Self(1);

    /// Takes the seat's place among all groups. Limits that have none count as one, with the entries of format 1.
    pub fn of_seat(place: Option<usize>) -> Self {
        Self(place.map_or(0, |place| place as u32 + 2))
    }
}

/// How much each limit holds, in the units of [`Bounds::weight`].
type Holdings = HashMap<Owner, usize>;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub counters: usize,
    pub bytes: usize,
}

impl Bounds {
    /// How much of a page an entry takes: one counter's part of it, or more if it is long.
    fn weight(self, entry: &Entry) -> usize {
        match self.bytes {
            usize::MAX => 1,
            bytes => entry.span().len().max(bytes / self.counters),
        }
    }
}

struct Entry {
    fingerprint: u64,
    expiry_s: u32,
    start: usize,
    counter: Range<usize>,
}

impl Entry {
    #[inline(always)]
    fn at(page: &[u8], start: usize) -> Option<Self> {
        let head: &[u8; HEAD_BYTES + 1] = page.get(start..)?.first_chunk()?;
        let (length, counter_start) = match head[HEAD_BYTES] {
            length @ ..0x80 => (usize::from(length), start + head.len()),
            _ => {
                let mut rest = &page[start + HEAD_BYTES..];
                (usize::try_from(varint::read(&mut rest)?).ok()?, page.len() - rest.len())
            }
        };
        let counter_end = counter_start.checked_add(length).filter(|end| *end <= page.len())?;
        Some(Self {
            fingerprint: u64::from_le_bytes(*head.first_chunk()?) & FINGERPRINT_MASK,
            expiry_s: u32::from_le_bytes(*head[FINGERPRINT_BYTES..].first_chunk()?),
            start,
            counter: counter_start..counter_end,
        })
    }

    fn span(&self) -> Range<usize> {
        self.start..self.counter.end
    }

    fn expiry_us(&self) -> u64 {
        u64::from(self.expiry_s) * SECOND_US
    }

    fn owner(&self, page: &[u8]) -> Owner {
        let digits = page[self.counter.clone()].iter().rev().take_while(|byte| **byte >= 0x80);
        Owner(digits.fold(0, |owner, byte| owner << 7 | u32::from(byte & 0x7f)))
    }

    fn load(&self, page: &[u8]) -> Option<Counter> {
        Counter::load(&mut varint::Reader { bytes: &page[self.counter.clone()], last_time_us: self.expiry_us() })
    }
}

fn entries(page: &[u8]) -> impl Iterator<Item = Entry> {
    std::iter::successors(Entry::at(page, FIRST_ENTRY), |entry| Entry::at(page, entry.counter.end))
}

/// A page, opened for one counter and its siblings.
pub struct Page {
    bytes: Vec<u8>,
    /// None of them has an entry before this one.
    start: usize,
}

impl Page {
    /// Bytes that are not a page count as an empty one: any plugin can write to shared data.
    pub fn open(mut bytes: Vec<u8>, fingerprint: u64) -> Self {
        if bytes.first() != Some(&VERSION) {
            bytes = vec![VERSION];
        }
        let mut start = FIRST_ENTRY;
        while let Some(other) = Entry::at(&bytes, start).filter(|entry| !are_siblings(entry.fingerprint, fingerprint)) {
            start = other.counter.end;
        }
        Self { bytes, start }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == FIRST_ENTRY
    }

    fn find(&self, fingerprint: u64) -> Option<Entry> {
        let mut entry = Entry::at(&self.bytes, self.start)?;
        while entry.fingerprint != fingerprint {
            entry = Entry::at(&self.bytes, entry.counter.end)?;
        }
        Some(entry)
    }

    pub fn counter(&self, fingerprint: u64) -> Option<Counter> {
        self.find(fingerprint)?.load(&self.bytes)
    }

    /// Stores the counter and says how many live ones were forgotten to make space, or `None` if
    /// the page is as it was. `add_census` adds what each limit holds in other pages.
    pub fn put(
        &mut self,
        id: CounterId,
        counter: &Counter,
        bounds: Bounds,
        add_census: &dyn Fn(&mut Holdings),
        now: Now,
    ) -> Option<u64> {
        let entry = encode(id, counter, now);
        match self.find(id.fingerprint) {
            Some(old) if self.bytes[old.span()] == entry => return None,
            Some(old) if old.span().len() == entry.len() => {
                self.bytes[old.span()].copy_from_slice(&entry);
                return Some(0);
            }
            Some(old) => drop(self.bytes.drain(old.span())),
            None if entry.is_empty() => return None,
            None => {}
        }
        self.prune(now);
        let mut forgotten = 0;
        while id.owner != Owner::KEYLESS
            && !self.has_room(entry.len(), bounds)
            && let Some((worth, victim)) = self.victim(id.fingerprint, bounds, add_census, now)
        {
            self.bytes.drain(victim.span());
            self.start = FIRST_ENTRY;
            forgotten += u64::from(worth > 0);
        }
        self.bytes.extend_from_slice(&entry);
        Some(forgotten)
    }

    /// The entries that may be forgotten, with their owners.
    fn keyed_entries(&self) -> impl Iterator<Item = (Owner, Entry)> {
        let owned = entries(&self.bytes).map(|entry| (entry.owner(&self.bytes), entry));
        owned.filter(|(owner, _)| *owner != Owner::KEYLESS)
    }

    fn has_room(&self, new_bytes: usize, bounds: Bounds) -> bool {
        // No entry is shorter than its head, which spares most pages the count.
        if self.bytes.len() <= bounds.counters * HEAD_BYTES && self.bytes.len() + new_bytes <= bounds.bytes {
            return true;
        }
        let (mut counters, mut bytes) = (0, FIRST_ENTRY + new_bytes);
        for (_, entry) in self.keyed_entries() {
            counters += 1;
            bytes += entry.span().len();
        }
        counters < bounds.counters && bytes <= bounds.bytes
    }

    pub fn add_holdings(&self, holdings: &mut Holdings, bounds: Bounds, now: Now) {
        for (owner, entry) in self.keyed_entries() {
            if entry.expiry_us() > now.monotonic_us {
                *holdings.entry(owner).or_default() += bounds.weight(&entry);
            }
        }
    }

    /// The entry to forget, and its worth: of the limit that holds the most, the one that has spent the least.
    fn victim(
        &self,
        newcomer: u64,
        bounds: Bounds,
        add_census: &dyn Fn(&mut Holdings),
        now: Now,
    ) -> Option<(u64, Entry)> {
        let mut holdings = Holdings::default();
        self.add_holdings(&mut holdings, bounds, now);
        add_census(&mut holdings);
        let (largest, _) = holdings.into_iter().max_by_key(|(owner, holding)| (*holding, Reverse(*owner)))?;
        let worth =
            |entry: &Entry| entry.load(&self.bytes).map_or(0, |counter| counter.worth(now.us(counter.is_aligned())));
        let candidates = self.keyed_entries().filter(|(owner, _)| *owner == largest);
        // Siblings are new together and would only ever push each other out, so just bans outrank them.
        candidates
            .map(|(_, entry)| (worth(&entry), entry))
            .min_by_key(|(worth, entry)| (*worth == u64::MAX, are_siblings(entry.fingerprint, newcomer), *worth))
    }

    /// Drops expired entries, and any bytes that are no entry. Says whether there were any.
    pub fn prune(&mut self, now: Now) -> bool {
        let (mut read, mut written) = (FIRST_ENTRY, FIRST_ENTRY);
        while let Some(entry) = Entry::at(&self.bytes, read) {
            if entry.expiry_us() > now.monotonic_us {
                if written < read {
                    self.bytes.copy_within(entry.span(), written);
                }
                written += entry.span().len();
            }
            read = entry.counter.end;
        }
        let changed = written < self.bytes.len();
        if changed {
            self.bytes.truncate(written);
            self.start = FIRST_ENTRY;
        }
        changed
    }
}

/// A counter that equals a fresh one needs no entry.
fn encode(CounterId { fingerprint, owner, .. }: CounterId, counter: &Counter, now: Now) -> Vec<u8> {
    let life_us = counter.expiry_us().saturating_sub(now.us(counter.is_aligned()));
    if life_us == 0 {
        return Vec::new();
    }
    let expiry_s = u32::try_from(now.monotonic_us.saturating_add(life_us).div_ceil(SECOND_US)).unwrap_or(u32::MAX);
    let mut entry = Vec::with_capacity(64);
    entry.extend_from_slice(&fingerprint.to_le_bytes()[..FINGERPRINT_BYTES]);
    entry.extend_from_slice(&expiry_s.to_le_bytes());
    entry.push(0);
    counter.save(&mut varint::Writer { bytes: &mut entry, last_time_us: u64::from(expiry_s) * SECOND_US });
    let Owner(mut digits) = owner;
    while digits > 0 {
        entry.push(digits as u8 | 0x80);
        digits >>= 7;
    }
    match entry.len() - HEAD_BYTES - 1 {
        length @ ..0x80 => entry[HEAD_BYTES] = length as u8,
        length => {
            let mut prefix = Vec::new();
            varint::write(&mut prefix, length as u64);
            entry.splice(HEAD_BYTES..=HEAD_BYTES, prefix);
        }
    }
    entry
}
