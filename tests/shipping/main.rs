//! What `make dist` leaves, and the files in `envoy/` and `docs/`, used as a user would.

mod check;
mod compose;
mod docs;
mod explain;
mod install;
mod logs;
mod manifests;
mod migrating;
mod monitoring;
mod replay;
mod usage;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use dripgate_tests::in_repo;
use tempfile::TempDir;

/// A folder in which to run the CLI.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a line of shell in which `dripgate` is the built CLI. Gives its output, or for a failure its errors.
    fn run(&self, line: &str) -> Result<String, String> {
        let path = format!("{}:{}", in_repo("dist").display(), std::env::var("PATH").unwrap());
        let output = Command::new("bash")
            .current_dir(&self.0)
            .env("PATH", path)
            .args(["-o", "pipefail", "-c", line])
            .output()
            .unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!errors.contains("panicked"), "{errors}");
        if output.status.success() { Ok(out) } else { Err(errors) }
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// The files under a folder of the checkout with this extension.
fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let listing = dripgate_tests::process::output(
        Command::new("find").arg(in_repo(folder)).args(["-name", &format!("*.{extension}")]),
    );
    listing.lines().map(PathBuf::from).collect()
}
