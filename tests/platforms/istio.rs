//! Istio's control plane and agent, with stock Envoy as the proxy, and the tests of its gateway.

use std::path::PathBuf;

use dripgate_tests::process::{free_port, listens};
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, in_repo};
use serde_json::{Value, json};

use crate::container::{Container, Running};
use crate::kubernetes::{Kubernetes, PUBLIC_IMAGE};
use crate::scenarios::{self, JWKS, Platform, Proxy, fetch, fleet_config};
use crate::{NODE, isolated};

/// Stock Envoy lacks Istio's own filters, which these would add.
const FOR_STOCK_ENVOY: [&str; 3] = [
    "PILOT_ENABLE_METADATA_EXCHANGE",
    "PILOT_ENABLE_ALPN_FILTER",
    "PEER_METADATA_DISCOVERY",
];

const GATEWAY: &str = "
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: ingress}
spec: {selector: {istio: ingressgateway}, servers: [{port: {number: 8080, name: http, protocol: HTTP}, hosts: ['*']}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: api}
spec: {hosts: ['*'], gateways: [ingress], http: [{route: [{destination: {host: api}}]}]}
---
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: tokens, namespace: istio-system}
spec: {selector: {matchLabels: {istio: ingressgateway}}, jwtRules: [{issuer: demo, jwks: '$JWKS'}]}
";

pub struct Istio {
    _istiod: Running,
    pub kubernetes: Kubernetes,
    checkout: PathBuf,
    kind: &'static str,
}

pub struct Pod<'a> {
    /// This is `router`, `sidecar` or `waypoint`.
    pub role: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub address: &'a str,
    pub labels: Value,
}

impl Istio {
    /// `prepare` installs what istiod must find at its start, and returns more variables for it.
    pub fn start(
        checkout: PathBuf,
        kind: &'static str,
        prepare: impl FnOnce(&Kubernetes) -> Vec<&'static str>,
    ) -> Self {
        let kubernetes = Kubernetes::start();
        kubernetes.install_crds(
            &checkout
                .join("manifests/charts/base/files/crd-all.gen.yaml")
                .display()
                .to_string(),
        );
        kubernetes.shell("kubectl create namespace istio-system");
        kubernetes.add_pull_secret("istio-system");
        kubernetes.add_host(NODE, "istiod.istio-system.svc");
        kubernetes.apply(&GATEWAY.replace("$JWKS", JWKS));
        let mut container = Container::new(&kubernetes);
        for name in prepare(&kubernetes) {
            container.env(name, "true");
        }
        for name in FOR_STOCK_ENVOY {
            container.env(name, "false");
        }
        container
            .env("POD_NAMESPACE", "istio-system")
            .env("POD_NAME", "istiod");
        container
            .env("VALIDATION_WEBHOOK_CONFIG_NAME", "")
            .env("INJECTION_WEBHOOK_CONFIG_NAME", "");
        container
            .program(&checkout.join("bin/pilot-discovery"))
            .file("/etc/istio/config/mesh", "defaultProviders: {metrics: []}");
        let words = [
            "pilot-discovery",
            "discovery",
            "--kubeconfig=/.kube/config",
            "--httpAddr=127.0.0.1:15080",
        ];
        let istiod = container.run(&words, || {
            listens(15_012) && fetch(15_080, "/ready").is_some()
        });
        Self {
            _istiod: istiod,
            kubernetes,
            checkout,
            kind,
        }
    }

