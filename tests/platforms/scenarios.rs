//! What must hold under every control plane.

use std::sync::atomic::{AtomicU32, Ordering};

use dripgate_tests::certificates::certificates;
use dripgate_tests::client::Connection;
use dripgate_tests::eventually;
use dripgate_tests::jwt::bearer;
use dripgate_tests::prometheus::{Prometheus, dashboard_queries};
use dripgate_tests::redis::Redis;
use serde_json::json;

use crate::container::Running;
use crate::kubernetes::{Kubernetes, PRIVATE_IMAGE, PUBLIC_IMAGE};

/// This has the key with which `dripgate_tests::jwt` signs.
pub const JWKS: &str = r#"{"keys": [{"kty": "oct", "alg": "HS256", "k": "ZHJpcGdhdGUtZGVtby1zZWNyZXQtbmV2ZXItdXNlLWl0"}]}"#;

/// A platform has a gateway, whose route leads to the upstream, and which verifies a JWT if there is one.
pub trait Platform {
    fn kubernetes(&self) -> &Kubernetes;

    /// Returns the arguments of `dripgate init` for that gateway.
    fn init_arguments(&self) -> String;

    fn namespace(&self) -> &'static str;

    /// Returns the name under which the platform keeps a token's claims.
    fn jwt_payload(&self) -> &'static str;

    /// All the gateway's proxies listen on one port, so the kernel spreads connections over them as a Service would.
    fn start_proxy(&self) -> Proxy;

    fn install(&self, options: &str, config: &str) {
        self.kubernetes()
            .init_and_apply(&format!("{} {options}", self.init_arguments()), config);
    }

    /// Edits what `init` wrote, as a user might without `check`, and applies it.
    fn edit(&self, old: &str, new: &str) {
        self.kubernetes().shell(&format!(
            "grep -q '{old}' out/*.yaml && sed -i 's|{old}|{new}|' out/*.yaml"
        ));
        self.kubernetes().apply_output();
    }
}

pub struct Proxy {
    pub port: u16,
    pub admin_port: u16,
    pub metrics_port: u16,
    pub container: Running,
}

/// Returns the body of an answer with status 200.
pub fn fetch(port: u16, path: &str) -> Option<String> {
    let stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    let reply = Connection::new(stream)
        .try_send(&format!("GET {path}"))
        .ok()?;
    (reply.status() == 200).then(|| reply.text())
}

fn new_key() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("x-api-key: {}", NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Proxy {
    pub fn statuses(&self, count: usize, header: &str) -> Vec<u16> {
        (0..count)
            .map(|_| {
                Connection::to(self.port)
                    .send(&format!("GET / | {header}"))
                    .status()
            })
            .collect()
    }

    /// Waits until a new client's first request gets this status, and is told of this limit or of none.
    #[track_caller]
    pub fn await_answer(&self, status: u16, limit: Option<u64>) {
        eventually(
            &format!("a request gets {status} and the limit {limit:?}"),
            || {
                let reply = Connection::to(self.port).try_send(&format!("GET / | {}", new_key()));
                reply.is_ok_and(|reply| {
                    (reply.status(), reply.number("x-ratelimit-limit")) == (status, limit)
                })
            },
        );
    }

    #[track_caller]
    pub fn assert_limits_to(&self, limit: usize) {
        self.await_answer(200, Some(limit as u64));
        assert_eq!(
            self.statuses(limit + 1, &new_key()),
            [vec![200; limit], vec![429]].concat()
        );
    }

    #[track_caller]
    fn assert_passes_all(&self) {
        self.await_answer(200, None);
        assert_eq!(self.statuses(20, &new_key()), [200; 20]);
    }

    pub fn stat(&self, name: &str) -> u64 {
        let text = fetch(
            self.admin_port,
            &format!("/stats?filter=wasmcustom.dripgate.{name}$"),
        )
        .unwrap();
        text.trim().rsplit(' ').next().unwrap().parse().unwrap_or(0)
    }

    #[track_caller]
    pub fn await_store(&self) {
        eventually("the store is healthy", || self.stat("store.healthy") == 1);
    }

    #[track_caller]
    fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || {
            self.container.process.log().contains(text)
        });
    }
}

