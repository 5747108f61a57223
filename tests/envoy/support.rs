use std::process::Command;

use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::process::output;
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;

/// Runs the test with local limits, and again with fleet limits in real Redis.
pub fn in_both_scopes(fields: &str, change: impl Fn(&mut Setup), test: impl Fn(&Envoy, &Upstream)) {
    let redis = Redis::start();
    for (scope, setup) in [
        ("local", Setup::local(fields)),
        ("fleet", Setup::fleet(fields, &redis)),
    ] {
        println!("scope: {scope}");
        let upstream = Upstream::start();
        let envoy = setup.upstream(&upstream).with(&change).start();
        test(&envoy, &upstream);
        assert_eq!(envoy.stat("dripgate.store.fallback"), 0);
    }
}

/// The status that curl gets.
pub fn curl(arguments: &[&str]) -> u16 {
    output(
        Command::new("curl")
            .args([
                "-sS",
                "--noproxy",
                "*",
                "-m",
                "30",
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
            ])
            .args(arguments),
    )
    .parse()
    .unwrap()
}
