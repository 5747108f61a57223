//! A set-up is an Envoy config that a test can change before it starts the proxy.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{address, cluster};
use crate::process::free_port;
use crate::redis::Redis;
use crate::upstream::Upstream;
use crate::{in_repo, yaml};

#[derive(Clone)]
pub struct Setup {
    pub bootstrap: Value,
    pub workers: usize,
    /// Where relative paths start.
    pub directory: PathBuf,
    pub environment: Vec<(&'static str, String)>,
    pub arguments: Vec<&'static str>,
    pub(super) pushable: bool,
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
        Self::example("fleet")
            .redis(redis.port)
            .timeout_ms(5_000)
            .fields(fields)
    }

    pub fn listener(&mut self, name: &str) -> &mut Value {
        named(&mut self.bootstrap["static_resources"]["listeners"], name)
    }

    pub fn cluster(&mut self, name: &str) -> &mut Value {
        named(&mut self.bootstrap["static_resources"]["clusters"], name)
    }

    pub fn add_cluster(&mut self, cluster: Value) {
        self.bootstrap["static_resources"]["clusters"]
            .as_array_mut()
            .unwrap()
            .push(cluster);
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
        let Value::Object(fields) = yaml(fields) else {
            panic!("{fields}")
        };
        self.with(|setup| {
            setup.plugin()["configuration"]["value"]
                .as_object_mut()
                .unwrap()
                .extend(fields)
        })
    }

    pub fn timeout_ms(mut self, ms: u64) -> Self {
        self.plugin()["configuration"]["value"]["store"]["timeout"] = format!("{ms}ms").into();
        self.redis_proxy()["settings"]["op_timeout"] = format!("{}s", 4 + ms / 1_000).into();
        self
    }

    pub fn store_secret(mut self, secret: &str) -> Self {
        self.plugin()["configuration"]["value"]["store"]["secret"] = secret.into();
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
        let endpoints: Value = ports
            .iter()
            .map(|port| json!({"endpoint": {"address": address(*port)}}))
            .collect();
        for cluster in self.bootstrap["static_resources"]["clusters"]
            .as_array_mut()
            .unwrap()
        {
            if cluster["name"]
                .as_str()
                .unwrap()
                .starts_with("dripgate_redis")
            {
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
        let (mut listener, port) = (
            self.clone().config(config).listener("proxy").take(),
            free_port(),
        );
        (listener["name"], listener["address"]) = (port.to_string().into(), address(port));
        self.bootstrap["static_resources"]["listeners"]
            .as_array_mut()
            .unwrap()
            .push(listener);
        port
    }

    /// Envoy itself answers under `/direct`.
    pub fn direct_route(mut self) -> Self {
        let routes = self.manager()["route_config"]["virtual_hosts"][0]["routes"]
            .as_array_mut()
            .unwrap();
        routes.insert(
            0,
            json!({"match": {"prefix": "/direct"}, "direct_response": {"status": 200}}),
        );
        self
    }

    /// Delivers the filter as Istio does: by ECDS, with a JSON string and no `vm_id`.
    pub fn pushable(self) -> Self {
        Self {
            pushable: true,
            ..self
        }
    }
}

fn named<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    list.as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name}"))
}