pub fn fleet_config(on_store_failure: &str, count: u64) -> String {
    format!(
        "{{namespace: shop, store: {{cluster: dripgate_store, timeout: 2s}}, on_store_failure: {on_store_failure},
          limits: {{name: plan, key: header.x-api-key, rate: {count}/day}}}}"
    )
}

pub fn limits_by_header_and_claim_and_keeps_counts(platform: &impl Platform) {
    let config = format!(
        "{{jwt_payload: {}, limits: [{{name: by-key, key: header.x-api-key, missing_key: skip, rate: 2/day}},
           {{name: by-user, key: jwt.sub, missing_key: skip, rate: 1/day}}]}}",
        platform.jwt_payload()
    );
    let proxy = platform.start_proxy();
    proxy.assert_passes_all();
    platform.install(
        &format!("--image {PRIVATE_IMAGE} --pull-secret pull"),
        &config,
    );
    proxy.assert_limits_to(2);
    let [ann, bob] = ["ann", "bob"].map(|user| bearer(json!({"sub": user})));
    assert_eq!(
        [proxy.statuses(2, &ann), proxy.statuses(2, &bob)],
        [[200, 429]; 2]
    );

    assert_eq!(proxy.statuses(3, "x-api-key: kept"), [200, 200, 429]);
    platform.edit("2/day", "3/day");
    proxy.assert_limits_to(3);
    assert_eq!(proxy.statuses(2, "x-api-key: kept"), [200, 429]);
    assert_eq!(proxy.statuses(1, &ann), [429]);
}

/// The image is private, and Redis takes only TLS from an ACL user whose password is in a Secret.
pub fn two_proxies_share_a_limit_and_outlast_redis(platform: &impl Platform) {
    let kubernetes = platform.kubernetes();
    certificates(&kubernetes.desk.path(""), &["DNS:cache.example.com"]);
    let [certificate, key] =
        ["0.pem", "0.key"].map(|name| kubernetes.desk.path(name).display().to_string());
    let mut redis = Redis::with(&[
        "--tls-port",
        "6379",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]);
    redis.query::<()>("ACL SETUSER limiter on >hunter2 ~dripgate:* +@all");
    kubernetes.add_host("127.0.0.1", "cache.example.com");
    kubernetes.shell(&format!(
        "kubectl -n {} create secret generic redis --from-literal password=hunter2",
        platform.namespace()
    ));
    platform.install(
        &format!("--image {PRIVATE_IMAGE} --pull-secret pull --redis rediss://limiter@cache.example.com --redis-ca ca.pem --redis-secret redis"),
        &fleet_config("local", 10),
    );
    let _adapter = kubernetes.start_adapter(platform.namespace());
    let proxies = [platform.start_proxy(), platform.start_proxy()];
    eventually("they see each other", || {
        proxies.iter().all(|proxy| proxy.stat("store.proxies") == 2)
    });
    assert_eq!(
        proxies[0].statuses(40, &new_key()),
        [vec![200; 10], vec![429; 30]].concat()
    );
    assert_eq!(redis.spent("plan"), 10);
    assert!(
        redis
            .query::<String>("CLIENT LIST")
            .contains("user=limiter")
    );
    eventually("both have refused some", || {
        proxies
            .iter()
            .all(|proxy| proxy.stat("limit.plan.refused") > 0)
    });

    let prometheus = Prometheus::scraping(&[proxies[0].metrics_port, proxies[1].metrics_port]);
    for query in dashboard_queries() {
        eventually(&format!("{query} has a value"), || {
            proxies[0].statuses(12, &new_key());
            prometheus
                .values(&query)
                .iter()
                .any(|value| value.is_finite())
        });
    }
    assert_eq!(
        prometheus.values("count(dripgate_limit_refused{limit='plan'})"),
        [2.0]
    );

    let [running, other] = proxies;
    drop(other);
    redis.process.kill();
    running.await_log("the store failed");
    running.assert_limits_to(10);
    drop(running);
    platform.start_proxy().assert_limits_to(10);
}

