//! Certificates for tests of TLS.

use std::path::Path;
use std::process::Command;

use crate::process::output;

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
