//! These tests need a browser, Prometheus or an image registry, which `make test` does without.

mod browser;
mod monitoring;
mod registry;
