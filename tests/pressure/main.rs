//! Floods and failovers, in real Envoy with real Redis and the timeouts of the examples in `envoy/`.

mod configs;
mod floods;
mod full_table;
mod outages;
mod recovery;
mod upgrade;

use std::sync::{Mutex, MutexGuard};

use dripgate_tests::envoy::Setup;
use serde_json::json;

/// Each of these tests needs the whole machine, or it would make another's Redis slow.
fn alone() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE
        .lock()
        .unwrap_or_else(|failed_test| failed_test.into_inner())
}

/// An example as it is shipped, with these fields in its config and no access log. Envoy itself
/// answers under `/direct`, because the example's upstream takes only a thousand requests at once.
fn shipped(example: &str, fields: &str, redis_port: u16) -> Setup {
    Setup::example(example)
        .redis(redis_port)
        .fields(fields)
        .direct_route()
        .with(|setup| {
            setup.manager()["access_log"] = json!([]);
        })
}
