//! One HTTP request's callbacks.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{self, MapType};

use super::filter::Filter;
use super::host;
use crate::limiter::Action;
use crate::reply::{self, Headers};
use crate::request::{Reader, Request, property};

pub struct Stream {
    id: u32,
    filter: Rc<RefCell<Filter>>,
    grpc_content_type: Option<Box<[u8]>>,
}

impl Stream {
    pub fn new(id: u32, filter: Rc<RefCell<Filter>>) -> Self {
        filter.borrow_mut().open_streams += 1;
        Self { id, filter, grpc_content_type: None }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _count: usize, _end: bool) -> types::Action {
        let filter = &mut *self.filter.borrow_mut();
        // One call for all headers, since the getter for one hides its repeated lines.
        let map = host::header_map(MapType::HttpRequestHeaders);
        let headers = property::pairs(&map).unwrap_or_default();
        let reader = Reader::new(&filter.policy.attributes, Request { headers: &headers, properties: &host::property });
        let decision = filter.limiter.on_request(self.id, &reader);
        if matches!(decision.action, Action::Wait | Action::Refuse(_)) {
            self.grpc_content_type = reader.request.grpc_content_type().map(Box::from);
        }
        drop(reader);
        filter.answer(&decision);
        filter.schedule();
        match decision.action {
            Action::Pass | Action::Release => types::Action::Continue,
            Action::Wait | Action::Refuse(_) => types::Action::Pause,
        }
    }

    fn on_http_response_headers(&mut self, _count: usize, _end: bool) -> types::Action {
        let filter = &mut *self.filter.borrow_mut();
        // Envoy takes the content type off a reply of ours that has no body, and a gRPC-Web client needs it.
        if let Some(content_type) = &self.grpc_content_type
            && ResponseHeaders.get("grpc-retry-pushback-ms").is_some()
            && ResponseHeaders.get("content-type").is_none()
        {
            ResponseHeaders.set("content-type", content_type);
        }
        if let Some(quotas) =
            filter.limiter.on_response(self.id, &|name| host::header(MapType::HttpResponseHeaders, name))
        {
            reply::quota_headers(&filter.policy, &quotas, &mut ResponseHeaders);
        }
        filter.schedule();
        types::Action::Continue
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> types::Action {
        self.filter
            .borrow_mut()
            .limiter
            .on_trailers(self.id, &|name| host::header(MapType::HttpResponseTrailers, name));
        types::Action::Continue
    }
}

impl Context for Stream {}

/// The one callback at a stream's end that `tools/trim` keeps. Its properties can still be read.
impl Drop for Stream {
    fn drop(&mut self) {
        let filter = &mut *self.filter.borrow_mut();
        filter.open_streams -= 1;
        filter.limiter.on_end(self.id, &host::property);
        filter.schedule();
    }
}

struct ResponseHeaders;

impl Headers for ResponseHeaders {
    fn get(&self, name: &str) -> Option<Vec<u8>> {
        // Most upstreams send no quota headers, and this finds that out without copying the map.
        host::header(MapType::HttpResponseHeaders, name)?;
        let map = host::header_map(MapType::HttpResponseHeaders);
        let lines: Vec<&[u8]> = property::pairs(&map)?
            .into_iter()
            .filter(|(key, _)| *key == name.as_bytes())
            .map(|(_, value)| value)
            .collect();
        Some(lines.join(&b", "[..]))
    }

    fn set(&mut self, name: &'static str, value: &[u8]) {
        let _ = hostcalls::set_map_value_bytes(MapType::HttpResponseHeaders, name, Some(value));
    }

    fn remove(&mut self, name: &str) {
        let _ = hostcalls::remove_map_value(MapType::HttpResponseHeaders, name);
    }
}
