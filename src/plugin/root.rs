//! One config's life on one thread, from `on_configure` until the next push has replaced it.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{ContextType, MapType};

use super::adapter::Connection;
use super::filter::Filter;
use super::host::{self, Envoy};
use super::stream::Stream;
use crate::config::{Config, ConfigError};
use crate::policy_cache;
use crate::redis::CallError;

#[derive(Default)]
pub struct Root {
    /// `None` in the Redis adapter.
    filter: Option<Rc<RefCell<Filter>>>,
}

impl Root {
    fn configure(&mut self) -> Result<(), ConfigError> {
        let text = |name| String::from_utf8_lossy(&host::property(&[name]).unwrap_or_default()).into_owned();
        let config = policy_cache::load(&self.get_plugin_configuration().unwrap_or_default(), &Envoy::default())?;
        config.check_vm_id(&text("plugin_vm_id"))?;
        if let Config::Filter(policy) = config {
            policy.warnings.iter().for_each(|warning| log::warn!("dripgate: {warning}"));
            // Some releases of Istio add this, and counts should outlast an upgrade of the mesh.
            let name = text("plugin_name");
            self.filter = Some(Rc::new(RefCell::new(Filter::new(
                *policy,
                name.trim_end_matches("~istio-translated-wasmplugin"),
            ))));
            self.with_filter(Filter::schedule);
        }
        Ok(())
    }

    fn with_filter(&self, action: impl FnOnce(&mut Filter)) {
        if let Some(filter) = &self.filter {
            action(&mut filter.borrow_mut());
        }
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_bytes: usize, _trailers: usize) {
        // A call that was reset has no header map to read.
        let status = (headers > 0).then(|| host::header(MapType::HttpCallResponseHeaders, ":status")).flatten();
        let body = match status.as_deref() {
            Some(b"200") => Ok(self.get_http_call_response_body(0, body_bytes).unwrap_or_default()),
            Some(b"504") => Err(CallError::TimedOut),
            _ => Err(CallError::Broken),
        };
        self.with_filter(|filter| filter.on_call_response(token, body.as_deref().map_err(|error| *error)));
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _bytes: usize) -> bool {
        self.configure().inspect_err(|error| log::error!("dripgate: config refused: {error}")).is_ok()
    }

    fn on_tick(&mut self) {
        self.with_filter(Filter::on_tick);
    }

    fn on_queue_ready(&mut self, _queue: u32) {
        self.with_filter(Filter::on_wake);
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.filter.is_some() { ContextType::HttpContext } else { ContextType::StreamContext })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream::new(id, self.filter.clone()?)))
    }

    fn create_stream_context(&self, _id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(Connection::default()))
    }
}
