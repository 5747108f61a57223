//! The capacity under which a bucket or a window was last written, and what a new one does to it.

use super::encoding::{Load, Save};
use super::rule::{MAX_UNITS, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub units: u64,
    /// A smaller capacity cut these spent units off. A larger one brings them back, so a client
    /// that switches between two plans gains nothing by it.
    pub hidden: u64,
}

impl Capacity {
    pub fn new(rule: &Rule) -> Self {
        Self {
            units: rule.capacity,
            hidden: 0,
        }
    }

    /// Takes on the rule's capacity, and returns what counts as spent under it. A debt stays a debt.
    pub fn resize(&mut self, spent: u64, rule: &Rule) -> u64 {
        let visible = if rule.capacity >= self.units {
            spent + self.hidden.min(rule.capacity - self.units)
        } else {
            let debt = spent.saturating_sub(self.units);
            spent.min(rule.capacity + debt)
        };
        self.hidden = (spent + self.hidden - visible).min(MAX_UNITS);
        self.units = rule.capacity;
        visible.min(rule.ceiling())
    }

    pub fn save(&self, out: &mut impl Save) {
        out.number(self.units);
        out.number(self.hidden);
    }

    pub fn load(from: &mut impl Load) -> Option<Self> {
        Some(Self {
            units: from.divisor()?,
            hidden: from.number()?,
        })
    }
}
