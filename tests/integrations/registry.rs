use std::process::Command;

use dripgate_tests::desk::Desk;
use dripgate_tests::envoy::Setup;
use dripgate_tests::in_repo;
use dripgate_tests::process::{Process, free_port};
use serde_json::json;

#[test]
fn the_image_survives_a_registry_and_loads() {
    let (desk, port) = (Desk::new(), free_port());
    let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": desk.path("registry")}}, "http": {"addr": format!("127.0.0.1:{port}")}});
    desk.write("registry.yaml", config.to_string());
    let _registry = Process::serve(
        Command::new("docker-registry")
            .arg("serve")
            .arg(desk.path("registry.yaml")),
        &desk.path("log"),
        port,
    );
    let (image, remote) = (
        in_repo("dist/image").display().to_string(),
        format!("docker://127.0.0.1:{port}/dripgate:test"),
    );
    let skopeo = "skopeo --insecure-policy copy --quiet";
    desk.run(&format!(
        "{skopeo} --dest-tls-verify=false oci:{image} {remote} && {skopeo} --src-tls-verify=false {remote} dir:pulled"
    ))
    .unwrap();

    let manifest = dripgate_tests::yaml(&desk.read("pulled/manifest.json"));
    let layer = manifest["layers"].as_array().unwrap().last().unwrap();
    assert_eq!(
        layer["mediaType"],
        "application/vnd.oci.image.layer.v1.tar+gzip"
    );
    desk.run(&format!(
        "tar -xzf pulled/{}",
        layer["digest"]
            .as_str()
            .unwrap()
            .trim_start_matches("sha256:")
    ))
    .unwrap();
    let setup = Setup::local("limits: {name: a, rate: 2/day}").with(|setup| {
        setup.plugin()["vm_config"]["code"]["local"]["filename"] = json!(desk.path("plugin.wasm"))
    });
    assert_eq!(setup.pushable().start().passes(3, "GET /"), 2);
}
