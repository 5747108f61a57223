use std::path::Path;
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

/// Makes `ca.pem`, and for each subject alternative name `N.pem` and `N.key`, numbered from 0.
pub fn certificates(folder: &Path, names: &[&str]) {
    let make = |file: &str, more: &[&str]| {
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let own = format!("-subj /CN=test-{file} -keyout {file}.key -out {file}.pem");
        output(
            Command::new("openssl")
                .current_dir(folder)
                .args(common.split(' ').chain(own.split(' ')))
                .args(more),
        );
    };
    make("ca", &[]);
    for (number, name) in names.iter().enumerate() {
        make(
            &number.to_string(),
            &[
                "-CA",
                "ca.pem",
                "-CAkey",
                "ca.key",
                "-addext",
                &format!("subjectAltName={name}"),
                "-addext",
                "basicConstraints=CA:FALSE",
            ],
        );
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