    /// Makes the pod in the API server, and starts its agent, which starts Envoy.
    pub fn start_agent(&self, pod: &Pod, port: u16, is_ready: impl Fn(u16) -> bool) -> Proxy {
        let Pod {
            namespace,
            name,
            address,
            ..
        } = pod;
        let mut container = self.create_pod(pod);
        let (admin_port, metrics_port) = (free_port(), free_port());
        let config = json!({"binaryPath": "/programs/envoy", "proxyAdminPort": admin_port, "statusPort": free_port(), "concurrency": 2});
        container
            .env("PROXY_CONFIG", &config.to_string())
            .env("CLOUD_PLATFORM", "none")
            .env("PEER_METADATA_DISCOVERY", "false");
        container
            .env("ENVOY_PROMETHEUS_PORT", &metrics_port.to_string())
            .env("ENVOY_STATUS_PORT", &free_port().to_string());
        container
            .env("PROXY_XDS_DEBUG_VIA_AGENT", "false")
            .env("ISTIO_META_CLUSTER_ID", "Kubernetes");
        container
            .env("POD_NAME", name)
            .env("POD_NAMESPACE", namespace)
            .env("INSTANCE_IP", address)
            .env("SERVICE_ACCOUNT", name);
        container.env("DRIPGATE_TOKEN", scenarios::TOKEN);
        if pod.role == "sidecar" {
            // With no iptables, a Sidecar resource says where Envoy listens.
            container.env("ISTIO_META_INTERCEPTION_MODE", "NONE");
        }
        container
            .program(&self.checkout.join("bin/pilot-agent"))
            .file("/etc/istio/proxy/empty", "")
            .file("/var/lib/istio/data/empty", "");
        // A waypoint's agent ignores the switch for this extension, which stock Envoy lacks.
        let template = std::fs::read_to_string(
            self.checkout
                .join("tools/packaging/common/envoy_bootstrap.json"),
        )
        .unwrap();
        container.file(
            "/var/lib/istio/envoy/envoy_bootstrap_tmpl.json",
            template.replace("if .metadata_discovery", "if false"),
        );
        let domain = format!("--domain={namespace}.svc.cluster.local");
        let container = container.run(&["pilot-agent", "proxy", pod.role, &domain], || {
            is_ready(admin_port)
        });
        Proxy {
            port,
            admin_port,
            metrics_port,
            container,
        }
    }

    fn create_pod(&self, pod: &Pod) -> Container {
        let Pod {
            namespace,
            name,
            address,
            labels,
            ..
        } = pod;
        let manifest = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "spec": {"serviceAccountName": name, "containers": [{"name": "istio-proxy", "image": "none"}]},
        });
        self.kubernetes.apply(&manifest.to_string());
        let status = json!({"status": {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}});
        let token = self.kubernetes.shell(&format!(
            "(kubectl -n {namespace} patch pod {name} --subresource status -p '{status}' && kubectl -n {namespace} create serviceaccount {name}) >&2 \
             && kubectl -n {namespace} create token {name} --audience istio-ca --bound-object-kind Pod --bound-object-name {name}"
        ));
        let mut container = Container::new(&self.kubernetes);
        let lines: String = labels
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("{name}={value}\n"))
            .collect();
        container
            .file("/var/run/secrets/tokens/istio-token", token)
            .file("/etc/istio/pod/labels", lines);
        let root = json!({"configMap": {"name": "istio-ca-root-cert"}});
        container.add_volume(&self.kubernetes, namespace, &root, "/var/run/secrets/istio");
        container
    }
}

/// Returns a test of whether the Envoy with some admin port is serving on this port.
pub fn serves(port: u16) -> impl Fn(u16) -> bool {
    move |admin_port| {
        fetch(admin_port, "/ready").is_some()
            && fetch(admin_port, "/listeners")
                .is_some_and(|text| text.contains(&format!(":{port}")))
    }
}

impl Platform for Istio {
    fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    fn init_arguments(&self) -> String {
        format!("istio --kind {}", self.kind)
    }

    fn namespace(&self) -> &'static str {
        "istio-system"
    }

    fn jwt_payload(&self) -> &'static str {
        "payload"
    }

    fn start_proxy(&self) -> Proxy {
        let number = free_port();
        let pod = Pod {
            role: "router",
            namespace: "istio-system",
            name: &format!("gateway-{number}"),
            address: &format!("10.1.{}.{}", number / 250, number % 250 + 1),
            labels: json!({"istio": "ingressgateway"}),
        };
        self.start_agent(&pod, 8080, serves(8080))
    }
}

