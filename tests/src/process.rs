//! Programs that the rig starts, and stops again by their own ids.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::eventually;

/// A free port below the range that the kernel gives to clients, so that none can take it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..15_000)));
    let mut ports =
        std::iter::repeat_with(|| 17_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 15_000) as u16);
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// The program that this environment variable names, or the usual one.
pub fn program(variable: &str, usual: impl Into<PathBuf>) -> PathBuf {
    std::env::var_os(variable)
        .filter(|path| !path.is_empty())
        .map_or_else(|| usual.into(), PathBuf::from)
}

/// Runs a command to its end, and returns what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("{command:?}: {error}; `make test` gets what is needed")
            }),
            log: log.into(),
        }
    }

    /// Starts a server, and waits until it listens.
    pub fn serve(command: &mut Command, log: &Path, port: u16) -> Self {
        let mut process = Self::spawn(command, log);
        eventually("the server listens", || {
            assert!(
                process.is_running(),
                "{command:?} stopped: {}",
                process.log()
            );
            listens(port)
        });
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn signal(&self, name: &str) {
        output(Command::new("bash").args(["-c", "kill -s $0 $1", name, &self.id().to_string()]));
    }

    /// Asks it to stop, and says whether it stopped cleanly.
    pub fn terminate(&mut self) -> bool {
        self.signal("TERM");
        eventually("the process stops", || !self.is_running());
        self.child.wait().unwrap().success()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The CPU time of all its threads so far, in microseconds.
    pub fn cpu_us(&self) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let of_thread = |path: PathBuf| {
            fs::read_to_string(path.join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        threads
            .filter_map(|thread| of_thread(thread.ok()?.path()))
            .sum::<u64>()
            / 1_000
    }

    pub fn resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))
            .unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1_024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
