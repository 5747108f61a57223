//! The HTTP filter of one config on one worker, which carries out what its limiter says.
//!
//! A stream's own callback may not answer another stream, and may not make a call, whose reply would be
//! dropped with that stream. So every callback ends with [`Filter::schedule`], which leaves such work to
//! a wake or a tick. Those are the root's callbacks, and they end in [`Filter::drive`], which does it.

use std::rc::Rc;
use std::sync::Arc;

use dripgate_core::host::{Metric, Metrics};
use dripgate_core::limiter::{Decision, LogEntry};
use dripgate_core::policy::Policy;
use dripgate_core::response;
use dripgate_core::time::{Duration, Instant};
use proxy_wasm::hostcalls;

use super::host_calls::{self, Envoy};
use super::metrics::EnvoyMetrics;
use super::store_client::StoreClient;
use super::wake::Waker;
use crate::serving;
use crate::store_call::CallError;
use crate::vm::{Clocks, Vm};
use crate::worker::Worker;

/// Envoy nests the streams that one callback answers, and some 270 overflow the VM's stack.
const MAX_ANSWERS_PER_CALLBACK: usize = 32;

/// With more streams open than this, counters wait for the next tick, which is a second away at most.
const QUIET_STREAMS: usize = 4;

/// Some releases of Istio add this to a plugin's name, and counts should outlast an upgrade of the mesh.
const ISTIO_SUFFIX: &str = "~istio-translated-wasmplugin";

pub struct Filter {
    pub worker: Worker,
    pub open_streams: usize,
    metrics: Rc<EnvoyMetrics>,
    store: Option<StoreClient>,
    /// It is made when first needed, so that threads which serve no request take none.
    waker: Option<Waker>,
    next_tick: NextTick,
    next_sign_of_life: Instant,
    plugin_name: String,
}

enum NextTick {
    Unset,
    At(Instant),
    /// The timer has its shortest period, so no tick could come sooner.
    Soonest,
}

impl Filter {
    pub fn new(policy: Policy, plugin_name: &str) -> Self {
        serving::renew(&Envoy, plugin_name, Envoy.monotonic());
        let default_namespace = plugin_name.trim_end_matches(ISTIO_SUFFIX);
        let metrics = Rc::new(EnvoyMetrics::new(
            &policy,
            policy.namespace.as_deref().unwrap_or(default_namespace),
        ));
        let envoy = Rc::new(Envoy);
        let vm = Vm {
            shared_data: envoy.clone(),
            clocks: envoy.clone(),
            random: envoy,
            metrics: metrics.clone(),
        };
        Self {
            store: StoreClient::new(&policy),
            worker: Worker::new(Arc::new(policy), default_namespace, vm),
            open_streams: 0,
            metrics,
            waker: None,
            next_tick: NextTick::Unset,
            next_sign_of_life: Instant::ORIGIN,
            plugin_name: plugin_name.into(),
        }
    }

    /// Leaves the log entry and sends any refusal, on the stream that is in effect.
    pub fn answer(&self, decision: &Decision, log_entry: Option<&LogEntry>) {
        let policy = &self.worker.policy;
        if let Some(entry) = log_entry {
            // An access log finds this as the filter state `wasm.dripgate`.
            let _ = hostcalls::set_property(
                vec!["dripgate"],
                Some(response::log_text(policy, entry).as_bytes()),
            );
        }
        if let Decision::Answer(reply) = decision {
            host_calls::send_response(&response::own_reply(reply));
        }
        if let Decision::Refuse(refusal) = decision {
            let mut response = response::refusal(policy, refusal);
            // An Envoy further downstream does not retry a response with this header.
            response
                .headers
                .push(("x-envoy-ratelimited", "true".into()));
            host_calls::send_response(&response);
        }
    }

    pub fn schedule(&mut self) {
        if self.open_streams <= QUIET_STREAMS {
            self.metrics.flush_counters();
        }
        if self.worker.limiter.has_output() {
            if self.waker.is_none() {
                self.waker = Waker::new(&Envoy);
            }
            if let Some(waker) = &mut self.waker {
                waker.wake();
            }
        }
        self.set_timer(self.worker.wake_at());
    }

    /// Setting the period restarts the countdown, so only an earlier time is worth a call.
    fn set_timer(&mut self, time: Instant) {
        match self.next_tick {
            NextTick::Soonest => return,
            NextTick::At(set) if set <= time => return,
            NextTick::At(_) | NextTick::Unset => {}
        }
        let millis = time.since(Envoy.monotonic()).millis_rounded_up().max(1);
        self.next_tick = if millis == 1 {
            NextTick::Soonest
        } else {
            NextTick::At(time)
        };
        let _ = hostcalls::set_tick_period(Duration::from_millis(millis).into());
    }

    pub fn on_tick(&mut self) {
        self.next_tick = NextTick::Unset;
        self.worker.on_tick();
        let now = self.worker.limiter.last_reading().monotonic;
        if now >= self.next_sign_of_life {
            self.next_sign_of_life = now + Duration::SECOND;
            self.metrics.record(Metric::Alive, 1);
            serving::renew(&Envoy, &self.plugin_name, now);
        }
        self.metrics.flush_counters();
        self.drive();
    }

    pub fn on_wake(&mut self) {
        if let Some(waker) = &mut self.waker {
            waker.on_woken();
        }
        self.drive();
    }

    pub fn on_call_response(&mut self, token: u32, body: Result<&[u8], CallError>) {
        if let Some(store) = &mut self.store {
            store.on_response(token, body, &mut self.worker.limiter);
        }
        self.drive();
    }

    fn drive(&mut self) {
        if let Some(store) = &mut self.store {
            store.send_calls(&mut self.worker.limiter);
        }
        for _ in 0..MAX_ANSWERS_PER_CALLBACK {
            let Some((stream, decision, log_entry)) = self.worker.limiter.poll_decision() else {
                break;
            };
            if hostcalls::set_effective_context(stream).is_err() {
                continue;
            }
            self.answer(&decision, log_entry.as_ref());
            if matches!(decision, Decision::Pass | Decision::Release) {
                let _ = hostcalls::resume_http_request();
            }
            // Streams that are resumed together can come out reversed.
            if matches!(decision, Decision::Release) {
                break;
            }
        }
        self.schedule();
    }
}

/// Envoy may destroy the VM as soon as a replaced config's last stream ends, so nothing can wait.
impl Drop for Filter {
    fn drop(&mut self) {
        self.worker.close();
        self.metrics.flush_counters();
        // The tick and the wake would outlive the root.
        let _ = hostcalls::set_tick_period(Duration::ZERO.into());
        if let Some(waker) = self.waker.take() {
            waker.release(&Envoy);
        }
    }
}
