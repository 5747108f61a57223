//! The changes that a counter can undergo.

/// A change to a counter. Both stores carry out each of these atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Spends the units if they fit, else nothing.
    Take { units: u64 },
    /// Spends up to this many, and at most a tenth of what remains.
    Lease { units: u64 },
    /// Hands back units of the charge that `mark` names.
    Refund { units: u64, mark: u64 },
    /// Hands back the unspent part of a lease.
    Return { units: u64, mark: u64 },
    /// Spends the units, into debt if need be.
    Overdraw { units: u64 },
    /// Spends as many of the units as remain.
    Record { units: u64 },
    /// Spends units that were admitted earlier, so that they run out when a charge with this mark would.
    Backdate { units: u64, mark: u64, may_overdraw: bool },
    /// Tallies a counted response, and bans if the tally leaves no space for another `cost`.
    Strike { units: u64, cost: u64 },
    /// Bans for this long, unless a ban is running.
    Ban { us: u64 },
    /// States how many slots this holder has in all, and renews them.
    Hold { units: u64, holder: u64 },
}

impl Step {
    /// A code and two numbers. The codes are stored, and `counter.lua` knows them.
    pub fn to_numbers(self) -> [u64; 3] {
        match self {
            Self::Take { units } => [1, units, 0],
            Self::Lease { units } => [2, units, 0],
            Self::Refund { units, mark } => [3, units, mark],
            Self::Return { units, mark } => [4, units, mark],
            Self::Overdraw { units } => [5, units, 0],
            Self::Record { units } => [6, units, 0],
            Self::Backdate { units, mark, may_overdraw: true } => [5, units, mark],
            Self::Backdate { units, mark, may_overdraw: false } => [6, units, mark],
            Self::Strike { units, cost } => [7, units, cost],
            Self::Ban { us } => [8, us, 0],
            Self::Hold { units, holder } => [9, units, holder],
        }
    }

    pub fn from_numbers([code, units, extra]: [u64; 3]) -> Option<Self> {
        Some(match code {
            1 => Self::Take { units },
            2 => Self::Lease { units },
            3 => Self::Refund { units, mark: extra },
            4 => Self::Return { units, mark: extra },
            5 | 6 if extra > 0 => Self::Backdate { units, mark: extra, may_overdraw: code == 5 },
            5 => Self::Overdraw { units },
            6 => Self::Record { units },
            7 => Self::Strike { units, cost: extra },
            8 => Self::Ban { us: units },
            9 => Self::Hold { units, holder: extra },
            _ => return None,
        })
    }
}
