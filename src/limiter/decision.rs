//! What the limiter tells its caller.

use smallvec::SmallVec;

use crate::algorithm::{Rule, Standing};
use crate::claim::{Claim, Source};
use crate::request::KeyError;
use crate::table::Now;

#[derive(Debug)]
pub struct Decision {
    pub action: Action,
    pub note: Option<Note>,
}

#[derive(Debug)]
pub enum Action {
    Pass,
    /// Pass a request whose turn in a queue has come. These must leave in order.
    Release,
    /// Leave the request as it is.
    Wait,
    Refuse(Box<Refusal>),
}

#[derive(Debug)]
pub struct Refusal {
    /// The limit with the longest wait.
    pub limit: usize,
    pub reason: Reason,
    /// With jitter. `None` where no wait helps.
    pub retry_us: Option<u64>,
    pub grpc: bool,
    pub quotas: Option<Quotas>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Exhausted,
    /// A count of 0, or a cost above the capacity.
    NeverFits,
    StoreFailed,
    /// Too many requests wait for the store already.
    Shed,
    BadKey(KeyError),
}

/// Why a request was refused or delayed, for access logs.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    pub ruling: Ruling,
    pub reason: Reason,
    pub claim: Claim,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Refused,
    Delayed,
    ShadowRefused,
}

/// One for each limit that shows in headers; never empty.
#[derive(Debug)]
pub struct Quotas {
    pub list: SmallVec<[Quota; 3]>,
    pub now: Now,
}

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub limit: usize,
    pub rule: Rule,
    pub cost: u64,
    pub standing: Standing,
    pub refused: bool,
}

impl Quota {
    pub fn requests_left(&self) -> u64 {
        self.standing.remaining / self.cost
    }
}
