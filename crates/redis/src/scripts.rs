//! Puts each script together from its files in `lua/`, and gives it the constants of the Rust.

use dripgate_core::algorithm::{
    DEBT_MARGIN_PARTS, LEASE_PARTS, LEASE_RETURN_GRACE, MAX_MEMBERS, MAX_UNITS, MeterKind, StepCode,
};
use dripgate_core::time::Duration;

use crate::format::FORMAT_VERSION;

/// The batch script reads this many numbers for each step.
pub const STEP_NUMBERS: usize = 10;
/// This is the script's code for a `Take` under a rule that bans on a refusal.
pub const TAKE_OR_BAN: u64 = 0;
/// The batch script gives this as the node's number when it came too late to do anything.
pub const NO_NODE: u64 = 0;
/// It gives this where Redis is no Cluster.
const ONLY_NODE: u64 = 1;

/// Each file stands before those that it requires.
const MODULES: [(&str, &str); 5] = [
    ("counter", include_str!("../lua/counter.lua")),
    ("bucket", include_str!("../lua/bucket.lua")),
    ("window", include_str!("../lua/window.lua")),
    ("set", include_str!("../lua/set.lua")),
    ("arithmetic", include_str!("../lua/arithmetic.lua")),
];

pub fn batch_script() -> String {
    assemble(include_str!("../lua/batch.lua"))
}

pub fn heartbeat_script() -> String {
    assemble(include_str!("../lua/heartbeat.lua"))
}

pub fn operation_script() -> String {
    assemble(include_str!("../lua/operation.lua"))
}

/// Redis has no `require`, so a module becomes a function that is called in its place.
fn assemble(main: &str) -> String {
    let mut script = without_comments(main);
    for (name, module) in MODULES {
        let call = format!("(function()\n{}end)()", without_comments(module));
        script = script.replace(&format!("require('{name}')"), &call);
    }
    let mut constants = constants();
    // Longer names go first, since `STEP.Take` is also the start of `STEP.TakeOrBan`.
    constants.sort_unstable_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    for (name, value) in constants {
        script = script.replace(&name, &value.to_string());
    }
    script
}

/// A script may be sent many times in one call, so it leaves out what Redis does not need.
fn without_comments(source: &str) -> String {
    let mut code = String::new();
    for line in source.lines().map(str::trim) {
        if !line.is_empty() && !line.starts_with("--") {
            code.extend([line, "\n"]);
        }
    }
    code
}

fn constants() -> Vec<(String, u64)> {
    let numbers = [
        ("RUST.DEBT_MARGIN_PARTS", DEBT_MARGIN_PARTS),
        ("RUST.FORMAT_VERSION", FORMAT_VERSION.into()),
        ("RUST.LEASE_PARTS", LEASE_PARTS),
        ("RUST.LEASE_RETURN_GRACE", LEASE_RETURN_GRACE.as_micros()),
        ("RUST.MAX_MEMBERS", MAX_MEMBERS as u64),
        ("RUST.MAX_UNITS", MAX_UNITS),
        ("RUST.NO_NODE", NO_NODE),
        ("RUST.ONLY_NODE", ONLY_NODE),
        ("RUST.SECOND", Duration::SECOND.as_micros()),
        ("RUST.STEP_BYTES", (STEP_NUMBERS * size_of::<f64>()) as u64),
        ("STEP.TakeOrBan", TAKE_OR_BAN),
    ];
    let mut constants = Vec::from(numbers.map(|(name, value)| (name.to_owned(), value)));
    for code in StepCode::ALL {
        constants.push((format!("STEP.{code:?}"), code as u64));
    }
    for kind in MeterKind::ALL {
        constants.push((format!("KIND.{kind:?}"), kind as u64));
    }
    constants
}
