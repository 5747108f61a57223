use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::fields::{Fields, Found, Kind, Sink};
use super::json::JsonScanner;
use super::providers::{BodyFields, InRequest, InResponse};
use super::{RequestBodyReader, ResponseBodyReader};
use crate::request::{BodyFault, NoMetadata, Request};

const PATHS: [&[&str]; 3] = [&["a"], &["a", "b"], &["b", "b", "a"]];
const MULTIPART: &str = "multipart/form-data; boundary=\"x-1\"";

#[derive(Default)]
struct Texts(Vec<(usize, Vec<u8>)>);

impl Sink<usize> for Texts {
    fn on_field(&mut self, path: usize, found: Found) {
        if found.kind == Kind::JsonArray {
            return;
        }
        let text = if found.kind == Kind::JsonWord {
            found.written.into()
        } else {
            found.text().unwrap_or_default()
        };
        self.0.push((path, text.into()));
    }
}

/// Cuts the bytes into pieces of these lengths, over and over.
fn pieces<'a>(mut bytes: &'a [u8], lengths: &[usize]) -> Vec<&'a [u8]> {
    let mut lengths = lengths.iter().cycle();
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        pieces.push(
            bytes
                .split_off(..bytes.len().min(*lengths.next().unwrap()))
                .unwrap(),
        );
    }
    pieces
}

/// Returns the sorted values, if the bytes are one whole document.
fn scan(bytes: &[u8], lengths: &[usize]) -> Option<Vec<(usize, Vec<u8>)>> {
    let (mut fields, mut scanner, mut texts) =
        (Fields::default(), JsonScanner::default(), Texts::default());
    for (index, path) in PATHS.iter().enumerate() {
        fields.insert(path.iter().copied(), index);
    }
    for piece in pieces(bytes, lengths) {
        let rest = scanner.feed(piece, &fields, &mut texts).ok()?;
        rest.iter()
            .all(|byte| b" \t\r\n".contains(byte))
            .then_some(())?;
    }
    texts.0.sort();
    scanner.is_closed().then_some(texts.0)
}

fn look_up(value: &Value, path: &[&str], found: &mut Vec<Vec<u8>>) {
    match (value, path) {
        (Value::Array(members), _) => {
            for member in members {
                look_up(member, path, found);
            }
        }
        (Value::Object(_), []) => found.push(Vec::new()),
        (Value::String(text), []) => found.push(text.clone().into()),
        (word, []) => found.push(word.to_string().into()),
        (Value::Object(fields), [name, rest @ ..]) => {
            for (_, value) in fields
                .iter()
                .filter(|(key, _)| key.eq_ignore_ascii_case(name))
            {
                look_up(value, rest, found);
            }
        }
        _ => {}
    }
}

fn documents() -> impl Strategy<Value = Value> {
    let text = prop::collection::vec(
        prop::sample::select(
            &[
                "a",
                "\\",
                "\"",
                "\"a\":\"b\"",
                "}",
                "\n",
                "é",
                "😀",
                "\u{1}",
            ][..],
        ),
        0..6,
    );
    let leaf = prop_oneof![
        text.prop_map(|parts| json!(parts.concat())),
        any::<i32>().prop_map(|number| json!(number)),
        (-1e30..1e30).prop_map(|number| json!(number)),
        any::<Option<bool>>().prop_map(|flag| json!(flag)),
    ];
    let object = |inner| {
        let names =
            prop::sample::select(&["a", "A", "b", "ab", "a\"", ""][..]).prop_map(String::from);
        prop::collection::btree_map(names, inner, 0..5).prop_map(|fields| json!(fields))
    };
    object(
        leaf.prop_recursive(5, 60, 4, move |inner| {
            prop_oneof![
                object(inner.clone()),
                prop::collection::vec(inner, 0..4).prop_map(Value::Array)
            ]
        })
        .boxed(),
    )
}

