//! Envoy as the limiter's host, and host calls that cannot panic on what a client sends.

use std::cell::RefCell;

use foldhash::HashMap;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{MapType, MetricType};

use crate::config::Policy;
use crate::host::{Host, LimitMetric, Metric, MetricKind, Shared};
use crate::reply::Reply;
use crate::request::property::encode_pairs;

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

/// A whole header map in Envoy's encoding. The SDK would copy each name and value out of it.
pub fn header_map(map: MapType) -> Vec<u8> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: on success Envoy has filled `size` bytes that it got from the SDK's allocator.
    unsafe {
        match proxy_get_header_map_pairs(map, &raw mut data, &raw mut size) {
            0 if !data.is_null() => Vec::from_raw_parts(data, size, size),
            _ => Vec::new(),
        }
    }
}

/// Answers the stream that is in effect. The SDK would leave `%RESPONSE_CODE_DETAILS%` empty, which
/// shifts the fields of Istio's access log.
pub fn send_reply(Reply { status, headers, body }: &Reply) {
    const DETAILS: &str = "dripgate_refused";
    let headers =
        encode_pairs(&headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect::<Vec<_>>());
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
            -1,
        );
    }
}

/// The first line of a header.
pub fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok()?
}

/// A value that Envoy cannot encode, such as a null claim, counts as absent.
pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).ok()?
}

fn clock_us(clock: wasi::Clockid) -> u64 {
    // SAFETY: it only reads a clock.
    unsafe { wasi::clock_time_get(clock, 0) }.unwrap_or(0) / 1_000
}

pub fn monotonic_us() -> u64 {
    clock_us(wasi::CLOCKID_MONOTONIC)
}

/// Envoy keeps each definition for the VM's life, so config pushes reuse them.
fn define(name: String, kind: MetricKind) -> Option<u32> {
    thread_local!(static DEFINED: RefCell<HashMap<String, Option<u32>>> = RefCell::default());
    let kind = match kind {
        MetricKind::Counter => MetricType::Counter,
        MetricKind::Gauge => MetricType::Gauge,
        MetricKind::Histogram => MetricType::Histogram,
    };
    DEFINED.with_borrow_mut(|defined| {
        *defined.entry(name).or_insert_with_key(|name| hostcalls::define_metric(kind, name).ok())
    })
}

/// The default one has no metrics.
#[derive(Default)]
pub struct Envoy {
    /// Envoy's ids for each metric: that of the whole proxy, and that of this namespace.
    metrics: HashMap<Metric, [u32; 2]>,
    /// What counters have gained since the last flush.
    gains: RefCell<HashMap<Metric, u64>>,
}

impl Envoy {
    pub fn new(policy: &Policy, namespace: &str) -> Self {
        // A dot would end the label that `stats_tags` makes of it, and a plugin's name may be any text.
        let label = namespace.replace(|char: char| !char.is_ascii_alphanumeric() && char != '-', "_");
        let label = if label.is_empty() { "_" } else { &label };
        let mut metrics = HashMap::default();
        let mut add = |metric: Metric, name: &str| {
            let names = [format!("dripgate.{name}"), format!("dripgate.by_namespace.{name}.{label}")];
            if let [Some(of_proxy), Some(of_namespace)] = names.map(|name| define(name, metric.kind())) {
                metrics.insert(metric, [of_proxy, of_namespace]);
            }
        };
        for (at, limit) in policy.limits.iter().enumerate() {
            for (metric, name) in LimitMetric::of(limit) {
                add(Metric::Limit(at, metric), &format!("limit.{}.{name}", limit.name));
            }
        }
        let has_store = policy.limits.iter().any(|limit| limit.is_fleet());
        for (metric, name) in Metric::PROXY.iter().chain(if has_store { &Metric::STORE[..] } else { &[] }) {
            add(*metric, name);
        }
        Self { metrics, gains: RefCell::default() }
    }

    fn ids(&self, metric: Metric) -> impl Iterator<Item = u32> {
        self.metrics.get(&metric).into_iter().flatten().copied()
    }

    pub fn flush_counters(&self) {
        // Envoy refuses to add 0.
        for (metric, gain) in self.gains.borrow_mut().extract_if(|_, _| true).filter(|(_, gain)| *gain > 0) {
            for id in self.ids(metric) {
                let _ = hostcalls::increment_metric(id, gain.cast_signed());
            }
        }
    }
}

impl Host for Envoy {
    fn monotonic_us(&self) -> u64 {
        monotonic_us()
    }

    fn wall_us(&self) -> u64 {
        clock_us(wasi::CLOCKID_REALTIME)
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: the pointer and the length are those of `bytes`.
        let _ = unsafe { wasi::random_get(bytes.as_mut_ptr(), bytes.len()) };
        u64::from_le_bytes(bytes)
    }

    fn get(&self, name: &str) -> Shared {
        match hostcalls::get_shared_data(name) {
            Ok((value, Some(cas))) => Shared { value: value.unwrap_or_default(), cas },
            _ => Shared::default(),
        }
    }

    fn set(&self, name: &str, value: &[u8], cas: u32) -> bool {
        hostcalls::set_shared_data(name, Some(value), Some(cas)).is_ok()
    }

    fn record(&self, metric: Metric, value: u64) {
        match metric.kind() {
            MetricKind::Counter => *self.gains.borrow_mut().entry(metric).or_default() += value,
            _ => {
                for id in self.ids(metric) {
                    let _ = hostcalls::record_metric(id, value);
                }
            }
        }
    }
}
