//! Which plugins have a good config in service in this proxy.
//!
//! Refusing a bad config is right while an older one serves, because Envoy then keeps that one. With
//! none to keep, Envoy answers 500 to everything, even for a plugin that is meant to fail open.

use crate::names::Name;
use crate::vm::SharedData;

/// Each row has the hash of a plugin's name. There is one for each thread on which a config of it serves.
const RECORD: &str = "dripgate.serving.1";

pub fn is_served(shared_data: &dyn SharedData, plugin_name: &str) -> bool {
    let row = [Name::hash(plugin_name)];
    shared_data.update_rows(RECORD, |rows| rows.contains(&row))
}

pub fn start(shared_data: &dyn SharedData, plugin_name: &str) {
    let row = [Name::hash(plugin_name)];
    shared_data.update_rows(RECORD, |rows| rows.push(row));
}

pub fn stop(shared_data: &dyn SharedData, plugin_name: &str) {
    let row = [Name::hash(plugin_name)];
    shared_data.update_rows(RECORD, |rows| {
        if let Some(index) = rows.iter().position(|other| *other == row) {
            rows.swap_remove(index);
        }
    });
}
