//! The options of `init`, and what `check` says of a platform's manifests. `tests/platforms` runs them.

use dripgate_tests::certificates::certificates;
use dripgate_tests::envoy::Setup;
use dripgate_tests::process::free_port;
use dripgate_tests::redis::Redis;
use dripgate_tests::yaml;

use crate::{Desk, assert_has};

const LOCAL: &str =
    "limits: {name: a, key: [header.x-api-key, jwt.sub], rate: 2/day}\njwt_payload: p";
const FLEET: &str = "{namespace: n, Store: {CLUSTER: mine, timeout: 5s}, on_store_failure: share, limits: {name: a, rate: 2/day}}";

fn init(config: &str, arguments: &str) -> (Desk, Result<String, String>) {
    let desk = Desk::new();
    let result = desk
        .write("c", config)
        .run(&format!("dripgate init {arguments} --config c --out out"));
    (desk, result)
}

#[test]
fn options_that_cannot_work_are_refused_and_nothing_is_written() {
    for (arguments, cause) in [
        ("istio", "give --image"),
        ("gateway", "give --image"),
        ("gateway --image https://r/d:1", "write REGISTRY/NAME:TAG"),
        (
            "envoy --pull-secret s",
            "--pull-secret is for `init istio` and",
        ),
        (
            "gateway --image i --for sidecar",
            "--for is for `init istio`",
        ),
        (
            "istio --image i --for waypoint --selector a=b",
            "name it with --gateway",
        ),
        ("istio --image i --namespace 'a: b'", "a namespace has only"),
        ("envoy --redis redis://u:hunter2@h", "has a password"),
        ("envoy --redis redis://u@h", "needs a password"),
        ("envoy --redis redis://h/3", "only database 0"),
        ("envoy --redis http://hunter2@h", "write HOST:PORT"),
        ("envoy --redis h:1 --redis-ca c", "write rediss://"),
        ("envoy --redis rediss://h --redis-ca c", "no certificate"),
        (
            "envoy --redis h:1 --redis-secret s",
            "use --redis-password-env",
        ),
        (
            "gateway --image i --redis h:1 --redis-password-env P",
            "use --redis-secret",
        ),
        (
            "istio --image i --pull-secret s --adapter proxy",
            "no pull secret",
        ),
    ] {
        let (desk, result) = init(FLEET, arguments);
        let errors = result.expect_err(arguments);
        assert_has(&errors, &[cause]);
        assert!(
            !errors.contains("hunter2") && !desk.path("out").exists(),
            "{arguments}"
        );
    }
}

#[test]
fn under_istio_the_adapter_is_in_the_proxy_only_where_that_works() {
    for (arguments, is_service) in [
        ("--redis cache.example.com:6379", false),
        (
            "--redis rediss://u@cache.example.com --redis-password-env P",
            false,
        ),
        ("--redis redis.data:6379 --adapter proxy", false),
        ("--redis redis.data:6379", true),
        ("--redis redis.data.svc.cluster.local:6379", true),
        ("--redis cache.example.com:6379 --pull-secret s", true),
        ("--redis cache.example.com:6379 --redis-secret s:k", true),
        ("--redis cache.example.com:6379 --for waypoint", true),
    ] {
        let (desk, result) = init(
            FLEET,
            &format!("istio --image i --namespace shop {arguments}"),
        );
        result.unwrap();
        let cluster =
            yaml(&desk.read("out/dripgate.yaml"))["spec"]["pluginConfig"]["Store"]["CLUSTER"]
                .take();
        let expected = if is_service {
            "outbound|6380||dripgate-adapter.shop.svc.cluster.local"
        } else {
            "mine"
        };
        assert_eq!(
            (cluster.as_str(), desk.path("out/adapter.yaml").exists()),
            (Some(expected), is_service),
            "{arguments}"
        );
        let report = desk.run("dripgate check out/*.yaml").unwrap();
        assert!(!report.contains("warning"), "{arguments}: {report}");
    }
}

#[test]
fn plain_envoy_reaches_a_redis_url_with_tls_and_a_user() {
    let (desk, port) = (Desk::new(), free_port().to_string());
    certificates(&desk.path(""), &["IP:127.0.0.1"]);
    let [certificate, key] = ["0.pem", "0.key"].map(|name| desk.path(name).display().to_string());
    let redis = Redis::with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]);
    redis.query::<()>("ACL SETUSER a:b on >hunter2 ~dripgate:* +@all");
    let options = format!(
        "--redis rediss://a%3Ab@127.0.0.1:{port} --redis-ca ca.pem --redis-password-env PASS"
    );
    desk.write("c", FLEET)
        .run(&format!(
            "dripgate init envoy --config c --out out {options}"
        ))
        .unwrap();
    let mut setup = Setup::from_file(&desk.path("out/envoy.yaml"), &desk.path("out"));
    setup.environment.push(("PASS", "hunter2".into()));
    let envoy = setup.start();
    assert_eq!((envoy.passes(3, "GET /"), redis.spent("a")), (2, 2));
    assert!(redis.query::<String>("CLIENT LIST").contains("user=a:b"));
}

