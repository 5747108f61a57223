//! What an operator sees and changes while limits are live, and a client's view of its own quota.
//!
//! [`Operator`] is one worker's part in that, as a state machine that does no I/O.
//!
//! - In go requests for its paths (`api.rs`), what the limits made of other requests (`tally.rs`), the
//!   store's answers and ticks.
//! - Out come replies and calls to the store. The limiter drains both with its own.
//!
//! The commands themselves are in `console.rs`, which the CLI also runs straight on a store. Each is an
//! `async` function that `task.rs` drives. Workers share what they know through the process's records.

mod activity;
mod adjustments;
mod api;
mod console;
mod quota;
mod records;
mod sync;
mod tally;
mod task;
mod throttle;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use adjustments::InForce;
pub use api::{Reply, client_check};
use console::Scopes;
pub use console::{Action, Command, Console, Problem};
use records::Signals;
pub(crate) use tally::Tally;
use task::{Line, Progress, Task};
use throttle::Throttle;

use crate::counting::RequestId;
use crate::host::Host;
use crate::policy::Policy;
use crate::store::{Answer, CallId, Failure, Request, Route};
use crate::time::{Duration, Instant, Now};

/// This often a worker looks for changes that others have made.
const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// The fleet's own calls have lower numbers.
const FIRST_CALL: CallId = 1 << 63;

pub(crate) struct Operator {
    policy: Arc<Policy>,
    host: Host,
    pub in_force: InForce,
    /// This is `None` if the config has only a `quota_path`.
    pub tally: Option<Tally>,
    wrong_tokens: Throttle,
    quota_requests: Throttle,
    jobs: Vec<Job>,
    replies: VecDeque<(RequestId, Reply)>,
    last_call: CallId,
    /// The host borrows the request of the call that was last polled.
    polled: Option<Request>,
    refresh_at: Instant,
}

struct Job {
    task: Task<Option<Reply>>,
    /// This request waits for the reply.
    request: Option<RequestId>,
    call: Option<CallId>,
}

impl Operator {
    /// Returns `None` for a policy with neither `operator` nor `quota_path`.
    pub fn new(policy: &Arc<Policy>, host: &Host, now: Now) -> Option<Box<Self>> {
        if policy.operator.is_none() && policy.quota_path.is_none() {
            return None;
        }
        let mut operator = Box::new(Self {
            policy: policy.clone(),
            host: host.clone(),
            in_force: InForce::default(),
            tally: policy
                .operator
                .is_some()
                .then(|| Tally::new(policy.clone(), host.clone(), now)),
            wrong_tokens: Throttle::for_wrong_tokens(host.clone()),
            quota_requests: Throttle::for_quota_requests(host.clone()),
            jobs: Vec::new(),
            replies: VecDeque::new(),
            last_call: FIRST_CALL,
            polled: None,
            refresh_at: now.monotonic,
        });
        operator.on_tick(false, now);
        Some(operator)
    }

    /// `reaches_store` says that this thread can call the store, and that the store is not known to be down.
    pub fn on_tick(&mut self, reaches_store: bool, now: Now) {
        let Some(tally) = &mut self.tally else {
            return;
        };
        if now.monotonic < self.refresh_at {
            return;
        }
        self.refresh_at = now.monotonic + REFRESH_INTERVAL;
        tally.on_tick(now);
        let (changes, duties) = records::update(&self.host, |signals: &mut Signals| {
            (
                signals.changes,
                reaches_store.then(|| signals.claim_duties(now)).flatten(),
            )
        });
        self.in_force.refresh(changes, &self.policy, &self.host);
        if let Some(duties) = duties {
            let line = Line::default();
            let work = sync::run(self.console(&line), duties);
            self.start(None, Task::new(line, async { work.await.and(None) }));
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.tally.is_some().then_some(self.refresh_at)
    }

    fn console(&self, line: &Line) -> Console {
        Console::on_line(
            self.policy.clone(),
            self.host.clone(),
            Scopes::Both,
            line.clone(),
        )
    }

    /// Returns the reply if the task needs no call to the store.
    fn start(
        &mut self,
        request: Option<RequestId>,
        mut task: Task<Option<Reply>>,
    ) -> Option<Reply> {
        match task.advance() {
            Progress::Done(reply) => {
                self.refresh_now();
                reply
            }
            Progress::Waiting => {
                self.jobs.push(Job {
                    task,
                    request,
                    call: None,
                });
                None
            }
        }
    }

    /// Takes up any change to blocks and grants, without waiting for the next tick.
    fn refresh_now(&mut self) {
        if self.tally.is_some() {
            let changes = records::update(&self.host, |signals: &mut Signals| signals.changes);
            self.in_force.refresh(changes, &self.policy, &self.host);
        }
    }

    pub fn has_call(&self) -> bool {
        self.jobs.iter().any(|job| job.call.is_none())
    }

    pub fn poll_call(&mut self, route: Route) -> Option<(CallId, &Request)> {
        let job = self.jobs.iter_mut().find(|job| job.call.is_none())?;
        self.last_call += 1;
        job.call = Some(self.last_call);
        let request = Request::Operation(route, job.task.take_operation()?);
        Some((self.last_call, self.polled.insert(request)))
    }

    pub fn owns_call(call: CallId) -> bool {
        call > FIRST_CALL
    }

    pub fn on_reply(&mut self, call: CallId, results: Vec<Result<Answer, Failure>>) {
        let Some(index) = self.jobs.iter().position(|job| job.call == Some(call)) else {
            return;
        };
        let Job {
            mut task, request, ..
        } = self.jobs.swap_remove(index);
        task.deliver(results);
        if let (Some(reply), Some(request)) = (self.start(request, task), request) {
            self.replies.push_back((request, reply));
        }
    }

    pub fn has_reply(&self) -> bool {
        !self.replies.is_empty()
    }

    pub fn poll_reply(&mut self) -> Option<(RequestId, Reply)> {
        self.replies.pop_front()
    }

    /// A command goes on to its end even if its caller has left.
    pub fn on_end(&mut self, id: RequestId) {
        self.replies.retain(|(request, _)| *request != id);
        for job in &mut self.jobs {
            job.request.take_if(|request| *request == id);
        }
    }
}
