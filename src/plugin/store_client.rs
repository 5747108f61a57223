//! Carries the limiter's calls to the Redis adapter, as HTTP calls.

use dripgate_core::limiter::Limiter;
use dripgate_core::policy::{Policy, StoreSettings};
use dripgate_core::store::{CALL_GRACE, CallId};
use dripgate_redis::{Commands, Encoder, Expected};
use foldhash::HashMap;
use proxy_wasm::hostcalls;

use crate::adapter::COMMANDS_HEADER;
use crate::store_call::{CallError, read_call};

pub struct StoreClient {
    settings: StoreSettings,
    encoder: Encoder,
    /// These calls are in flight, each under Envoy's token for it.
    calls: HashMap<u32, (CallId, Expected)>,
}

impl StoreClient {
    pub fn new(policy: &Policy) -> Option<Self> {
        Some(Self {
            settings: policy.store.clone()?,
            encoder: Encoder::new(policy.store_namespace(), policy.digest_key),
            calls: HashMap::default(),
        })
    }

    /// Makes every call that the limiter has ready. Only a root's callbacks may do this.
    pub fn send_calls(&mut self, limiter: &mut Limiter) {
        while let Some((call, request)) = limiter.poll_call() {
            let commands = self.encoder.encode(request);
            if let Some(token) = self.dispatch(&commands) {
                self.calls.insert(token, (call, commands.expected));
            } else {
                limiter.on_reply(call, read_call(commands.expected, Err(CallError::NotSent)));
            }
        }
    }

    pub fn on_response(
        &mut self,
        token: u32,
        body: Result<&[u8], CallError>,
        limiter: &mut Limiter,
    ) {
        if let Some((call, expected)) = self.calls.remove(&token) {
            limiter.on_reply(call, read_call(expected, body));
        }
    }

    fn dispatch(&self, commands: &Commands) -> Option<u32> {
        let mut digits = itoa::Buffer::new();
        let headers = vec![
            (":method", "POST"),
            (":path", "/"),
            (":authority", "dripgate"),
            (COMMANDS_HEADER, digits.format(commands.expected.commands)),
        ];
        let StoreSettings {
            cluster, timeout, ..
        } = &self.settings;
        let life = *timeout + CALL_GRACE;
        hostcalls::dispatch_http_call(
            cluster,
            headers,
            Some(&commands.bytes),
            Vec::new(),
            life.into(),
        )
        .ok()
    }
}