pub fn with_istio(kind: &'static str, test: impl FnOnce(&Istio)) {
    isolated("ISTIO", |checkout| {
        test(&Istio::start(checkout, kind, |_| Vec::new()))
    });
}

#[test]
fn a_wasm_plugin_limits_by_header_and_claim_and_keeps_counts() {
    with_istio(
        "wasm-plugin",
        scenarios::limits_by_header_and_claim_and_keeps_counts,
    );
}

#[test]
fn a_traffic_extension_limits_by_header_and_claim_and_keeps_counts() {
    with_istio(
        "traffic-extension",
        scenarios::limits_by_header_and_claim_and_keeps_counts,
    );
}

#[test]
fn two_proxies_share_a_limit_and_outlast_redis() {
    with_istio(
        "traffic-extension",
        scenarios::two_proxies_share_a_limit_and_outlast_redis,
    );
}

#[test]
fn a_cluster_is_reached_from_inside_the_proxy() {
    with_istio("wasm-plugin", |istio| {
        scenarios::a_cluster_is_reached(istio, false)
    });
}

#[test]
fn a_bad_config_or_a_missing_image_stops_no_traffic() {
    with_istio(
        "wasm-plugin",
        scenarios::a_bad_config_or_a_missing_image_stops_no_traffic,
    );
}

#[test]
fn a_limit_that_denies_fails_closed_and_the_examples_are_accepted() {
    with_istio("wasm-plugin", |istio| {
        let examples = in_repo("envoy/istio");
        istio.kubernetes.shell(&format!(
            "kubectl apply --server-side --dry-run=server -R -f {}",
            examples.display()
        ));
        scenarios::a_limit_that_denies_fails_closed(istio, 403);
    });
}

#[test]
fn a_missing_image_for_the_adapter_stops_no_new_proxy() {
    with_istio("wasm-plugin", |istio| {
        let redis = Redis::start();
        istio.install(
            &format!("--image {PUBLIC_IMAGE} --redis {}", redis.url()),
            &fleet_config("local", 2),
        );
        istio
            .kubernetes
            .shell("sed -i s/dripgate:1/dripgate:absent/ out/redis.yaml");
        istio.kubernetes.apply_output();
        let proxy = istio.start_proxy();
        proxy.assert_limits_to(2);
        istio.edit("dripgate:absent", "dripgate:1");
        proxy.await_store();
        proxy.assert_limits_to(2);
        eventually("Redis has the counts", || redis.spent("plan") >= 2);
    });
}

#[test]
fn a_caller_that_a_policy_denies_spends_nothing() {
    with_istio("wasm-plugin", |istio| {
        istio.kubernetes.apply(
            "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: deny, namespace: istio-system},
              spec: {action: DENY, rules: [{when: [{key: 'request.headers[x-deny]', values: ['1']}]}]}}",
        );
        istio.install(
            &format!("--image {PUBLIC_IMAGE}"),
            "limits: {name: a, key: header.x-api-key, rate: 2/day}",
        );
        let proxy = istio.start_proxy();
        assert_eq!(proxy.statuses(3, "x-api-key: k | x-deny: 1"), [403; 3]);
        assert_eq!(proxy.statuses(3, "x-api-key: k"), [200, 200, 429]);
    });
}

#[test]
fn a_secret_reaches_the_plugin_from_the_proxys_environment() {
    with_istio("wasm-plugin", |istio| {
        istio.install(&format!("--image {PUBLIC_IMAGE}"), scenarios::OPERATED);
        let patched = istio.kubernetes.shell(
            "kubectl create deployment istio-proxy --image istio-proxy >&2 \
             && kubectl patch deployment istio-proxy --patch-file out/secrets.patch -o jsonpath='{.spec.template.spec.containers[*].env}'",
        );
        assert!(
            patched.contains(r#""secretKeyRef":{"key":"DRIPGATE_TOKEN","name":"dripgate"}"#),
            "{patched}"
        );
        scenarios::a_client_can_be_blocked(istio);
    });
}
