//! Istio's sidecars and waypoints.

use dripgate_tests::eventually;
use dripgate_tests::redis::Redis;
use serde_json::{Value, json};

use crate::isolated;
use crate::istio::{Istio, Pod, serves, with_istio};
use crate::kubernetes::{PRIVATE_IMAGE, PUBLIC_IMAGE, items};
use crate::scenarios::{Platform, Proxy, fetch, fleet_config};

/// Starts a sidecar in the default namespace, which takes a Service's calls on `port` and passes them to `target`.
/// Calls to any Service in `egress` go through it too, on 127.0.0.1.
fn start_sidecar(
    istio: &Istio,
    app: &str,
    address: &str,
    (protocol, port, target): (&str, u16, String),
    egress: &Value,
) -> Proxy {
    let sidecar = json!({
        "apiVersion": "networking.istio.io/v1", "kind": "Sidecar", "metadata": {"name": app},
        "spec": {
            "workloadSelector": {"labels": {"app": app}},
            "ingress": [{"port": {"number": port, "protocol": protocol, "name": "in"}, "bind": address, "defaultEndpoint": target}],
            "egress": egress,
        },
    });
    istio.kubernetes.apply(&sidecar.to_string());
    let labels = json!({"app": app, "security.istio.io/tlsMode": "istio"});
    istio.start_agent(
        &Pod {
            role: "sidecar",
            namespace: "default",
            name: app,
            address,
            labels,
        },
        port,
        serves(port),
    )
}

/// Returns the egress of a sidecar that has a cluster for every service, and no listener for any.
fn no_listeners() -> Value {
    json!([{"port": {"number": 0, "protocol": "TCP", "name": "none"}, "bind": "unix:///tmp/none", "hosts": ["./*"]}])
}

#[test]
fn a_sidecar_limits_each_peer_with_the_adapter_inside_it() {
    with_istio("wasm-plugin", |istio| {
        let (kubernetes, redis) = (&istio.kubernetes, Redis::start());
        let config = fleet_config("local", 2).replace(
            "key: header.x-api-key",
            "key: [peer, header.x-api-key], match: {peer: '*/sa/gateway-*'}",
        );
        kubernetes.init_and_apply(
            &format!(
                "istio --for sidecar --selector app=api --image {PUBLIC_IMAGE} --redis {}",
                redis.url()
            ),
            &config,
        );
        let target = format!("127.0.0.1:{}", kubernetes.upstream.port);
        let sidecar = start_sidecar(
            istio,
            "api",
            "10.0.0.3",
            ("HTTP", 9080, target),
            &no_listeners(),
        );
        kubernetes.set_endpoint("default", "api", ("http", 9080), "10.0.0.3", Some("api"));
        sidecar.await_store();
        istio.start_proxy().assert_limits_to(2);
        eventually("Redis has the counts", || redis.spent("plan") >= 2);
    });
}

