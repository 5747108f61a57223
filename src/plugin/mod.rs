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
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}

unsafe extern "C" {
    // The SDK's own exports.
    safe fn proxy_on_done(context_id: u32) -> bool;
    safe fn proxy_on_delete(context_id: u32);
}

/// Exported as `proxy_on_done` by `tools/trim`, which drops `proxy_on_delete`: each export that
/// Envoy finds costs every request an entry into the VM.
#[unsafe(no_mangle)]
extern "C" fn dripgate_on_done(context_id: u32) -> bool {
    let done = proxy_on_done(context_id);
    if done {
        proxy_on_delete(context_id);
    }
    done
}
