//! The callbacks for bodies.
//!
//! Envoy calls these for every chunk of every stream. They bypass the SDK, for two reasons. A stream
//! whose limits read no body then costs one lookup. And the SDK can pause only by buffering, which
//! Envoy answers with 413 past its buffer limit. `tools/trim` gives them the names that Envoy expects.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use dripgate_core::limiter::{Decision, LogEntry};
use proxy_wasm::hostcalls;
use proxy_wasm::types::BufferType;

use super::filter::Filter;
use super::host_calls;

const CONTINUE: u32 = 0;
const STOP_TRAILERS: u32 = 1;
/// Envoy holds this chunk and later ones, and slows the client down once it has too many.
const STOP_WITH_BACK_PRESSURE: u32 = 2;

thread_local! {
    /// These are the streams whose limits read a body.
    static STREAMS: RefCell<BTreeMap<u32, Rc<RefCell<Filter>>>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn watch(stream: u32, filter: Rc<RefCell<Filter>>) {
    STREAMS.with_borrow_mut(|streams| streams.insert(stream, filter));
}

pub fn forget(stream: u32) {
    STREAMS.with_borrow_mut(|streams| streams.remove(&stream));
}

fn with_filter(stream: u32, callback: impl FnOnce(&mut Filter) -> u32) -> u32 {
    let Some(filter) = STREAMS.with_borrow(|streams| streams.get(&stream).cloned()) else {
        return CONTINUE;
    };
    let filter = &mut *filter.borrow_mut();
    let status = callback(filter);
    filter.schedule();
    status
}

fn read(buffer: BufferType, size: usize) -> Vec<u8> {
    if size == 0 {
        return Vec::new();
    }
    hostcalls::get_buffer(buffer, 0, size)
        .ok()
        .flatten()
        .unwrap_or_default()
}

fn replace(buffer: BufferType, size: usize, replacement: Option<Vec<u8>>) {
    if let Some(bytes) = replacement {
        let _ = hostcalls::set_buffer(buffer, 0, size, &bytes);
    }
}

/// Carries out the decision, and says whether the request goes on.
fn goes_on(filter: &Filter, decision: &Decision, log_entry: Option<&LogEntry>) -> bool {
    filter.answer(decision, log_entry);
    matches!(decision, Decision::Pass | Decision::Release)
}

#[unsafe(no_mangle)]
extern "C" fn dripgate_on_request_body(stream: u32, size: usize, is_last: bool) -> u32 {
    with_filter(stream, |filter| {
        let is_read = filter.worker.limiter.reads_request_body(stream);
        let chunk = read(BufferType::HttpRequestBody, if is_read { size } else { 0 });
        let step = filter
            .worker
            .with_metadata(&host_calls::property, |limiter, metadata| {
                limiter.on_request_chunk(stream, &chunk, is_last, metadata)
            });
        replace(BufferType::HttpRequestBody, size, step.replacement);
        if goes_on(filter, &step.decision, step.log_entry.as_ref()) {
            CONTINUE
        } else {
            STOP_WITH_BACK_PRESSURE
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn dripgate_on_request_trailers(stream: u32, _count: usize) -> u32 {
    with_filter(stream, |filter| {
        let (decision, log_entry) = filter
            .worker
            .with_metadata(&host_calls::property, |limiter, metadata| {
                limiter.on_request_trailers(stream, metadata)
            });
        if goes_on(filter, &decision, log_entry.as_ref()) {
            CONTINUE
        } else {
            STOP_TRAILERS
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn dripgate_on_response_body(stream: u32, size: usize, is_last: bool) -> u32 {
    with_filter(stream, |filter| {
        if filter.worker.limiter.reads_response_body(stream) {
            let chunk = read(BufferType::HttpResponseBody, size);
            let replacement = filter
                .worker
                .with_metadata(&host_calls::property, |limiter, metadata| {
                    limiter.on_response_chunk(stream, &chunk, is_last, metadata)
                });
            replace(BufferType::HttpResponseBody, size, replacement);
        }
        CONTINUE
    })
}
