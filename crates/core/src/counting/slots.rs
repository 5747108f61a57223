//! The one record of the concurrency slots that a worker holds, under local and fleet limits alike.
//!
//! A counter is never told to free a slot. It is told the worker's new total, which is safe to repeat.
//! Whoever decides a charge reports it to [`Slots::on_outcome`]. The limiter calls [`Slots::free`]
//! when a request ends, and has the totals of [`Slots::due_for_renewal`] stated again.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::charge::{Charge, Outcome, Source};
use crate::algorithm::{Holder, SLOT_RENEWAL, Step};
use crate::host::CounterId;
use crate::time::Instant;

pub struct Slots {
    pub holder: Holder,
    held: RefCell<HashMap<CounterId, Holding>>,
    renew_at: Cell<Instant>,
}

struct Holding {
    units: u64,
    /// This is the latest charge that took some of them, and who decided it.
    latest: (Charge, Source),
}

impl Slots {
    pub fn new(holder: Holder, now: Instant) -> Self {
        Self {
            holder,
            held: RefCell::default(),
            renew_at: Cell::new(now + SLOT_RENEWAL),
        }
    }

    pub fn on_outcome(&self, charge: &Charge, outcome: &Outcome) {
        if !charge.takes_slots() {
            return;
        }
        let source = match outcome {
            Outcome::Admitted(_, source) => *source,
            Outcome::Waived => Source::UNCOUNTED_FALLBACK,
            _ => return,
        };
        let units = self.total(charge.counter) + charge.cost;
        self.held.borrow_mut().insert(
            charge.counter,
            Holding {
                units,
                latest: (*charge, source),
            },
        );
    }

    pub fn free(&self, charge: &Charge) {
        if let Entry::Occupied(mut holding) = self.held.borrow_mut().entry(charge.counter) {
            if holding.get().units > charge.cost {
                holding.get_mut().units -= charge.cost;
            } else {
                holding.remove();
            }
        }
    }

    pub fn total(&self, counter: CounterId) -> u64 {
        self.held
            .borrow()
            .get(&counter)
            .map_or(0, |holding| holding.units)
    }

    /// Returns the step that tells a counter this worker's total.
    pub fn statement(&self, counter: CounterId) -> Step {
        Step::SetSlots {
            units: self.total(counter),
            holder: self.holder,
        }
    }

    /// Returns a charge for each counter with slots, once in every [`SLOT_RENEWAL`].
    pub fn due_for_renewal(&self, now: Instant) -> Vec<(Charge, Source)> {
        if now < self.renew_at.get() {
            return Vec::new();
        }
        self.renew_at.set(now + SLOT_RENEWAL);
        let mut due: Vec<_> = self
            .held
            .borrow()
            .values()
            .map(|holding| holding.latest)
            .collect();
        // A map's own order would keep a simulation from repeating itself.
        due.sort_unstable_by_key(|(charge, _)| charge.counter);
        due
    }
}
