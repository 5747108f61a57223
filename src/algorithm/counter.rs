//! One client's state under one limit, and the steps that change it.

use super::meter::Meter;
use super::wide::{divide, multiply};
use super::{Load, MILLISECOND_US, Rule, Save, Step};

/// A bucket takes back all of a lease that returns within this time. Later, what has refilled
/// meanwhile is kept back, so that no unit is granted twice.
const RETURN_GRACE_US: u64 = 150 * MILLISECOND_US;

/// What quota headers report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub remaining: u64,
    /// Until the allowance is whole again.
    pub reset_us: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `delay_us` is the wait for its turn in a queue; `mark` names the charge in a refund.
    Admitted {
        standing: Standing,
        delay_us: u64,
        mark: u64,
    },
    Refused {
        standing: Standing,
        retry_us: u64,
    },
}

impl Verdict {
    pub fn is_admitted(&self) -> bool {
        matches!(self, Self::Admitted { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    meter: Meter,
    banned_until_us: u64,
    /// Counted responses alone. `meter` also holds requests in flight, which must not earn a ban.
    strikes: Option<Box<Meter>>,
}

impl Counter {
    pub fn new(rule: &Rule, now_us: u64) -> Self {
        Self { meter: Meter::new(rule, now_us), banned_until_us: 0, strikes: None }
    }

    /// Brings it to this time and under this rule, whose ban may be shorter than the running one.
    pub fn advance(&mut self, rule: &Rule, now_us: u64) {
        self.meter.advance(rule, now_us);
        self.banned_until_us = self.banned_until_us.min(now_us + rule.ban_us);
        if self.banned_until_us <= now_us {
            self.banned_until_us = 0;
        }
        self.strikes.take_if(|strikes| strikes.expiry_us() <= now_us);
    }

    /// Carries out one step, and returns the units that a `Take` or a `Lease` got.
    pub fn apply(&mut self, step: Step, rule: &Rule, holder: u64, now_us: u64) -> u64 {
        self.advance(rule, now_us);
        match step {
            Step::Take { units } => return units * u64::from(self.take(units, rule, holder, now_us).is_admitted()),
            Step::Lease { units } => {
                let units = units.min(self.remaining(rule, now_us) / 10);
                self.meter.add(units, rule, holder, now_us);
                return units;
            }
            Step::Refund { units, mark } => self.meter.refund(units, mark, now_us),
            Step::Return { units, mark } => {
                let refilled = match &self.meter {
                    Meter::Bucket(bucket) => bucket.refill(now_us.saturating_sub(mark + RETURN_GRACE_US)),
                    _ => 0,
                };
                self.meter.refund(units.saturating_sub(refilled), mark, now_us);
            }
            Step::Overdraw { units } => self.meter.add_up_to(units, rule.ceiling(), rule, holder, now_us),
            Step::Record { units } => self.meter.add_up_to(units, rule.capacity, rule, holder, now_us),
            Step::Backdate { units, mark, may_overdraw } => {
                let bound = if may_overdraw { rule.ceiling() } else { rule.capacity };
                self.meter.backdate(units, mark, bound, rule, now_us);
            }
            Step::Strike { units, cost } => {
                let strikes = self.strikes.get_or_insert_with(|| Box::new(Meter::new(rule, now_us)));
                strikes.advance(rule, now_us);
                strikes.add_up_to(units, rule.capacity, rule, holder, now_us);
                if strikes.spent(now_us) + cost > rule.capacity {
                    self.ban(rule.ban_us, now_us);
                }
            }
            Step::Ban { us } => self.ban(us, now_us),
            Step::Hold { units, holder } => {
                if let Meter::Slots(set) = &mut self.meter {
                    set.hold(holder, now_us + rule.period.us(), |_| units);
                }
            }
        }
        0
    }

    /// [`Step::Take`], with its verdict. `cost` is at most the rule's capacity.
    pub fn take(&mut self, cost: u64, rule: &Rule, holder: u64, now_us: u64) -> Verdict {
        self.advance(rule, now_us);
        if self.fits(cost, rule, now_us) {
            return self.admit(cost, rule, holder, now_us);
        }
        if rule.bans_on_refusal {
            self.ban(rule.ban_us, now_us);
        }
        self.refusal(cost, rule, now_us)
    }

    /// Spends `cost` with no check, on an advanced counter.
    pub fn admit(&mut self, cost: u64, rule: &Rule, holder: u64, now_us: u64) -> Verdict {
        self.meter.add(cost, rule, holder, now_us);
        let delay_us = if rule.queue > 0 { self.meter.wait_us(rule.capacity, rule, now_us) } else { 0 };
        Verdict::Admitted { standing: self.standing(rule, now_us), delay_us, mark: self.mark(rule, now_us) }
    }

    /// How a refund finds the units that are spent now.
    pub fn mark(&self, rule: &Rule, now_us: u64) -> u64 {
        self.meter.mark(rule, now_us)
    }

    /// What an advanced counter has spent, as units with the marks that say when they run out.
    pub fn charges(&self, now_us: u64) -> Vec<(u64, u64)> {
        self.meter.charges(now_us)
    }

    pub fn fits(&self, cost: u64, rule: &Rule, now_us: u64) -> bool {
        self.ban_left_us(now_us) == 0 && self.meter.spent(now_us) + cost <= rule.room(cost)
    }

    /// The verdict for a `cost` that does not fit an advanced counter.
    pub fn refusal(&self, cost: u64, rule: &Rule, now_us: u64) -> Verdict {
        let wait_us = self.meter.wait_us(rule.room(cost).saturating_sub(cost), rule, now_us);
        Verdict::Refused { standing: self.standing(rule, now_us), retry_us: wait_us.max(self.ban_left_us(now_us)) }
    }

    pub fn standing(&self, rule: &Rule, now_us: u64) -> Standing {
        let reset_us = self.meter.wait_us(0, rule, now_us).max(self.ban_left_us(now_us));
        Standing { remaining: self.remaining(rule, now_us), reset_us }
    }

    fn remaining(&self, rule: &Rule, now_us: u64) -> u64 {
        match self.ban_left_us(now_us) {
            0 => rule.capacity.saturating_sub(self.meter.spent(now_us)),
            _ => 0,
        }
    }

    fn ban(&mut self, duration_us: u64, now_us: u64) {
        if self.banned_until_us == 0 && duration_us > 0 {
            self.banned_until_us = now_us + duration_us;
        }
    }

    pub fn ban_left_us(&self, now_us: u64) -> u64 {
        self.banned_until_us.saturating_sub(now_us)
    }

    pub fn spent(&self, now_us: u64) -> u64 {
        self.meter.spent(now_us)
    }

    /// The one under which it was last written.
    pub fn capacity(&self) -> u64 {
        self.meter.capacity()
    }

    /// How much would be lost by forgetting it: the share of its capacity that is spent, in
    /// 2³²ths. A ban outranks every share.
    pub fn worth(&self, now_us: u64) -> u64 {
        if self.ban_left_us(now_us) > 0 {
            return u64::MAX;
        }
        divide(multiply(self.meter.spent(now_us), 1 << 32), self.meter.capacity()).0
    }

    /// From this time on it equals a fresh counter.
    pub fn expiry_us(&self) -> u64 {
        let strikes_us = self.strikes.as_ref().map_or(0, |strikes| strikes.expiry_us());
        self.meter.expiry_us().max(self.banned_until_us).max(strikes_us)
    }

    pub fn kind(&self) -> u64 {
        self.meter.kind()
    }

    /// Whether its times are on the wall clock.
    pub fn is_aligned(&self) -> bool {
        matches!(self.meter, Meter::Window(_))
    }

    /// Moves it to a clock that reads `by_us` more.
    pub fn shift(&mut self, by_us: i64) {
        self.meter.shift(by_us);
        if let Some(strikes) = &mut self.strikes {
            strikes.shift(by_us);
        }
        if self.banned_until_us > 0 {
            self.banned_until_us = self.banned_until_us.saturating_add_signed(by_us);
        }
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.meter.kind());
        self.meter.save(out);
        out.number(self.banned_until_us);
        out.number(self.strikes.is_some().into());
        if let Some(strikes) = &self.strikes {
            strikes.save(out);
        }
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        let kind = from.number()?;
        let meter = Meter::load(kind, from)?;
        let banned_until_us = from.number()?;
        let strikes = match from.number()? {
            0 => None,
            _ => Some(Box::new(Meter::load(kind, from)?)),
        };
        Some(Self { meter, banned_until_us, strikes })
    }
}
