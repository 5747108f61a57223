//! What the templates are filled in with.

use std::time::Duration;

use serde::Serialize;

/// A plugin with this root id lets traffic through if its first config is bad. The filter has the same constant.
pub const FAIL_OPEN_ROOT_ID: &str = "fail_open";

#[derive(Clone, Serialize)]
pub struct Settings {
    pub platform: Platform,
    /// This is Dripgate's config, as YAML.
    pub config: String,
    /// Plain Envoy finds the module at this path.
    pub module: String,
    /// A control plane pulls the module from this image.
    pub image: String,
    pub pull_secret: Option<String>,
    /// The config takes its secrets from these variables of the proxy's.
    pub secret_variables: Vec<String>,
    /// Traffic passes unlimited while the module cannot be loaded.
    pub fails_open: bool,
    /// With none, plain Envoy answers from a demo upstream of its own.
    pub upstream: Option<Address>,
    pub store: Option<Store>,
    pub workload: Workload,
    pub kind: IstioKind,
    pub namespace: String,
    pub target: Target,
    /// Envoy Gateway runs all Gateways of this class as one proxy.
    pub merged_class: Option<String>,
}

impl Settings {
    pub fn new(platform: Platform, workload: Workload, config: &str) -> Self {
        let label = |name: &str, value: &str| Target::Selector(vec![(name.into(), value.into())]);
        let (namespace, target) = match (platform, workload) {
            (Platform::Envoy | Platform::Gateway, _) => ("default", Target::Gateway("eg".into())),
            (Platform::Istio, Workload::Gateway) => {
                ("istio-system", label("istio", "ingressgateway"))
            }
            (Platform::Istio, Workload::Sidecar) => ("default", label("app", "api")),
            (Platform::Istio, Workload::Waypoint) => {
                ("default", Target::Gateway("waypoint".into()))
            }
        };
        Self {
            platform,
            config: config.into(),
            module: "dripgate.wasm".into(),
            image: concat!("registry.example.com/dripgate:", env!("CARGO_PKG_VERSION")).into(),
            pull_secret: None,
            secret_variables: Vec::new(),
            fails_open: true,
            upstream: None,
            store: None,
            workload,
            kind: IstioKind::WasmPlugin,
            namespace: namespace.into(),
            target,
            merged_class: None,
        }
    }

    /// Returns Istio's name for the cluster that leads to the adapter's Service.
    pub fn istio_adapter_cluster(&self) -> String {
        format!(
            "outbound|6380||dripgate-adapter.{}.svc.cluster.local",
            self.namespace
        )
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    /// envoy.yaml and the module, to run from the folder
    Envoy,
    /// A plugin for Istio's gateway, sidecars or waypoint
    Istio,
    /// An EnvoyExtensionPolicy for Envoy Gateway
    Gateway,
}

/// This says which of Istio's proxies runs the module.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Gateway,
    Sidecar,
    Waypoint,
}

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
pub enum IstioKind {
    WasmPlugin,
    TrafficExtension,
}

/// This picks the proxies, within the namespace.
#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// Their pods have these labels.
    Selector(Vec<(String, String)>),
    /// They serve the Gateway with this name.
    Gateway(String),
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
    pub adapter: Adapter,
    pub redis: Redis,
}

/// This says where the Redis adapter runs.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Adapter {
    /// Inside each proxy
    Proxy,
    /// As a Deployment of its own
    Service,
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
    /// Kubernetes sets that variable from this.
    pub password_secret: Option<SecretKey>,
}

impl Redis {
    pub fn at(address: Address) -> Self {
        Self {
            address,
            is_cluster: false,
            tls: None,
            user: None,
            password_variable: None,
            password_secret: None,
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
    /// The server's certificate must have this name or address.
    pub server_name: String,
    /// With none, the system's authorities are trusted.
    pub ca_file: Option<String>,
}

/// This is one value in a Kubernetes Secret.
#[derive(Clone, Serialize)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}
