//! The HTTP filter of one config on one worker: a limiter, and the means to carry out what it says.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use proxy_wasm::hostcalls;

use super::host::{self, Envoy};
use super::wake::Waker;
use crate::algorithm::MILLISECOND_US;
use crate::config::Policy;
use crate::fleet::CallId;
use crate::limiter::{Action, Decision, Limiter};
use crate::redis::{COMMANDS_HEADER, CallError, Commands, Encoder, Expected};
use crate::reply;
use crate::store::CALL_GRACE_US;

/// Envoy nests the streams that one callback answers, and some 270 overflow the VM's stack.
const MAX_ANSWERS_PER_CALLBACK: usize = 32;

/// With more streams open than this, counters wait for the next tick, a second away at most.
const QUIET_STREAMS: usize = 4;

pub struct Filter {
    pub policy: Rc<Policy>,
    pub limiter: Limiter,
    pub open_streams: usize,
    host: Rc<Envoy>,
    /// Claimed when first needed, so that threads which serve no request take none.
    waker: Option<Waker>,
    encoder: Encoder,
    /// The calls in flight, by Envoy's token.
    calls: HashMap<u32, (CallId, Expected)>,
    tick_at_us: u64,
}

impl Filter {
    pub fn new(policy: Policy, plugin_name: &str) -> Self {
        let namespace = policy.namespace.as_deref().unwrap_or(plugin_name);
        let (host, encoder) = (Rc::new(Envoy::new(&policy, namespace)), Encoder::new(namespace, policy.digest_key));
        let policy = Rc::new(policy);
        let limiter = Limiter::new(policy.clone(), plugin_name, host.clone());
        Self {
            policy,
            limiter,
            open_streams: 0,
            host,
            waker: None,
            encoder,
            calls: HashMap::default(),
            tick_at_us: u64::MAX,
        }
    }

    /// Leaves the note and sends any refusal, on the stream that is in effect.
    pub fn answer(&self, decision: &Decision) {
        if let Some(note) = &decision.note {
            let _ = hostcalls::set_property(vec!["dripgate"], Some(reply::filter_state(&self.policy, note).as_bytes()));
        }
        if let Action::Refuse(refusal) = &decision.action {
            host::send_reply(&reply::refusal(&self.policy, refusal));
        }
    }

    /// Ends every callback. A stream's own callback may not answer another stream or make a call,
    /// whose reply would be dropped with that stream, so such work is left to a wake.
    pub fn schedule(&mut self) {
        if self.open_streams <= QUIET_STREAMS {
            self.host.flush_counters();
        }
        if self.limiter.is_due() {
            self.waker = self.waker.take().or_else(|| Waker::claim(&*self.host));
            self.waker.iter_mut().for_each(Waker::wake);
        }
        let at_us = self.limiter.wake_at_us();
        // Setting the period restarts the countdown, so only an earlier time is worth a call.
        if at_us < self.tick_at_us {
            let now_us = host::monotonic_us();
            let period_ms = at_us.saturating_sub(now_us).div_ceil(MILLISECOND_US).max(1);
            self.tick_at_us = if period_ms == 1 { 0 } else { at_us };
            let _ = hostcalls::set_tick_period(Duration::from_millis(period_ms));
        }
    }

    pub fn on_tick(&mut self) {
        self.tick_at_us = u64::MAX;
        self.limiter.on_tick();
        self.host.flush_counters();
        self.drive();
    }

    pub fn on_wake(&mut self) {
        self.waker.iter_mut().for_each(Waker::woken);
        self.drive();
    }

    pub fn on_call_response(&mut self, token: u32, reply: Result<&[u8], CallError>) {
        if let Some((call, expected)) = self.calls.remove(&token) {
            self.limiter.on_reply(call, expected.read(reply));
        }
        self.drive();
    }

    /// Does what the limiter has asked for. Only a root's callbacks may.
    fn drive(&mut self) {
        while let Some((call, request)) = self.limiter.poll_call() {
            let commands = self.encoder.encode(request);
            match self.dispatch(&commands) {
                Some(token) => drop(self.calls.insert(token, (call, commands.expected))),
                None => self.limiter.on_reply(call, commands.expected.read(Err(CallError::NotSent))),
            }
        }
        for _ in 0..MAX_ANSWERS_PER_CALLBACK {
            let Some((stream, decision)) = self.limiter.poll_decision() else {
                break;
            };
            if hostcalls::set_effective_context(stream).is_err() {
                continue;
            }
            self.answer(&decision);
            if matches!(decision.action, Action::Pass | Action::Release) {
                let _ = hostcalls::resume_http_request();
            }
            // Streams that are resumed together can come out reversed.
            if matches!(decision.action, Action::Release) {
                break;
            }
        }
        self.schedule();
    }

    fn dispatch(&self, commands: &Commands) -> Option<u32> {
        let (store, mut digits) = (self.policy.store.as_ref()?, itoa::Buffer::new());
        let headers = vec![
            (":method", "POST"),
            (":path", "/"),
            (":authority", "dripgate"),
            (COMMANDS_HEADER, digits.format(commands.expected.commands)),
        ];
        hostcalls::dispatch_http_call(
            &store.cluster,
            headers,
            Some(&commands.bytes),
            Vec::new(),
            Duration::from_micros(store.timeout_us + CALL_GRACE_US),
        )
        .ok()
    }
}

/// Envoy may destroy the VM as soon as a replaced config's last stream ends, so nothing can wait.
impl Drop for Filter {
    fn drop(&mut self) {
        self.limiter.close();
        self.host.flush_counters();
        // The tick and the wake would outlive the root.
        let _ = hostcalls::set_tick_period(Duration::ZERO);
        if let Some(waker) = self.waker.take() {
            waker.release(&*self.host);
        }
    }
}
