//! Real Envoy, started from one of the examples in `envoy/` with a few parts replaced.

mod running;
mod setup;
mod start;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::in_repo;
use crate::process::program;
pub use running::Envoy;
pub use setup::Setup;
pub use start::fleet_of;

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
