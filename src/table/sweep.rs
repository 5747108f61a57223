//! Frees expired counters, a few pages at a time, in this namespace and in those that nobody uses any more.
//!
//! Shared data cannot be listed, so every namespace keeps a row in one record of the whole proxy.

use super::name::{Name, Record};
use super::page::Page;
use super::region::Region;
use super::{Now, Proxy, Table, rows};
use crate::algorithm::SECOND_US;

/// Each worker's sweep passes over a whole table in this many steps.
pub const STEPS_PER_ROUND: u64 = 256;

const NAMESPACES: &str = "dripgate.namespaces.1";
const MAX_NAMESPACES: usize = 1_000;
const RENEWAL_US: u64 = 20 * SECOND_US;
const UNUSED_AFTER_US: u64 = 3 * RENEWAL_US;
/// By then no config will take the writes that the namespace's last one left.
const FORGET_AFTER_US: u64 = 660 * SECOND_US;

/// The namespace's hash, when it was last in use, when it was last swept for others, the number of
/// that step, and how many steps in a row have found no live counter.
type Row = [u64; 5];

impl Table {
    /// Takes one step of the sweep. It also covers the pages of an earlier, larger `max_keys`.
    pub fn sweep(&mut self) {
        self.update_proxy(|_| ());
        self.sweep_step += 1;
        let now = self.now();
        self.sweep_pages(self.name, self.proxy.max_keys, self.sweep_step, now);
        self.renew_namespace(now);
        self.sweep_unused_namespace(now);
    }

    pub(super) fn renew_namespace(&self, now: Now) {
        let (own, now_us) = (Name::hash(&self.namespace), now.monotonic_us);
        rows::update(&*self.host, NAMESPACES, |rows: &mut Vec<Row>| {
            let has_room = rows.len() < MAX_NAMESPACES;
            match rows.iter_mut().find(|[hash, ..]| *hash == own) {
                Some(row) if now_us.saturating_sub(row[1]) >= RENEWAL_US => *row = [own, now_us, 0, 0, 0],
                None if has_room => rows.push([own, now_us, 0, 0, 0]),
                _ => {}
            }
        });
    }

    /// The proxy's workers share this work, so that each such namespace gets one step a second.
    fn sweep_unused_namespace(&self, now: Now) {
        let since_us = |time_us: u64| now.monotonic_us.saturating_sub(time_us);
        let claimed = rows::update(&*self.host, NAMESPACES, |rows: &mut Vec<Row>| {
            let unused = rows.iter_mut().filter(|[_, used_us, ..]| since_us(*used_us) >= UNUSED_AFTER_US);
            let [hash, used_us, swept_us, step, _] = unused.min_by_key(|[_, _, swept_us, ..]| *swept_us)?;
            if since_us(*swept_us) < SECOND_US {
                return None;
            }
            (*swept_us, *step) = (now.monotonic_us, step.wrapping_add(1));
            Some((*hash, *used_us, *step))
        });
        let Some((hash, used_us, step)) = claimed else {
            return;
        };
        let name = Name::new(hash);
        let proxy = Proxy::decode(&self.host.get(name.record(Record::Proxy).as_str()).value);
        let is_live = self.sweep_pages(name, proxy.map_or(1, |proxy| proxy.max_keys), step, now);
        let is_gone = rows::update(&*self.host, NAMESPACES, |rows: &mut Vec<Row>| {
            let Some(at) = rows.iter().position(|row| row[..2] == [hash, used_us]) else {
                return false;
            };
            let [.., empty_steps] = &mut rows[at];
            *empty_steps = if is_live { 0 } else { empty_steps.saturating_add(1) };
            let is_gone = *empty_steps >= STEPS_PER_ROUND && since_us(used_us) >= FORGET_AFTER_US;
            if is_gone {
                rows.remove(at);
            }
            is_gone
        });
        if is_gone {
            for record in [Record::Configs, Record::Bindings, Record::HandoverInbox, Record::HandoverShelf] {
                self.host.update(name.record(record).as_str(), Vec::clear);
            }
        }
    }

    /// Says whether the pages of this step still have a counter.
    fn sweep_pages(&self, stem: Name, max_keys: u64, step: u64, now: Now) -> bool {
        let mut is_live = false;
        for region in Region::both(max_keys) {
            for number in (step % STEPS_PER_ROUND..region.pages).step_by(STEPS_PER_ROUND as usize) {
                let name = region.page_name(stem, number);
                let shared = self.host.get(name.as_str());
                let mut page = Page::open(shared.value, 0);
                // If another worker wrote first, the next round will come by again.
                let is_stale = page.prune(now) && !self.host.set(name.as_str(), page.bytes(), shared.cas);
                is_live |= is_stale || !page.is_empty();
            }
        }
        is_live
    }
}
