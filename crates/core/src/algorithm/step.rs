//! The changes that a counter can undergo.

use crate::time::{CounterTime, Duration};

/// A charge id lets a refund find the units that a charge took.
///
/// In a bucket it is the time of the charge. In a window or a log it is when those units run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChargeId(pub CounterTime);

/// A holder is the worker that has some concurrency slots. Its number is below 2⁴⁸.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub u64);

impl Holder {
    /// This stands in where a counter has no slots.
    pub const NOBODY: Self = Self(0);

    pub(crate) fn from_random(random: u64) -> Self {
        Self(random >> 16 | 1)
    }
}

/// A step is one change to a counter. Every store carries out each of these atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Spends the units if they all fit, and otherwise nothing.
    Take { units: u64 },
    /// Spends up to this many units ahead of need, and at most a tenth of what remains.
    Lease { units: u64 },
    /// Hands back units of an earlier charge.
    Refund { units: u64, charge: ChargeId },
    /// Hands back the unspent part of a lease.
    ReturnLease { units: u64, charge: ChargeId },
    /// Spends the units, into debt if need be.
    Overdraw { units: u64 },
    /// Spends as many of the units as remain.
    Record { units: u64 },
    /// Spends units that were admitted earlier, so that they run out when this charge would.
    Backdate {
        units: u64,
        charge: ChargeId,
        may_overdraw: bool,
    },
    /// Tallies a counted response, and bans if the tally leaves no room for another `cost`.
    Strike { units: u64, cost: u64 },
    /// Bans for this long, unless a ban is running.
    Ban(Duration),
    /// States how many slots this holder has in all, and renews them.
    SetSlots { units: u64, holder: Holder },
}

/// These numbers name the steps in stored formats and in a store's scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepCode {
    Take = 1,
    Lease = 2,
    Refund = 3,
    ReturnLease = 4,
    /// With a charge id, this and `Record` stand for [`Step::Backdate`].
    Overdraw = 5,
    Record = 6,
    Strike = 7,
    Ban = 8,
    SetSlots = 9,
}

impl StepCode {
    pub const ALL: [Self; 9] = [
        Self::Take,
        Self::Lease,
        Self::Refund,
        Self::ReturnLease,
        Self::Overdraw,
        Self::Record,
        Self::Strike,
        Self::Ban,
        Self::SetSlots,
    ];
}

impl Step {
    /// Returns its code, its amount, and an argument whose meaning depends on the code.
    pub fn to_numbers(self) -> [u64; 3] {
        let (code, amount, argument) = match self {
            Self::Take { units } => (StepCode::Take, units, 0),
            Self::Lease { units } => (StepCode::Lease, units, 0),
            Self::Refund { units, charge } => (StepCode::Refund, units, charge.0.as_micros()),
            Self::ReturnLease { units, charge } => {
                (StepCode::ReturnLease, units, charge.0.as_micros())
            }
            Self::Overdraw { units } => (StepCode::Overdraw, units, 0),
            Self::Record { units } => (StepCode::Record, units, 0),
            Self::Backdate {
                units,
                charge,
                may_overdraw,
            } => {
                let code = if may_overdraw {
                    StepCode::Overdraw
                } else {
                    StepCode::Record
                };
                (code, units, charge.0.as_micros())
            }
            Self::Strike { units, cost } => (StepCode::Strike, units, cost),
            Self::Ban(duration) => (StepCode::Ban, duration.as_micros(), 0),
            Self::SetSlots { units, holder } => (StepCode::SetSlots, units, holder.0),
        };
        [code as u64, amount, argument]
    }

    pub fn from_numbers([code, units, argument]: [u64; 3]) -> Option<Self> {
        let code = StepCode::ALL
            .into_iter()
            .find(|known| *known as u64 == code)?;
        let charge = ChargeId(CounterTime::from_micros(argument));
        Some(match code {
            StepCode::Take => Self::Take { units },
            StepCode::Lease => Self::Lease { units },
            StepCode::Refund => Self::Refund { units, charge },
            StepCode::ReturnLease => Self::ReturnLease { units, charge },
            StepCode::Overdraw | StepCode::Record if argument > 0 => Self::Backdate {
                units,
                charge,
                may_overdraw: code == StepCode::Overdraw,
            },
            StepCode::Overdraw => Self::Overdraw { units },
            StepCode::Record => Self::Record { units },
            StepCode::Strike => Self::Strike {
                units,
                cost: argument,
            },
            StepCode::Ban => Self::Ban(Duration::from_micros(units)),
            StepCode::SetSlots => Self::SetSlots {
                units,
                holder: Holder(argument),
            },
        })
    }

    pub fn is_refund(self) -> bool {
        matches!(self, Self::Refund { .. })
    }
}
