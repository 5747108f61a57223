//! Which plugins have a good config in service in this proxy.
//!
//! Refusing a bad config is right while an older one serves, because Envoy then keeps that one. With
//! none to keep, Envoy answers 500 to everything, even for a plugin that is meant to fail open.

use dripgate_core::time::{Duration, Instant};

use crate::names::Name;
use crate::vm::SharedData;

/// Each row has the hash of a plugin's name, and when a good config of it last gave a sign of life.
const RECORD: &str = "dripgate.serving.1";
/// A row lapses by itself, because a VM that has crashed could not remove it.
const LIFE: Duration = Duration::from_secs(5);

fn is_live([_, seen_at]: &[u64; 2], now: Instant) -> bool {
    now.since(Instant::from_micros(*seen_at)) < LIFE
}

pub fn is_served(shared_data: &dyn SharedData, plugin_name: &str, now: Instant) -> bool {
    let hash = Name::hash(plugin_name);
    shared_data.update_rows(RECORD, |rows| {
        rows.iter().any(|row| row[0] == hash && is_live(row, now))
    })
}

pub fn renew(shared_data: &dyn SharedData, plugin_name: &str, now: Instant) {
    let hash = Name::hash(plugin_name);
    shared_data.update_rows(RECORD, |rows| {
        rows.retain(|row| row[0] != hash && is_live(row, now));
        rows.push([hash, now.as_micros()]);
    });
}
