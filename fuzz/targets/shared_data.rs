//! Stored pages, the proxy's record and handed-over writes, after another plugin has changed their bytes.
#![no_main]

use dripgate::Worker;
use dripgate_fuzz::{Proxy, every_algorithm};

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u16, Vec<u8>)>| {
    let mut proxy = Proxy::new(every_algorithm());
    let run = |proxy: &mut Proxy| {
        for key in [b"a", b"b", b"a"] {
            proxy.exchange(&[(b"k", key)], b"200");
            proxy.wait_ms(1_100);
        }
    };
    run(&mut proxy);
    proxy.worker.close();
    let names = proxy.vm.shared_data.names();
    for (name, at, bytes) in edits {
        proxy
            .vm
            .vm()
            .shared_data
            .update(&names[usize::from(name) % names.len()], |value| {
                let at = usize::from(at) % (value.len() + 1);
                value.splice(
                    at..(at + bytes.len()).min(value.len()),
                    bytes.iter().copied(),
                );
            });
    }
    proxy.worker = Worker::new(every_algorithm(), "", proxy.vm.vm());
    run(&mut proxy);
    while proxy.worker.limiter.poll_call().is_some() {}
});
