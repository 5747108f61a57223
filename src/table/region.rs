//! The pages for one class of counter, and an estimate of how much each limit holds in them.

use std::cell::RefCell;

use foldhash::HashMap;

use super::Now;
use super::name::Name;
use super::page::{Bounds, Owner, Page};
use crate::algorithm::SECOND_US;
use crate::host::Host;

/// Counters per page at `max_keys`. A page holds three times as many before it forgets one, which
/// chance alone brings about for fewer than one page in 10¹¹, even if all come in full groups.
const MEAN_COUNTERS: u64 = 60;
/// Sets vary in size, so their pages are fewer, and bounded in bytes too.
const MEAN_SETS: u64 = 64;
const SET_PAGE_BYTES: usize = 32 * 1024;

/// How many pages a census reads. One page alone has too few counters to tell many limits apart.
const CENSUS_PAGES: u64 = 64;
/// A census is taken again after this long, or after this many evictions for each page that it read.
const CENSUS_US: u64 = SECOND_US;
const EVICTIONS_PER_PAGE: u64 = 4;

pub struct Region {
    letter: u8,
    pub pages: u64,
    pub bounds: Bounds,
    census: RefCell<Census>,
}

#[derive(Default)]
struct Census {
    holdings: HashMap<Owner, usize>,
    until_us: u64,
    evictions_left: u64,
}

impl Region {
    fn new(letter: u8, max_keys: u64, mean: u64, bytes: usize) -> Self {
        let pages = (max_keys / mean).max(1);
        let bounds = Bounds { counters: (3 * max_keys / pages) as usize, bytes };
        Self { letter, pages, bounds, census: RefCell::default() }
    }

    /// The region for buckets and windows, and then that for logs and slots.
    pub fn both(max_keys: u64) -> [Self; 2] {
        [Self::new(b'c', max_keys, MEAN_COUNTERS, usize::MAX), Self::new(b's', max_keys, MEAN_SETS, SET_PAGE_BYTES)]
    }

    pub fn page_name(&self, stem: Name, number: u64) -> Name {
        stem.with(self.letter, number)
    }

    /// Adds to a full page's own holdings those of a sample of the region's pages.
    pub fn add_holdings(&self, holdings: &mut HashMap<Owner, usize>, host: &dyn Host, stem: Name, now: Now) {
        let census = &mut *self.census.borrow_mut();
        if census.evictions_left == 0 || now.monotonic_us >= census.until_us {
            let (first, pages) = (host.random() % self.pages, self.pages.min(CENSUS_PAGES));
            census.holdings.clear();
            for number in first..first + pages {
                let page = Page::open(host.get(self.page_name(stem, number % self.pages).as_str()).value, 0);
                page.add_holdings(&mut census.holdings, self.bounds, now);
            }
            census.until_us = now.monotonic_us + CENSUS_US;
            census.evictions_left = pages * EVICTIONS_PER_PAGE;
        }
        census.evictions_left -= 1;
        for (owner, holding) in holdings {
            *holding += census.holdings.get(owner).copied().unwrap_or(0);
        }
    }
}
