//! The files that set Dripgate up on Envoy, Istio and Envoy Gateway.
//!
//! Each is a template in `templates/`, filled in from some [`Settings`]. `dripgate init` takes those
//! from the user. The examples in `envoy/` take them from `examples.rs`, and `make examples` writes them.

mod examples;
mod render;
mod settings;

pub use examples::examples;
pub use render::render;
pub use settings::{
    Adapter, Address, FAIL_OPEN_ROOT_ID, IstioKind, Platform, Redis, SecretKey, Settings, Store,
    Target, Tls, Workload, op_timeout_s,
};