proptest! {
    #![proptest_config(Config { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn however_it_is_cut_the_scanner_finds_what_a_whole_parser_does(
        document in documents(),
        lengths in prop::collection::vec(1..20usize, 1..5),
        spelling in 0..3,
    ) {
        let text = match spelling {
            0 => document.to_string(),
            1 => format!("{document:#}\r\n"),
            _ => document.to_string().replace("\"b\":", "\"\\u0062\" :").replace('😀', "\\ud83d\\ude00"),
        };
        let mut expected = Vec::new();
        for (index, path) in PATHS.iter().enumerate() {
            let mut found = Vec::new();
            look_up(&document, path, &mut found);
            expected.extend(found.into_iter().map(|text| (index, text)));
        }
        expected.sort();
        prop_assert_eq!(scan(text.as_bytes(), &lengths), Some(expected));
    }

    #[test]
    fn it_takes_the_same_structures_as_a_whole_parser(
        parts in prop::collection::vec(prop::sample::select(&["{", "}", "[", "]", ",", ":", "\"a\"", "\"a\":", "0", "1", "-", ".", "e", "true", " "][..]), 0..7),
        is_object: bool,
    ) {
        let text = if is_object { format!("{{\"b\":{}}}", parts.concat()) } else { format!("[{}]", parts.concat()) };
        let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(scan(text.as_bytes(), &[1]).is_some(), is_valid, "{}", text);
    }
}

/// Returns the values of `user` or of `a.b`, or the fault. It is the same for chunks of every size.
fn read(content_type: &str, body: &str) -> Result<Vec<String>, BodyFault> {
    let mut fields = BodyFields::default();
    fields.request.insert(["user"], InRequest::Attribute(0));
    fields.request.insert(["a", "b"], InRequest::Attribute(0));
    let fields = Rc::new(fields);
    let headers = [(&b"content-type"[..], content_type.as_bytes())];
    let mut results = Vec::new();
    for length in (1..20).chain([body.len()]) {
        let mut reader = RequestBodyReader::new(
            fields.clone(),
            &Request {
                headers: &headers,
                metadata: &NoMetadata,
            },
        );
        let (mut sent, mut went_whole) = (Vec::new(), false);
        for piece in pieces(body.as_bytes(), &[length])
            .into_iter()
            .chain([&b""[..]])
        {
            if reader.is_done() {
                sent.extend(piece);
                continue;
            }
            sent.extend(
                reader
                    .on_chunk(piece, piece.is_empty())
                    .unwrap_or(piece.into()),
            );
            went_whole |= !reader.is_done() && sent.len() >= body.trim_end().len();
        }
        assert_eq!(sent, body.as_bytes());
        // A body that never closes has no closing byte to withhold.
        assert!(
            !went_whole || reader.body().fault == Some(BodyFault::Malformed),
            "{body}"
        );
        let values = reader
            .body()
            .values
            .iter()
            .map(|(_, value)| String::from_utf8_lossy(value).into());
        results.push(
            reader
                .body()
                .fault_in(&[0])
                .map_or(Ok(values.collect()), Err),
        );
    }
    assert!(
        results.iter().all(|result| *result == results[0]),
        "{body}: {results:?}"
    );
    results.swap_remove(0)
}

