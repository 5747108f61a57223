//! No default stands in unseen. Each time raises a counter, and the first time in a process writes a warning.

use std::sync::Arc;

use foldhash::HashSet;

use crate::host::{Host, LimitMetric, Metric, Warning};
use crate::policy::Policy;
use crate::request::AttributeId;

pub struct Warnings {
    policy: Arc<Policy>,
    host: Host,
    /// This worker knows that the process has given these, and need not ask again.
    given: HashSet<Warning>,
}

impl Warnings {
    pub fn new(policy: Arc<Policy>, host: Host) -> Self {
        Self {
            policy,
            host,
            given: HashSet::default(),
        }
    }

    pub fn on_unknown_client(&mut self, advice: &str) {
        if self.count(Metric::UnknownClient, Warning::UnknownClient) {
            log::warn!(
                "dripgate: found no client address, so such clients share one counter. {advice}"
            );
        }
    }

    pub fn on_bad_number(&mut self, index: usize, attribute: AttributeId) {
        let warning = Warning::BadNumber {
            limit: self.policy.limits[index].identity,
        };
        if self.count(Metric::Limit(index, LimitMetric::BadNumber), warning) {
            let name = &self.policy.limits[index].name;
            let attribute = &self.policy.attributes.list[attribute];
            log::warn!(
                "dripgate: the limit {name} cannot use the number in {attribute}, and took its \
                 default; limit.{name}.bad_number counts these"
            );
        }
    }

    pub fn on_missing_cost(&mut self, index: usize) {
        let warning = Warning::MissingCost {
            limit: self.policy.limits[index].identity,
        };
        if self.count(Metric::Limit(index, LimitMetric::MissingCost), warning) {
            let name = &self.policy.limits[index].name;
            log::warn!(
                "dripgate: the limit {name} got no final_cost that it could read, and kept its \
                 reserve; limit.{name}.missing_cost counts these"
            );
        }
    }

    /// Raises the metric, and says whether the warning is to be written.
    fn count(&mut self, metric: Metric, warning: Warning) -> bool {
        self.host.metrics.record(metric, 1);
        self.given.insert(warning) && self.host.process.is_first_warning(warning)
    }
}
