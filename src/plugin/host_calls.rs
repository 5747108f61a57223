//! Envoy as the filter's VM, and host calls that cannot panic on what a client sends.

use dripgate_core::host::Random;
use dripgate_core::response::Response;
use dripgate_core::time::{Instant, UnixTime};
use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use crate::property::encode_pairs;
use crate::vm::{Clocks, SharedData, Versioned};

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

/// Returns a whole header map in Envoy's encoding. The SDK would copy each name and value out of it.
pub fn header_map(map: MapType) -> Vec<u8> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: On success Envoy has filled `size` bytes that it got from the SDK's allocator.
    unsafe {
        match proxy_get_header_map_pairs(map, &raw mut data, &raw mut size) {
            0 if !data.is_null() => Vec::from_raw_parts(data, size, size),
            _ => Vec::new(),
        }
    }
}

/// Answers the stream that is in effect. The SDK would leave `%RESPONSE_CODE_DETAILS%` empty, which
/// shifts the fields of Istio's access log.
pub fn send_response(
    Response {
        status,
        headers,
        body,
    }: &Response,
) {
    const DETAILS: &str = "dripgate_refused";
    const NO_GRPC_STATUS: i32 = -1;
    let pairs: Vec<_> = headers
        .iter()
        .map(|(name, value)| (name.as_bytes(), value.as_bytes()))
        .collect();
    let headers = encode_pairs(&pairs);
    // SAFETY: Envoy only reads these, and each pointer is given with its own length.
    unsafe {
        proxy_send_local_response(
            (*status).into(),
            DETAILS.as_ptr(),
            DETAILS.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            NO_GRPC_STATUS,
        );
    }
}

/// Returns the first line of a header.
pub fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok()?
}

/// A value that Envoy cannot encode, such as a null claim, counts as absent.
pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).ok()?
}

fn clock_micros(clock: wasi::Clockid) -> u64 {
    // SAFETY: It only reads a clock.
    unsafe { wasi::clock_time_get(clock, 0) }.unwrap_or(0) / 1_000
}

pub struct Envoy;

impl Clocks for Envoy {
    fn monotonic(&self) -> Instant {
        Instant::from_micros(clock_micros(wasi::CLOCKID_MONOTONIC))
    }

    fn wall(&self) -> UnixTime {
        UnixTime::from_micros(clock_micros(wasi::CLOCKID_REALTIME))
    }
}

impl Random for Envoy {
    fn next_u64(&self) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: The pointer and the length are those of `bytes`.
        let _ = unsafe { wasi::random_get(bytes.as_mut_ptr(), bytes.len()) };
        u64::from_le_bytes(bytes)
    }
}

impl SharedData for Envoy {
    fn get(&self, name: &str) -> Versioned {
        match hostcalls::get_shared_data(name) {
            Ok((value, Some(cas))) => Versioned {
                value: value.unwrap_or_default(),
                cas,
            },
            _ => Versioned::MISSING,
        }
    }

    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool {
        hostcalls::set_shared_data(name, Some(value), Some(cas)).is_ok()
    }
}