pub fn a_cluster_is_reached(platform: &impl Platform, has_adapter_service: bool) {
    let shards = Redis::cluster();
    platform.install(
        &format!(
            "--image {PUBLIC_IMAGE} --redis redis://127.0.0.1:{} --redis-cluster",
            shards[0].port
        ),
        &fleet_config("local", 2),
    );
    let _adapter =
        has_adapter_service.then(|| platform.kubernetes().start_adapter(platform.namespace()));
    let proxy = platform.start_proxy();
    proxy.await_store();
    for _ in 0..30 {
        proxy.assert_limits_to(2);
    }
    eventually("every shard has counts", || {
        shards.iter().all(|shard| shard.spent("plan") > 0)
    });
}

pub fn a_bad_config_or_a_missing_image_stops_no_traffic(platform: &impl Platform) {
    let await_alert = |proxy: &Proxy, is_expected: bool| {
        let prometheus = Prometheus::scraping(&[proxy.metrics_port]);
        // The rule's own window is too long for a test.
        let query = prometheus
            .query_of_alert("DripgateAbsent")
            .replace("[2m]", "[12s]");
        eventually("the proxy has been scraped for a while", || {
            prometheus.values("count_over_time(up[1m]) > 6").len() == 1
        });
        eventually("the alert is right", || {
            prometheus.values(&query).is_empty() != is_expected
        });
    };
    let image = format!("--image {PUBLIC_IMAGE}");
    let config = "limits: {name: a, key: header.x-api-key, rate: 2/day}";
    platform.install(&image, config);
    let proxy = platform.start_proxy();
    proxy.assert_limits_to(2);
    await_alert(&proxy, false);

    platform.edit("2/day", "2/fortnight");
    proxy.await_log("dripgate: config refused");
    proxy.assert_limits_to(2);
    drop(proxy);
    let proxy = platform.start_proxy();
    proxy.await_log("dripgate: config refused");
    proxy.assert_passes_all();
    await_alert(&proxy, true);
    platform.edit("2/fortnight", "3/day");
    proxy.assert_limits_to(3);

    platform.edit("dripgate:1", "dripgate:absent");
    proxy.assert_passes_all();
    drop(proxy);
    let proxy = platform.start_proxy();
    proxy.assert_passes_all();
    await_alert(&proxy, true);
    platform.edit("dripgate:absent", "dripgate:1");
    proxy.assert_limits_to(3);
}

/// `status` is what the platform answers in place of a module that it cannot load.
pub fn a_limit_that_denies_fails_closed(platform: &impl Platform, status: u16) {
    platform.install(
        &format!("--image {PUBLIC_IMAGE} --redis 127.0.0.1:1"),
        &fleet_config("deny", 2),
    );
    let proxy = platform.start_proxy();
    proxy.await_answer(503, None);
    platform.edit("dripgate:1", "dripgate:absent");
    proxy.await_answer(status, None);
}

pub const TOKEN: &str = "a-token-of-at-least-thirty-two-characters";
pub const OPERATED: &str = "{operator: {token: {env: DRIPGATE_TOKEN}}, limits: {name: a, key: header.x-api-key, rate: 2/day}}";

/// The platform has been given [`OPERATED`] and the token. A JWT filter would take that token for its own.
pub fn a_client_can_be_blocked(platform: &impl Platform) {
    let _ = platform.kubernetes().try_shell("kubectl delete securitypolicy tokens || kubectl -n istio-system delete requestauthentication tokens");
    let proxy = platform.start_proxy();
    proxy.assert_limits_to(2);
    let block = format!(
        "DRIPGATE_TOKEN={TOKEN} NO_PROXY='*' dripgate block limits.yaml --proxy http://127.0.0.1:{} -H x-api-key:bad --for 1h",
        proxy.port
    );
    eventually("the block is taken", || {
        platform.kubernetes().try_shell(&block).is_ok()
    });
    dripgate_tests::sleep_ms(2_000);
    assert_eq!(proxy.statuses(1, "x-api-key: bad"), [429]);
    assert!(
        !fetch(proxy.admin_port, "/config_dump")
            .unwrap()
            .contains(TOKEN)
    );
}
