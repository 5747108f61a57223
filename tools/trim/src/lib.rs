//! Removes the exports that the filter does not need from the linked module.
//!
//! The SDK exports every callback, and Envoy enters the VM for each one that it finds: for every
//! chunk of every body, too. The filter has its own callbacks for bodies, which are renamed here.

use std::error::Error;

use wasm_encoder::{ExportSection, Module, RawSection};
use wasmparser::{Parser, Payload};

/// Function names and the like, which Envoy does not need.
const CUSTOM_SECTION: u8 = 0;

const KEPT: [&str; 16] = [
    "memory",
    "_initialize",
    "proxy_abi_version_0_2_1",
    "proxy_on_memory_allocate",
    "proxy_on_context_create",
    "proxy_on_vm_start",
    "proxy_on_configure",
    "proxy_on_tick",
    "proxy_on_queue_ready",
    "proxy_on_http_call_response",
    "proxy_on_request_headers",
    "proxy_on_response_headers",
    "proxy_on_response_trailers",
    "proxy_on_downstream_data",
    "proxy_on_upstream_data",
    "proxy_on_delete",
];

/// Each takes the place of the SDK's export whose name has `proxy` in place of `dripgate`.
const RENAMED: [&str; 3] = [
    "dripgate_on_request_body",
    "dripgate_on_request_trailers",
    "dripgate_on_response_body",
];

pub fn trim(linked: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(linked) {
        let payload = payload?;
        if let Payload::ExportSection(exports) = payload {
            let mut kept = ExportSection::new();
            for export in exports {
                let export = export?;
                if KEPT.contains(&export.name) || RENAMED.contains(&export.name) {
                    kept.export(
                        &export.name.replace("dripgate", "proxy"),
                        export.kind.into(),
                        export.index,
                    );
                }
            }
            if kept.len() as usize != KEPT.len() + RENAMED.len() {
                return Err(format!(
                    "the module lacks one of these exports: {KEPT:?}, {RENAMED:?}"
                )
                .into());
            }
            module.section(&kept);
        } else if let Some((id, range)) =
            payload.as_section().filter(|(id, _)| *id != CUSTOM_SECTION)
        {
            module.section(&RawSection {
                id,
                data: &linked[range.start as usize..range.end as usize],
            });
        }
    }
    Ok(module.finish())
}
