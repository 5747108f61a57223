//! Frees expired counters, a few pages at a time, in this namespace and in those that nobody uses any more.
//!
//! Shared data cannot be listed, so every namespace keeps a row in one record of the whole proxy.

use std::rc::Rc;

use dripgate_core::host::Clock;
use dripgate_core::time::{Duration, Instant, Now};

use super::page::Page;
use super::region::Regions;
use crate::names::{Name, Record};
use crate::namespace::Namespace;
use crate::process_record::ProcessRecord;
use crate::vm::Row;

/// Each worker's sweep passes over a whole table in this many steps.
pub const STEPS_PER_ROUND: u64 = 256;

const NAMESPACES: &str = "dripgate.namespaces.1";
const MAX_NAMESPACES: usize = 1_000;
const RENEWAL: Duration = Duration::from_secs(20);
const UNUSED_AFTER: Duration = Duration::from_secs(60);
/// By then no config will take the writes that the namespace's last one left.
const FORGET_AFTER: Duration = Duration::from_secs(660);

/// This is one namespace in the proxy's list of them.
#[derive(Clone, Copy, Default)]
struct Listed {
    hash: u64,
    used_at: Instant,
    /// Another namespace's worker last swept it then, in the step with this number.
    swept_at: Instant,
    step: u64,
    /// This many steps in a row have found no live counter.
    empty_steps: u64,
}

impl Row<5> for Listed {
    fn from_words([hash, used_at, swept_at, step, empty_steps]: [u64; 5]) -> Self {
        Self {
            hash,
            used_at: Instant::from_micros(used_at),
            swept_at: Instant::from_micros(swept_at),
            step,
            empty_steps,
        }
    }

    fn to_words(&self) -> [u64; 5] {
        [
            self.hash,
            self.used_at.as_micros(),
            self.swept_at.as_micros(),
            self.step,
            self.empty_steps,
        ]
    }
}

pub struct Sweep {
    namespace: Rc<Namespace>,
    step: u64,
}

impl Sweep {
    pub fn new(namespace: Rc<Namespace>) -> Self {
        // Workers start at different steps, so that together they finish a round sooner.
        let sweep = Self {
            step: namespace.vm.random.next_u64() >> 1,
            namespace,
        };
        sweep.renew_listing(sweep.namespace.now());
        sweep
    }

    /// Takes one step. It also covers the pages of an earlier, larger `max_keys`.
    pub fn step(&mut self, now: Now) {
        self.step += 1;
        self.sweep_pages(
            self.namespace.stem,
            self.namespace.record().max_keys,
            self.step,
            now,
        );
        self.renew_listing(now);
        if let Some(unused) = self.claim_unused(now) {
            self.sweep_unused(unused, now);
        }
    }

    fn update_list<T>(&self, change: impl FnMut(&mut Vec<Listed>) -> T) -> T {
        self.namespace
            .vm
            .shared_data
            .update_list(NAMESPACES, change)
    }

    fn renew_listing(&self, now: Now) {
        let renewed = Listed {
            hash: self.namespace.hash,
            used_at: now.monotonic,
            ..Listed::default()
        };
        self.update_list(|list| {
            let has_room = list.len() < MAX_NAMESPACES;
            match list.iter_mut().find(|listed| listed.hash == renewed.hash) {
                Some(own) if now.monotonic.since(own.used_at) >= RENEWAL => *own = renewed,
                None if has_room => list.push(renewed),
                _ => {}
            }
        });
    }

    /// The proxy's workers share this work, so that each unused namespace gets one step a second.
    fn claim_unused(&self, now: Now) -> Option<Listed> {
        self.update_list(|list| {
            let unused = list
                .iter_mut()
                .filter(|listed| now.monotonic.since(listed.used_at) >= UNUSED_AFTER);
            let next = unused.min_by_key(|listed| listed.swept_at)?;
            if now.monotonic.since(next.swept_at) < Duration::SECOND {
                return None;
            }
            next.swept_at = now.monotonic;
            next.step = next.step.wrapping_add(1);
            Some(*next)
        })
    }

    fn sweep_unused(&self, unused: Listed, now: Now) {
        let shared_data = &self.namespace.vm.shared_data;
        let stem = Name::stem(unused.hash);
        let record =
            ProcessRecord::decode(&shared_data.get(stem.record(Record::Process).as_str()).value);
        let max_keys = record.map_or(1, |record| record.max_keys);
        let has_counters = self.sweep_pages(stem, max_keys, unused.step, now);
        let is_forgotten = self.update_list(|list| {
            let is_still_unused =
                |listed: &Listed| listed.hash == unused.hash && listed.used_at == unused.used_at;
            let Some(index) = list.iter().position(is_still_unused) else {
                return false;
            };
            let listed = &mut list[index];
            listed.empty_steps = if has_counters {
                0
            } else {
                listed.empty_steps.saturating_add(1)
            };
            if listed.empty_steps < STEPS_PER_ROUND
                || now.monotonic.since(listed.used_at) < FORGET_AFTER
            {
                return false;
            }
            list.remove(index);
            true
        });
        if is_forgotten {
            for record in [
                Record::Configs,
                Record::Bindings,
                Record::HandoverInbox,
                Record::HandoverShelf,
            ] {
                shared_data.update(stem.record(record).as_str(), Vec::clear);
            }
        }
    }

    /// Says whether the pages of this step still have a counter.
    fn sweep_pages(&self, stem: Name, max_keys: u64, step: u64, now: Now) -> bool {
        let shared_data = &self.namespace.vm.shared_data;
        let Regions { fixed_size, sets } = Regions::new(max_keys);
        let mut has_counters = false;
        for region in [fixed_size, sets] {
            for number in (step % STEPS_PER_ROUND..region.pages).step_by(STEPS_PER_ROUND as usize) {
                let name = region.page_name(stem, number);
                let stored = shared_data.get(name.as_str());
                let mut page = Page::open(stored.value);
                // If another worker wrote first, the next round will come by again.
                let has_lost_race =
                    page.prune(now) && !shared_data.set(name.as_str(), page.bytes(), stored.cas);
                has_counters |= has_lost_race || !page.is_empty();
            }
        }
        has_counters
    }
}
