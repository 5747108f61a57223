//! The commands that serve a user's own CI.

use dripgate_tests::yaml;

use crate::docs::{blocks, page};
use crate::{Desk, assert_has};

const CONFIG: &str = "{client_ip: {trusted_hops: 0}, limits: [
  {name: per-key, key: header.x-api-key, missing_key: skip, rate: 10/minute},
  {name: login, match: {path: /login}, key: [ip, body.username], rate: 2/hour, count_status: 401},
  {name: slow, match: {path: /slow}, algorithm: concurrency, max: 1},
  {name: paced, match: {path: /paced}, rate: 1/s, queue: 1},
  {name: tokens, match: {path: /v1/**}, rate: 5000/day, cost: tokens}]}";

fn documented_tests() -> String {
    blocks(&page("cli"), "yaml")
        .into_iter()
        .find(|block| block.starts_with("tests:"))
        .unwrap()
        .into()
}

#[test]
fn tests_that_hold_pass_and_fit_their_schema() {
    let more = "
  - name: the rest
    steps:
      - {request: /slow, hold: true, expect: 200}
      - {wait: 1h, request: /slow, expect: 429, refused_by: slow}
      - {request: /paced, times: 5, expect: 200}
      - {request: post /v1/chat, body: {model: m}, upstream: {body: {usage: {prompt_tokens: 4500}}}, expect: 200}
      - {request: post /v1/chat, body: {model: m}, expect: 429, refused_by: tokens}
";
    let (desk, tests) = (Desk::new(), documented_tests() + &more[1..]);
    let report = desk
        .write("c", CONFIG)
        .write("t", &tests)
        .run("dripgate test c t")
        .unwrap();
    assert_eq!(report.matches("ok    ").count(), 3, "{report}");
    let schema =
        jsonschema::validator_for(&yaml(&desk.run("dripgate schema tests").unwrap())).unwrap();
    assert!(
        schema.is_valid(&yaml(&tests))
            && !schema.is_valid(&yaml(&tests.replace("expect:", "expects:")))
    );
}

#[test]
fn a_miss_or_a_bad_file_fails_and_names_its_line() {
    let desk = Desk::new();
    desk.write("c", CONFIG);
    for (old, new, complaint) in [
        (
            "times: 10",
            "times: 11",
            "t:4: request 11 of 11 got 429 from the limit per-key, not 200",
        ),
        (
            "retry-after: 6",
            "retry-after: 7",
            r#"t:5: request 1 of 1 got "retry-after" as "6", not "7""#,
        ),
        (
            "refused_by: login",
            "refused_by: slow",
            "was not refused by slow",
        ),
        ("wait: 6s", "wait: soon", "t:6: wait: "),
        (
            "wait: 6s",
            "sleep: 6s",
            "t:6: tests[0].steps[2].sleep: unknown field",
        ),
    ] {
        let errors = desk
            .write("t", documented_tests().replace(old, new))
            .run("dripgate test c t >&2")
            .unwrap_err();
        assert_has(&errors, &[complaint]);
    }
}

#[test]
fn a_replay_fails_past_its_share_of_refusals_and_reports_come_as_json() {
    let desk = Desk::new();
    desk.write("c", "limits: {name: a, rate: 3/day}");
    desk.write(
        "log",
        "192.0.2.1 - - [10/Oct/2026:13:00:00 +0000] \"GET / HTTP/1.1\" 200 5\n".repeat(4),
    );
    desk.run("dripgate replay c log --max-refused 25").unwrap();
    assert_has(
        &desk
            .run("dripgate replay c log --max-refused 24.9%")
            .unwrap_err(),
        &["25.00% of the requests"],
    );
    let json = |command: &str| {
        serde_json::from_str::<serde_json::Value>(
            &desk.run(&format!("dripgate {command} --json")).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(
        json("check c")["ok"][0]["summary"],
        "1 limit, 0 of fleet scope"
    );
    assert_eq!(json("explain c")["limits"][0]["rate"], "3/day");
    desk.write("t", "tests: [{name: one, steps: [{expect: 200}]}]");
    assert_eq!(json("test c t")["tests"][0]["passed"], true);
}
