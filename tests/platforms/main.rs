//! What `dripgate init` writes, applied to a real API server and run under real Istio and Envoy Gateway.
//!
//! `ISTIO` names a checkout of Istio with `pilot-discovery` and `pilot-agent` built into its `bin`.
//! `ENVOY_GATEWAY` names one of Envoy Gateway with `bin/envoy-gateway`. There is no kubelet, so
//! `container.rs` starts each pod's program.

mod container;
mod envoy_gateway;
mod istio;
mod kubernetes;
mod mesh;
mod scenarios;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use dripgate_tests::process::output;

/// Kubernetes takes no endpoint in 127.0.0.0/8, so the loopback device has this address too.
const NODE: &str = "10.0.0.1";

/// Runs the calling test again, in a network namespace that has only a loopback device. There the
/// control planes have their usual ports, and can reach nothing else. The test gets the checkout
/// that the variable names.
fn isolated(variable: &str, test: impl FnOnce(PathBuf)) {
    let name = std::thread::current().name().unwrap().to_owned();
    let Some(checkout) = std::env::var_os(variable).filter(|path| !path.is_empty()) else {
        // The harness would hide what `eprintln` writes.
        let line = format!("SKIPPED {name}: it needs {variable}=CHECKOUT\n");
        return std::io::stderr().write_all(line.as_bytes()).unwrap();
    };
    if std::env::var_os("DRIPGATE_ISOLATED").is_some() {
        output(Command::new("ip").args("link set lo up".split(' ')));
        output(Command::new("ip").args("address replace 10.0.0.1/8 dev lo".split(' ')));
        return test(checkout.into());
    }
    let mut again = Command::new("unshare");
    again.args("--map-root-user --net --pid --mount-proc --kill-child".split(' '));
    again
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name]);
    assert!(output(again.env("DRIPGATE_ISOLATED", "1")).contains("1 passed"));
}
