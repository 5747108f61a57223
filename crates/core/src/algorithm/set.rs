//! The meter of sliding logs and of concurrency slots, which is a set of members that expire.

use super::encoding::{Load, Save};
use super::rule::Rule;
use super::step::{ChargeId, Holder};
use crate::time::{CounterTime, Duration};

/// This is twice the longest log, which leaves room for late costs. Past it, members merge.
pub const MAX_MEMBERS: usize = 2_000;
/// Sums stop here, so that those of a corrupt set cannot overflow.
const MAX_SUM: u64 = u64::MAX / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Member {
    expiry: CounterTime,
    holder: Holder,
    units: u64,
}

/// Members are in order of expiry. Slots have one member for each worker and not for each request,
/// so a large `max` costs nothing, and a holder can state its total again without counting twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub capacity: u64,
    members: Vec<Member>,
}

impl Set {
    pub fn new(rule: &Rule) -> Self {
        Self {
            capacity: rule.capacity,
            members: Vec::new(),
        }
    }

    pub fn advance(&mut self, rule: &Rule, now: CounterTime) {
        self.capacity = rule.capacity;
        self.members.retain(|member| member.expiry > now);
    }

    pub fn spent(&self, now: CounterTime) -> u64 {
        let mut spent = 0;
        for member in &self.members {
            if member.expiry > now {
                spent = (spent + member.units).min(MAX_SUM);
            }
        }
        spent
    }

    fn insert(&mut self, expiry: CounterTime, holder: Holder, units: u64) {
        if units == 0 {
            return;
        }
        let is_full = self.members.len() >= MAX_MEMBERS;
        if let Some(last) = self.members.last_mut()
            && (is_full || (last.expiry == expiry && last.holder == holder))
        {
            last.expiry = last.expiry.max(expiry);
            last.units += units;
            return;
        }
        let index = self
            .members
            .partition_point(|member| member.expiry <= expiry);
        self.members.insert(
            index,
            Member {
                expiry,
                holder,
                units,
            },
        );
    }

    /// Units past the capacity are a debt, which stays one more period for each capacity that it comes to.
    pub fn log(&mut self, units: u64, expiry: CounterTime, period: Duration, now: CounterTime) {
        let debt = (self.spent(now) + units)
            .saturating_sub(self.capacity)
            .min(units);
        self.insert(expiry, Holder::NOBODY, units - debt);
        if debt > 0 {
            self.insert(
                expiry + period * debt.div_ceil(self.capacity),
                Holder::NOBODY,
                debt,
            );
        }
    }

    pub fn refund(&mut self, mut units: u64, ChargeId(expiry): ChargeId) {
        self.members.retain_mut(|member| {
            if member.expiry == expiry {
                let returned = units.min(member.units);
                member.units -= returned;
                units -= returned;
            }
            member.units > 0
        });
    }

    pub fn set_slots(&mut self, holder: Holder, units: u64, expiry: CounterTime) {
        self.remove_slots(holder);
        self.insert(expiry, holder, units);
    }

    /// This also renews the slots that the holder has already.
    pub fn add_slots(&mut self, holder: Holder, units: u64, expiry: CounterTime) {
        let held = self.remove_slots(holder);
        self.insert(expiry, holder, held + units);
    }

    fn remove_slots(&mut self, holder: Holder) -> u64 {
        match self
            .members
            .iter()
            .position(|member| member.holder == holder)
        {
            Some(index) => self.members.remove(index).units,
            None => 0,
        }
    }

    pub fn wait(&self, spent: u64, now: CounterTime) -> Duration {
        let mut kept = 0;
        for member in self.members.iter().rev() {
            kept += member.units;
            if kept > spent {
                return member.expiry.since(now);
            }
        }
        Duration::ZERO
    }

    pub fn expiry(&self) -> Option<CounterTime> {
        self.members.last().map(|member| member.expiry)
    }

    pub fn charges(&self) -> impl Iterator<Item = (u64, ChargeId)> {
        self.members
            .iter()
            .map(|member| (member.units, ChargeId(member.expiry)))
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut CounterTime> {
        self.members.iter_mut().map(|member| &mut member.expiry)
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.capacity);
        out.number(self.members.len() as u64);
        for member in &self.members {
            out.time(member.expiry);
            out.number(member.holder.0);
            out.number(member.units);
        }
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        let capacity = from.divisor()?;
        let length = usize::try_from(from.number()?).ok()?;
        if length > MAX_MEMBERS {
            return None;
        }
        let mut members = Vec::with_capacity(length + 1);
        for _ in 0..length {
            members.push(Member {
                expiry: from.time()?,
                holder: Holder(from.number()?),
                units: from.number()?,
            });
        }
        Some(Self { capacity, members })
    }
}