fn multipart(parts: &[(&str, &str)]) -> String {
    let part = |(headers, content): &(&str, &str)| {
        format!("--x-1\r\nContent-Disposition: form-data; {headers}\r\n\r\n{content}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--x-1--\r\n"
}

#[test]
fn a_field_is_found_in_every_kind_of_body() {
    let form = "application/x-www-form-urlencoded";
    for (content_type, body, values) in [
        (
            "text/plain",
            "\u{feff} \n{\"USER\":\"a\\u006en\"} \n".into(),
            &["ann"][..],
        ),
        (
            "",
            r#"{"text":"\"user\":\"x\"","x":{"user":"y"},"uſer":"ann"}"#.into(),
            &["ann"],
        ),
        (
            "application/json; charset=UTF-8",
            r#"[{"user":7},{"user":0.7e1},{"a":{"b":["x",true]}}]"#.into(),
            &["7", "x", "true"],
        ),
        (
            form,
            "x=user%3Dy&%55ser=a+n%6e&a%5Bb%5D%5B%5D=2&user".into(),
            &["a nn", "2"],
        ),
        (
            form,
            r#"{"user":"bob","x":"&user=ann&"}"#.into(),
            &["ann", "bob"],
        ),
        (
            MULTIPART,
            multipart(&[
                (
                    "name=file; filename=\"a; name=user\"",
                    "\r\n--x-\r\n\n\nname=user",
                ),
                ("NAME=\"User\"", "a\r\n--x"),
            ]),
            &["a\r\n--x"],
        ),
        ("image/png", "user=ann".into(), &[]),
    ] {
        let body: String = body;
        let mut found = read(content_type, &body).unwrap();
        let mut expected = values.to_vec();
        found.sort();
        expected.sort_unstable();
        assert_eq!(found, expected, "{body}");
    }
}

#[test]
fn a_body_that_servers_might_read_otherwise_is_a_fault() {
    let json = "application/json";
    let many: Vec<_> = (0..17).collect();
    let user = multipart(&[("name=user", "ann")]);
    for (content_type, body, fault) in [
        (json, r#"{"user":"ann""#.into(), BodyFault::Malformed),
        (
            json,
            r#"{"user":"bob"}{"user":"ann"}"#.into(),
            BodyFault::Malformed,
        ),
        (json, r#"/**/{"user":"ann"}"#.into(), BodyFault::Malformed),
        (json, "\0{\0}".into(), BodyFault::Charset),
        (
            json,
            format!("{{}}{}", " ".repeat(1_024)),
            BodyFault::Malformed,
        ),
        (json, "[".repeat(129), BodyFault::TooDeep),
        (
            json,
            json!({"user": "a".repeat(4_097)}).to_string(),
            BodyFault::BadValue,
        ),
        (json, json!({"user": many}).to_string(), BodyFault::BadValue),
        (json, r#"{"user":"\ud800"}"#.into(), BodyFault::BadValue),
        (
            "application/json; charset=utf-7",
            "{}".into(),
            BodyFault::Charset,
        ),
        (
            "text/plain,application/x-www-form-urlencoded",
            "user=ann".into(),
            BodyFault::Malformed,
        ),
        (
            MULTIPART,
            format!("{{\"x\":\"\r\n{user}\"}}"),
            BodyFault::Malformed,
        ),
        ("text/plain", "\0 \0{\0}".into(), BodyFault::Charset),
        ("text/plain; charset=utf-16", "x".into(), BodyFault::Charset),
        ("multipart/form-data", user.clone(), BodyFault::Malformed),
        (MULTIPART, user.replace("\r\n", "\n"), BodyFault::Malformed),
        (MULTIPART, user.replace("x-1--", ""), BodyFault::Malformed),
        (MULTIPART, user.repeat(2), BodyFault::Malformed),
        (
            MULTIPART,
            multipart(&[("name*=utf-8''user", "ann")]),
            BodyFault::Malformed,
        ),
        (
            MULTIPART,
            multipart(&[("\r\n name=user", "ann")]),
            BodyFault::Malformed,
        ),
        (
            MULTIPART,
            multipart(&[(
                "name=user\r\nContent-Transfer-Encoding: quoted-printable",
                "=61nn",
            )]),
            BodyFault::Malformed,
        ),
    ] {
        assert_eq!(read(content_type, &body), Err(fault), "{body}");
    }
    assert!(read(json, &("[".repeat(128) + &"]".repeat(128))).is_ok());
}

#[test]
fn only_the_event_with_nothing_but_usage_is_hidden_and_no_other_waits() {
    let mut fields = BodyFields::default();
    fields.response.insert(
        ["usage", "n"],
        InResponse::Usage(super::providers::Count::Output),
    );
    fields.response.insert(["choices"], InResponse::Choice);
    let fields = Rc::new(fields);
    let long = format!(
        r#"data: {{"choices":[{{"text":"{}"}}]}}"#,
        "x".repeat(9_000)
    );
    for end in ["\n\n", "\r\n\r\n", "\r\r"] {
        let events = [
            ": ping",
            r#"data: {"choices":[],"usage":null}"#,
            &long,
            r#"data:{"choices":[{}],"usage":{"n":3}}"#,
            r#"data: {"choices":[],"usage":{"n":7}}"#,
            "data: [DONE]",
        ];
        for length in [1, 2, 7, 100_000] {
            let mut reader =
                ResponseBodyReader::new(fields.clone(), b"text/event-stream", b"", true);
            for (index, event) in events.iter().enumerate() {
                let event = format!("{event}{end}");
                let passed = pieces(event.as_bytes(), &[length])
                    .into_iter()
                    .map(|piece| reader.on_chunk(piece, false).unwrap_or(piece.into()));
                assert_eq!(
                    passed.collect::<Vec<_>>().concat(),
                    if index == 4 { &[] } else { event.as_bytes() }
                );
            }
            assert!(reader.report().has_whole_usage() && reader.report().tokens().output == 7);
        }
    }
}
