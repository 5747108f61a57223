//! The only code that speaks to Envoy. It turns callbacks into the limiter's events, and the
//! limiter's decisions into host calls.
//!
//! Envoy makes a `Root` for each config on each thread. In the HTTP filter that has a `Filter`, and
//! makes a `Stream` for each request. In the Redis adapter it makes a `Connection` for each connection.

mod bodies;
mod connection;
mod filter;
mod host_calls;
mod metrics;
mod root;
mod store_client;
mod stream;
mod wake;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|_| Box::new(root::Root::default()));
}}
