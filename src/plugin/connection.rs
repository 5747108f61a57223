//! One connection's callbacks when the module is the Redis adapter.

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType};

use crate::adapter::{Adapter, AdapterError};

#[derive(Default)]
pub struct Connection {
    adapter: Adapter,
    has_failed: bool,
}

type Translate = fn(&mut Adapter, &[u8]) -> Result<Vec<u8>, AdapterError>;

impl Connection {
    /// Replaces the buffer by what the adapter makes of it. The way back cannot pause, so bytes that
    /// must wait are taken out of the buffer and kept in the adapter.
    fn translate(&mut self, buffer: BufferType, size: usize, translate: Translate) -> Action {
        let Ok(Some(bytes)) = hostcalls::get_buffer(buffer, 0, size) else {
            return Action::Continue;
        };
        let translated = if self.has_failed {
            Ok(Vec::new())
        } else {
            translate(&mut self.adapter, &bytes)
        };
        let _ = hostcalls::set_buffer(buffer, 0, size, translated.as_deref().unwrap_or_default());
        if let Err(error) = translated {
            log::warn!("dripgate: the Redis adapter closed a connection: {error}");
            self.has_failed = true;
            self.close_downstream();
        }
        Action::Continue
    }
}

impl Context for Connection {}

impl StreamContext for Connection {
    fn on_downstream_data(&mut self, size: usize, _end: bool) -> Action {
        self.translate(BufferType::DownstreamData, size, Adapter::on_request_bytes)
    }

    fn on_upstream_data(&mut self, size: usize, _end: bool) -> Action {
        self.translate(BufferType::UpstreamData, size, Adapter::on_reply_bytes)
    }
}
