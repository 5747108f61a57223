//! Passes each charge and each settlement to local or to fleet counting.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;

use super::open_request::{OpenRequest, Phase};
use super::tracked_charge::{SHORT_RETRY, Stage, TrackedCharge};
use super::warnings::Warnings;
use crate::algorithm::Holder;
use crate::counting::{Charge, Counting, Outcome, Receipt, Settlement, Slots, Source};
use crate::fleet::{Fleet, UnsentWrite};
use crate::host::Host;
use crate::local::Local;
use crate::operator::{Operator, Tally};
use crate::policy::Policy;
use crate::time::{Instant, Now, earliest};

pub struct Ledger {
    pub policy: Arc<Policy>,
    pub host: Host,
    /// This is the latest reading of the clock, which is at most a second old.
    pub now: Now,
    pub warnings: Warnings,
    pub fleet: Option<Fleet>,
    pub operator: Option<Box<Operator>>,
    local: Local,
    slots: Rc<Slots>,
    deferred_refunds: VecDeque<DeferredRefund>,
    /// This is empty between requests, and is kept to spare its allocation.
    outcomes: Vec<(usize, Outcome)>,
}

struct DeferredRefund {
    due_at: Instant,
    charge: Charge,
    receipt: Receipt,
}

impl Ledger {
    pub fn new(policy: Arc<Policy>, host: Host) -> Self {
        let now = host.clock.now();
        let holder = Holder::from_random(host.random.next_u64());
        let slots = Rc::new(Slots::new(holder, now.monotonic));
        Self {
            now,
            warnings: Warnings::new(policy.clone(), host.clone()),
            fleet: Fleet::new(&policy, &host, &slots, now),
            operator: Operator::new(&policy, &host, now),
            local: Local::new(host.clone(), slots.clone()),
            slots,
            deferred_refunds: VecDeque::new(),
            outcomes: Vec::new(),
            policy,
            host,
        }
    }

    pub fn read_clock(&mut self) -> Now {
        self.now = self.host.clock.now();
        self.now
    }

    pub fn tally(&mut self) -> Option<&mut Tally> {
        self.operator.as_mut()?.tally.as_mut()
    }

    fn counting(&mut self, is_fleet: bool) -> &mut dyn Counting {
        match &mut self.fleet {
            Some(fleet) if is_fleet => fleet,
            _ => &mut self.local,
        }
    }

    /// Makes the request's open charges of this stage, in its present phase.
    pub fn charge(&mut self, request: &mut OpenRequest, stage: Stage) {
        let is_shadow = request.phase == Phase::Shadowing;
        let mut charges = SmallVec::<[(usize, &Charge); 4]>::new();
        for (index, tracked) in request.charges.iter().enumerate() {
            if tracked.is_shadow == is_shadow && tracked.stage == stage && tracked.is_open() {
                charges.push((index, &tracked.charge));
            }
        }
        let mut outcomes = std::mem::take(&mut self.outcomes);
        self.now =
            self.counting(stage.is_fleet)
                .charge(&charges, &mut request.caller, &mut outcomes);
        drop(charges);
        while let Some((index, outcome)) = outcomes.pop() {
            request.charges[index].on_outcome(outcome, self.now);
        }
        self.outcomes = outcomes;
    }

    /// Learns what a charge would meet, without making it. For a fleet limit, the host's counter is a
    /// copy of what the store last said.
    pub fn look_up(&mut self, tracked: &mut TrackedCharge) {
        let Charge {
            counter: id,
            rule,
            cost,
            ..
        } = tracked.charge;
        let (mut counter, now) = self.host.counters.get(id, &rule);
        self.now = now;
        let time = rule.local_time(now);
        counter.advance(&rule, time);
        if tracked.is_open() && !counter.has_room(cost, &rule, time) {
            let refused = counter.refusal(cost, &rule, time);
            tracked.on_outcome(Outcome::Refused(refused, tracked.source), now);
        } else {
            tracked.remaining = Some((counter.remaining(&rule, time), now.monotonic));
        }
    }

    pub fn settle(&mut self, charge: &Charge, receipt: Receipt, mut settlement: Settlement) {
        let is_fleet = receipt.source != Source::Local;
        if charge.takes_slots() {
            self.slots.free(charge);
            return self.counting(is_fleet).state_slots(charge, receipt.source);
        }
        // The store has yet to hear of a charge that fallback admitted, even if its cost stands.
        if settlement.units == charge.cost && !settlement.is_strike && !receipt.source.is_fallback()
        {
            return;
        }
        // What a bucket has refilled since may have gone to others, and must not be granted twice.
        if charge.rule.algorithm.is_bucket() && settlement.units < charge.cost {
            let unrefilled = receipt.whole_at.since(self.read_clock().monotonic);
            settlement.max_refund = Some(charge.rule.refill(unrefilled));
        }
        self.counting(is_fleet).settle(charge, &receipt, settlement);
    }

    /// Refunds a charge whose request a failed store has refused. Local units stay spent for as long as
    /// the client is told to wait, or else no local limit would shed a flood during an outage.
    pub fn refund_after_store_failure(&mut self, charge: Charge, receipt: Receipt) {
        if receipt.source == Source::Local && !charge.takes_slots() {
            let due_at = self.now.monotonic + SHORT_RETRY;
            self.deferred_refunds.push_back(DeferredRefund {
                due_at,
                charge,
                receipt,
            });
        } else {
            self.settle(&charge, receipt, Settlement::REFUND);
        }
    }

    pub fn on_tick(&mut self) {
        let now = self.read_clock();
        for (charge, source) in self.slots.due_for_renewal(now.monotonic) {
            self.counting(source != Source::Local)
                .state_slots(&charge, source);
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.on_tick(now);
        }
        if let Some(operator) = &mut self.operator {
            operator.on_tick(
                self.fleet.as_ref().is_some_and(|fleet| fleet.route().1),
                now,
            );
        }
        while let Some(refund) = self
            .deferred_refunds
            .pop_front_if(|first| first.due_at <= now.monotonic)
        {
            self.settle(&refund.charge, refund.receipt, Settlement::REFUND);
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let next_refund = self.deferred_refunds.front().map(|refund| refund.due_at);
        earliest([
            next_refund,
            self.operator
                .as_ref()
                .and_then(|operator| operator.wake_at()),
            self.fleet.as_ref().and_then(Fleet::wake_at),
        ])
    }

    pub fn close(&mut self) -> Vec<UnsentWrite> {
        while let Some(refund) = self.deferred_refunds.pop_front() {
            self.settle(&refund.charge, refund.receipt, Settlement::REFUND);
        }
        match self.fleet.take() {
            Some(fleet) => fleet.close(self.read_clock()),
            None => Vec::new(),
        }
    }
}
