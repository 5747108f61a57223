//! What shared data adds to the limiter: groups, configs side by side, and handover.

mod groups;
mod handover;
mod sharing;

use std::sync::Arc;

use dripgate_config::Config;
use dripgate_core::limiter::Decision;
use dripgate_core::request::Header;
use dripgate_core::response::{Headers, Response, add_quota_headers};
use dripgate_core::time::{Duration, UnixTime};

use crate::{MemoryVm, Vm, Worker};

fn new_vm() -> MemoryVm {
    let vm = MemoryVm::new(1);
    vm.clock
        .set_unix(UnixTime::ORIGIN + Duration::from_days(20_000));
    vm
}

/// This is one config on one worker. All its requests come on one connection.
struct Filter {
    worker: Worker,
    listener: u16,
    connection: u64,
}

impl Filter {
    fn new(yaml: &str, vm: Vm) -> Self {
        let config = Config::from_value(serde_saphyr::from_str(yaml).unwrap()).unwrap();
        let policy = Arc::new(config.into_policy().unwrap());
        Self {
            worker: Worker::new(policy, "test", vm),
            listener: 0,
            connection: 0,
        }
    }

    /// Makes a whole exchange with this path and this value of the header `k`. If the request passes
    /// at once, this returns its response.
    fn send(&mut self, path: &str, key: &str) -> Option<Response<'static>> {
        let headers: [Header; 2] = [(b":path", path.as_bytes()), (b"k", key.as_bytes())];
        let properties = |path: &[&str]| match path {
            ["destination", "address"] => Some(format!("10.0.0.1:{}", self.listener).into()),
            ["connection", "id"] => Some(self.connection.to_le_bytes().into()),
            _ => None,
        };
        let (decision, _) = self.worker.on_request(1, &headers, false, &properties);
        let mut response = Response {
            status: 200,
            headers: Vec::new(),
            body: "".into(),
        };
        if let Some(quotas) = self.worker.limiter.on_response(1, &|_| None) {
            add_quota_headers(&self.worker.policy, &quotas, None, &mut response);
        }
        self.worker.on_end(1, &properties);
        matches!(decision, Decision::Pass).then_some(response)
    }

    fn passes(&mut self, times: usize, path: &str) -> usize {
        (0..times)
            .filter(|_| self.send(path, "1").is_some())
            .count()
    }
}
