//! Counters in a hash map. It has no bound, and forgets only those that have run out.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::algorithm::{Counter, Rule};
use crate::host::{Clock, CounterId, Counters, Update};
use crate::policy::Policy;
use crate::time::Now;

/// A map that is smaller than this is not worth sweeping.
const MIN_SWEEP: usize = 64;

pub struct MemoryCounters {
    clock: Rc<dyn Clock>,
    map: RefCell<HashMap<CounterId, Counter>>,
    /// The map is swept whenever it has grown by half, which costs a constant time for each counter.
    sweep_at_size: Cell<usize>,
    most_live: Cell<usize>,
}

impl MemoryCounters {
    pub(super) fn new(clock: Rc<dyn Clock>) -> Self {
        Self {
            clock,
            map: RefCell::default(),
            sweep_at_size: Cell::new(MIN_SWEEP),
            most_live: Cell::new(0),
        }
    }

    /// Returns the most live counters that any sweep has found, counting one that it makes now.
    pub fn most_live(&self) -> usize {
        self.sweep(self.clock.now());
        self.most_live.get()
    }

    fn sweep(&self, now: Now) {
        let mut map = self.map.borrow_mut();
        map.retain(|_, counter| !counter.time_to_live(counter.local_time(now)).is_zero());
        self.most_live.update(|most| most.max(map.len()));
        self.sweep_at_size
            .set(map.len() + map.len() / 2 + MIN_SWEEP);
    }

    fn read(&self, id: CounterId, rule: &Rule, now: Now) -> Counter {
        match self.map.borrow().get(&id) {
            Some(counter) => counter.clone(),
            None => Counter::new(rule, rule.local_time(now)),
        }
    }

    fn write(&self, id: CounterId, counter: Counter, now: Now) {
        if self.map.borrow().len() >= self.sweep_at_size.get() {
            self.sweep(now);
        }
        self.map.borrow_mut().insert(id, counter);
    }
}

/// These are the counters as one policy sees them. A limit finds those of any earlier limit with its identity.
pub struct PolicyCounters {
    counters: Rc<MemoryCounters>,
    identities: Vec<u64>,
}

impl PolicyCounters {
    pub fn new(counters: Rc<MemoryCounters>, policy: &Policy) -> Self {
        Self {
            counters,
            identities: policy.limits.iter().map(|limit| limit.identity).collect(),
        }
    }
}

impl Counters for PolicyCounters {
    fn id(&self, limit: usize, digest: u128) -> CounterId {
        CounterId([self.identities[limit], digest as u64, (digest >> 64) as u64])
    }

    fn get(&self, id: CounterId, rule: &Rule) -> (Counter, Now) {
        let now = self.counters.clock.now();
        (self.counters.read(id, rule, now), now)
    }

    fn put(&self, id: CounterId, _rule: &Rule, counter: &Counter, now: Now) {
        self.counters.write(id, counter.clone(), now);
    }

    fn update_together(
        &self,
        updates: &mut [Update],
        change: &mut dyn FnMut(usize, &mut Counter, Now) -> bool,
    ) -> Now {
        let now = self.counters.clock.now();
        let mut copies = SmallVec::<[Counter; 2]>::new();
        let mut is_accepted = true;
        for (index, update) in updates.iter().enumerate() {
            let mut counter = self.counters.read(update.id, update.rule, now);
            is_accepted &= change(index, &mut counter, now);
            copies.push(counter);
        }
        for (update, counter) in updates.iter_mut().zip(copies) {
            if is_accepted {
                self.counters.write(update.id, counter, now);
                update.is_stored = true;
            } else {
                update.is_stored = self.counters.map.borrow().get(&update.id) == Some(&counter);
            }
        }
        now
    }
}
