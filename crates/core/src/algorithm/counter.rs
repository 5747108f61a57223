//! One client's state under one limit, and the steps that change it.

use super::encoding::{Load, Save};
use super::meter::{Meter, MeterKind};
use super::rule::Rule;
use super::step::{ChargeId, Holder, Step};
use super::wide::{divide, multiply};
use crate::time::{CounterTime, Duration, Now, Offset};

/// A lease gets at most one of this many parts of what remains.
pub const LEASE_PARTS: u64 = 10;
/// A bucket takes back all of a lease that returns within this time. Later, what has refilled
/// meanwhile is kept back, so that no unit is granted twice.
pub const LEASE_RETURN_GRACE: Duration = Duration::from_millis(150);

/// This is what is left of a client's allowance, as quota headers report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remaining {
    pub units: u64,
    /// After this long the allowance is whole again.
    pub reset: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admitted {
    pub remaining: Remaining,
    /// The request must wait this long for its turn in a queue.
    pub delay: Duration,
    pub charge: ChargeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused {
    pub remaining: Remaining,
    pub retry_after: Duration,
}

/// This says how much would be lost by forgetting a counter. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionPriority {
    /// Nothing is spent.
    Unused,
    /// This many 2³²ths of the capacity are spent.
    Spent(u64),
    Banned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    meter: Meter,
    banned_until: Option<CounterTime>,
    /// This has counted responses alone. `meter` also has requests in flight, which must not earn a ban.
    strikes: Option<Box<Meter>>,
}

impl Counter {
    pub fn new(rule: &Rule, now: CounterTime) -> Self {
        Self {
            meter: Meter::new(rule, now),
            banned_until: None,
            strikes: None,
        }
    }

    /// Brings it to this time and under this rule, whose ban may be shorter than the running one.
    pub fn advance(&mut self, rule: &Rule, now: CounterTime) {
        self.meter.advance(rule, now);
        self.banned_until = match (self.banned_until, rule.ban) {
            (Some(until), Some(ban)) if until > now => Some(until.min(now + ban.duration)),
            _ => None,
        };
        self.strikes
            .take_if(|strikes| strikes.time_to_live(now).is_zero());
    }

    /// Carries out one step, and returns the units that a `Take` or a `Lease` got.
    pub fn apply(&mut self, step: Step, rule: &Rule, holder: Holder, now: CounterTime) -> u64 {
        self.advance(rule, now);
        match step {
            Step::Take { units } => {
                return self.take(units, rule, holder, now).map_or(0, |_| units);
            }
            Step::Lease { units } => {
                let units = units.min(self.units_left(rule, now) / LEASE_PARTS);
                self.meter.add(units, rule, holder, now);
                return units;
            }
            Step::Refund { units, charge } => self.meter.refund(units, charge, now),
            Step::ReturnLease { units, charge } => self.return_lease(units, charge, now),
            Step::Overdraw { units } => {
                self.meter
                    .add_up_to(units, rule.ceiling(), rule, holder, now)
            }
            Step::Record { units } => self
                .meter
                .add_up_to(units, rule.capacity, rule, holder, now),
            Step::Backdate {
                units,
                charge,
                may_overdraw,
            } => {
                let bound = if may_overdraw {
                    rule.ceiling()
                } else {
                    rule.capacity
                };
                self.meter.backdate(units, charge, bound, rule, now);
            }
            Step::Strike { units, cost } => self.strike(units, cost, rule, holder, now),
            Step::Ban(duration) => self.ban_for(duration, now),
            Step::SetSlots { units, holder } => {
                if let Meter::Slots(set) = &mut self.meter {
                    set.set_slots(holder, units, now + rule.period.length());
                }
            }
        }
        0
    }

    fn return_lease(&mut self, mut units: u64, charge: ChargeId, now: CounterTime) {
        if let Meter::Bucket(bucket) = &self.meter {
            let late_by = now.since(charge.0 + LEASE_RETURN_GRACE);
            units = units.saturating_sub(bucket.refill(late_by));
        }
        self.meter.refund(units, charge, now);
    }

    fn strike(&mut self, units: u64, cost: u64, rule: &Rule, holder: Holder, now: CounterTime) {
        let strikes = self
            .strikes
            .get_or_insert_with(|| Box::new(Meter::new(rule, now)));
        strikes.advance(rule, now);
        strikes.add_up_to(units, rule.capacity, rule, holder, now);
        if let Some(ban) = rule.ban
            && strikes.spent(now) + cost > rule.capacity
        {
            self.ban_for(ban.duration, now);
        }
    }

    /// Carries out [`Step::Take`], and says what came of it. `cost` is at most the rule's capacity.
    pub fn take(
        &mut self,
        cost: u64,
        rule: &Rule,
        holder: Holder,
        now: CounterTime,
    ) -> Result<Admitted, Refused> {
        self.advance(rule, now);
        if self.has_room(cost, rule, now) {
            return Ok(self.admit(cost, rule, holder, now));
        }
        if let Some(ban) = rule.ban
            && rule.bans_on_refusal()
        {
            self.ban_for(ban.duration, now);
        }
        Err(self.refusal(cost, rule, now))
    }

