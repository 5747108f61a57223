//! `dist/dripgate.wasm` in real Envoy with four workers, started from the examples in `envoy/`.

mod algorithms;
mod bodies;
mod fleet;
mod fleet_failures;
mod identities;
mod keys;
mod late_counts;
mod meaning;
mod protocols;
mod pushes;
mod support;
