//! The only tests that need Docker. They never pull: each says so when an image is not there.

use std::io::Write;
use std::process::Command;

use dripgate_tests::client::Connection;
use dripgate_tests::process::{free_port, output};
use dripgate_tests::{eventually, in_repo, sleep_ms};

struct Project {
    compose: Vec<&'static str>,
    file: &'static str,
    name: String,
    environment: Vec<(&'static str, String)>,
}

fn succeeds(words: &[&str]) -> bool {
    Command::new(words[0])
        .args(&words[1..])
        .output()
        .is_ok_and(|output| output.status.success())
}

impl Project {
    fn up(file: &'static str, environment: Vec<(&'static str, String)>) -> Option<Self> {
        let texts = ["Dockerfile", file]
            .map(|name| std::fs::read_to_string(in_repo(name)).unwrap())
            .concat();
        let mut images = texts.lines().filter_map(|line| {
            line.trim()
                .strip_prefix("FROM ")
                .or(line.trim().strip_prefix("image: "))?
                .split(' ')
                .next()
        });
        let compose = [vec!["docker", "compose"], vec!["docker-compose"]]
            .into_iter()
            .find(|words| succeeds(&[&words[..], &["version", "--short"]].concat()));
        let lacking = images
            .find(|image| !succeeds(&["docker", "image", "inspect", image]))
            .or(compose.is_none().then_some("Docker Compose"));
        if let Some(lacking) = lacking {
            // Past the test harness, which hides what a passing test prints.
            std::io::stderr()
                .write_all(
                    format!("SKIPPED: the test of {file} needs {lacking} on this machine\n")
                        .as_bytes(),
                )
                .unwrap();
            return None;
        }
        let project = Self {
            compose: compose?,
            file,
            name: format!("dripgate-test-{}", fastrand::u32(..)),
            environment,
        };
        output(project.command().args(["up", "--detach", "--build"]));
        Some(project)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.compose[0]);
        command
            .current_dir(in_repo(""))
            .envs(self.environment.clone())
            .args(&self.compose[1..])
            .args(["-p", &self.name, "-f", self.file]);
        command
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self
            .command()
            .args(["down", "--rmi", "local", "--timeout", "1"])
            .output();
    }
}

fn status(port: u16, request: &str) -> Option<u16> {
    let stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    Connection::new(stream)
        .try_send(request)
        .ok()
        .map(|response| response.status())
}

fn passes(port: u16, times: usize, request: &str) -> usize {
    (0..times)
        .map(|_| status(port, request))
        .inspect(|status| assert!(matches!(status, Some(200 | 429))))
        .filter(|status| *status == Some(200))
        .count()
}

#[test]
fn compose_up_gives_200_and_then_429() {
    for example in ["envoy", "layered"] {
        let port = free_port();
        let Some(_project) = Project::up(
            "compose.yaml",
            vec![("PORT", port.to_string()), ("EXAMPLE", example.into())],
        ) else {
            return;
        };
        eventually("Envoy answers", || status(port, "GET /") == Some(200));
        assert!((10..15).contains(&passes(port, 20, "GET /search | x-api-key: a")));
    }
}

#[test]
fn a_proxy_that_is_cut_off_from_redis_keeps_to_its_share_and_joins_again() {
    let ports = [(); 3].map(|()| free_port());
    let Some(project) = Project::up(
        "compose.fleet.yaml",
        ["PORT_1", "PORT_2", "PORT_3"]
            .into_iter()
            .zip(ports.map(|port| port.to_string()))
            .collect(),
    ) else {
        return;
    };
    eventually("all answer", || {
        ports.iter().all(|port| status(*port, "GET /").is_some())
    });
    // Time for each to reach Redis and count the others.
    sleep_ms(8_000);
    assert_eq!(
        ports.map(|port| passes(port, 4, "GET / | x-api-key: whole")),
        [4, 4, 2]
    );

    let container = output(project.command().args(["ps", "-q", "envoy-3"]));
    let network = |verb| {
        output(Command::new("docker").args([
            "network",
            verb,
            &format!("{}_store", project.name),
            container.trim(),
        ]))
    };
    let says = |text: &str| {
        output(project.command().args(["logs", "envoy-3"]))
            .matches(text)
            .count()
    };
    let (failures, recoveries) = (says("the store failed"), says("the store is back"));
    network("disconnect");
    eventually("it notices", || says("the store failed") > failures);
    sleep_ms(1_500);
    assert_eq!(
        [
            passes(ports[2], 9, "GET / | x-api-key: cut"),
            passes(ports[0], 11, "GET / | x-api-key: other")
        ],
        [4, 10]
    );
    network("connect");
    eventually("it is back", || says("the store is back") > recoveries);
    sleep_ms(1_500);
    assert_eq!(
        [ports[2], ports[0]].map(|port| passes(port, 6, "GET / | x-api-key: again")),
        [6, 4]
    );
}
