//! A way for a root to be called again as soon as Envoy's event loop has finished its turn. It writes
//! to a shared queue that only it listens to.

use proxy_wasm::hostcalls;

use crate::vm::SharedData;

/// This has a bit for each queue in use. Queues can never be deleted, so their names are reused.
const IN_USE: &str = "dripgate.wake.1";

pub struct Waker {
    number: usize,
    queue: u32,
    is_pending: bool,
}

impl Waker {
    pub fn new(shared_data: &dyn SharedData) -> Option<Self> {
        let number = shared_data.update(IN_USE, |bits| {
            let byte = bits
                .iter()
                .position(|byte| *byte != u8::MAX)
                .unwrap_or_else(|| {
                    bits.push(0);
                    bits.len() - 1
                });
            let bit = bits[byte].trailing_ones();
            bits[byte] |= 1 << bit;
            byte * 8 + bit as usize
        });
        let queue = hostcalls::register_shared_queue(&format!("{IN_USE}.{number}")).ok()?;
        Some(Self {
            number,
            queue,
            is_pending: false,
        })
    }

    pub fn release(mut self, shared_data: &dyn SharedData) {
        self.on_woken();
        shared_data.update(IN_USE, |bits| {
            if let Some(byte) = bits.get_mut(self.number / 8) {
                *byte &= !(1 << (self.number % 8));
            }
        });
    }

    pub fn wake(&mut self) {
        if !self.is_pending {
            self.is_pending = hostcalls::enqueue_shared_queue(self.queue, None).is_ok();
        }
    }

    pub fn on_woken(&mut self) {
        if self.is_pending {
            self.is_pending = false;
            let _ = hostcalls::dequeue_shared_queue(self.queue);
        }
    }
}
