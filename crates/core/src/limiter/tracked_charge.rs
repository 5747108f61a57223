//! One charge of an open request, and how far it has got.

use super::decision::{LogEntry, LogKind, Reason};
use crate::algorithm::{ChargeId, Remaining};
use crate::counting::{Charge, Outcome, Receipt, Source};
use crate::policy::Limit;
use crate::time::{Duration, Instant, Now};

/// A client is told to wait this long when the reason has nothing to do with its allowance.
pub const SHORT_RETRY: Duration = Duration::SECOND;

pub struct TrackedCharge {
    pub charge: Charge,
    pub is_shadow: bool,
    pub stage: Stage,
    pub state: State,
    pub source: Source,
    /// This was left at this time.
    pub remaining: Option<(Remaining, Instant)>,
    pub final_cost: Option<u64>,
    /// Its cost is a reserve for tokens, and it is sure to be given a final cost.
    pub awaits_usage: bool,
}

/// Charges are made in the order of their stages. Local limits go before the store, which they can
/// spare a call. Queues go last, because a turn that is handed back may be given out twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    pub has_queue: bool,
    pub is_fleet: bool,
}

pub enum State {
    /// It has not been made yet.
    Open,
    /// The store has it.
    Pending,
    /// It was admitted, and `turn` is when its request may go ahead.
    Paid {
        receipt: Receipt,
        is_delayed: bool,
        turn: Instant,
    },
    /// `retry_after` is `None` where no wait helps.
    Refused {
        reason: Reason,
        retry_after: Option<Duration>,
    },
    /// Nothing more is to be done with it.
    Settled,
}

impl TrackedCharge {
    pub fn new(charge: Charge, limit: &Limit, state: State, awaits_usage: bool) -> Self {
        let is_fleet = limit.is_fleet();
        Self {
            is_shadow: limit.is_shadow,
            stage: Stage {
                has_queue: charge.rule.queue > 0,
                is_fleet,
            },
            state,
            source: if is_fleet {
                Source::Fleet
            } else {
                Source::Local
            },
            remaining: None,
            final_cost: None,
            awaits_usage,
            charge,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    pub fn is_refused(&self) -> bool {
        self.refusal_reason().is_some()
    }

    pub fn refusal_reason(&self) -> Option<Reason> {
        match self.state {
            State::Refused { reason, .. } => Some(reason),
            _ => None,
        }
    }

    /// Returns whether it was delayed and when its turn is, if it was admitted under a limit with a queue.
    pub fn turn(&self) -> Option<(bool, Instant)> {
        match self.state {
            State::Paid {
                is_delayed, turn, ..
            } if self.stage.has_queue => Some((is_delayed, turn)),
            _ => None,
        }
    }

    pub fn on_outcome(&mut self, outcome: Outcome, now: Now) {
        let now = now.monotonic;
        match outcome {
            Outcome::Admitted(admitted, source) => {
                self.source = source;
                self.remaining = Some((admitted.remaining, now));
                let receipt = Receipt {
                    source,
                    charge: admitted.charge,
                    whole_at: now + admitted.remaining.reset,
                };
                self.state = State::Paid {
                    receipt,
                    is_delayed: !admitted.delay.is_zero(),
                    turn: now + admitted.delay,
                };
            }
            Outcome::Refused(refused, source) => {
                self.source = source;
                self.remaining = Some((refused.remaining, now));
                self.refuse(Reason::Exhausted, refused.retry_after);
            }
            Outcome::Spared(remaining) => {
                self.remaining = Some((remaining, now));
                self.state = State::Settled;
            }
            Outcome::Pending => self.state = State::Pending,
            Outcome::Waived => {
                self.source = Source::UNCOUNTED_FALLBACK;
                let receipt = Receipt {
                    source: self.source,
                    charge: ChargeId::default(),
                    whole_at: now,
                };
                self.state = State::Paid {
                    receipt,
                    is_delayed: false,
                    turn: now,
                };
            }
            Outcome::Denied => {
                self.source = Source::UNCOUNTED_FALLBACK;
                self.refuse(Reason::StoreFailed, SHORT_RETRY);
            }
            Outcome::Shed => self.refuse(Reason::Shed, SHORT_RETRY),
        }
    }

    fn refuse(&mut self, reason: Reason, retry_after: Duration) {
        self.state = State::Refused {
            reason,
            retry_after: Some(retry_after),
        };
    }

    /// Returns its receipt if it is paid, and then counts as settled.
    pub fn take_receipt(&mut self) -> Option<Receipt> {
        match std::mem::replace(&mut self.state, State::Settled) {
            State::Paid { receipt, .. } => Some(receipt),
            other => {
                self.state = other;
                None
            }
        }
    }

    pub fn log_entry(&self, kind: LogKind) -> LogEntry {
        let reason = self.refusal_reason().unwrap_or(Reason::Exhausted);
        LogEntry {
            kind,
            reason,
            charge: self.charge,
            source: self.source,
        }
    }
}
