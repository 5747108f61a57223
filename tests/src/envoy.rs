//! Real Envoy, started from one of the examples in `envoy/` with a few parts replaced.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Connection, Message};
use crate::process::{Process, free_port, listens, program};
use crate::redis::Redis;
use crate::upstream::Upstream;
use crate::{at_once, eventually, in_repo, yaml};

const WASM_FILTER: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";

pub fn envoy_program() -> PathBuf {
    program("ENVOY", in_repo(".tools/envoy-1.40.2/envoy/_bin/envoy"))
}

fn address(port: u16) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": port}})
}

pub fn cluster(name: &str, port: u16) -> Value {
    json!({
        "name": name,
        "circuit_breakers": {"thresholds": [{"max_connections": 9_000, "max_pending_requests": 9_000, "max_requests": 9_000}]},
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]},
    })
}

pub fn http2() -> Value {
    json!({"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
        "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": {"http2_protocol_options": {"allow_connect": true}},
    }})
}

#[derive(Clone)]
pub struct Setup {
    pub bootstrap: Value,
    pub workers: usize,
    /// Where relative paths start.
    pub directory: PathBuf,
    pub environment: Vec<(&'static str, String)>,
    pub arguments: Vec<&'static str>,
    pushable: bool,
}

impl Setup {
    pub fn example(name: &str) -> Self {
        Self::from_file(&in_repo(&format!("envoy/{name}.yaml")), &in_repo(""))
    }

    pub fn from_file(file: &Path, directory: &Path) -> Self {
        let bootstrap = yaml(&fs::read_to_string(file).unwrap());
        Self {
            bootstrap,
            workers: 4,
            directory: directory.into(),
            environment: Vec::new(),
            arguments: Vec::new(),
            pushable: false,
        }
    }

    pub fn local(config: &str) -> Self {
        Self::example("envoy").config(config)
    }

    /// The fleet example with these fields in place of its own, and a timeout that a busy machine keeps.
    pub fn fleet(fields: &str, redis: &Redis) -> Self {
        Self::example("fleet").redis(redis.port).timeout_ms(5_000).fields(fields)
    }

    pub fn listener(&mut self, name: &str) -> &mut Value {
        named(&mut self.bootstrap["static_resources"]["listeners"], name)
    }

    pub fn cluster(&mut self, name: &str) -> &mut Value {
        named(&mut self.bootstrap["static_resources"]["clusters"], name)
    }

    pub fn add_cluster(&mut self, cluster: Value) {
        self.bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    }

    /// The proxy's HTTP connection manager.
    pub fn manager(&mut self) -> &mut Value {
        &mut self.listener("proxy")["filter_chains"][0]["filters"][0]["typed_config"]
    }

    pub fn route(&mut self) -> &mut Value {
        &mut self.manager()["route_config"]["virtual_hosts"][0]["routes"][0]["route"]
    }

    pub fn filters(&mut self) -> &mut Vec<Value> {
        self.manager()["http_filters"].as_array_mut().unwrap()
    }

    pub fn filter(&mut self) -> &mut Value {
        named(&mut self.manager()["http_filters"], "dripgate")
    }

