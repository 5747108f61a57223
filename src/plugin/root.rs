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
use crate::store_call::CallError;
use crate::vm::Clocks;
use crate::{policy_cache, serving};

/// A plugin with this root id lets traffic through if it has a bad config and no good one to keep.
const FAIL_OPEN_ROOT_ID: &str = "fail_open";

#[derive(Default)]
pub struct Root {
    role: Role,
}

#[derive(Default)]
enum Role {
    #[default]
    RedisAdapter,
    Filter(Rc<RefCell<Filter>>),
    /// Its config is bad, and every request passes.
    Bypass,
}

struct Bypass;

impl Context for Bypass {}

impl HttpContext for Bypass {}

fn text_property(name: &str) -> String {
    String::from_utf8_lossy(&host_calls::property(&[name]).unwrap_or_default()).into_owned()
}

impl Root {
    fn configure(&mut self, plugin_name: &str) -> Result<(), ConfigError> {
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
        let mut filter = Filter::new(*policy, plugin_name);
        filter.schedule();
        self.role = Role::Filter(Rc::new(RefCell::new(filter)));
        Ok(())
    }

    fn with_filter(&self, action: impl FnOnce(&mut Filter)) {
        if let Role::Filter(filter) = &self.role {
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
        let plugin_name = text_property("plugin_name");
        let fails_open = text_property("plugin_root_id") == FAIL_OPEN_ROOT_ID;
        let Err(error) = self.configure(&plugin_name) else {
            return true;
        };
        log::error!("dripgate: config refused: {error}");
        if !fails_open || serving::is_served(&Envoy, &plugin_name, Envoy.monotonic()) {
            return false;
        }
        log::error!(
            "dripgate: there is no earlier config to keep, so requests pass without limits"
        );
        self.role = Role::Bypass;
        true
    }

    fn on_tick(&mut self) {
        self.with_filter(Filter::on_tick);
    }

    fn on_queue_ready(&mut self, _queue: u32) {
        self.with_filter(Filter::on_wake);
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(match self.role {
            Role::RedisAdapter => ContextType::StreamContext,
            Role::Filter(_) | Role::Bypass => ContextType::HttpContext,
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        match &self.role {
            Role::RedisAdapter => None,
            Role::Filter(filter) => Some(Box::new(Stream::new(id, filter.clone()))),
            Role::Bypass => Some(Box::new(Bypass)),
        }
    }

    fn create_stream_context(&self, _id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(Connection::default()))
    }
}
