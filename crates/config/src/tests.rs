use prost::Message;
use prost_types::value::Kind;
use serde_json::{Value, json};

use dripgate_core::algorithm::Period;
use dripgate_core::policy::{Count, Limit, Policy};
use dripgate_core::time::Duration;

use crate::{Config, MAX_BYTES};

fn read(yaml: &str) -> Result<Policy, String> {
    match Config::from_value(serde_saphyr::from_str(yaml).unwrap()) {
        Ok(config) => Ok(config.into_policy().unwrap()),
        Err(error) => Err(error.to_string()),
    }
}

fn limit(fields: &str) -> Result<Limit, String> {
    read(&format!("limits: [{{name: a, {fields}}}]")).map(|mut policy| policy.limits.remove(0))
}

#[test]
fn rates_are_read_as_people_write_them() {
    let rates = [
        ("10/s", 10, Duration::SECOND),
        ("100 / Minute", 100, Duration::MINUTE),
        ("5/15m", 5, Duration::from_secs(900)),
        ("1e6/2 days", 1_000_000, Duration::from_days(2)),
        ("0/1.5s", 0, Duration::from_millis(1_500)),
        ("1/365d", 1, Duration::from_days(365)),
    ];
    for (text, count, length) in rates {
        let terms = limit(&format!("rate: {text}")).unwrap().terms;
        assert_eq!(
            (terms.count.default, terms.period),
            (Count::Limited(count), Period::Every(length)),
            "{text}"
        );
    }
}

#[test]
fn whole_numbers_bare_items_and_letter_case_are_all_taken() {
    for burst in ["5", "5.0", "'5'", "0.5e1"] {
        assert_eq!(
            limit(&format!("rate: 1/s, burst: {burst}"))
                .unwrap()
                .terms
                .burst
                .unwrap()
                .default,
            5
        );
    }
    let plain =
        read("limits: [{name: a, rate: 1/s, key: [header.x-key], algorithm: fixed_window}]")
            .unwrap();
    let typed =
        read("Limits: {Name: a, RATE: 1/Second, key: Header.X-Key, algorithm: Fixed_Window}")
            .unwrap();
    assert_eq!(plain.limits[0].identity, typed.limits[0].identity);
}

#[test]
fn counts_survive_new_numbers_but_not_a_new_algorithm_key_or_window() {
    let identity = |fields| limit(fields).unwrap().identity;
    assert_eq!(
        identity("rate: 1/s"),
        identity("rate: 9/h, burst: 3, cost: 2, mode: shadow")
    );
    assert_eq!(
        identity("rate: 1/m, algorithm: fixed_window"),
        identity("rate: 9/60s, algorithm: fixed_window")
    );
    assert_ne!(
        identity("rate: 1/m, algorithm: fixed_window"),
        identity("rate: 1/h, algorithm: fixed_window")
    );
    assert_ne!(
        identity("rate: 1/s"),
        identity("rate: 1/s, algorithm: sliding_log")
    );
    assert_ne!(
        identity("rate: 1/s, key: header.a"),
        identity("rate: 1/s, key: header.b")
    );
}

