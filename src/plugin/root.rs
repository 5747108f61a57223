//! One config's life on one thread, from `on_configure` until the next push has replaced it.

use std::cell::RefCell;
use std::rc::Rc;

use dripgate_config::{Config, ConfigError};
use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{ContextType, MapType};

use super::connection::Connection;
use super::filter::Filter;
use super::host_calls::{self, Envoy};
use super::stream::Stream;
use crate::policy_cache;
use crate::store_call::CallError;
use crate::vm::Clocks;

/// Some releases of Istio add this to a plugin's name, and counts should outlast an upgrade of the mesh.
const ISTIO_SUFFIX: &str = "~istio-translated-wasmplugin";

#[derive(Default)]
pub struct Root {
    /// The Redis adapter has none.
    filter: Option<Rc<RefCell<Filter>>>,
}

fn text_property(name: &str) -> String {
    String::from_utf8_lossy(&host_calls::property(&[name]).unwrap_or_default()).into_owned()
}

impl Root {
    fn configure(&mut self) -> Result<(), ConfigError> {
        let bytes = self.get_plugin_configuration().unwrap_or_default();
        let config = policy_cache::load(&bytes, &Envoy, Envoy.monotonic())?;
        drop(bytes);
        config.check_vm_id(&text_property("plugin_vm_id"))?;
        let Config::Filter { policy, warnings } = config else {
            return Ok(());
        };
        for warning in warnings {
            log::warn!("dripgate: {warning}");
        }
        let mut filter = Filter::new(
            *policy,
            text_property("plugin_name").trim_end_matches(ISTIO_SUFFIX),
        );
        filter.schedule();
        self.filter = Some(Rc::new(RefCell::new(filter)));
        Ok(())
    }

    fn with_filter(&self, action: impl FnOnce(&mut Filter)) {
        if let Some(filter) = &self.filter {
            action(&mut filter.borrow_mut());
        }
    }
}

impl Context for Root {
    fn on_http_call_response(
        &mut self,
        token: u32,
        headers: usize,
        body_bytes: usize,
        _trailers: usize,
    ) {
        // A call that was reset has no header map to read.
        let status = if headers > 0 {
            host_calls::header(MapType::HttpCallResponseHeaders, ":status")
        } else {
            None
        };
        let body = match status.as_deref() {
            Some(b"200") => Ok(self
                .get_http_call_response_body(0, body_bytes)
                .unwrap_or_default()),
            Some(b"504") => Err(CallError::TimedOut),
            _ => Err(CallError::Broken),
        };
        self.with_filter(|filter| {
            filter.on_call_response(token, body.as_deref().map_err(|error| *error))
        });
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _bytes: usize) -> bool {
        let result = self.configure();
        if let Err(error) = &result {
            log::error!("dripgate: config refused: {error}");
        }
        result.is_ok()
    }

    fn on_tick(&mut self) {
        self.with_filter(Filter::on_tick);
    }

    fn on_queue_ready(&mut self, _queue: u32) {
        self.with_filter(Filter::on_wake);
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.filter.is_some() {
            ContextType::HttpContext
        } else {
            ContextType::StreamContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream::new(id, self.filter.clone()?)))
    }

    fn create_stream_context(&self, _id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(Connection::default()))
    }
}
