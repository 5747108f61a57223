//! Reads the scripts' replies as answers.

use dripgate_core::algorithm::Load;
use dripgate_core::store::{Answer, Failure, Score};
use dripgate_core::time::StoreTime;

use crate::errors::read_error;
use crate::format::{Doubles, decode_counter};
use crate::resp::{Reply, replies};
use crate::scripts::NO_NODE;

/// This is what it takes to read the replies to one request's commands.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub commands: usize,
    pub(crate) answers_each: usize,
    pub(crate) shape: Shape,
}

/// This says what follows the time in a script's reply.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Counter,
    Members,
    Adjustments,
    Scores,
}

impl Expected {
    /// Gives as many results as the request asked for, whatever the bytes are.
    pub fn read(self, bytes: &[u8]) -> Vec<Result<Answer, Failure>> {
        match replies(bytes, self.commands, self.answers_each) {
            Some(replies) => replies
                .into_iter()
                .map(|reply| self.read_one(reply))
                .collect(),
            None => self.fail(&Failure::unreadable()),
        }
    }

    /// Gives the failure as many times as the request asked for a result.
    pub fn fail(self, failure: &Failure) -> Vec<Result<Answer, Failure>> {
        (0..self.commands * self.answers_each)
            .map(|_| Err(failure.clone()))
            .collect()
    }

    fn read_one(self, reply: Reply) -> Result<Answer, Failure> {
        match reply {
            Reply::Bulk(bytes) => self.shape.decode(bytes).ok_or_else(Failure::unreadable),
            Reply::Error(message) => Err(read_error(message)),
            Reply::Other => Err(Failure::unreadable()),
        }
    }
}

impl Shape {
    pub fn decode(self, bytes: &[u8]) -> Option<Answer> {
        let mut numbers = Doubles(bytes);
        let at = StoreTime::from_micros(numbers.number()?);
        Some(match self {
            Self::Counter => return Self::decode_change(at, numbers),
            Self::Members => Answer::Members {
                at,
                count: numbers.number()?,
                is_full: numbers.number()? == 1,
            },
            Self::Adjustments => Answer::Adjustments {
                at,
                version: numbers.number()?,
                bytes: numbers.0.into(),
            },
            Self::Scores => Answer::Scores {
                at,
                lists: read_scores(numbers)?,
            },
        })
    }

    fn decode_change(at: StoreTime, mut numbers: Doubles<&[u8]>) -> Option<Answer> {
        let node = numbers.number()?;
        if node == NO_NODE {
            return Some(Answer::TooLate { at });
        }
        let Doubles(stored) = numbers;
        let before = if stored.is_empty() {
            None
        } else {
            Some(decode_counter(stored)?)
        };
        Some(Answer::Applied { at, node, before })
    }
}

fn read_scores(mut numbers: Doubles<&[u8]>) -> Option<Vec<Vec<Score>>> {
    let mut lists = Vec::new();
    while !numbers.0.is_empty() {
        let mut scores = Vec::new();
        for _ in 0..numbers.number()? {
            let amount = numbers.number()?;
            let length = usize::try_from(numbers.number()?).ok()?;
            let (digest, label) = str::from_utf8(numbers.0.split_off(..length)?)
                .ok()?
                .split_at_checked(32)?;
            scores.push(Score {
                digest: u128::from_str_radix(digest, 16).ok()?,
                amount,
                label: label.into(),
            });
        }
        lists.push(scores);
    }
    Some(lists)
}
