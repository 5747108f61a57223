//! A line of an access log.
#![no_main]

#[expect(dead_code, reason = "the rest of the CLI is not here")]
#[path = "../../crates/cli/src/replay/log/mod.rs"]
mod log;

use log::fields::{FIRST_KEPT, Fields};

const CONFIG: &[u8] =
    br#"{"limits": {"name": "a", "rate": "1/s", "key": ["header.user-agent", "host", "route"]}}"#;

thread_local!(static FIELDS: Fields = Fields::new(&dripgate_fuzz::policy(CONFIG), &[]).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| FIELDS.with(|fields| {
    log::Unwrapper::default().unwrap(bytes, |line| {
        if let Ok(record) = line.and_then(|line| log::Parser::new(fields).parse(line)) {
            assert!(
                (FIRST_KEPT..fields.count())
                    .filter_map(|column| record.get(column))
                    .all(|value| value.len() <= bytes.len())
            );
        }
    });
}));
