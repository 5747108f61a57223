//! Nothing falls back unseen: each time raises a counter, and the first time in a proxy writes a warning.

use super::Limiter;
use crate::host::{LimitMetric, Metric};
use crate::request::AttributeId;
use crate::table::Record;

/// Past this many warnings in a namespace, the oldest may be given again.
const MAX_REMEMBERED: usize = 10_000;

impl Limiter {
    pub(super) fn report_unknown_client(&mut self) {
        self.table.host.record(Metric::UnknownClient, 1);
        let warn = |proxy: &mut crate::table::Proxy| !std::mem::replace(&mut proxy.warned_of_unknown_client, true);
        if !self.table.proxy().warned_of_unknown_client && self.table.update_proxy(warn) {
            log::warn!(
                "dripgate: found no client address, so such clients share one counter. Set client_ip.trusted_hops to the number of \
                 proxies in front of this Envoy; with 0 or trusted_proxies, set use_remote_address: true on its HTTP connection manager"
            );
        }
    }

    pub(super) fn report_bad_number(&mut self, limit: usize, attribute: AttributeId) {
        if self.count_and_is_first(limit, LimitMetric::BadNumber) {
            let (name, attribute) = (&self.policy.limits[limit].name, &self.policy.attributes.list[attribute]);
            log::warn!(
                "dripgate: the limit {name} cannot use the number in {attribute}, and took its default; limit.{name}.bad_number counts these"
            );
        }
    }

    pub(super) fn report_missing_cost(&mut self, limit: usize) {
        if self.count_and_is_first(limit, LimitMetric::MissingCost) {
            let name = &self.policy.limits[limit].name;
            log::warn!(
                "dripgate: the limit {name} got no final_cost that it could read, and kept its reserve; limit.{name}.missing_cost counts these"
            );
        }
    }

    fn count_and_is_first(&mut self, limit: usize, metric: LimitMetric) -> bool {
        self.table.host.record(Metric::Limit(limit, metric), 1);
        if !self.warned.insert((limit, metric)) {
            return false;
        }
        let row = [self.policy.limits[limit].identity, u64::from(metric == LimitMetric::MissingCost)];
        self.table.update_rows(Record::Warnings, |rows| {
            let is_first = !rows.contains(&row);
            if is_first {
                rows.drain(..(rows.len() + 1).saturating_sub(MAX_REMEMBERED));
                rows.push(row);
            }
            is_first
        })
    }
}
