//! Sliding logs and concurrency slots: a set of members that expire.

use super::saved::positive;
use super::{Load, Rule, Save};

/// Twice the longest log, which leaves space for late costs. Past it, members merge.
const MAX_MEMBERS: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Member {
    until_us: u64,
    /// The worker that holds these slots; 0 in a log.
    holder: u64,
    units: u64,
}

/// Members are in order of expiry. Slots have one member per worker, not per request, so a large
/// `max` costs nothing and a holder can state its total again without counting twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Set {
    pub capacity: u64,
    members: Vec<Member>,
}

impl Set {
    pub fn new(rule: &Rule) -> Self {
        Self { capacity: rule.capacity, members: Vec::new() }
    }

    pub fn advance(&mut self, rule: &Rule, now_us: u64) {
        self.capacity = rule.capacity;
        self.members.retain(|member| member.until_us > now_us);
    }

    pub fn spent(&self, now_us: u64) -> u64 {
        let live = self.members.iter().filter(|member| member.until_us > now_us);
        live.fold(0, |sum, member| (sum + member.units).min(u64::MAX / 4))
    }

    fn insert(&mut self, new: Member) {
        if new.units == 0 {
            return;
        }
        let at = self.members.partition_point(|member| member.until_us <= new.until_us);
        let full = self.members.len() >= MAX_MEMBERS;
        match self.members.last_mut() {
            Some(last) if full || (last.until_us, last.holder) == (new.until_us, new.holder) => {
                last.until_us = last.until_us.max(new.until_us);
                last.units += new.units;
            }
            _ => self.members.insert(at, new),
        }
    }

    /// Units past the capacity are a debt: they stay one more period for each capacity's worth.
    pub fn log(&mut self, units: u64, until_us: u64, period_us: u64, now_us: u64) {
        let debt = (self.spent(now_us) + units).saturating_sub(self.capacity).min(units);
        self.insert(Member { until_us, holder: 0, units: units - debt });
        self.insert(Member { until_us: until_us + debt.div_ceil(self.capacity) * period_us, holder: 0, units: debt });
    }

    pub fn refund(&mut self, mut units: u64, until_us: u64) {
        self.members.retain_mut(|member| {
            if member.until_us == until_us {
                let returned = units.min(member.units);
                member.units -= returned;
                units -= returned;
            }
            member.units > 0
        });
    }

    /// Replaces what `holder` holds by `total` of it, and renews it.
    pub fn hold(&mut self, holder: u64, until_us: u64, total: impl FnOnce(u64) -> u64) {
        let at = self.members.iter().position(|member| member.holder == holder);
        let held = at.map_or(0, |at| self.members.remove(at).units);
        self.insert(Member { until_us, holder, units: total(held) });
    }

    pub fn wait_us(&self, spent: u64, now_us: u64) -> u64 {
        let mut kept = 0;
        let last_to_go = self.members.iter().rev().find(|member| {
            kept += member.units;
            kept > spent
        });
        last_to_go.map_or(0, |member| member.until_us.saturating_sub(now_us))
    }

    pub fn expiry_us(&self) -> u64 {
        self.members.last().map_or(0, |member| member.until_us)
    }

    /// Each member's units and expiry.
    pub fn charges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.members.iter().map(|member| (member.units, member.until_us))
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut u64> {
        self.members.iter_mut().map(|member| &mut member.until_us)
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.capacity);
        out.number(self.members.len() as u64);
        for member in &self.members {
            out.time(member.until_us);
            out.number(member.holder);
            out.number(member.units);
        }
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        let capacity = positive(from.number())?;
        let length = usize::try_from(from.number()?).ok().filter(|length| *length <= MAX_MEMBERS)?;
        let mut members = Vec::with_capacity(length + 1);
        for _ in 0..length {
            members.push(Member { until_us: from.time()?, holder: from.number()?, units: from.number()? });
        }
        Some(Self { capacity, members })
    }
}
