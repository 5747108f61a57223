//! Every metric, with its name. Traffic cannot add one, because their number depends on the config alone.

use crate::policy::{Limit, Policy};

pub trait Metrics {
    /// Adds to a counter, sets a gauge, or records one sample of a histogram.
    fn record(&self, metric: Metric, value: u64);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LimitMetric {
    Allowed,
    Refused,
    Delayed,
    ShadowRefused,
    MissingKey,
    MissingCost,
    BadNumber,
    InputTokens,
    OutputTokens,
    Estimated,
}

const LIMIT_METRICS: [(LimitMetric, &str); 10] = [
    (LimitMetric::Allowed, "allowed"),
    (LimitMetric::Refused, "refused"),
    (LimitMetric::Delayed, "delayed"),
    (LimitMetric::ShadowRefused, "shadow_refused"),
    (LimitMetric::MissingKey, "missing_key"),
    (LimitMetric::MissingCost, "missing_cost"),
    (LimitMetric::BadNumber, "bad_number"),
    (LimitMetric::InputTokens, "input_tokens"),
    (LimitMetric::OutputTokens, "output_tokens"),
    (LimitMetric::Estimated, "estimated"),
];

impl LimitMetric {
    fn can_occur_in(self, limit: &Limit) -> bool {
        match self {
            Self::MissingCost => limit.final_cost.is_some(),
            Self::BadNumber => limit.reads_numbers(),
            Self::InputTokens | Self::OutputTokens | Self::Estimated => limit.counts_tokens,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// It belongs to the limit with this index.
    Limit(usize, LimitMetric),
    /// The host adds to this while the limiter runs, so that its absence can be seen.
    Alive,
    Forgotten,
    UnknownClient,
    StoreCalls,
    StoreChanges,
    StoreErrors,
    StoreFallback,
    StoreShed,
    StoreDropped,
    StoreBatchSize,
    StoreLatency,
    StoreHealthy,
    StoreProxies,
}

const PROXY_METRICS: [(Metric, &str); 3] = [
    (Metric::Alive, "alive"),
    (Metric::Forgotten, "forgotten"),
    (Metric::UnknownClient, "unknown_client"),
];

const STORE_METRICS: [(Metric, &str); 10] = [
    (Metric::StoreCalls, "store.calls"),
    (Metric::StoreChanges, "store.changes"),
    (Metric::StoreErrors, "store.errors"),
    (Metric::StoreFallback, "store.fallback"),
    (Metric::StoreShed, "store.shed"),
    (Metric::StoreDropped, "store.dropped"),
    (Metric::StoreBatchSize, "store.batch_size"),
    (Metric::StoreLatency, "store.latency_us"),
    (Metric::StoreHealthy, "store.healthy"),
    (Metric::StoreProxies, "store.proxies"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    /// Calls `define` with each metric that the policy has, and its name.
    pub fn for_each_in(policy: &Policy, mut define: impl FnMut(Self, &str)) {
        for (index, limit) in policy.limits.iter().enumerate() {
            for (metric, name) in LIMIT_METRICS {
                if metric.can_occur_in(limit) {
                    define(
                        Self::Limit(index, metric),
                        &format!("limit.{}.{name}", limit.name),
                    );
                }
            }
        }
        for (metric, name) in PROXY_METRICS {
            define(metric, name);
        }
        if policy.has_fleet_limits() {
            for (metric, name) in STORE_METRICS {
                define(metric, name);
            }
        }
    }

    pub fn kind(self) -> MetricKind {
        match self {
            Self::StoreBatchSize | Self::StoreLatency => MetricKind::Histogram,
            Self::StoreHealthy | Self::StoreProxies => MetricKind::Gauge,
            _ => MetricKind::Counter,
        }
    }
}
