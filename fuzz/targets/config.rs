//! Configs, with their rates, patterns and attributes. One that is accepted must also run.
#![no_main]

use dripgate::config::Config;
use dripgate::host::MemoryHost;
use dripgate_fuzz::Worker;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match Config::from_bytes(bytes) {
    Ok(Config::Filter(mut policy)) => {
        policy.max_keys = policy.max_keys.min(100);
        let mut worker = Worker::new(policy.into(), MemoryHost::new(0));
        for value in ["200", "1e12", "200", "0"] {
            worker.exchange(&[(b":path", b"/a/b?k=1"), (b"k", value.as_bytes())], value.as_bytes());
            worker.wait(700_000);
        }
    }
    Ok(Config::RedisAdapter) => {}
    Err(error) => assert!(!error.to_string().contains(['\n', '\r']), "{error:?}"),
});
