//! Stored pages, the proxy's record and handed-over writes, after another plugin has changed their bytes.
#![no_main]

use dripgate::host::MemoryHost;
use dripgate::limiter::Limiter;
use dripgate_fuzz::{Worker, every_algorithm};

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u16, Vec<u8>)>| {
    let mut worker = Worker::new(every_algorithm(), MemoryHost::new(0));
    let run = |worker: &mut Worker| {
        for key in [b"a", b"b", b"a"] {
            worker.exchange(&[(b"k", key)], b"200");
            worker.wait(1_100_000);
        }
    };
    run(&mut worker);
    worker.limiter.close();
    let names = worker.host.names();
    for (name, at, bytes) in edits {
        (&*worker.host as &dyn dripgate::host::Host).update(&names[usize::from(name) % names.len()], |value| {
            let at = usize::from(at) % (value.len() + 1);
            value.splice(at..(at + bytes.len()).min(value.len()), bytes.iter().copied());
        });
    }
    worker.limiter = Limiter::new(worker.policy.clone(), "", worker.host.clone());
    run(&mut worker);
    while worker.limiter.poll_call().is_some() {}
});
