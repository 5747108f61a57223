//! A way for a root to be called again as soon as Envoy's event loop has finished its round: it
//! writes to a shared queue that only it listens to.

use proxy_wasm::hostcalls;

use crate::host::Host;

/// A bit for each queue in use. Queues can never be deleted, so their names are reused.
const IN_USE: &str = "dripgate.wake.1";

pub struct Waker {
    slot: usize,
    queue: u32,
    pending: bool,
}

impl Waker {
    pub fn claim(host: &dyn Host) -> Option<Self> {
        let slot = host.update(IN_USE, |bits| {
            let byte = bits.iter().position(|byte| *byte != u8::MAX).unwrap_or(bits.len());
            bits.resize(bits.len().max(byte + 1), 0);
            let bit = bits[byte].trailing_ones();
            bits[byte] |= 1 << bit;
            byte * 8 + bit as usize
        });
        let queue = hostcalls::register_shared_queue(&format!("{IN_USE}.{slot}")).ok()?;
        Some(Self { slot, queue, pending: false })
    }

    pub fn release(mut self, host: &dyn Host) {
        self.woken();
        host.update(IN_USE, |bits| bits.get_mut(self.slot / 8).map(|byte| *byte &= !(1 << (self.slot % 8))));
    }

    pub fn wake(&mut self) {
        if !self.pending {
            self.pending = hostcalls::enqueue_shared_queue(self.queue, None).is_ok();
        }
    }

    pub fn woken(&mut self) {
        if std::mem::take(&mut self.pending) {
            let _ = hostcalls::dequeue_shared_queue(self.queue);
        }
    }
}