    pub fn plugin(&mut self) -> &mut Value {
        &mut self.filter()["typed_config"]["config"]
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn config(self, config: &str) -> Self {
        self.with(|setup| setup.plugin()["configuration"]["value"] = yaml(config))
    }

    /// Replaces these top-level fields of the config.
    pub fn fields(self, fields: &str) -> Self {
        let Value::Object(fields) = yaml(fields) else { panic!("{fields}") };
        self.with(|setup| setup.plugin()["configuration"]["value"].as_object_mut().unwrap().extend(fields))
    }

    pub fn timeout_ms(mut self, ms: u64) -> Self {
        self.plugin()["configuration"]["value"]["store"]["timeout"] = format!("{ms}ms").into();
        self.redis_proxy()["settings"]["op_timeout"] = format!("{}s", 4 + ms / 1_000).into();
        self
    }

    pub fn redis_proxy(&mut self) -> &mut Value {
        &mut self.listener("dripgate_store")["filter_chains"][0]["filters"][1]["typed_config"]
    }

    pub fn redis(self, port: u16) -> Self {
        self.redis_servers(&[port])
    }

    /// Stands for a name that has all these addresses.
    pub fn redis_servers(mut self, ports: &[u16]) -> Self {
        let endpoints: Value = ports.iter().map(|port| json!({"endpoint": {"address": address(*port)}})).collect();
        for cluster in self.bootstrap["static_resources"]["clusters"].as_array_mut().unwrap() {
            if cluster["name"].as_str().unwrap().starts_with("dripgate_redis") {
                cluster["load_assignment"]["endpoints"][0]["lb_endpoints"] = endpoints.clone();
            }
        }
        self
    }

    pub fn upstream_port(self, port: u16) -> Self {
        self.with(|setup| *setup.cluster("upstream") = cluster("upstream", port))
    }

    pub fn upstream(self, upstream: &Upstream) -> Self {
        self.upstream_port(upstream.port)
    }

    pub fn module(self, path: &Path) -> Self {
        self.with(|setup| setup.plugin()["vm_config"]["code"]["local"]["filename"] = json!(path))
    }

    /// Adds a copy of the proxy's listener with another config, and returns its port.
    pub fn add_listener(&mut self, config: &str) -> u16 {
        let (mut listener, port) = (self.clone().config(config).listener("proxy").take(), free_port());
        (listener["name"], listener["address"]) = (port.to_string().into(), address(port));
        self.bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().push(listener);
        port
    }

    /// Envoy itself answers under `/direct`.
    pub fn direct_route(mut self) -> Self {
        let routes = self.manager()["route_config"]["virtual_hosts"][0]["routes"].as_array_mut().unwrap();
        routes.insert(0, json!({"match": {"prefix": "/direct"}, "direct_response": {"status": 200}}));
        self
    }

    /// Delivers the filter as Istio does: by ECDS, with a JSON string and no `vm_id`.
    pub fn pushable(self) -> Self {
        Self { pushable: true, ..self }
    }

    #[track_caller]
    pub fn start(self) -> Envoy {
        self.try_start().unwrap_or_else(|log| panic!("Envoy did not start: {log}"))
    }

    /// On failure, returns Envoy's log.
    pub fn try_start(mut self) -> Result<Envoy, String> {
        let (folder, port, admin_port) = (TempDir::new().unwrap(), free_port(), free_port());
        let file = |name: &str| folder.path().join(name);
        self.bootstrap["admin"]["address"] = address(admin_port);
        self.bootstrap["node"] = json!({"id": "test", "cluster": "test"});
        self.listener("proxy")["address"] = address(port);
        let plugin = if self.pushable { self.plugin().clone() } else { Value::Null };
        if self.pushable {
            write_extension(&plugin, folder.path());
            let source = json!({"path_config_source": {"path": file("extension.json")}});
            *self.filter() =
                json!({"name": "dripgate", "config_discovery": {"config_source": source, "type_urls": [WASM_FILTER]}});
        }
        fs::write(file("envoy.json"), self.bootstrap.to_string()).unwrap();

        let mut command = Command::new(envoy_program());
        command
            .current_dir(&self.directory)
            .envs(self.environment)
            .arg("-c")
            .arg(file("envoy.json"))
            .args(self.arguments);
        command.args([
            "--disable-hot-restart",
            "-l",
            "warn",
            "--file-flush-interval-msec",
            "50",
            "--concurrency",
            &self.workers.to_string(),
        ]);
        let mut process = Process::spawn(&mut command, &file("log"));
        eventually("Envoy is ready", || {
            let is_ready = |reply: Message| reply.text().contains("workers_started: 1");
            !process.is_running()
                || (listens(admin_port)
                    && Connection::to(admin_port).try_send("GET /stats?filter=workers_started").is_ok_and(is_ready))
        });
        if process.is_running() { Ok(Envoy { port, admin_port, process, plugin, folder }) } else { Err(process.log()) }
    }
}

/// Starts this many proxies, and waits until each has seen all of them in Redis.
pub fn fleet_of<const N: usize>(setup: &Setup) -> [Envoy; N] {
    let fleet: [Envoy; N] = at_once(N, |_| setup.clone().start()).try_into().ok().unwrap();
    eventually("they see each other", || fleet.iter().all(|envoy| envoy.stat("dripgate.store.proxies") == N as u64));
    fleet
}

fn named<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    list.as_array_mut().unwrap().iter_mut().find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name}"))
}