#[test]
fn a_bad_limit_is_refused_with_its_field_value_and_fix() {
    let cases = [
        (
            "rat: 1/s",
            r#"limits[0].rat = "1/s": unknown field; did you mean rate?"#,
        ),
        (
            "rate: 100",
            "limits[0].rate = 100: write a rate as COUNT/PERIOD",
        ),
        (
            "rate: 1/fortnight",
            r#"limits[0].rate = "1/fortnight": write a duration"#,
        ),
        ("rate: 1/1M", "could be minutes or months"),
        ("rate: 0.5/s", "lengthen the period"),
        ("rate: 1/month", "for fixed_window only; write 30d"),
        ("key: header.a", "limits[0].rate: is required"),
        ("rate: 1/s, key: ", "limits[0].key: has no value"),
        (
            "rate: 1/s, burst: 0",
            "limits[0].burst = 0: write a whole number from 1 to",
        ),
        ("rate: 1/d, burst: 1e9", "over 100 years"),
        (
            "rate: 1/s, key: [header.a, x-api-key]",
            r#"limits[0].key[1] = "x-api-key": not an attribute"#,
        ),
        ("rate: 1/s, key: [header.a, header.A]", "in the key twice"),
        ("rate: 1/s, key: ip", "needs client_ip"),
        ("rate: 1/s, key: []", "the list is empty"),
        ("rate: 1/s, missing_key: skip", "does nothing without a key"),
        (
            "rate: 1/s, algorithm: fixed-window",
            "did you mean fixed_window?",
        ),
        (
            "rate: 1/s, algorithm: fixed_window, burst: 2",
            "limits[0].burst = 2: fixed_window does not use it",
        ),
        (
            "rate: 1/s, algorithm: leaky_bucket",
            "limits[0].queue: a leaky_bucket needs a queue",
        ),
        (
            "rate: 1001/s, algorithm: sliding_log",
            "use sliding_counter",
        ),
        ("rate: 1/s, algorithm: concurrency", "write max instead"),
        (
            "max: 1, algorithm: concurrency, count_status: 401",
            "concurrency does not use it",
        ),
        ("rate: unlimited, burst: 3", "does nothing"),
        (
            "rate: 1/s, match: {}",
            "limits[0].match: the match is empty",
        ),
        (
            "rate: 1/s, match: /login",
            r#"limits[0].match = "/login": write a map"#,
        ),
        (
            "rate: 1/s, match: {jwt.sub: 1234567890123456789.0}",
            "put it in quotes",
        ),
        ("rate: 1/s, match: {path: login}", "starts with /"),
        (
            "rate: 1/s, match: [{path: [/a, '/b/**.png']}]",
            "limits[0].match[0].path[1]",
        ),
        (
            "rate: 1/s, match: {method: POST.}",
            r#"limits[0].match.method = "POST.": is no HTTP method"#,
        ),
        ("rate: 1/s, match: {method: 'GET, POST'}", "as a list"),
        ("rate: 1/s, match: {method: ANY}", "leave method out"),
        (
            "rate: 1/s, match: {path: '/a/[1-9]{1,2}'}",
            "write {regex: '…'}",
        ),
        ("rate: 1/s, match: {path: '/api/.*'}", "write {regex: '…'}"),
        (
            "rate: 1/s, match: {header.user-agent: '^curl.*'}",
            "write {regex: '…'}",
        ),
        (
            "rate: 1/s, match: {path: '/users/{id:int}'}",
            "write one segment as {name}",
        ),
        (
            "rate: 1/s, match: {path: '/users/<id>'}",
            "write one segment as {name}",
        ),
        (
            "rate: 1/s, match: {path: '/f/:name.:ext'}",
            "as in {name}.json",
        ),
        (
            "rate: 1/s, match: {header.user-agent: '.*bot.*'}",
            "write {regex: '…'}",
        ),
        (
            "rate: 1/s, match: {host: .example.com}",
            "write *.example.com",
        ),
        (
            "rate: 1/s, match: {host: {regex: 'a.com:80'}}",
            "no scheme or port",
        ),
        (
            r"rate: 1/s, match: {path: {regex: '/a\?b=1'}}",
            "match on query.NAME",
        ),
        (
            "rate: 1/s, match: {ip: '64:ff9b::/96'}",
            "write IPv4 networks",
        ),
        (
            "rate: 1/s, match: {ip: '64:ff9b:1::/48'}",
            "write IPv4 networks",
        ),
        ("rate: 1/s, match: {path: '/a?b=1'}", "match on query.NAME"),
        ("rate: 1/s, match: {host: 'a.com b.com'}", "is no host name"),
        (
            "rate: 1/s, match: {header.a: ' b'}",
            "a space at either end",
        ),
        (
            "rate: 1/s, match: {path: {regex: '/a)(b'}}",
            "limits[0].match.path.regex",
        ),
        (
            "rate: 1/s, match: {path: {regex: 'login'}}",
            "begin it with / or .*",
        ),
        (
            "rate: 1/s, match: {path: {regex: '/(?=a)b'}}",
            "look-around",
        ),
        (
            "rate: 1/s, match: {path: {regex: '/(a{99}){99}'}}",
            "too large once compiled",
        ),
        (
            "rate: 1/s, match: {path: {prefix: /a}}",
            "write a value, {regex: '…'}",
        ),
        (
            "rate: 1/s, key: {from: header.a, ignorecase: true}",
            "{from: ATTRIBUTE, ignore_case: true}",
        ),
        (
            "rate: 1/s, key: method, ban: 1h",
            "add a part that names the client",
        ),
        (
            "rate: 1/s, key: [host, {from: path.1, ignore_case: true}], ban: 1h",
            "add a part that names the client",
        ),
        ("rate: 1/s, match: {host: 'a.com:443'}", "no scheme, port"),
        (
            "rate: 1/s, match: {path: /a}, unless: {path: /a}",
            "would never apply",
        ),
        (
            "rate: 1/s, overrides: {match: {path: /a}, rate: 2/s}",
            "may set only cost",
        ),
        (
            "rate: 1/s, overrides: {match: {header.a: b}}",
            "changes nothing",
        ),
        (
            "rate: 1/s, overrides: [{match: {header.a: b}, cost: 2}, {match: {header.a: b}, cost: 3}]",
            "same match",
        ),
        (
            "rate: 1/s, algorithm: fixed_window, overrides: {match: {header.a: b}, rate: 2/m}",
            "write the rate per second",
        ),
        ("rate: {from: header.a}", "with both"),
        (
            "rate: {from: header.a, default: unlimited}",
            "the default fixes the period",
        ),
        ("rate: 1/s, ban: 1h", "add a key"),
        ("rate: 1/s, count_status: 6xx", "such as 5xx"),
        (
            "rate: 1/s, final_cost: header.a",
            "write response.header.NAME",
        ),
        ("rate: 1/s, scope: fleet", "needs a store"),
        (
            "rate: 1/s, quota_headers: [github, x-ratelimit]",
            "with or without ietf",
        ),
        ("rate: 1/s, response: {status: 200}", "from 400 to 599"),
        (
            "rate: 1/s, response: {headers: {Retry-After: 1}}",
            "every refusal sets this header",
        ),
        (
            r#"rate: 1/s, response: {headers: {a: "b\r\nc: d"}}"#,
            "on one line",
        ),
    ];
    for (fields, expected) in cases {
        let error = limit(fields).map(|_| ()).expect_err(fields);
        assert!(error.contains(expected), "{fields}: {error}");
    }
}

