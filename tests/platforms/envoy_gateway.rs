//! Envoy Gateway's controller, and the proxy that its own Deployment describes.

use std::path::Path;

use dripgate_tests::process::{free_port, listens};
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, in_repo};

use crate::container::{Container, Running};
use crate::kubernetes::{Kubernetes, PUBLIC_IMAGE};
use crate::scenarios::{self, JWKS, Platform, Proxy, fetch, fleet_config};
use crate::{NODE, isolated};

const CONFIG: &str = "
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyGateway
gateway: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
extensionApis: {enableEnvoyPatchPolicy: true}
provider: {type: Kubernetes, kubernetes: {leaderElection: {disable: true}, proxyTopologyInjector: {disabled: true}}}
";

const GATEWAY: &str = "
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: eg}
spec: {concurrency: 2, mergeGateways: $MERGES}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: eg, namespace: default}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: eg}
spec: {gatewayClassName: eg, listeners: [{name: http, protocol: HTTP, port: 9090}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api}
spec: {parentRefs: [{name: eg}], rules: [{backendRefs: [{name: api, port: 80}]}]}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: tokens}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: eg}]
  jwt: {optional: true, providers: [{name: demo, localJWKS: {type: Inline, inline: '$JWKS'}}]}
";

struct EnvoyGateway {
    _controller: Running,
    kubernetes: Kubernetes,
}

impl EnvoyGateway {
    fn start(checkout: &Path, merges_gateways: bool) -> Self {
        let kubernetes = Kubernetes::start();
        let program = checkout.join("bin/envoy-gateway");
        kubernetes.install_crds(
            &checkout
                .join("charts/gateway-helm/charts/crds/crds")
                .display()
                .to_string(),
        );
        kubernetes.shell(&format!(
            "kubectl create namespace envoy-gateway-system && {} certgen --disable-topology-injector",
            program.display()
        ));
        kubernetes.add_pull_secret("default");
        kubernetes.add_host(NODE, "envoy-gateway.envoy-gateway-system.svc.cluster.local");
        kubernetes.apply(
            &GATEWAY
                .replace("$JWKS", JWKS)
                .replace("$MERGES", &merges_gateways.to_string()),
        );
        let mut container = Container::new(&kubernetes);
        let certificates = serde_json::json!({"secret": {"secretName": "envoy-gateway"}});
        container.add_volume(&kubernetes, "envoy-gateway-system", &certificates, "/certs");
        container
            .program(&program)
            .file("/config.yaml", CONFIG)
            .env("KUBECONFIG", "/.kube/config");
        Self {
            _controller: container.run(&["envoy-gateway", "server", "-c", "/config.yaml"], || {
                listens(18_000)
            }),
            kubernetes,
        }
    }
}

impl Platform for EnvoyGateway {
    fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    fn init_arguments(&self) -> String {
        "gateway".into()
    }

    fn namespace(&self) -> &'static str {
        "default"
    }

    fn jwt_payload(&self) -> &'static str {
        "demo"
    }

    fn start_proxy(&self) -> Proxy {
        let deployment = self.kubernetes.await_object(
            "-n envoy-gateway-system deployment -l app.kubernetes.io/component=proxy",
        );
        let (container, mut words) = Container::of_deployment(&self.kubernetes, &deployment);
        let (admin_port, metrics_port) = (free_port(), free_port());
        for word in &mut words {
            *word = word
                .replace("19000", &admin_port.to_string())
                .replace("19001", &metrics_port.to_string());
        }
        words.push("--disable-hot-restart".into());
        let is_ready = || {
            fetch(admin_port, "/ready").is_some()
                && fetch(admin_port, "/listeners").is_some_and(|text| text.contains(":9090"))
        };
        Proxy {
            port: 9090,
            admin_port,
            metrics_port,
            container: container.run(&words, is_ready),
        }
    }
}

fn with_envoy_gateway(test: impl FnOnce(&EnvoyGateway)) {
    isolated("ENVOY_GATEWAY", |checkout| {
        test(&EnvoyGateway::start(&checkout, false))
    });
}

#[test]
fn it_limits_by_header_and_claim_and_keeps_counts() {
    with_envoy_gateway(scenarios::limits_by_header_and_claim_and_keeps_counts);
}

#[test]
fn two_proxies_share_a_limit_and_outlast_redis() {
    with_envoy_gateway(scenarios::two_proxies_share_a_limit_and_outlast_redis);
}

#[test]
fn a_cluster_is_reached() {
    with_envoy_gateway(|gateway| scenarios::a_cluster_is_reached(gateway, true));
}

#[test]
fn a_bad_config_or_a_missing_image_stops_no_traffic() {
    with_envoy_gateway(scenarios::a_bad_config_or_a_missing_image_stops_no_traffic);
}

#[test]
fn a_limit_that_denies_fails_closed_and_the_examples_are_accepted() {
    with_envoy_gateway(|gateway| {
        let folder = in_repo("envoy/gateway");
        gateway.kubernetes.shell(&format!(
            "cp -r {} example && gzip <{} >example/dripgate.wasm.gz && kubectl apply --server-side --dry-run=server -k example",
            folder.display(),
            in_repo("dist/dripgate.wasm").display()
        ));
        scenarios::a_limit_that_denies_fails_closed(gateway, 500);
    });
}

#[test]
fn merged_gateways_reach_redis() {
    isolated("ENVOY_GATEWAY", |checkout| {
        let (gateway, redis) = (EnvoyGateway::start(&checkout, true), Redis::start());
        gateway.install(
            &format!(
                "--image {PUBLIC_IMAGE} --merged-class eg --redis {}",
                redis.url()
            ),
            &fleet_config("local", 2),
        );
        let _adapter = gateway.kubernetes.start_adapter("default");
        let proxy = gateway.start_proxy();
        proxy.await_store();
        proxy.assert_limits_to(2);
        eventually("Redis has the counts", || redis.spent("plan") >= 2);
    });
}

#[test]
fn a_secret_reaches_the_plugin_by_the_patch_that_init_writes() {
    with_envoy_gateway(|gateway| {
        gateway.install(&format!("--image {PUBLIC_IMAGE}"), scenarios::OPERATED);
        gateway.kubernetes.shell(&format!(
            "kubectl -n envoy-gateway-system create secret generic dripgate --from-literal DRIPGATE_TOKEN={} \
             && kubectl patch envoyproxy eg --type merge --patch-file out/secrets.patch",
            scenarios::TOKEN
        ));
        eventually("the Deployment has the variable", || {
            gateway
                .kubernetes
                .shell("kubectl -n envoy-gateway-system get deployment -o yaml")
                .contains("DRIPGATE_TOKEN")
        });
        scenarios::a_client_can_be_blocked(gateway);
    });
}
