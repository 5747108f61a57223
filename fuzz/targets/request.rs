//! Paths, queries, cookies, credentials, addresses, hosts, properties and numbers, parted by newlines.
#![no_main]

use std::sync::Arc;

use dripgate_core::policy::Policy;
use dripgate_core::request::{NoMetadata, Reader, Reading, Request};
use dripgate_fuzz::{Proxy, policy};

const CONFIG: &str = r#"{"client_ip": {"trusted_hops": 1}, "max_keys": 9,
  "exempt": [{"path": ["/free/**", "/{a}/*.js", {"regex": "/r/[^a-z]+/"}]}, {"header.authorization": ["Token a*", {"regex": "Basic b.+"}]}], "limits": [
  {"name": "a", "key": ["ip", "path"], "rate": "1/s", "match": [{"path": "/**/a/*"}, {"ip": "10.0.0.0/8"}, {"host": "*.a*b"}, {"path.2": "x*"}]},
  {"name": "b", "key": ["query.k", "cookie.k", "host", "path.1"], "rate": {"from": "jwt.n", "default": "2/d"}, "burst": {"from": "query.k", "default": 2},
   "cost": {"from": "cookie.k", "default": 1}, "queue": 100000, "final_cost": "property.cost", "quota_headers": ["github", "ietf"]},
  {"name": "c", "key": ["jwt.n", "header.authorization", {"from": "cookie.k", "ignore_case": true}],
   "algorithm": "sliding_counter", "rate": {"from": "query.k", "default": "2/366d"}, "final_cost": "response.header.n"}]}"#;

thread_local!(static POLICY: Arc<Policy> = policy(CONFIG.as_bytes()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let policy = POLICY.with(Arc::clone);
    let mut proxy = Proxy::new(policy.clone());
    let mut parts = bytes.split(|byte| *byte == b'\n');
    while let Some(path) = parts.next() {
        let [host, cookie, forwarded, value] = [(); 4].map(|()| parts.next().unwrap_or_default());
        let headers = [
            (&b":path"[..], path),
            (b":authority", host),
            (b"cookie", cookie),
            (b"x-forwarded-for", forwarded),
            (b"authorization", value),
        ];
        proxy.exchange(&headers, value);
        let reader = Reader::new(
            &policy.attributes,
            Request {
                headers: &headers,
                metadata: &NoMetadata,
            },
        );
        // The index finds only what fits generously, so whatever fits strictly must too.
        let fits = |reading| policy.exempt.as_ref().unwrap().fits(&reader, reading);
        assert!(!fits(Reading::Strict) || fits(Reading::Generous));
    }
});
