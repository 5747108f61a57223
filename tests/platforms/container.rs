//! Stands in for a kubelet: runs a program of this machine with the files and variables of a pod.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dripgate_tests::desk::Desk;
use dripgate_tests::envoy::envoy_program;
use dripgate_tests::eventually;
use dripgate_tests::process::Process;
use serde_json::Value;

use crate::NODE;
use crate::kubernetes::{Kubernetes, items};

/// A container has an empty root of its own, with this machine's programs and the cluster's host names.
pub struct Container {
    root: Desk,
    command: Command,
}

pub struct Running {
    pub process: Process,
    _root: Desk,
}

impl Container {
    pub fn new(kubernetes: &Kubernetes) -> Self {
        let root = Desk::new();
        let mut command = Command::new("bwrap");
        command
            .env_clear()
            .env("PATH", "/programs:/usr/bin:/bin")
            .env("HOME", "/");
        command.arg("--bind").arg(root.path("")).arg("/");
        command.args(
            "--unshare-pid --die-with-parent --dev /dev --proc /proc --tmpfs /tmp --chdir /"
                .split(' '),
        );
        let mut container = Self { root, command };
        for folder in ["/usr", "/bin", "/lib", "/lib64"].map(Path::new) {
            if folder.exists() {
                container.mount(folder, &folder.display().to_string());
            }
        }
        container.mount(&kubernetes.desk.path("hosts"), "/etc/hosts");
        container.mount(&kubernetes.desk.path("kubeconfig"), "/.kube/config");
        container
            .file("/etc/resolv.conf", "nameserver 127.0.0.1\n")
            .program(&envoy_program());
        container
    }

    /// Gives it what the first container of a Deployment asks for. Returns that container's words too.
    pub fn of_deployment(kubernetes: &Kubernetes, deployment: &Value) -> (Self, Vec<String>) {
        let mut container = Self::new(kubernetes);
        let namespace = text(&deployment["metadata"]["namespace"]);
        let pod = &deployment["spec"]["template"]["spec"];
        let spec = &pod["containers"][0];
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            container.add_volume(kubernetes, &namespace, volume, &text(&mount["mountPath"]));
        }
        let mut words: Vec<String> = items(&spec["command"])
            .chain(items(&spec["args"]))
            .map(text)
            .collect();
        for variable in items(&spec["env"]) {
            let (name, value) = (
                text(&variable["name"]),
                value_of(kubernetes, &namespace, variable),
            );
            container.env(&name, &value);
            for word in &mut words {
                *word = word.replace(&format!("$({name})"), &value);
            }
        }
        if let Some(folder) = spec["workingDir"].as_str() {
            container.command.args(["--chdir", folder]);
        }
        (container, words)
    }

    /// Fills a folder from a volume. One that is no Secret or ConfigMap stays empty.
    pub fn add_volume(
        &mut self,
        kubernetes: &Kubernetes,
        namespace: &str,
        volume: &Value,
        folder: &str,
    ) {
        fs::create_dir_all(self.inside(folder)).unwrap();
        let (kind, name, encoded) = match (
            &volume["secret"]["secretName"],
            &volume["configMap"]["name"],
        ) {
            (Value::String(name), _) => ("secret", name, "data"),
            (_, Value::String(name)) => ("configmap", name, "binaryData"),
            _ => return,
        };
        let object = kubernetes.await_object(&format!("-n {namespace} {kind} {name}"));
        for field in ["data", "binaryData"] {
            for (key, value) in object[field].as_object().into_iter().flatten() {
                let bytes = if field == encoded {
                    decode(value)
                } else {
                    text(value).into()
                };
                self.file(&format!("{folder}/{key}"), bytes);
            }
        }
    }

    pub fn mount(&mut self, outside: &Path, inside: &str) -> &mut Self {
        self.command.arg("--ro-bind").arg(outside).arg(inside);
        self
    }

    pub fn program(&mut self, path: &Path) -> &mut Self {
        self.mount(
            path,
            &format!("/programs/{}", path.file_name().unwrap().display()),
        )
    }

    pub fn file(&mut self, path: &str, bytes: impl AsRef<[u8]>) -> &mut Self {
        let path = self.inside(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.command.env(name, value);
        self
    }

    /// Starts it, and waits until `is_ready` holds.
    pub fn run(mut self, words: &[impl AsRef<str>], mut is_ready: impl FnMut() -> bool) -> Running {
        self.command.args(words.iter().map(AsRef::as_ref));
        let process = Process::spawn(&mut self.command, &self.root.path("log"));
        let mut running = Running {
            process,
            _root: self.root,
        };
        eventually(&format!("{} is ready", words[0].as_ref()), || {
            assert!(running.process.is_running());
            is_ready()
        });
        running
    }

    fn inside(&self, path: &str) -> PathBuf {
        self.root.path(path.trim_start_matches('/'))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            let lines: Vec<&str> = log
                .lines()
                .filter(|line| {
                    !line.contains("\tinfo\t") && (line.contains("warn") || line.contains("error"))
                })
                .collect();
            eprintln!(
                "A container's log ends:\n{}\n",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

fn value_of(kubernetes: &Kubernetes, namespace: &str, variable: &Value) -> String {
    let source = &variable["valueFrom"];
    if let Some(name) = source["secretKeyRef"]["name"].as_str() {
        let secret = kubernetes.await_object(&format!("-n {namespace} secret {name}"));
        return String::from_utf8(decode(
            &secret["data"][text(&source["secretKeyRef"]["key"])],
        ))
        .unwrap();
    }
    match source["fieldRef"]["fieldPath"].as_str() {
        Some("metadata.namespace") => namespace.into(),
        Some("metadata.name") => format!("pod-{}", fastrand::u32(..)),
        Some("status.podIP") => NODE.into(),
        _ => text(&variable["value"]),
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn decode(value: &Value) -> Vec<u8> {
    STANDARD.decode(text(value)).unwrap()
}