fn write_extension(plugin: &Value, folder: &Path) {
    let mut plugin = plugin.clone();
    plugin["configuration"] = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": plugin["configuration"]["value"].to_string()});
    let extension = json!({
        "@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
        "name": "dripgate",
        "typed_config": {"@type": WASM_FILTER, "config": plugin},
    });
    // Envoy watches for a move.
    fs::write(folder.join("next.json"), json!({"resources": [extension]}).to_string()).unwrap();
    fs::rename(folder.join("next.json"), folder.join("extension.json")).unwrap();
}

pub struct Envoy {
    pub port: u16,
    pub admin_port: u16,
    pub process: Process,
    /// What the next push delivers.
    pub plugin: Value,
    pub folder: TempDir,
}

impl Envoy {
    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    /// On a new connection, which any worker may get.
    #[track_caller]
    pub fn send(&self, request: &str) -> Message {
        self.connect().send(request)
    }

    /// Sends a request and leaves its answer unread.
    pub fn start(&self, request: &str, body: &[u8]) -> Connection {
        let mut connection = self.connect();
        connection.write(request, body).unwrap();
        connection
    }

    #[track_caller]
    pub fn statuses<const N: usize>(&self, requests: [&str; N]) -> [u16; N] {
        requests.map(|request| self.send(request).status())
    }

    /// How many of so many requests get 200. The rest must get 429.
    #[track_caller]
    pub fn passes(&self, times: usize, request: &str) -> usize {
        let statuses: Vec<u16> = (0..times).map(|_| self.send(request).status()).collect();
        assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
        statuses.into_iter().filter(|status| *status == 200).count()
    }

    pub fn admin(&self, path: &str) -> String {
        Connection::to(self.admin_port).send(&format!("GET {path}")).text()
    }

    /// The sum of the statistics whose names end like this.
    pub fn stat(&self, suffix: &str) -> u64 {
        self.admin(&format!("/stats?filter={suffix}$"))
            .lines()
            .filter_map(|line| line.rsplit(": ").next()?.parse::<u64>().ok())
            .sum()
    }

    pub fn heap_bytes(&self) -> u64 {
        let allocated = &yaml(&self.admin("/memory"))["allocated"];
        allocated.as_str().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn await_store(&self, healthy: bool) {
        eventually("the gauge shows the store's health", || self.stat("dripgate.store.healthy") == u64::from(healthy));
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || self.process.log().contains(text));
    }

    pub fn load_module_next(&mut self, path: &Path) {
        self.plugin["vm_config"]["code"]["local"]["filename"] = json!(path);
    }

    /// Has the next push bring a module with other bytes, and so a new VM.
    pub fn upgrade_module(&mut self, release: u8) {
        let (path, custom_section) = (self.folder.path().join(format!("{release}.wasm")), [0, 3, 1, b'r', release]);
        fs::write(&path, [&fs::read(in_repo("dist/dripgate.wasm")).unwrap(), &custom_section[..]].concat()).unwrap();
        self.load_module_next(&path);
    }

    /// Pushes these top-level fields, and says whether Envoy took them.
    pub fn push(&mut self, fields: &str) -> bool {
        let Value::Object(fields) = yaml(fields) else { panic!("{fields}") };
        self.plugin["configuration"]["value"].as_object_mut().unwrap().extend(fields);
        let counts = || {
            ["extension_config_discovery.*config_reload", "extension_config_discovery.*config_fail"]
                .map(|name| self.stat(name))
        };
        let before = counts();
        write_extension(&self.plugin, self.folder.path());
        eventually("Envoy answers the push", || counts() != before);
        counts()[1] == before[1]
    }
}

/// Every test is also a test that neither the VM nor Envoy failed.
impl Drop for Envoy {
    fn drop(&mut self) {
        let log = self.process.log();
        let trouble: Vec<&str> = log
            .lines()
            .filter(|line| line.starts_with("[2") && line.contains("][") && !line.contains("global_downstream_max"))
            .take(30)
            .collect();
        if std::thread::panicking() {
            eprintln!("Envoy's log:\n{}", trouble.join("\n"));
        } else {
            assert!(
                !["panicked", "Function: ", "Caught ", "envoy bug"].iter().any(|sign| log.contains(sign)),
                "{}",
                trouble.join("\n")
            );
        }
    }
}
