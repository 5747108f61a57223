//! The core's metrics, as Envoy's stats.

use std::cell::RefCell;

use dripgate_core::host::{Metric, MetricKind, Metrics};
use dripgate_core::policy::Policy;
use foldhash::HashMap;
use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;

pub struct EnvoyMetrics {
    /// Each metric is two of Envoy's stats, one for the whole proxy and one for this namespace.
    ids: HashMap<Metric, [u32; 2]>,
    /// Counters have gained this much since the last flush.
    gains: RefCell<HashMap<Metric, u64>>,
}

impl EnvoyMetrics {
    pub fn new(policy: &Policy, namespace: &str) -> Self {
        // A dot would end the label that `stats_tags` makes of it, and a plugin's name may be any text.
        let label = namespace.replace(
            |char: char| !char.is_ascii_alphanumeric() && char != '-',
            "_",
        );
        let label = if label.is_empty() { "_" } else { &label };
        let mut ids = HashMap::default();
        Metric::for_each_in(policy, |metric, name| {
            let of_proxy = define(format!("dripgate.{name}"), metric.kind());
            let of_namespace = define(
                format!("dripgate.by_namespace.{name}.{label}"),
                metric.kind(),
            );
            if let (Some(of_proxy), Some(of_namespace)) = (of_proxy, of_namespace) {
                ids.insert(metric, [of_proxy, of_namespace]);
            }
        });
        Self {
            ids,
            gains: RefCell::default(),
        }
    }

    fn ids_of(&self, metric: Metric) -> &[u32] {
        self.ids.get(&metric).map_or(&[], |ids| ids)
    }

    pub fn flush_counters(&self) {
        // Unlike `drain`, this is quick on a large map that is empty.
        for (metric, gain) in self.gains.borrow_mut().extract_if(|_, _| true) {
            // Envoy refuses to add 0.
            if gain > 0 {
                for id in self.ids_of(metric) {
                    let _ = hostcalls::increment_metric(*id, gain.cast_signed());
                }
            }
        }
    }
}

impl Metrics for EnvoyMetrics {
    fn record(&self, metric: Metric, value: u64) {
        if metric.kind() == MetricKind::Counter {
            *self.gains.borrow_mut().entry(metric).or_default() += value;
            return;
        }
        for id in self.ids_of(metric) {
            let _ = hostcalls::record_metric(*id, value);
        }
    }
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
        *defined
            .entry(name)
            .or_insert_with_key(|name| hostcalls::define_metric(kind, name).ok())
    })
}
