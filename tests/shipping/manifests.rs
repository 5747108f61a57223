//! The Envoy config inside the manifests, in plain Envoy. Unlike `tests/platforms`, this needs no control plane.

use dripgate_tests::envoy::{Setup, envoy_program};
use dripgate_tests::process::{Process, free_port};
use dripgate_tests::redis::Redis;
use dripgate_tests::{in_repo, yaml};
use serde_json::{Value, json};

use crate::{Desk, assert_has, files};

const FLEET: &str = "{namespace: n, store: {cluster: mine, timeout: 5s}, on_store_failure: deny, limits: {name: a, rate: 2/day}}";

fn init(platform: &str, redis: &Redis) -> Desk {
    let desk = Desk::new();
    desk.write("c", FLEET)
        .run(&format!(
            "dripgate init {platform} --config c --out . --redis 127.0.0.1:{} --image r.test/d:1",
            redis.port
        ))
        .unwrap();
    desk
}

#[test]
fn every_example_passes_check() {
    let is_config =
        |path: &&std::path::PathBuf| std::fs::read_to_string(path).unwrap().contains("limits:");
    let examples: Vec<String> = files("envoy", "yaml")
        .iter()
        .filter(is_config)
        .map(|path| path.display().to_string())
        .collect();
    let text = Desk::new()
        .run(&format!("dripgate check {}", examples.join(" ")))
        .unwrap();
    assert!(examples.len() >= 12 && !text.contains("warning"), "{text}");
}

#[test]
fn istios_patches_lead_to_redis() {
    let redis = Redis::start();
    let desk = init("istio", &redis);
    let plugin = yaml(&desk.read("dripgate.yaml"))["spec"].take();
    assert_eq!(
        (&plugin["pluginConfig"], &plugin["url"]),
        (&yaml(FLEET), &json!("oci://r.test/d:1"))
    );
    let patches = yaml(&desk.read("redis.yaml"))["spec"]["configPatches"].take();
    let [store, to_redis, mut listener, mut extension] =
        [0, 1, 2, 3].map(|at| patches[at]["patch"]["value"].clone());

    // What istiod and its agent do: serve the extension, with the module as a file.
    let code = &mut extension["typed_config"]["config"]["vm_config"]["code"];
    assert_eq!(
        std::mem::replace(
            code,
            json!({"local": {"filename": in_repo("dist/dripgate.wasm")}})
        )["remote"]["http_uri"]["uri"],
        plugin["url"]
    );
    extension["@type"] = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig".into();
    desk.write(
        "extension.json",
        json!({"resources": [extension]}).to_string(),
    );
    listener["filter_chains"][0]["filters"][0]["config_discovery"]["config_source"] =
        json!({"path_config_source": {"path": desk.path("extension.json")}});
    let mut setup = Setup::local(FLEET).pushable();
    for cluster in [store, to_redis].into_iter() {
        setup.add_cluster(cluster);
    }
    setup.bootstrap["static_resources"]["listeners"]
        .as_array_mut()
        .unwrap()
        .push(listener);
    assert_eq!((setup.start().passes(3, "GET /"), redis.spent("a")), (2, 2));
}

#[test]
fn envoy_gateways_cluster_leads_through_an_adapter_of_its_own_to_redis() {
    let (redis, port) = (Redis::start(), free_port());
    let desk = init("gateway", &redis);
    assert_has(
        &desk.run("dripgate check policy.yaml adapter.yaml").unwrap(),
        &["1 of fleet scope", "the Redis adapter"],
    );
    desk.write(
        "adapter.yaml",
        desk.read("adapter.yaml").replace(
            "0.0.0.0, port_value: 6380",
            &format!("127.0.0.1, port_value: {port}"),
        ),
    );
    desk.run("gzip -d dripgate.wasm.gz").unwrap();
    let mut command = std::process::Command::new(envoy_program());
    let _adapter = Process::serve(
        command
            .current_dir(desk.path(""))
            .args(["-c", "adapter.yaml", "--disable-hot-restart"]),
        &desk.path("log"),
        port,
    );

    let mut cluster: Value =
        yaml(desk.read("redis.yaml").split("---").next().unwrap())["spec"]["jsonPatches"][0]["operation"]["value"]
            .take();
    cluster["load_assignment"] =
        dripgate_tests::envoy::cluster("mine", port)["load_assignment"].take();
    let envoy = Setup::local(FLEET)
        .with(|setup| setup.add_cluster(cluster))
        .start();
    assert_eq!((envoy.passes(3, "GET /"), redis.spent("a")), (2, 2));
}
