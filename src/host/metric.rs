//! Every metric. Traffic cannot add one: their number depends on the config alone.

use crate::config::Limit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LimitMetric {
    Allowed,
    Refused,
    Delayed,
    ShadowRefused,
    MissingKey,
    MissingCost,
    BadNumber,
}

impl LimitMetric {
    const ALL: [(Self, &str); 7] = [
        (Self::Allowed, "allowed"),
        (Self::Refused, "refused"),
        (Self::Delayed, "delayed"),
        (Self::ShadowRefused, "shadow_refused"),
        (Self::MissingKey, "missing_key"),
        (Self::MissingCost, "missing_cost"),
        (Self::BadNumber, "bad_number"),
    ];

    /// Those that the limit has, with their names.
    pub fn of(limit: &Limit) -> impl Iterator<Item = (Self, &'static str)> {
        Self::ALL.into_iter().filter(|(metric, _)| match metric {
            Self::MissingCost => limit.final_cost.is_some(),
            Self::BadNumber => limit.reads_numbers(),
            _ => true,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// For the limit at this place in the policy.
    Limit(usize, LimitMetric),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    pub const PROXY: [(Self, &str); 2] = [(Self::Forgotten, "forgotten"), (Self::UnknownClient, "unknown_client")];

    pub const STORE: [(Self, &str); 10] = [
        (Self::StoreCalls, "store.calls"),
        (Self::StoreChanges, "store.changes"),
        (Self::StoreErrors, "store.errors"),
        (Self::StoreFallback, "store.fallback"),
        (Self::StoreShed, "store.shed"),
        (Self::StoreDropped, "store.dropped"),
        (Self::StoreBatchSize, "store.batch_size"),
        (Self::StoreLatency, "store.latency_us"),
        (Self::StoreHealthy, "store.healthy"),
        (Self::StoreProxies, "store.proxies"),
    ];

    pub fn kind(self) -> MetricKind {
        match self {
            Self::StoreBatchSize | Self::StoreLatency => MetricKind::Histogram,
            Self::StoreHealthy | Self::StoreProxies => MetricKind::Gauge,
            _ => MetricKind::Counter,
        }
    }
}
