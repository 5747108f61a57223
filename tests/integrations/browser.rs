//! These tests look at Dripgate's replies and pages through a real Chromium.

use dripgate_tests::desk::{Desk, assert_has};
use dripgate_tests::envoy::Setup;
use dripgate_tests::yaml;
use serde_json::json;

use std::process::Command;

use dripgate_tests::process::output;

/// The page after its scripts have run. No name resolves, so it can reach nothing but loopback.
fn dom(url: &str) -> String {
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server --virtual-time-budget=20000 --dump-dom";
    let profile = tempfile::tempdir().unwrap();
    let mut browser = Command::new("chromium");
    browser
        .args(flags.split(' '))
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    output(
        browser
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg(url),
    )
}

#[test]
fn text_from_a_log_stays_text_on_the_terminal_and_in_a_browser() {
    let (desk, agent) = (
        Desk::new(),
        r"<script>document.title='ran'</script><img src=x>\x1B[2J\x22",
    );
    let line = format!(
        "192.0.2.1 - - [10/Oct/2026:13:00:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"{agent}\"\n"
    );
    desk.write(
        "c",
        "limits: {name: a, key: header.user-agent, rate: 1/minute}",
    )
    .write("<b>log", line.repeat(2));
    let text = desk
        .run("dripgate replay c '<b>log' --html page.html")
        .unwrap();
    assert!(
        text.contains(r#"<img src=x>\x1b[2J\""#) && !text.contains('\x1b'),
        "{text}"
    );
    let dom = dom(&format!("file://{}", desk.path("page.html").display()));
    assert_has(
        &dom,
        &[
            "&lt;img src=x&gt;",
            "<title>Dripgate replay of &lt;b&gt;log</title>",
            "<rect",
        ],
    );
    assert!(
        !["<script", "<img", "<b>", "http://", "https://"]
            .iter()
            .any(|part| dom.contains(part))
    );
}

#[test]
fn a_browser_reads_a_refusal_across_origins() {
    let api = Setup::example("layered")
        .fields("limits: {name: a, key: ip, rate: 1/hour}")
        .start();
    let script = format!(
        "const get = () => fetch('http://127.0.0.1:{}/', {{method: 'PUT'}});
         get().then(get).then(r => document.body.textContent = `got ${{r.status}}, wait ${{Math.ceil(r.headers.get('retry-after') / 60)}}m`)",
        api.port
    );
    let page = json!({"match": {"prefix": "/"}, "direct_response": {"status": 200, "body": {"inline_string": format!("<!doctype html><body><script>{script}</script>")}},
        "response_headers_to_add": yaml("[{header: {key: content-type, value: text/html}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}]")});
    let site = Setup::example("envoy")
        .with(|setup| setup.manager()["route_config"]["virtual_hosts"][0]["routes"][0] = page)
        .start();
    let dom = dom(&format!("http://127.0.0.1:{}/", site.port));
    assert!(dom.contains("got 429, wait 60m"), "{dom}");
}
