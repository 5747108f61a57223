use dripgate_tests::envoy::Setup;
use dripgate_tests::in_repo;
use dripgate_tests::jwt::bearer;

use crate::{Desk, assert_has};

fn explain(arguments: &str) -> String {
    Desk::new()
        .run(&format!(
            "dripgate explain {} {arguments}",
            in_repo("envoy/layered.yaml").display()
        ))
        .unwrap()
}

#[test]
fn it_says_which_limits_apply_and_why_the_others_do_not() {
    let text =
        explain("-X PUT https://api.test//FILES/a --ip 2001:db8::7 -a jwt.sub=7 -a jwt.plan=pro");
    assert_has(
        &text,
        &[
            "door: applies",
            "key       2001:db8::/64",
            "rate      50000/hour",
            "override  overrides[0]",
            "uploads: applies",
        ],
    );
    assert_has(
        &text,
        &["search: does not apply: path /files/a does not fit its `match`"],
    );
    assert_has(
        &explain("-a jwt.sub=billing"),
        &[
            "plan: does not apply: unlimited by overrides[1]",
            "give it with --ip",
        ],
    );
    assert_has(&explain("/healthz"), &["exempt: no limit counts it"]);
    assert_has(&explain("/healthz/"), &["Not exempt"]);
}

#[test]
fn its_digest_is_the_one_in_the_access_log() {
    let config = "{client_ip: {trusted_hops: 0}, limits: {name: a, rate: 0/s, key: [ip, jwt.sub, header.k, query.q, cookie.c, host]}}";
    let envoy = Setup::example("layered").config(config).start();
    assert_eq!(
        envoy.statuses([&format!(
            "GET /?q=a%20b | k: v | cookie: c=1 | {}",
            bearer(serde_json::json!({"sub": "42"}))
        )]),
        [429]
    );
    let text = Desk::new()
        .write("c", config)
        .run("dripgate explain c 'http://API.test:80/?q=a+b' -H 'K: v' -b c=1 -a jwt.sub=42 --ip 127.0.0.1")
        .unwrap();
    envoy.await_log(&format!(
        "key={}\"",
        text.split("digest    ").nth(1).unwrap().trim()
    ));
}

#[test]
fn a_body_is_given_as_for_curl() {
    let desk = Desk::new();
    desk.write(
        "c",
        "limits: {name: a, key: [body.user, llm.model], rate: 9999/day, cost: tokens}",
    );
    desk.write("body", r#"{"user":"ann","model":"m","max_tokens":50}"#);
    assert_has(
        &desk.run("dripgate explain c --show-keys -d @body").unwrap(),
        &["ann, m", "cost      1011, reserved until"],
    );
    assert_has(
        &desk
            .run("dripgate explain c --show-keys -d 'user=b%6fb&model=m'")
            .unwrap(),
        &["bob, m"],
    );
    assert_has(
        &desk.run("dripgate explain c -d '{'").unwrap(),
        &["rejects it with 400: its body is not well-formed"],
    );
    desk.write(
        "log",
        "192.0.2.1 - - [10/Oct/2026:13:00:00 +0000] \"POST / HTTP/1.1\" 200 5\n",
    );
    assert_has(
        &desk.run("dripgate replay c log").unwrap_err(),
        &["A log has no bodies, so the limit a has no figures."],
    );
}
