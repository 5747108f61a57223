//! A line of an access log.
#![no_main]

#[expect(dead_code, reason = "the rest of the CLI is not here")]
#[path = "../../cli/src/replay/fields.rs"]
mod fields;
#[path = "../../cli/src/replay/formats.rs"]
mod formats;

const CONFIG: &[u8] = br#"{"limits": {"name": "a", "rate": "1/s", "key": ["header.user-agent", "host", "route"]}}"#;

thread_local!(static FIELDS: fields::Fields = fields::Fields::new(&dripgate_fuzz::policy(CONFIG).unwrap(), &[]).unwrap());

libfuzzer_sys::fuzz_target!(|line: &[u8]| FIELDS.with(|fields| {
    if let Ok(record) = formats::Parser::new(fields).parse(line) {
        assert!((0..fields.count()).filter_map(|slot| record.get(slot)).all(|value| value.len() <= line.len()));
    }
}));
