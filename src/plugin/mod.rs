//! The only code that speaks to Envoy. It turns callbacks into the limiter's events, and the
//! limiter's answers into host calls.

mod adapter;
mod filter;
mod host;
mod root;
mod stream;
mod wake;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|_| Box::new(root::Root::default()));
}}
