//! What came of an HTTP call to the Redis adapter, as the results that the core takes.

use dripgate_core::store::{Answer, Failure};
use dripgate_redis::Expected;

/// This says why a call brought no body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Envoy would not make the call.
    NotSent,
    TimedOut,
    Broken,
}

/// Gives as many results as the request asked for, whatever became of the call.
pub fn read_call(
    expected: Expected,
    body: Result<&[u8], CallError>,
) -> Vec<Result<Answer, Failure>> {
    let failure = match body {
        Ok(body) => {
            let mut results = expected.read(body);
            for result in &mut results {
                if let Err(Failure::InDoubt(text)) = result
                    && let Some(failure) = envoys_own_error(text)
                {
                    *result = Err(failure);
                }
            }
            return results;
        }
        Err(CallError::NotSent) => Failure::NoReply {
            was_sent: false,
            cause: "Envoy has no cluster with the name in store.cluster, or it has no endpoints",
        },
        Err(CallError::TimedOut) => Failure::timed_out(),
        Err(CallError::Broken) => Failure::NoReply {
            was_sent: true,
            cause: "the call to the Redis adapter broke off; \
                    check the store's cluster and listener",
        },
    };
    expected.fail(&failure)
}

/// `redis_proxy` gives its own errors as if they were Redis's.
fn envoys_own_error(text: &str) -> Option<Failure> {
    if text.contains("no upstream host") {
        Some(Failure::NotRun(format!("no Redis host ({text})")))
    } else if text.contains("upstream failure") {
        Some(Failure::InDoubt(format!(
            "time-out, or no connection to Redis ({text})"
        )))
    } else {
        None
    }
}
