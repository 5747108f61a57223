//! What the limiter tells its host.

use smallvec::SmallVec;

use crate::algorithm::{Remaining, Rule};
use crate::counting::{Charge, Source};
use crate::operator::Reply;
use crate::request::KeyError;
use crate::time::{Duration, Now};

#[derive(Debug)]
pub enum Decision {
    Pass,
    /// Pass a request whose turn in a queue has come. These must leave in order.
    Release,
    /// Leave the request as it is, paused or not.
    Wait,
    Refuse(Box<Refusal>),
    /// The request was for one of the limiter's own paths, and gets this in place of the upstream's response.
    Answer(Box<Reply>),
}

#[derive(Debug)]
pub struct Refusal {
    /// This is the index of the limit with the longest wait.
    pub limit: usize,
    pub reason: Reason,
    /// This includes any jitter. It is `None` where no wait helps.
    pub retry_after: Option<Duration>,
    pub(crate) is_grpc: bool,
    pub(crate) quotas: Option<Quotas>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Exhausted,
    /// The count is 0, or the cost is above the capacity.
    TooCostly,
    StoreFailed,
    /// Too many requests wait for the store already.
    Shed,
    BadKey(KeyError),
}

/// This tells an access log why a request was refused or delayed.
#[derive(Clone, Copy, Debug)]
pub struct LogEntry {
    pub kind: LogKind,
    pub(crate) reason: Reason,
    pub(crate) charge: Charge,
    pub(crate) source: Source,
}

impl LogEntry {
    /// Returns the index of the limit that it names.
    pub fn limit(&self) -> usize {
        self.charge.limit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    Refused,
    Delayed,
    ShadowRefused,
}

/// There is one quota for each limit that shows in headers, and always at least one.
#[derive(Debug)]
pub struct Quotas {
    pub(crate) list: SmallVec<[Quota; 3]>,
    pub(crate) now: Now,
}

/// A quota is what a client has left under one limit.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub limit: usize,
    pub rule: Rule,
    pub cost: u64,
    pub remaining: Remaining,
    pub is_refused: bool,
}

impl Quota {
    pub(crate) fn requests_left(&self) -> u64 {
        self.remaining.units / self.cost
    }

    /// Under a limit that refused, the reset that headers give is the time to retry.
    pub(crate) fn reset(&self, refusal: Option<&Refusal>) -> Duration {
        match refusal.and_then(|refusal| refusal.retry_after) {
            Some(wait) if self.is_refused => wait.max(Duration::MILLISECOND),
            _ => self.remaining.reset,
        }
    }
}
