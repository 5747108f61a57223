//! A desk is a temporary folder in which a test runs the built CLI.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::in_repo;

#[derive(Debug)]
pub struct Desk(TempDir);

impl Default for Desk {
    fn default() -> Self {
        Self::new()
    }
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a line of shell in which `dripgate` is the built CLI. Gives its output, or for a failure its errors.
    pub fn run(&self, line: &str) -> Result<String, String> {
        let path = format!(
            "{}:{}",
            in_repo("dist").display(),
            std::env::var("PATH").unwrap()
        );
        let output = Command::new("bash")
            .current_dir(&self.0)
            .env("PATH", path)
            .args(["-o", "pipefail", "-c", line])
            .output()
            .unwrap();
        let [out, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!errors.contains("panicked"), "{errors}");
        if output.status.success() {
            Ok(out)
        } else {
            Err(errors)
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
