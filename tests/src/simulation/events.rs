//! What can happen in the simulated world, and what is recorded of each request.

use dripgate::CallError;

/// What goes wrong with calls, in thousandths of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost_calls: u32,
    pub lost_replies: u32,
    /// Up to three timeouts late, each way.
    pub slow: u32,
    /// Not a share: what every call takes more, each way.
    pub distance_us: u64,
    /// Carried out twice, which no real network does: it shows that the checks can fail.
    pub doubled: u32,
    /// Not a share either: the store leaves out every settlement, to show the same.
    pub loses_settlements: bool,
}

/// One request and what became of it, on the store's clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exchange {
    /// Its path is `/` and this, which is also the name of a limit that it meets.
    pub limit: &'static str,
    pub key: u32,
    pub status: u16,
    pub final_cost: u64,
    pub duration_us: u64,
    pub arrived_us: u64,
    pub answered_us: Option<u64>,
    pub admitted: bool,
    /// The wait that its refusal named.
    pub retry_us: Option<u64>,
    pub ended_us: Option<u64>,
    /// Its proxy crashed afterwards, perhaps with something that the store had yet to hear.
    pub crashed: bool,
    pub worker: usize,
}

pub enum Event {
    Request(Exchange),
    /// With `silent`, calls time out; otherwise Envoy knows at once that they cannot be made.
    Partition {
        proxy: usize,
        duration_us: u64,
        silent: bool,
    },
    Crash {
        proxy: usize,
    },
    /// A config push, once the worker's streams and calls have ended.
    Push {
        worker: usize,
    },
    /// The worker is so busy that each turn of its event loop takes `turn_us`.
    Lag {
        worker: usize,
        duration_us: u64,
        turn_us: u64,
    },
    Weather(Weather),
    ScriptsFlushed,
    /// For a worker in one life of its proxy.
    Worker {
        worker: usize,
        life: u64,
        event: WorkerEvent,
    },
    Arrival {
        worker: usize,
        life: u64,
        call: u64,
        body: Vec<u8>,
    },
}

pub enum WorkerEvent {
    Tick { for_us: u64 },
    Reply(u64, Result<Vec<u8>, CallError>),
    End(usize),
}
