//! One config on one of Envoy's workers: the core's limiter, on counters in shared data.
//!
//! It is driven as the limiter is, through the field `limiter`. Only a request's start and end, ticks
//! and closing must go through the methods here, which add what Envoy makes necessary.

use std::rc::Rc;
use std::sync::Arc;

use dripgate_core::host::{Clock, Host};
use dripgate_core::limiter::{Decision, Limiter, LogEntry, RequestId};
use dripgate_core::policy::Policy;
use dripgate_core::request::{Header, Metadata, Reader, Request};
use dripgate_core::time::{Duration, Instant};

use crate::handover::{self, Handover};
use crate::metadata::EnvoyMetadata;
use crate::property::Properties;
use crate::sharing::Sharing;
use crate::table::{Sweep, Table};
use crate::vm::Vm;

/// This often a worker sweeps the table, gives a sign of life and looks for writes that others have left.
const UPKEEP_INTERVAL: Duration = Duration::SECOND;

pub struct Worker {
    pub policy: Arc<Policy>,
    pub limiter: Limiter,
    table: Rc<Table>,
    sweep: Sweep,
    sharing: Option<Sharing>,
    handover: Handover,
    upkeep_at: Instant,
}

impl Worker {
    /// `default_namespace` stands in where the policy names none.
    pub fn new(policy: Arc<Policy>, default_namespace: &str, vm: Vm) -> Self {
        let table = Rc::new(Table::new(vm.clone(), &policy, default_namespace));
        let namespace = &table.namespace;
        let now = namespace.now();
        let host = Host {
            clock: namespace.clone(),
            random: vm.random,
            counters: table.clone(),
            metrics: vm.metrics,
            process: namespace.clone(),
        };
        Self {
            limiter: Limiter::new(policy.clone(), host),
            sweep: Sweep::new(namespace.clone()),
            sharing: Sharing::new(&policy, now),
            handover: Handover::default(),
            upkeep_at: now.monotonic + UPKEEP_INTERVAL,
            policy,
            table,
        }
    }

    /// `has_body` says that more follows the headers.
    pub fn on_request(
        &mut self,
        id: RequestId,
        headers: &[Header],
        has_body: bool,
        properties: Properties,
    ) -> (Decision, Option<LogEntry>) {
        if let Some(sharing) = &mut self.sharing {
            sharing.on_request(properties, &self.policy, &self.table);
        }
        let attributes = &self.policy.attributes;
        let metadata = &EnvoyMetadata {
            properties,
            jwt_payloads: &attributes.jwt_payloads,
        };
        let mut reader = Reader::new(attributes, Request { headers, metadata });
        if has_body && !reader.request.is_upgrade() {
            reader = reader.before_body();
        }
        self.limiter.on_request(id, &reader)
    }

    pub fn on_end(&mut self, id: RequestId, properties: Properties) {
        self.with_metadata(properties, |limiter, metadata| limiter.on_end(id, metadata));
    }

    pub fn with_metadata<T>(
        &mut self,
        properties: Properties,
        event: impl FnOnce(&mut Limiter, &dyn Metadata) -> T,
    ) -> T {
        let jwt_payloads = &self.policy.attributes.jwt_payloads;
        event(
            &mut self.limiter,
            &EnvoyMetadata {
                properties,
                jwt_payloads,
            },
        )
    }

    pub fn on_tick(&mut self) {
        self.limiter.on_tick();
        if self.limiter.last_reading().monotonic >= self.upkeep_at {
            self.upkeep();
        }
    }

    fn upkeep(&mut self) {
        let namespace = &self.table.namespace;
        namespace.refresh();
        let now = namespace.now();
        self.upkeep_at = self.limiter.last_reading().monotonic + UPKEEP_INTERVAL;
        self.sweep.step(now);
        if let Some(sharing) = &mut self.sharing {
            sharing.on_upkeep(&self.policy, &self.table, now);
        }
        // Envoy's main thread runs the filter too, and could never send what it took.
        if self.limiter.can_adopt() {
            for write in self.handover.take(&self.policy, namespace, now) {
                self.limiter.adopt(write);
            }
        }
    }

    /// Returns when [`Self::on_tick`] is next needed.
    pub fn wake_at(&self) -> Instant {
        self.upkeep_at.min(self.limiter.wake_at())
    }

    /// The config has been replaced, and its last request has ended.
    pub fn close(&mut self) {
        let unsent = self.limiter.close();
        let namespace = &self.table.namespace;
        let now = namespace.now();
        handover::leave(&unsent, &self.policy, namespace, now);
        if let Some(sharing) = self.sharing.take() {
            sharing.close(namespace, now);
        }
    }
}

#[cfg(test)]
mod tests;
