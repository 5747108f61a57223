//! What the templates are filled in with.

use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Settings {
    pub platform: Platform,
    /// This is Dripgate's config, as YAML.
    pub config: String,
    /// Plain Envoy finds the module at this path.
    pub module: String,
    /// A control plane pulls the module from this image.
    pub image: String,
    /// With none, plain Envoy answers from a demo upstream of its own.
    pub upstream: Option<Address>,
    pub store: Option<Store>,
    pub workload: Workload,
    pub kind: IstioKind,
}

impl Settings {
    pub fn new(platform: Platform, config: &str) -> Self {
        Self {
            platform,
            config: config.into(),
            module: "dripgate.wasm".into(),
            image: concat!("registry.example.com/dripgate:", env!("CARGO_PKG_VERSION")).into(),
            upstream: None,
            store: None,
            workload: Workload::Gateway,
            kind: IstioKind::WasmPlugin,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    /// envoy.yaml and the module, to run from the folder
    Envoy,
    /// A WasmPlugin for Istio's ingress gateway
    Istio,
    /// An EnvoyExtensionPolicy for Envoy Gateway
    Gateway,
}

/// This says which of Istio's proxies runs the module.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Gateway,
    Sidecar,
    Waypoint,
}

#[derive(Clone, Copy, Serialize)]
pub enum IstioKind {
    WasmPlugin,
    TrafficExtension,
}

#[derive(Clone, Serialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Serialize)]
pub struct Store {
    /// This is the config's `store.cluster`.
    pub cluster: String,
    pub op_timeout_s: u64,
    pub redis: Redis,
}

/// Envoy's `op_timeout` must stay some seconds above the config's `store.timeout`.
pub fn op_timeout_s(store_timeout: Duration) -> u64 {
    4 + store_timeout.as_secs()
}

#[derive(Clone, Serialize)]
pub struct Redis {
    pub address: Address,
    pub is_cluster: bool,
    pub tls: Option<Tls>,
    pub user: Option<String>,
    /// Envoy reads the password from this environment variable.
    pub password_variable: Option<String>,
}

impl Redis {
    pub fn at(address: Address) -> Self {
        Self {
            address,
            is_cluster: false,
            tls: None,
            user: None,
            password_variable: None,
        }
    }

    /// Returns the Redis that a set-up has until the user names their own.
    pub fn placeholder(platform: Platform) -> Self {
        let host = match platform {
            Platform::Envoy => "127.0.0.1",
            Platform::Istio | Platform::Gateway => "redis.default.svc.cluster.local",
        };
        Self::at(Address {
            host: host.into(),
            port: 6379,
        })
    }
}

#[derive(Clone, Serialize)]
pub struct Tls {
    pub server_name: String,
    pub ca_file: String,
}
