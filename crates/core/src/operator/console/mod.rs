//! The operator's commands. Each gives the JSON that the API sends and the CLI prints.

mod client;
mod listings;
mod storage;

use std::sync::Arc;

use serde_json::Value;

use super::task::{Line, Progress, Results, Task};
use crate::host::Host;
use crate::policy::Policy;
use crate::store::{Failure, Operation};
use crate::time::Duration;

pub enum Command {
    /// It lists up to this many clients for each limit and measure.
    Top {
        count: usize,
    },
    Bans,
    /// It concerns the client with this digest, under the limit with this index.
    Client {
        limit: usize,
        digest: u128,
        action: Action,
    },
}

#[derive(Clone)]
pub enum Action {
    Usage,
    Reset,
    Block {
        duration: Duration,
    },
    /// The rate is as a config would write it.
    Grant {
        rate: String,
        duration: Duration,
    },
}

/// This says why a command did nothing, with the HTTP status for it.
#[derive(Debug)]
pub struct Problem {
    pub status: u16,
    pub detail: String,
}

impl Problem {
    pub(super) fn new(status: u16, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: detail.into(),
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::new(503, format!("the store failed: {failure}"))
    }
}

/// This says which limits a listing covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Scopes {
    Both,
    /// A program that is no proxy has no local counters.
    Fleet,
}

pub struct Console {
    pub(super) policy: Arc<Policy>,
    pub(super) host: Host,
    scopes: Scopes,
    pub(super) line: Line,
}

impl Console {
    pub(super) fn on_line(policy: Arc<Policy>, host: Host, scopes: Scopes, line: Line) -> Self {
        Self {
            policy,
            host,
            scopes,
            line,
        }
    }

    /// Runs one command on a fleet's store, for a program that may wait while `carry_out` asks that store.
    pub fn run_on_store(
        policy: Arc<Policy>,
        host: Host,
        command: Command,
        carry_out: &mut dyn FnMut(Operation) -> Results,
    ) -> Result<Value, Problem> {
        let line = Line::default();
        let mut task = Task::new(
            line.clone(),
            Self::on_line(policy, host, Scopes::Fleet, line).run(command),
        );
        loop {
            if let Progress::Done(result) = task.advance() {
                return result;
            }
            let results = task.take_operation().map(&mut *carry_out);
            task.deliver(results.unwrap_or_default());
        }
    }

    pub(super) async fn run(self, command: Command) -> Result<Value, Problem> {
        match command {
            Command::Top { count } => self.top(count).await,
            Command::Bans => self.bans().await,
            Command::Client {
                limit,
                digest,
                action,
            } => self.act_on(limit, digest, action).await,
        }
    }
}
