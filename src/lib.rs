//! Dripgate as a proxy-wasm filter for Envoy and Istio. It is the host of the limiter in `dripgate-core`.
//!
//! Only `plugin` calls Envoy, and only it needs the wasm target. Everything else is handed a [`Vm`],
//! so tests and the simulation run the same code natively. Each module uses only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `vm`, `memory_vm` | They name what Envoy gives a VM, and imitate it for tests. |
//! | `property`, `metadata` | They turn Envoy's encoding of attributes into the core's typed values. |
//! | `adapter`, `store_call` | They carry Redis commands in HTTP calls, which are all that a filter can make. |
//! | `names`, `process_record`, `namespace` | They keep what a proxy's workers share beside counters. |
//! | `table` | It keeps counters in pages of shared data. |
//! | `sharing` | It decides which configs share counters. |
//! | `handover` | It passes unsent writes from one config to the next. |
//! | `policy_cache` | It compiles a large config once for all workers. |
//! | `serving` | It records which plugins have a good config in service. |
//! | `worker` | It puts a limiter together from all of these. |
//! | `plugin` | It turns Envoy's callbacks into events, and decisions into host calls. |

// A panic would take the filter down, with every request on its worker.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod adapter;
mod handover;
#[cfg(not(target_arch = "wasm32"))]
mod memory_vm;
mod metadata;
mod names;
mod namespace;
#[cfg(target_arch = "wasm32")]
mod plugin;
#[cfg(any(test, target_arch = "wasm32"))]
mod policy_cache;
mod process_record;
mod property;
#[cfg(target_arch = "wasm32")]
mod serving;
mod sharing;
mod store_call;
mod table;
mod vm;
mod worker;

pub use adapter::Adapter;
#[cfg(not(target_arch = "wasm32"))]
pub use memory_vm::MemoryVm;
pub use store_call::{CallError, read_call};
pub use table::Table;
pub use vm::{SharedData, Vm};
pub use worker::Worker;
