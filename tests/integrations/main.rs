//! These tests need a browser, Prometheus, an image registry or the LLM SDKs, which `make test` does without.

mod browser;
mod monitoring;
mod registry;
mod sdks;