    /// Spends `cost` with no check. The counter must have been advanced.
    pub(crate) fn admit(
        &mut self,
        cost: u64,
        rule: &Rule,
        holder: Holder,
        now: CounterTime,
    ) -> Admitted {
        self.meter.add(cost, rule, holder, now);
        let delay = if rule.queue > 0 {
            self.meter.wait(rule.capacity, rule, now)
        } else {
            Duration::ZERO
        };
        Admitted {
            remaining: self.remaining(rule, now),
            delay,
            charge: self.charge_id(rule, now),
        }
    }

    /// Returns the id of a charge that is made now.
    pub fn charge_id(&self, rule: &Rule, now: CounterTime) -> ChargeId {
        self.meter.charge_id(rule, now)
    }

    /// Returns the spent units, grouped by when they run out. The counter must have been advanced.
    pub(crate) fn charges(&self, now: CounterTime) -> Vec<(u64, ChargeId)> {
        self.meter.charges(now)
    }

    pub(crate) fn has_room(&self, cost: u64, rule: &Rule, now: CounterTime) -> bool {
        self.ban_left(now).is_none() && self.meter.spent(now) + cost <= rule.room(cost)
    }

    /// Works out the refusal of a `cost` for which an advanced counter has no room.
    pub(crate) fn refusal(&self, cost: u64, rule: &Rule, now: CounterTime) -> Refused {
        let wait = self
            .meter
            .wait(rule.room(cost).saturating_sub(cost), rule, now);
        Refused {
            remaining: self.remaining(rule, now),
            retry_after: self.outlasting_ban(wait, now),
        }
    }

    pub fn remaining(&self, rule: &Rule, now: CounterTime) -> Remaining {
        let reset = self.outlasting_ban(self.meter.wait(0, rule, now), now);
        Remaining {
            units: self.units_left(rule, now),
            reset,
        }
    }

    fn units_left(&self, rule: &Rule, now: CounterTime) -> u64 {
        match self.ban_left(now) {
            Some(_) => 0,
            None => rule.capacity.saturating_sub(self.meter.spent(now)),
        }
    }

    fn ban_for(&mut self, duration: Duration, now: CounterTime) {
        if self.banned_until.is_none() && !duration.is_zero() {
            self.banned_until = Some(now + duration);
        }
    }

    /// Returns how much longer a running ban lasts.
    pub fn ban_left(&self, now: CounterTime) -> Option<Duration> {
        let until = self.banned_until?;
        (until > now).then(|| until.since(now))
    }

    /// Lengthens the wait to the end of any running ban.
    fn outlasting_ban(&self, wait: Duration, now: CounterTime) -> Duration {
        self.ban_left(now).map_or(wait, |left| wait.max(left))
    }

    pub fn spent(&self, now: CounterTime) -> u64 {
        self.meter.spent(now)
    }

    /// Returns the capacity under which it was last written.
    pub fn capacity(&self) -> u64 {
        self.meter.capacity()
    }

    pub fn eviction_priority(&self, now: CounterTime) -> EvictionPriority {
        if self.ban_left(now).is_some() {
            return EvictionPriority::Banned;
        }
        match divide(
            multiply(self.meter.spent(now), 1 << 32),
            self.meter.capacity(),
        ) {
            (0, _) => EvictionPriority::Unused,
            (share, _) => EvictionPriority::Spent(share),
        }
    }

    /// Returns how long it is until this counter equals a fresh one, and so need not be kept.
    pub fn time_to_live(&self, now: CounterTime) -> Duration {
        let mut life = self.outlasting_ban(self.meter.time_to_live(now), now);
        if let Some(strikes) = &self.strikes {
            life = life.max(strikes.time_to_live(now));
        }
        life
    }

    pub(crate) fn kind(&self) -> MeterKind {
        self.meter.kind()
    }

    /// Reads the clock on which this process runs the counter, as [`Rule::local_time`] does.
    pub fn local_time(&self, now: Now) -> CounterTime {
        match self.meter {
            Meter::Window(_) => now.unix.for_counter(),
            Meter::Bucket(_) | Meter::Log(_) | Meter::Slots(_) => now.monotonic.for_counter(),
        }
    }

    /// Moves it to another clock, given what the old one and the new one read at the same moment.
    pub(crate) fn change_clock(&mut self, old_reading: CounterTime, new_reading: CounterTime) {
        let offset = Offset::between(old_reading, new_reading);
        let strike_times = self.strikes.iter_mut().flat_map(|strikes| strikes.times());
        for time in self
            .meter
            .times()
            .chain(strike_times)
            .chain(&mut self.banned_until)
        {
            *time = offset.convert(*time);
        }
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.meter.kind() as u64);
        self.meter.save(out);
        out.number(self.banned_until.map_or(0, CounterTime::as_micros));
        out.number(self.strikes.is_some().into());
        if let Some(strikes) = &self.strikes {
            strikes.save(out);
        }
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        let kind = MeterKind::from_number(from.number()?)?;
        let meter = Meter::load(kind, from)?;
        let banned_until = match from.number()? {
            0 => None,
            micros => Some(CounterTime::from_micros(micros)),
        };
        let strikes = match from.number()? {
            0 => None,
            _ => Some(Box::new(Meter::load(kind, from)?)),
        };
        Some(Self {
            meter,
            banned_until,
            strikes,
        })
    }
}
