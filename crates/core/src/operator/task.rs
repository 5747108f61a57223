//! Drives an `async` function whose only waits are for the store.
//!
//! The function awaits [`Line::ask`]. Its owner then takes the operation from the [`Task`], delivers the
//! results, and advances it again. No waker is needed, since nothing else can make it ready.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::store::{Answer, Failure, Operation};

pub type Results = Vec<Result<Answer, Failure>>;

/// This is the way between a task's function and its owner.
#[derive(Clone, Default)]
pub struct Line(Rc<RefCell<Mailbox>>);

#[derive(Default)]
struct Mailbox {
    operation: Option<Operation>,
    results: Option<Results>,
}

impl Line {
    /// Returns the answers, or the first failure among them.
    pub async fn ask(&self, operation: Operation) -> Result<Vec<Answer>, Failure> {
        self.0.borrow_mut().operation = Some(operation);
        let results = poll_fn(|_| {
            self.0
                .borrow_mut()
                .results
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        });
        results.await.into_iter().collect()
    }
}

pub struct Task<T> {
    line: Line,
    future: Pin<Box<dyn Future<Output = T>>>,
}

pub enum Progress<T> {
    Done(T),
    Waiting,
}

impl<T> Task<T> {
    pub fn new(line: Line, future: impl Future<Output = T> + 'static) -> Self {
        Self {
            line,
            future: Box::pin(future),
        }
    }

    pub fn advance(&mut self) -> Progress<T> {
        match self
            .future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(output) => Progress::Done(output),
            Poll::Pending => Progress::Waiting,
        }
    }

    pub fn take_operation(&mut self) -> Option<Operation> {
        self.line.0.borrow_mut().operation.take()
    }

    pub fn deliver(&mut self, results: Results) {
        self.line.0.borrow_mut().results = Some(results);
    }
}
