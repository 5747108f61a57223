use dripgate_tests::in_repo;

use crate::{Desk, assert_has};

const BARE: &str = "limits:\n  - name: a\n    key: header.k\n    rate: 5/minute\n";

#[test]
fn an_error_gives_file_line_field_and_mend_inside_every_kind_of_file() {
    let desk = Desk::new();
    let examples = [
        "envoy.yaml",
        "istio/wasm-plugin/gateway.yaml",
        "istio/traffic-extension/gateway.yaml",
        "gateway/policy.yaml",
    ];
    let texts =
        examples.map(|name| std::fs::read_to_string(in_repo(&format!("envoy/{name}"))).unwrap());
    for text in texts
        .into_iter()
        .chain([BARE.into(), format!("kind: Service\n---\n\n{BARE}---\n")])
    {
        assert_has(
            &desk
                .write("f.yaml", &text)
                .run("dripgate check f.yaml")
                .unwrap(),
            &["f.yaml: ok: 1 limit"],
        );
        let line = 1 + text
            .lines()
            .position(|line| line.contains(" key: header"))
            .unwrap();
        let error = desk
            .write("f.yaml", text.replace(" key: header", " kye: header"))
            .run("dripgate check f.yaml")
            .unwrap_err();
        assert_has(
            &error,
            &[
                &format!("f.yaml:{line}: limits[0].kye = \"header."),
                "did you mean key?",
            ],
        );
    }
}

