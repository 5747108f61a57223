//! One HTTP request's callbacks.

use std::cell::RefCell;
use std::rc::Rc;

use dripgate_core::limiter::Decision;
use dripgate_core::request::{NoMetadata, Request};
use dripgate_core::response::{Headers, add_quota_headers};
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::filter::Filter;
use super::{bodies, host_calls};
use crate::property::decode_pairs;

pub struct Stream {
    id: u32,
    filter: Rc<RefCell<Filter>>,
    /// This is kept only for a gRPC call that may be refused.
    grpc_content_type: Option<Box<[u8]>>,
    reads_bodies: bool,
}

impl Stream {
    pub fn new(id: u32, filter: Rc<RefCell<Filter>>) -> Self {
        filter.borrow_mut().open_streams += 1;
        Self {
            id,
            filter,
            grpc_content_type: None,
            reads_bodies: false,
        }
    }

    /// Envoy takes the content type off a refusal that has no body, and a gRPC-Web client needs it.
    fn restore_grpc_content_type(&self, headers: &mut HeaderMap) {
        if let Some(content_type) = &self.grpc_content_type
            && headers.get("grpc-retry-pushback-ms").is_some()
            && headers.get("content-type").is_none()
        {
            headers.set("content-type", content_type);
        }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _count: usize, is_last: bool) -> Action {
        let filter = &mut *self.filter.borrow_mut();
        // All headers come in one call, since the getter for one hides its repeated lines.
        let map = host_calls::header_map(MapType::HttpRequestHeaders);
        let headers = decode_pairs(&map).unwrap_or_default();
        let (decision, log_entry) =
            filter
                .worker
                .on_request(self.id, &headers, !is_last, &host_calls::property);
        self.reads_bodies = filter
            .worker
            .limiter
            .prepare_request(self.id, &mut HeaderMap(MapType::HttpRequestHeaders));
        if self.reads_bodies {
            bodies::watch(self.id, self.filter.clone());
        }
        let action = match decision {
            Decision::Pass | Decision::Release => Action::Continue,
            Decision::Answer(_) => Action::Pause,
            Decision::Wait | Decision::Refuse(_) => {
                let request = Request {
                    headers: &headers,
                    metadata: &NoMetadata,
                };
                self.grpc_content_type = request.grpc_content_type().map(Box::from);
                Action::Pause
            }
        };
        filter.answer(&decision, log_entry.as_ref());
        filter.schedule();
        action
    }

    fn on_http_response_headers(&mut self, _count: usize, _end: bool) -> Action {
        let headers = &mut HeaderMap(MapType::HttpResponseHeaders);
        self.restore_grpc_content_type(headers);
        let filter = &mut *self.filter.borrow_mut();
        let header = |name: &str| host_calls::header(MapType::HttpResponseHeaders, name);
        if let Some(quotas) = filter.worker.limiter.on_response(self.id, &header) {
            add_quota_headers(&filter.worker.policy, &quotas, None, headers);
        }
        if self.reads_bodies {
            filter.worker.limiter.prepare_response(self.id, headers);
        }
        filter.schedule();
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        let trailer = |name: &str| host_calls::header(MapType::HttpResponseTrailers, name);
        self.filter
            .borrow_mut()
            .worker
            .limiter
            .on_trailers(self.id, &trailer);
        Action::Continue
    }
}

impl Context for Stream {}

/// This is the one callback at a stream's end that `tools/trim` keeps. Its properties can still be read.
impl Drop for Stream {
    fn drop(&mut self) {
        let filter = &mut *self.filter.borrow_mut();
        filter.open_streams -= 1;
        if self.reads_bodies {
            bodies::forget(self.id);
        }
        filter.worker.on_end(self.id, &host_calls::property);
        filter.schedule();
    }
}

struct HeaderMap(MapType);

impl Headers for HeaderMap {
    fn get(&self, name: &str) -> Option<Vec<u8>> {
        // Most upstreams send no quota headers, and this finds that out without copying the map.
        host_calls::header(self.0, name)?;
        let map = host_calls::header_map(self.0);
        let mut lines = Vec::new();
        for (key, value) in decode_pairs(&map)? {
            if key == name.as_bytes() {
                lines.push(value);
            }
        }
        Some(lines.join(&b", "[..]))
    }

    fn set(&mut self, name: &'static str, value: &[u8]) {
        let _ = hostcalls::set_map_value_bytes(self.0, name, Some(value));
    }

    fn remove(&mut self, name: &str) {
        let _ = hostcalls::remove_map_value(self.0, name);
    }
}