/// Each case has a config, the arguments of `init`, an edit to what it wrote, and the one warning that follows.
fn assert_warnings(cases: &[(&str, &str, &str, &str)]) {
    for (config, arguments, edit, warning) in cases {
        let (desk, result) = init(config, &format!("{arguments} --image i"));
        result.unwrap();
        assert!(
            !desk
                .run("dripgate check out/*.yaml")
                .unwrap()
                .contains("warning"),
            "{arguments}"
        );
        let report = desk
            .run(&format!("cd out && {edit} && dripgate check *.yaml"))
            .unwrap();
        assert_has(&report, &[warning]);
        assert_eq!(report.matches("warning: ").count(), 1, "{report}");
    }
}

#[test]
fn check_names_what_istio_would_do_unexpectedly() {
    let in_proxy = "istio --redis cache.example.com:1";
    assert_warnings(&[
        (
            LOCAL,
            "istio",
            "sed -i /failStrategy/d *.yaml",
            "answers 403 to every request",
        ),
        (
            LOCAL,
            "istio --kind traffic-extension",
            "sed -i /pluginName/d *.yaml",
            "a new proxy answers 500",
        ),
        (
            LOCAL,
            "istio",
            "sed -i s/STATS/AUTHN/ *.yaml",
            "every claim is missing",
        ),
        (
            LOCAL,
            "istio",
            "sed -i s/STATS/AUTHZ/ *.yaml",
            "denied spend allowance",
        ),
        (
            LOCAL,
            "istio --for sidecar",
            "sed -i '/match:/d;/mode:/d' *.yaml",
            "own calls too",
        ),
        (
            LOCAL,
            "istio --for sidecar",
            "sed -i 's/proxy: sidecar/proxy: gateway/' *.yaml",
            "never runs there",
        ),
        (
            FLEET,
            in_proxy,
            "sed -i s/share/deny/ dripgate.yaml",
            "admits every request",
        ),
        (
            FLEET,
            in_proxy,
            "sed -i 's/share/deny/;s/FAIL_OPEN/FAIL_RELOAD/' dripgate.yaml",
            "with pluginName: fail_open",
        ),
        (
            FLEET,
            in_proxy,
            "rm redis.yaml",
            "no EnvoyFilter in these files adds",
        ),
        (FLEET, in_proxy, "sed -i /RBAC/d redis.yaml", "to type_urls"),
        (
            FLEET,
            in_proxy,
            "echo '  imagePullSecret: s' >>dripgate.yaml",
            "no pull secret",
        ),
        (
            FLEET,
            "istio --for waypoint",
            "sed -i /referenced-services/d redis.yaml",
            "a waypoint has no cluster",
        ),
    ]);
}

#[test]
fn check_names_what_envoy_gateway_would_do_unexpectedly() {
    let object = |kind: &str, spec: &str| {
        format!(
            "echo '{{apiVersion: v1, kind: {kind}, metadata: {{name: x}}, spec: {spec}}}' >x.yaml"
        )
    };
    assert_warnings(&[
        (
            LOCAL,
            "gateway",
            "sed -i /failOpen/d *.yaml",
            "write failOpen: true",
        ),
        (
            LOCAL,
            "gateway",
            "sed -i /jwt_payload/d *.yaml",
            "set jwt_payload",
        ),
        (
            LOCAL,
            "gateway",
            &object("EnvoyExtensionPolicy", "{targetRefs: [{kind: HTTPRoute}]}"),
            "x.yaml:1: EnvoyExtensionPolicy x: this replaces",
        ),
        (
            LOCAL,
            "gateway",
            &object(
                "SecurityPolicy",
                "{apiKeyAuth: {sanitize: true, extractFrom: [{headers: [X-Api-Key]}]}}",
            ),
            "removes the key",
        ),
        (
            FLEET,
            "gateway",
            &object("EnvoyProxy", "{mergeGateways: true}"),
            "must target the GatewayClass",
        ),
        (FLEET, "gateway", "rm redis.yaml", "no EnvoyPatchPolicy"),
        (
            LOCAL,
            "gateway",
            &object("SecurityPolicy", "{jwt: {providers: [{name: q}]}}"),
            "names none of the JWT providers",
        ),
        (
            LOCAL,
            "gateway",
            &object(
                "EnvoyExtensionPolicy",
                "{targetRef: {kind: HTTPRoute}, mergeType: StrategicMerge, wasm: [{name: w}]}",
            ),
            "this replaces",
        ),
    ]);
}