#[test]
fn a_json_string_is_checked_and_other_plugins_are_left_alone() {
    let plugin = |name, value| {
        format!(
            "- {{name: {name}, vm_config: {{code: {{}}}}, configuration: {{value: '{value}'}}}}\n"
        )
    };
    let file = [
        "http_filters:\n",
        &plugin("other", "not json"),
        &plugin("dripgate", r#"{"limit": []}"#),
    ]
    .concat();
    assert_eq!(
        Desk::new()
            .write("f", file)
            .run("dripgate check f")
            .unwrap_err(),
        "f:3: limit: unknown field; did you mean limits?\n"
    );
}

#[test]
fn a_set_up_that_cannot_work_is_refused() {
    let (desk, fleet) = (
        Desk::new(),
        std::fs::read_to_string(in_repo("envoy/fleet.yaml")).unwrap(),
    );
    let error = |from, to| {
        desk.write("f", fleet.replace(from, to))
            .run("dripgate check f")
            .unwrap_err()
    };
    assert_has(
        &error("vm_id: dripgate-redis", "vm_id: same"),
        &["set vm_config.vm_id to dripgate-redis"],
    );
    assert_has(
        &error("{cluster: dripgate_store}", "{cluster: redis}"),
        &["no cluster named redis"],
    );
}

#[test]
fn the_op_timeout_of_the_first_release_draws_a_warning() {
    let fleet = std::fs::read_to_string(in_repo("envoy/fleet.yaml")).unwrap();
    let line = 1 + fleet
        .lines()
        .position(|line| line.contains("op_timeout: 4s"))
        .unwrap();
    let text = Desk::new()
        .write("f", fleet.replace("op_timeout: 4s", "op_timeout: 0.08s"))
        .run("dripgate check f")
        .unwrap();
    assert_has(
        &text,
        &[
            &format!("warning: f:{line}: op_timeout = \"0.08s\""),
            "write 4s",
            "f: ok: 1 limit",
        ],
    );
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let desk = Desk::new();
    let explain = |bytes: &str| {
        desk.write("f", bytes)
            .run("dripgate explain f -H 'k: v'")
            .unwrap()
    };
    let json =
        "{\n\t\"limits\": [{\"name\": \"a\", \"key\": \"header.k\", \"rate\": \"5/minute\"}]\n}";
    let variants = [
        format!("\u{feff}{BARE}"),
        BARE.replace('\n', "\r\n"),
        BARE.replace('\n', "  \n\n"),
        format!("---\n# note\n{BARE}...\n---\n"),
        BARE.replace("rate", "Rate"),
        json.into(),
    ];
    for variant in variants {
        assert_eq!(explain(&variant), explain(BARE), "{variant:?}");
    }
}

#[test]
fn files_that_are_no_config_get_a_clear_refusal() {
    let desk = Desk::new();
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    let cases: [(Vec<u8>, &str); 8] = [
        ("".into(), "found no Dripgate config"),
        ("kind: Service".into(), "found no Dripgate config"),
        ("limits:\n  - name: a\n   rate: 1/s".into(), "f:3:"),
        (format!("{BARE}    rate: 6/minute").into(), "f:5:"),
        (b"\xff\xfel\0".into(), "save the file as UTF-8"),
        ("[".repeat(100_000).into(), "f:1:"),
        (format!("a0: &a0 x\n{laughs}").into(), "f:"),
        (vec![b'#'; 33 << 20], "larger than 32 MiB"),
    ];
    for (bytes, expected) in cases {
        assert_has(
            &desk.write("f", bytes).run("dripgate check f").unwrap_err(),
            &[expected],
        );
    }
    assert_has(
        &desk
            .write("good", BARE)
            .run("dripgate check missing good")
            .unwrap_err(),
        &["missing: No such file"],
    );
}

#[test]
fn a_match_value_that_yaml_would_change_must_be_quoted() {
    let desk = Desk::new();
    let check = |value: &str| {
        desk.write(
            "f",
            format!("\u{feff}# \u{e9}\n{BARE}    match: {{header.v: [a, {value}]}}\n"),
        )
        .run("dripgate check f")
    };
    for value in ["NO", "1.10", "007", "1e3"] {
        assert_has(
            &check(value).unwrap_err(),
            &[
                "f:6: limits[0].match.header.v[1]",
                &format!("may read {value} as"),
                "quotes",
            ],
        );
    }
    assert!(
        ["'NO'", "true", "7", "1.5"]
            .iter()
            .all(|value| check(value).is_ok())
    );
}

#[test]
fn a_config_inside_a_config_map_is_checked_at_its_own_line() {
    let (desk, envoy) = (
        Desk::new(),
        std::fs::read_to_string(in_repo("envoy/envoy.yaml")).unwrap(),
    );
    let beside = "kind: WasmPlugin\nspec: {url: 'oci://example.com/dripgate', pluginConfig: {limits: {name: a, rate: 1/s}}}";
    for inner in [&envoy, BARE] {
        let indented: String = inner.lines().map(|line| format!("    {line}\n")).collect();
        let others = "  other.yaml: 'limits: {series: 5}'\n  nginx.conf: 'limit_req: [ zone'\n";
        let file =
            format!("kind: ConfigMap\ndata:\n{others}  envoy.yaml: |\n{indented}---\n{beside}");
        assert_eq!(
            desk.write("f", &file)
                .run("dripgate check f")
                .unwrap()
                .matches("f: ok: 1 limit")
                .count(),
            2
        );
        let line = 1 + file
            .lines()
            .position(|line| line.contains(" key: header"))
            .unwrap();
        let error = desk
            .write("f", file.replace(" key: header", " kye: header"))
            .run("dripgate check f")
            .unwrap_err();
        assert_has(&error, &[&format!("f:{line}: limits[0].kye")]);
        assert_has(
            &desk
                .write("f", file.replace("  rate:", "  rat:"))
                .run("dripgate check f")
                .unwrap_err(),
            &["did you mean rate?"],
        );
    }
}

#[test]
fn a_plugin_under_another_name_is_checked_and_a_skipped_one_is_named() {
    let plugin = |image, config| {
        format!(
            "---\nkind: WasmPlugin\nspec:\n  url: oci://example.com/{image}\n  pluginConfig: {config}\n"
        )
    };
    let (desk, good) = (
        Desk::new(),
        plugin("throttle", "{limits: {name: a, rate: 1/s}}"),
    );
    let check = |other: String| {
        desk.write("f", good.clone() + &other)
            .run("dripgate check f")
    };
    assert_has(
        &check(plugin("throttle", "{limts: []}")).unwrap_err(),
        &["f:10: limts", "did you mean limits?"],
    );
    assert_has(
        &check(plugin("other", "{limit: [{name: a, rate: 1/s}]}")).unwrap_err(),
        &["f:10: limit"],
    );
    assert_has(
        &check(plugin("waf", "{rules: []}")).unwrap(),
        &["f:8: skipped", "example.com/waf", "f: ok: 1 limit"],
    );
}

#[test]
fn a_comment_in_json_is_named() {
    let desk = Desk::new();
    for text in [
        "{\n  // Logins.\n  \"limits\": []\n}",
        "{\"limits\":\n  [] /* none */\n}",
        "\n// Logins.\n{}",
    ] {
        assert_has(
            &desk.write("f", text).run("dripgate check f").unwrap_err(),
            &["f:2: JSON has no comments"],
        );
    }
}
