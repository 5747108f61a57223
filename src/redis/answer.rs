//! Reads the scripts' replies, and the errors of Redis and of Envoy, as answers and failures.

use super::format::{Doubles, decode_counter};
use super::{Expected, Reply, replies};
use crate::algorithm::Load;
use crate::store::{Answer, Failure};

/// The errors that show that nothing was written, each with its cause in plain words.
const NOT_RUN: [(&str, &str); 17] = [
    ("WRONGPASS", "wrong password"),
    ("NOAUTH", "wrong password"),
    ("NOPERM", "no permission"),
    ("OOM ", "no memory"),
    ("MISCONF", "cannot save"),
    ("NOREPLICAS", "too few replicas"),
    ("LOADING", "still loading"),
    ("BUSY", "busy"),
    ("CLUSTERDOWN", "cluster down"),
    ("MASTERDOWN", "no primary"),
    ("MOVED", "slot moved"),
    ("ASK ", "slot moving"),
    ("TRYAGAIN", "slot moving"),
    ("no upstream host", "no Redis host"),
    ("WRONGTYPE", "foreign key"),
    ("UNCHANGED", "script failed"),
    // The counters' script can fail as a whole only before it writes, and the heartbeat is safe to repeat.
    ("user_script", "script failed"),
];

/// Why an HTTP call to the adapter brought no body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Envoy would not make the call.
    NotSent,
    TimedOut,
    Broken,
}

impl Expected {
    /// Gives as many results as the request asked for, whatever became of the call.
    pub fn read(self, reply: Result<&[u8], CallError>) -> Vec<Result<Answer, Failure>> {
        let failure = match reply.map(|body| replies(body, self.commands, self.answers_each)) {
            Ok(Some(replies)) => return replies.into_iter().map(|reply| self.read_one(reply)).collect(),
            Ok(None) => Failure::nonsense(),
            Err(CallError::NotSent) => Failure::NoReply {
                was_sent: false,
                cause: "Envoy has no cluster with the name in store.cluster, or it has no endpoints",
            },
            Err(CallError::TimedOut) => Failure::timed_out(),
            Err(CallError::Broken) => Failure::NoReply {
                was_sent: true,
                cause: "the call to the Redis adapter broke off; check the store's cluster and listener",
            },
        };
        (0..self.commands * self.answers_each).map(|_| Err(failure.clone())).collect()
    }

    fn read_one(self, reply: Reply) -> Result<Answer, Failure> {
        match reply {
            Reply::Bulk(bytes) => self.decode(bytes).ok_or_else(Failure::nonsense),
            Reply::Error(message) => Err(read_error(message)),
            Reply::Other => Err(Failure::nonsense()),
        }
    }

    fn decode(self, bytes: &[u8]) -> Option<Answer> {
        let mut numbers = Doubles(bytes);
        let store_us = numbers.number()?;
        if self.is_heartbeat {
            return Some(Answer::Members { store_us, count: numbers.number()?, is_full: numbers.number()? == 1 });
        }
        let node = numbers.number()?;
        if node == 0 {
            return Some(Answer::TooLate { store_us });
        }
        let before = if numbers.0.is_empty() { None } else { Some(decode_counter(numbers.0)?) };
        Some(Answer::Applied { store_us, node, before })
    }
}

pub fn read_error(message: &[u8]) -> Failure {
    let text = message[..message.len().min(160)].escape_ascii().to_string();
    if text.starts_with("NOSCRIPT") {
        Failure::NoScript
    } else if text.contains("CROSSSLOT") || text.contains("same slot") {
        // Some managed stores leave the code out.
        Failure::CrossSlot
    } else if text.contains("READONLY") {
        Failure::ReadOnly
    } else if let Some((_, cause)) = NOT_RUN.iter().find(|(sign, _)| text.contains(sign)) {
        Failure::NotRun(format!("{cause} ({text})"))
    } else if text.contains("upstream failure") {
        Failure::InDoubt(format!("time-out, or no connection to Redis ({text})"))
    } else {
        Failure::InDoubt(text)
    }
}
