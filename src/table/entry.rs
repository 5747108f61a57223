//! One counter in a page, as bytes.
//!
//! An entry is a 6-byte fingerprint, its expiry in monotonic seconds (4 bytes), the length of the rest
//! (LEB128), the counter and its owner. So finding an entry, or freeing expired ones, reads no counter.
//!
//! The owner has seven bits to a byte, each with its high bit set. The counter's last byte never has
//! that bit, so the owner is read from the end. Format 1 had no owner and does not look past the
//! counter, so both can use a page while one release replaces the other.

use std::ops::Range;

use dripgate_core::algorithm::Counter;
use dripgate_core::time::{Duration, Instant, Now};

use super::varint;

const FINGERPRINT_BYTES: usize = 6;
const FINGERPRINT_MASK: u64 = (1 << (8 * FINGERPRINT_BYTES)) - 1;
const POSITION_MASK: u64 = 3;
/// The fingerprint and the expiry take this many bytes, and the length follows.
pub const HEAD_BYTES: usize = FINGERPRINT_BYTES + 4;

/// A fingerprint tells counters in one page apart. Its low two bits are its limit's position in its
/// group, so the counters that a group has for one key, which are *siblings*, differ only in those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn new(hash: u64, position: u64) -> Self {
        Self(hash & FINGERPRINT_MASK & !POSITION_MASK | position)
    }

    #[inline(always)]
    pub fn is_sibling(self, other: Self) -> bool {
        self.0 ^ other.0 <= POSITION_MASK
    }
}

/// The owner is the limit that an entry belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(pub u32);

impl Owner {
    /// Limits that are in no group count as one owner, with the entries of format 1.
    pub const UNGROUPED: Self = Self(0);
    /// This stands for any limit without a key. Its entry is never forgotten, and takes none of a page's room.
    pub const KEYLESS: Self = Self(1);

    /// Takes the limit's index among the members of all groups.
    pub fn of_member(index: usize) -> Self {
        Self(index as u32 + 2)
    }
}

/// This says where one entry is in a page's bytes.
pub struct Entry {
    pub fingerprint: Fingerprint,
    expiry_seconds: u32,
    start: usize,
    body: Range<usize>,
}

impl Entry {
    #[inline(always)]
    pub fn at(page: &[u8], start: usize) -> Option<Self> {
        let head: &[u8; HEAD_BYTES + 1] = page.get(start..)?.first_chunk()?;
        let (length, body_start) = match head[HEAD_BYTES] {
            length @ ..0x80 => (usize::from(length), start + head.len()),
            _ => {
                let mut rest = &page[start + HEAD_BYTES..];
                let length = usize::try_from(varint::read(&mut rest)?).ok()?;
                (length, page.len() - rest.len())
            }
        };
        let end = body_start.checked_add(length)?;
        if end > page.len() {
            return None;
        }
        Some(Self {
            fingerprint: Fingerprint(u64::from_le_bytes(*head.first_chunk()?) & FINGERPRINT_MASK),
            expiry_seconds: u32::from_le_bytes(*head[FINGERPRINT_BYTES..].first_chunk()?),
            start,
            body: body_start..end,
        })
    }

    #[inline(always)]
    pub fn end(&self) -> usize {
        self.body.end
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.end()
    }

    pub fn is_live(&self, now: Now) -> bool {
        expiry(self.expiry_seconds) > now.monotonic
    }

    pub fn owner(&self, page: &[u8]) -> Owner {
        let mut owner = 0;
        for byte in page[self.body.clone()]
            .iter()
            .rev()
            .take_while(|byte| **byte >= 0x80)
        {
            owner = owner << 7 | u32::from(byte & 0x7f);
        }
        Owner(owner)
    }

    pub fn counter(&self, page: &[u8]) -> Option<Counter> {
        let last_time = expiry(self.expiry_seconds).for_counter();
        Counter::load(&mut varint::Reader {
            bytes: &page[self.body.clone()],
            last_time,
        })
    }
}

fn expiry(seconds: u32) -> Instant {
    Instant::ORIGIN + Duration::from_secs(seconds.into())
}

/// A counter that equals a fresh one needs no entry, so its bytes are none.
pub fn encode(
    fingerprint: Fingerprint,
    Owner(mut owner): Owner,
    counter: &Counter,
    now: Now,
) -> Vec<u8> {
    let life = counter.time_to_live(counter.local_time(now));
    if life.is_zero() {
        return Vec::new();
    }
    let expiry_seconds = (now.monotonic + life)
        .since(Instant::ORIGIN)
        .secs_rounded_up();
    let expiry_seconds = u32::try_from(expiry_seconds).unwrap_or(u32::MAX);
    let mut entry = Vec::with_capacity(64);
    entry.extend_from_slice(&fingerprint.0.to_le_bytes()[..FINGERPRINT_BYTES]);
    entry.extend_from_slice(&expiry_seconds.to_le_bytes());
    // This byte is for the length, which seldom needs more.
    entry.push(0);
    counter.save(&mut varint::Writer {
        bytes: &mut entry,
        last_time: expiry(expiry_seconds).for_counter(),
    });
    while owner > 0 {
        entry.push(owner as u8 | 0x80);
        owner >>= 7;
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
