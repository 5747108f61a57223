use dripgate_tests::envoy::Setup;
use dripgate_tests::in_repo;
use dripgate_tests::redis::Redis;
use dripgate_tests::upstream::Upstream;

use crate::{Desk, assert_has};

const CONFIG: &str = "limits: {name: a, rate: 2/day, response: {body: \"no: 'yes' # \\\"\\n\"}, match: {header.k: ['*', 'no', '010']}}";

fn runs_and_refuses(desk: &Desk, program: &str) {
    desk.write("c", CONFIG)
        .run(&format!("{program} init envoy --config c --out out"))
        .unwrap();
    let envoy = Setup::from_file(&desk.path("out/envoy.yaml"), &desk.path("out")).start();
    assert_eq!(
        (
            envoy.passes(3, "GET / | k: v"),
            envoy.send("GET / | k: v").text().as_str()
        ),
        (2, "no: 'yes' # \"\n")
    );
    // As Envoy itself reads the YAML.
    desk.run(&format!(
        "cd out && {} --mode validate -c envoy.yaml",
        dripgate_tests::envoy::envoy_program().display()
    ))
    .unwrap();
}

#[test]
fn the_tarball_gives_a_cli_whose_set_up_runs() {
    let (desk, dist) = (Desk::new(), in_repo("dist").display().to_string());
    desk.run(&format!(
        "(cd {dist} && sha256sum -c *.sha256) && tar -xf {dist}/dripgate-{}-*.tar.gz",
        env!("CARGO_PKG_VERSION")
    ))
    .unwrap();
    runs_and_refuses(&desk, "./dripgate");
    desk.run(&format!("cmp out/dripgate.wasm {dist}/dripgate.wasm"))
        .unwrap();
}

/// Installs what is committed.
#[test]
fn cargo_install_gives_a_cli_whose_set_up_runs() {
    let (desk, repo) = (Desk::new(), in_repo("").display().to_string());
    let target = format!("--target-dir {}/install", env!("CARGO_TARGET_TMPDIR"));
    desk.run(&format!("env -u DRIPGATE_MODULE cargo install --quiet --debug --locked --git file://{repo} dripgate-cli --root . {target}")).unwrap();
    runs_and_refuses(&desk, "bin/dripgate");
}

#[test]
fn init_wires_in_redis_and_an_upstream_and_overwrites_nothing_unasked() {
    let (desk, redis, upstream) = (Desk::new(), Redis::start(), Upstream::start());
    desk.write("c", "{namespace: n, store: {cluster: 'outbound|1||x', timeout: 5s}, on_store_failure: deny, limits: {name: a, rate: 2/day}}");
    let init = format!(
        "dripgate init envoy --config c --out out --redis 127.0.0.1:{} --upstream localhost:{}",
        redis.port, upstream.port
    );
    desk.run("mkdir out && echo mine > out/dripgate.wasm")
        .unwrap();
    assert_has(&desk.run(&init).unwrap_err(), &["nothing was written"]);
    assert_eq!(desk.run("cat out/*").unwrap(), "mine\n");
    desk.run(&format!("{init} --force && dripgate check out/envoy.yaml"))
        .unwrap();
    let envoy = Setup::from_file(&desk.path("out/envoy.yaml"), &desk.path("out")).start();
    assert_eq!(
        (
            envoy.passes(3, "GET / | x-id: 1"),
            redis.spent("a"),
            upstream.arrivals().len()
        ),
        (2, 2, 2)
    );
}
