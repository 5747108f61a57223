//! A real browser.

use std::process::Command;

use crate::process::output;

/// The page after its scripts have run. No name resolves, so it can reach nothing but loopback.
pub fn dom(url: &str) -> String {
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server --virtual-time-budget=20000 --dump-dom";
    let profile = tempfile::tempdir().unwrap();
    let mut browser = Command::new("chromium");
    browser.args(flags.split(' ')).arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    output(browser.arg(format!("--user-data-dir={}", profile.path().display())).arg(url))
}
