//! A region is the pages for one class of counter. Its census estimates how much each limit holds in them.

use std::cell::RefCell;

use dripgate_core::algorithm::Rule;
use dripgate_core::time::{Duration, Instant, Now};

use super::page::{Bounds, Holdings, Page};
use crate::names::Name;
use crate::namespace::Namespace;

/// At `max_keys`, a page has this many counters on average.
const MEAN_COUNTERS: u64 = 60;
/// A page holds this many times its mean before it forgets one. Chance alone brings that about for
/// fewer than one page in 10¹¹, even if all counters come in full groups.
const HEADROOM: u64 = 3;
/// Sets vary in size, so their pages are fewer, and are bounded in bytes too.
const MEAN_SETS: u64 = 64;
const SET_PAGE_BYTES: usize = 32 * 1024;

/// A census reads this many pages. One page alone has too few counters to tell many limits apart.
const CENSUS_PAGES: u64 = 64;
/// A census is taken again after this long, or after this many evictions for each page that it read.
const CENSUS_LIFE: Duration = Duration::SECOND;
const EVICTIONS_PER_PAGE: u64 = 4;

pub struct Regions {
    /// This has buckets and windows.
    pub fixed_size: Region,
    /// This has logs and slots.
    pub sets: Region,
}

impl Regions {
    pub fn new(max_keys: u64) -> Self {
        Self {
            fixed_size: Region::new(b'c', max_keys, MEAN_COUNTERS, None),
            sets: Region::new(b's', max_keys, MEAN_SETS, Some(SET_PAGE_BYTES)),
        }
    }

    pub fn of(&self, rule: &Rule) -> &Region {
        if rule.algorithm.is_set() {
            &self.sets
        } else {
            &self.fixed_size
        }
    }
}

pub struct Region {
    letter: u8,
    pub pages: u64,
    pub bounds: Bounds,
    census: RefCell<Census>,
}

#[derive(Default)]
struct Census {
    holdings: Holdings,
    expiry: Instant,
    evictions_left: u64,
}

impl Region {
    fn new(letter: u8, max_keys: u64, mean: u64, bytes: Option<usize>) -> Self {
        let pages = (max_keys / mean).max(1);
        let bounds = Bounds {
            counters: (HEADROOM * max_keys / pages) as usize,
            bytes,
        };
        Self {
            letter,
            pages,
            bounds,
            census: RefCell::default(),
        }
    }

    pub fn page_name(&self, stem: Name, number: u64) -> Name {
        stem.with(self.letter, number)
    }

    /// Adds to a full page's own holdings those of a sample of the region's pages.
    pub fn add_census(&self, holdings: &mut Holdings, namespace: &Namespace, now: Now) {
        let mut census = self.census.borrow_mut();
        if census.evictions_left == 0 || now.monotonic >= census.expiry {
            *census = self.take_census(namespace, now);
        }
        census.evictions_left -= 1;
        for (owner, holding) in holdings {
            *holding += census.holdings.get(owner).copied().unwrap_or(0);
        }
    }

    fn take_census(&self, namespace: &Namespace, now: Now) -> Census {
        let first = namespace.vm.random.next_u64() % self.pages;
        let pages = self.pages.min(CENSUS_PAGES);
        let mut holdings = Holdings::default();
        for number in first..first + pages {
            let name = self.page_name(namespace.stem, number % self.pages);
            let page = Page::open(namespace.vm.shared_data.get(name.as_str()).value);
            page.add_holdings(&mut holdings, self.bounds, now);
        }
        Census {
            holdings,
            expiry: now.monotonic + CENSUS_LIFE,
            evictions_left: pages * EVICTIONS_PER_PAGE,
        }
    }
}
