//! Counting that this process does alone, in the host's counters.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::algorithm::{Admitted, Refused};
use crate::counting::{Caller, Charge, Counting, Outcome, Receipt, Settlement, Slots, Source};
use crate::host::{Host, Update};
use crate::time::Now;

pub struct Local {
    host: Host,
    slots: Rc<Slots>,
    /// This is empty between requests, and is kept to spare its allocation.
    results: Vec<Result<Admitted, Refused>>,
}

impl Local {
    pub fn new(host: Host, slots: Rc<Slots>) -> Self {
        Self {
            host,
            slots,
            results: Vec::new(),
        }
    }

    /// A result stands only if the counter that gave it was stored. Otherwise the charge is made anew, by itself.
    fn confirm(
        &self,
        charge: &Charge,
        result: Result<Admitted, Refused>,
        update: &Update,
    ) -> Outcome {
        let result = if update.is_stored {
            result
        } else {
            self.host
                .counters
                .update(charge.counter, &charge.rule, |counter, now| {
                    counter.take(charge.cost, &charge.rule, self.slots.holder, now)
                })
        };
        let outcome = Outcome::counted(result, Source::Local);
        self.slots.on_outcome(charge, &outcome);
        outcome
    }

    /// Some charge was refused, so none was stored. A refusal that begins a ban or brings in new
    /// numbers must be, and may turn out otherwise then. If none stands, the other charges stay open.
    fn confirm_refusals(
        &self,
        charges: &[(usize, &Charge)],
        updates: &[Update],
        outcomes: &mut Vec<(usize, Outcome)>,
    ) {
        let mut is_refused = false;
        for ((&(index, charge), result), update) in charges.iter().zip(&self.results).zip(updates) {
            if result.is_err() {
                let outcome = self.confirm(charge, *result, update);
                is_refused |= outcome.is_refused();
                outcomes.push((index, outcome));
            }
        }
        if !is_refused {
            return;
        }
        for (&(index, charge), result) in charges.iter().zip(&self.results) {
            if let Ok(Admitted { mut remaining, .. }) = *result {
                remaining.units += charge.cost;
                outcomes.push((index, Outcome::Spared(remaining)));
            }
        }
    }
}

impl Counting for Local {
    /// Checks all the charges before it makes any. Only a lost race can leave some paid and one refused.
    fn charge(
        &mut self,
        charges: &[(usize, &Charge)],
        _caller: &mut Caller,
        outcomes: &mut Vec<(usize, Outcome)>,
    ) -> Now {
        let mut updates = SmallVec::<[Update; 4]>::new();
        for (_, charge) in charges {
            updates.push(Update::new(charge.counter, &charge.rule));
        }
        let now =
            self.host
                .counters
                .update_together(&mut updates, &mut |position, counter, now| {
                    let (_, Charge { rule, cost, .. }) = charges[position];
                    let result = counter.take(*cost, rule, self.slots.holder, rule.local_time(now));
                    self.results.push(result);
                    result.is_ok()
                });
        if self.results.iter().all(Result::is_ok) {
            for ((&(index, charge), result), update) in
                charges.iter().zip(&self.results).zip(&updates)
            {
                outcomes.push((index, self.confirm(charge, *result, update)));
            }
        } else {
            self.confirm_refusals(charges, &updates, outcomes);
        }
        self.results.clear();
        // After a race a turn in a queue counts from a later reading, and it must not come early.
        if charges.iter().any(|(_, charge)| charge.rule.queue > 0) {
            self.host.clock.now()
        } else {
            now
        }
    }

    fn settle(&mut self, charge: &Charge, receipt: &Receipt, settlement: Settlement) {
        let steps = settlement.steps(charge, receipt);
        self.host
            .counters
            .apply(charge.counter, &charge.rule, self.slots.holder, &steps);
    }

    fn state_slots(&mut self, charge: &Charge, _source: Source) {
        let steps = [self.slots.statement(charge.counter)];
        self.host
            .counters
            .apply(charge.counter, &charge.rule, self.slots.holder, &steps);
    }
}
