//! Dripgate, a rate limiter for Envoy and Istio.
//!
//! Only `plugin` touches Envoy. Everything else is handed its time, randomness and storage through
//! [`host::Host`], so the filter, the CLI and the simulation run the same code. To follow a request,
//! start at [`limiter::Limiter::on_request`].

// A panic would take the filter down with every request on its worker.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod algorithm;
pub mod claim;
pub mod config;
pub mod fleet;
mod hex;
pub mod host;
pub mod limiter;
#[cfg(target_arch = "wasm32")]
mod plugin;
pub mod policy_cache;
pub mod redis;
pub mod reply;
pub mod request;
mod sharing;
pub mod store;
pub mod table;