#[test]
fn a_redis_in_a_strict_mesh_is_reached() {
    with_istio("wasm-plugin", |istio| {
        let (kubernetes, redis) = (&istio.kubernetes, Redis::start());
        kubernetes.apply("{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: strict}, spec: {mtls: {mode: STRICT}}}");
        kubernetes.add_service("redis", "tcp", 6379, 16_379);
        let _redis_sidecar = start_sidecar(
            istio,
            "redis",
            "10.0.0.4",
            ("TCP", 16_379, format!("127.0.0.1:{}", redis.port)),
            &no_listeners(),
        );
        kubernetes.set_endpoint(
            "default",
            "redis",
            ("tcp", 16_379),
            "10.0.0.4",
            Some("redis"),
        );
        let plain = redis::Client::open("redis://10.0.0.4:16379")
            .unwrap()
            .get_connection();
        assert!(
            plain
                .and_then(|mut connection| redis::cmd("PING").exec(&mut connection))
                .is_err()
        );

        // The gateway's own namespace is the mesh's root, whose policies would reach every proxy.
        kubernetes.add_pull_secret("default");
        kubernetes.init_and_apply(
            &format!("istio --namespace default --image {PRIVATE_IMAGE} --pull-secret pull --redis redis.default.svc.cluster.local:6379"),
            &fleet_config("deny", 2),
        );
        kubernetes.add_host("127.0.0.1", "redis.default.svc.cluster.local");
        let to_redis = json!([{"port": {"number": 6379, "protocol": "TCP", "name": "tcp"}, "bind": "127.0.0.1", "hosts": ["./redis.default.svc.cluster.local"]}]);
        let _adapter = kubernetes.start_adapter("default");
        let _adapter_sidecar = start_sidecar(
            istio,
            "dripgate-adapter",
            "10.0.0.5",
            ("TCP", 16_380, "127.0.0.1:6380".into()),
            &to_redis,
        );
        kubernetes.set_endpoint(
            "default",
            "dripgate-adapter",
            ("tcp-store", 16_380),
            "10.0.0.5",
            Some("dripgate-adapter"),
        );

        let labels = json!({"istio": "ingressgateway"});
        let pod = Pod {
            role: "router",
            namespace: "default",
            name: "gateway",
            address: "10.0.0.6",
            labels,
        };
        let gateway = istio.start_agent(&pod, 8080, serves(8080));
        gateway.await_store();
        gateway.assert_limits_to(2);
        assert!(redis.spent("plan") >= 2);
    });
}

const WAYPOINT: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: waypoint}
spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}
---
apiVersion: v1
kind: Service
metadata: {name: waypoint, labels: {gateway.istio.io/managed: istio.io-mesh-controller}}
spec: {selector: {gateway.networking.k8s.io/gateway-name: waypoint}, ports: [{name: mesh, port: 15008}]}
";

/// Stock Envoy refuses a waypoint's listeners, which need Istio's own filters. So this reads the config that istiod makes.
#[test]
fn a_waypoint_is_given_the_plugin_and_a_cluster_for_the_adapter() {
    isolated("ENVOY_GATEWAY", |gateway_checkout| {
        isolated("ISTIO", |checkout| {
            let istio = Istio::start(checkout, "traffic-extension", |kubernetes| {
                let crds = gateway_checkout
                    .join("charts/gateway-helm/charts/crds/crds/gatewayapi-crds.yaml");
                kubernetes.install_crds(&crds.display().to_string());
                vec!["PILOT_ENABLE_AMBIENT"]
            });
            check_waypoint(&istio);
        });
    });
}

fn check_waypoint(istio: &Istio) {
    let kubernetes = &istio.kubernetes;
    kubernetes.apply(WAYPOINT);
    kubernetes.shell("kubectl label service api istio.io/use-waypoint=waypoint");
    kubernetes.init_and_apply(
        &format!("istio --for waypoint --image {PUBLIC_IMAGE} --redis cache.example.com:6379"),
        &fleet_config("local", 2),
    );
    let labels = json!({"gateway.networking.k8s.io/gateway-name": "waypoint", "gateway.istio.io/managed": "istio.io-mesh-controller"});
    let pod = Pod {
        role: "waypoint",
        namespace: "default",
        name: "waypoint",
        address: "10.0.0.7",
        labels,
    };
    let _waypoint = istio.start_agent(&pod, 15_008, |_| true);
    let resources = |kind: &str| -> Vec<String> {
        let dump = fetch(
            15_014,
            &format!("/debug/config_dump?proxyID=waypoint.default&types={kind}"),
        );
        let dump: Value = serde_json::from_str(&dump.unwrap_or_default()).unwrap_or_default();
        items(&dump["configs"]).map(Value::to_string).collect()
    };
    let has_cluster = || {
        resources("cds")
            .concat()
            .contains("\"outbound|6380||dripgate-adapter.default.svc.cluster.local\"")
    };
    eventually("it has the adapter's cluster", has_cluster);
    eventually("the service's filters have the plugin", || {
        resources("lds").concat().contains("default.dripgate")
    });
    kubernetes.shell("kubectl delete envoyfilter dripgate-store");
    eventually("the cluster goes with the reference", || !has_cluster());
}
