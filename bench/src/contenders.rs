//! The set-ups that are compared. Each is one Envoy worker on core 0, in front of nginx; everything
//! else runs on core 1.

use std::io::Write;
use std::process::Command;

use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::process::{Process, output};
use dripgate_tests::redis::Redis;
use dripgate_tests::{in_repo, nginx, yaml};
use serde_json::{Value, json};

use crate::load::Load;

pub const CONNECTIONS: usize = 32;
/// A daily rate and a burst: no run exhausts it, and each key stays live for minutes.
pub const AMPLE: Allowance = (100, 3_000_000);
/// What a limiter is held to, to prove that it limits.
pub const PROOF: Allowance = (5, 5);

/// The header that is each limit's key.
pub const ONE_LIMIT: &[&str] = &["x-api-key"];
pub const THREE_LIMITS: &[&str] = &["x-api-key"; 3];
pub const THREE_KEYS: &[&str] = &["x-api-key", "cookie", "x-forwarded-for"];

pub type Allowance = (u64, u64);

pub fn pin(process: u32, cores: &str) {
    output(Command::new("taskset").args([
        "--all-tasks",
        "--cpu-list",
        "--pid",
        cores,
        &process.to_string(),
    ]));
}

/// A request as an API client might send it, with its key in every place that a limit may look.
pub fn write_request(out: &mut Vec<u8>, path: &str, key: u64) {
    let (high, low) = (key >> 16, key & 0xffff);
    let _ = write!(
        out,
        "GET {path}/r{}/u{key}?page=2&k={key} HTTP/1.1\r\nhost: api.test\r\nuser-agent: bench/1.0\r\naccept: application/json\r\n\
         x-api-key: key-{key}\r\ncookie: theme=dark; k={key}\r\nx-forwarded-for: 2001:db8:{high:x}:{low:x}::1\r\n\r\n",
        key % 5_000
    );
}

pub struct Nginx(pub nginx::Server);

impl Nginx {
    pub fn start() -> Self {
        pin(std::process::id(), "1");
        Self(nginx::start(
            "keepalive_requests 1000000000; keepalive_timeout 1h;",
            "add_header x-used 2; return 200 'hello';",
        ))
    }

    /// Starts the set-up in front of nginx, with no access log. Envoy itself answers under `/direct`.
    pub fn behind(&self, label: &str, mut setup: Setup, workers: usize) -> Contender {
        setup.workers = workers;
        setup.manager()["access_log"] = json!([]);
        setup.listener("proxy")["connection_balance_config"] = json!({"exact_balance": {}});
        pin(std::process::id(), if workers == 1 { "0" } else { "0,1" });
        let envoy = setup.direct_route().upstream_port(self.0.port).start();
        pin(std::process::id(), "1");
        Contender {
            label: label.into(),
            load: Load::connect(envoy.port, CONNECTIONS),
            envoy,
            redis: None,
            service: None,
        }
    }
}

pub struct Contender {
    pub label: String,
    pub load: Load,
    pub envoy: Envoy,
    pub redis: Option<Redis>,
    pub service: Option<Process>,
}

impl Contender {
    pub fn cpu_us(&self) -> u64 {
        [
            Some(&self.envoy.process),
            self.redis.as_ref().map(|redis| &redis.process),
            self.service.as_ref(),
        ]
        .into_iter()
        .flatten()
        .map(Process::cpu_us)
        .sum()
    }

    /// Sends one request for each of these keys, and counts those admitted.
    pub fn send(&mut self, path: &str, mut keys: impl Iterator<Item = u64>) -> u64 {
        let slice = self.load.run(|out| {
            keys.next()
                .map(|key| write_request(out, path, key))
                .is_some()
        });
        assert_eq!(
            slice.errors, 0,
            "{} answered with neither 200 nor 429",
            self.label
        );
        slice.admitted
    }

    /// For a contender under [`PROOF`]: two keys must get five each, with quota headers.
    pub fn prove(mut self) {
        let admitted: u64 = (0..20)
            .map(|number| self.send("", std::iter::once(number % 2)))
            .sum();
        assert_eq!(admitted, 10, "{} does not limit", self.label);
        let mut request = Vec::new();
        write_request(&mut request, "", 2);
        let mut connection = self.envoy.connect();
        connection.0.get_mut().write_all(&request).unwrap();
        let response = connection.read().unwrap();
        assert!(
            response.header("x-ratelimit-remaining").is_some(),
            "{} sends no quota headers",
            self.label
        );
    }
}

pub fn with_filter(filter: Value) -> Setup {
    Setup::example("envoy").with(|setup| *setup.filter() = filter)
}

pub fn no_filter() -> Setup {
    Setup::example("envoy").with(|setup| drop(setup.filters().remove(0)))
}

pub fn empty_filter() -> Setup {
    Setup::example("envoy").module(&in_repo("dist/empty.wasm"))
}

pub fn dripgate(headers: &[&str], (rate, burst): Allowance) -> Setup {
    let limit = |(header, name)| json!({"name": name, "key": format!("header.{header}"), "rate": format!("{rate}/day"), "burst": burst});
    Setup::local(
        &json!({"max_keys": 1_000_000 * headers.len(), "limits": headers.iter().zip(0..).map(limit).collect::<Vec<_>>()}).to_string(),
    )
}

/// Takes a descriptor with this name from the header.
pub fn descriptor_action(header: &str, name: &str) -> Value {
    json!({"actions": [{"request_headers": {"header_name": header, "descriptor_key": name}}]})
}

/// Envoy's `local_ratelimit`, with a wildcard descriptor for each limit.
pub fn native(headers: &[&str], (rate, burst): Allowance) -> Setup {
    let bucket = json!({"max_tokens": burst, "tokens_per_fill": rate, "fill_interval": "86400s"});
    let (names, always) = (
        (0..headers.len()).map(|number| format!("k{number}")),
        yaml("default_value: {numerator: 100}"),
    );
    with_filter(json!({"name": "native", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
        "stat_prefix": "native",
        "filter_enabled": always,
        "filter_enforced": always,
        "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
        "token_bucket": bucket,
        "always_consume_default_token_bucket": false,
        "max_dynamic_descriptors": 1_000_000,
        "rate_limits": headers.iter().zip(names.clone()).map(|(header, name)| descriptor_action(header, &name)).collect::<Vec<_>>(),
        "descriptors": names.map(|name| json!({"entries": [{"key": name}], "token_bucket": bucket})).collect::<Vec<_>>(),
    }}))
}
