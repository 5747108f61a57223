//! Configs, with their rates, patterns and attributes. One that is accepted must also run.
#![no_main]

use dripgate_config::Config;
use dripgate_fuzz::Proxy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match Config::from_bytes(bytes) {
    Ok(Config::Filter { mut policy, .. }) => {
        policy.max_keys = policy.max_keys.min(100);
        let mut proxy = Proxy::new(policy.into());
        for value in [&b"200"[..], b"1e12", b"200", b"0"] {
            proxy.exchange(&[(b":path", b"/a/b?k=1"), (b"k", value)], value);
            proxy.wait_ms(700);
        }
    }
    Ok(Config::RedisAdapter) => {}
    Err(error) => assert!(!error.to_string().contains(['\n', '\r']), "{error:?}"),
});
