//! What `make dist` leaves, and the files in `envoy/` and `docs/`, used as a user would.

mod check;
mod compose;
mod docs;
mod explain;
mod init;
mod install;
mod logs;
mod manifests;
mod migrating;
mod operating;
mod replay;
mod testing;
mod usage;

use std::path::PathBuf;
use std::process::Command;

use dripgate_tests::desk::{Desk, assert_has};
use dripgate_tests::in_repo;

/// The files under a folder of the checkout with this extension.
fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let listing = dripgate_tests::process::output(
        Command::new("find")
            .arg(in_repo(folder))
            .args(["-name", &format!("*.{extension}")]),
    );
    listing.lines().map(PathBuf::from).collect()
}
