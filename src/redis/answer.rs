//! What the scripts answer, and what an error says of a write's fate.

use std::fmt;

use super::Reply;
use super::format::{Doubles, decode_counter};
use crate::algorithm::{Counter, Load};

/// What a script said: Redis's time, a number, and for a counter what was stored before.
#[derive(Debug)]
pub struct Answer {
    pub store_us: u64,
    /// The proxies in the roster; for a counter, 1 if the steps ran and 0 if they came too late.
    pub number: u64,
    pub before: Option<Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// This shard has yet to see the script.
    NoScript,
    /// The store is a Cluster, and the command was joint.
    CrossSlot,
    /// Nothing was written.
    NotRun(String),
    /// The write may or may not have happened.
    InDoubt(String),
}

impl Failure {
    pub fn nonsense() -> Self {
        Self::InDoubt("the answer is not one that Dripgate's scripts give".into())
    }

    fn from_error(message: &[u8]) -> Self {
        const NOT_RUN: [(&str, &str); 14] = [
            ("WRONGPASS", "wrong password"),
            ("NOAUTH", "wrong password"),
            ("NOPERM", "no permission"),
            ("OOM ", "no memory"),
            ("MISCONF", "cannot save"),
            ("READONLY", "read-only"),
            ("LOADING", "still loading"),
            ("BUSY", "busy"),
            ("CLUSTERDOWN", "cluster down"),
            ("MOVED", "slot moved"),
            ("no upstream host", "no Redis host"),
            ("WRONGTYPE", "foreign key"),
            ("UNCHANGED", "script failed"),
            // The counters' script can fail as a whole only before it writes, and the roster's is safe to repeat.
            ("user_script", "script failed"),
        ];
        let text = message[..message.len().min(160)].escape_ascii().to_string();
        match NOT_RUN.iter().find(|(sign, _)| text.contains(sign)) {
            _ if text.starts_with("NOSCRIPT") => Self::NoScript,
            _ if text.contains("CROSSSLOT") => Self::CrossSlot,
            Some((_, cause)) => Self::NotRun(format!("{cause} ({text})")),
            None if text.contains("upstream failure") => {
                Self::InDoubt(format!("time-out, or no connection to Redis ({text})"))
            }
            None => Self::InDoubt(text),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoScript => f.write_str("Redis does not keep the script"),
            Self::CrossSlot => f.write_str("the keys are in different slots"),
            Self::NotRun(cause) | Self::InDoubt(cause) => f.write_str(cause),
        }
    }
}

impl Answer {
    pub fn read(reply: Reply) -> Result<Self, Failure> {
        let decode = |bytes: &[u8]| {
            let mut numbers = Doubles(bytes);
            let (store_us, number) = (numbers.number()?, numbers.number()?);
            let before = if numbers.0.is_empty() { None } else { Some(decode_counter(numbers.0)?) };
            Some(Self { store_us, number, before })
        };
        match reply {
            Reply::Bulk(bytes) => decode(bytes).ok_or_else(Failure::nonsense),
            Reply::Error(message) => Err(Failure::from_error(message)),
            Reply::Other => Err(Failure::nonsense()),
        }
    }
}