#[test]
fn a_bad_top_level_is_refused_likewise() {
    let one = "limits: {name: a, rate: 1/s}";
    let cases = [
        ("{}".into(), "limits: is required"),
        ("[]".into(), "not a map"),
        (
            "limits: [{name: a, rate: 1/s}, {name: a, rate: 2/s}]".into(),
            r#"limits[1].name = "a": another limit has this name"#,
        ),
        ("limits: {name: a.b, rate: 1/s}".into(), "letters, digits"),
        (format!("{one}\nLIMITS: []"), "given twice"),
        (
            format!("{one}\nstore: {{cluster: c}}"),
            "namespace: is required with a store",
        ),
        (
            format!("{one}\nstore: {{cluster: c}}\nnamespace: n"),
            "on_store_failure: is required",
        ),
        (format!("{one}\non_store_failure: deny"), "needs a store"),
        (
            format!("{one}\nclient_ip: {{trusted_hops: 1, from: envoy}}"),
            "not both",
        ),
        (format!("{one}\nredis_adapter: {{}}"), "stands alone"),
        (
            format!("{one}\nexempt: {}1{}", "[".repeat(20), "]".repeat(20)),
            "nests deeper",
        ),
    ];
    for (yaml, expected) in cases {
        let error = read(&yaml).map(|_| ()).expect_err(&yaml);
        assert!(error.contains(expected), "{yaml}: {error}");
    }
}

#[test]
fn an_error_shows_neither_the_secret_nor_a_line_break() {
    for store in [
        "store: {cluster: c, secrett: hunter2}",
        "store: {cluster: c, secret: [hunter2]}",
        "stor: {secret: hunter2}",
        "store: [{cluster: c, secret: hunter2}]",
        "response: {store: {secret: hunter2}}",
        "secret: hunter2",
        "\"a\\nb\": \"c\\nd\"",
    ] {
        let error = read(&format!("limits: {{name: a, rate: 1/s}}\n{store}"))
            .map(|_| ())
            .unwrap_err();
        assert!(
            !error.contains("hunter2") && !error.contains('\n'),
            "{error}"
        );
    }
}

#[test]
fn an_unused_top_level_setting_warns() {
    let config = json!({"client_ip": {"trusted_hops": 0}, "limits": {"name": "a", "rate": "1/s"}});
    let Ok(Config::Filter { warnings, .. }) = Config::from_value(config) else {
        panic!()
    };
    assert_eq!(
        warnings[0].to_string(),
        "client_ip: no limit uses it; it can be removed"
    );
}

fn protobuf(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Object(map) => Kind::StructValue(prost_types::Struct {
            fields: map
                .iter()
                .map(|(key, value)| (key.clone(), protobuf(value)))
                .collect(),
        }),
        number => Kind::NumberValue(number.as_f64().unwrap()),
    };
    prost_types::Value { kind: Some(kind) }
}

#[test]
fn a_struct_is_read_even_when_it_begins_like_json() {
    let mut began_like_json = false;
    for length in 1..=64 {
        let config = json!({"limits": {"name": "n".repeat(length), "rate": "1/s", "burst": 5, "key": "header.x-api-key"}});
        let Some(Kind::StructValue(fields)) = protobuf(&config).kind else {
            panic!()
        };
        let bytes = fields.encode_to_vec();
        began_like_json |= bytes.starts_with(b"\n{");
        assert!(
            matches!(Config::from_bytes(&bytes), Ok(Config::Filter { policy, .. }) if policy.limits[0].name.len() == length)
        );
    }
    assert!(began_like_json);
}

#[test]
fn bytes_that_are_no_config_are_refused() {
    let oversized = vec![b' '; MAX_BYTES + 1];
    let cases: [(&[u8], &str); 5] = [
        (b"", "is empty"),
        (b"limits: []", "not valid JSON"),
        (br#"{"limits": [], "limits": []}"#, "limits is given twice"),
        (&[b'['; 10_000], "recursion limit"),
        (&oversized, "the most is"),
    ];
    for (bytes, expected) in cases {
        let error = Config::from_bytes(bytes)
            .map(|_| ())
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(
        Config::from_bytes(
            "\u{feff}{\"limits\": {\"name\": \"a\", \"rate\": \"1/s\"}}\r\n".as_bytes()
        )
        .is_ok()
    );
}
