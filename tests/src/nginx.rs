//! Real nginx, as one process.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Process, free_port};

pub struct Server {
    pub process: Process,
    pub port: u16,
    _folder: TempDir,
}

/// Takes the directives for the `http` block and those for its one `server`.
pub fn start(http: &str, server: &str) -> Server {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{ worker_connections 9000; }}
         http {{ access_log off; {} {http} server {{ listen 127.0.0.1:{port} backlog=4096; {server} }} }}",
        temp_paths.concat()
    );
    fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.env(
        "PATH",
        format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
    );
    command
        .arg("-p")
        .arg(folder.path())
        .args(["-c", "nginx.conf", "-e", "stderr"]);
    Server {
        process: Process::serve(&mut command, &folder.path().join("log"), port),
        port,
        _folder: folder,
    }
}
