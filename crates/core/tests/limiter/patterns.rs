use dripgate_core::policy::Match;
use dripgate_core::request::NoMetadata;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A limit that refuses whatever fits, alone and among enough others to be found through an index.
fn refusing(matcher: &str) -> [Proxy; 2] {
    [0, 40].map(|others| {
        let other =
            |number| format!("{{name: o{number}, rate: 1/s, match: {{path: {{regex: '/other{number}/[0-9]+'}}}}}}, ");
        let others: String = (0..others).map(other).collect();
        Proxy::new(&format!("limits: [{others}{{name: a, rate: 0/s, match: {matcher}}}]"))
    })
}

#[test]
fn a_path_may_have_parameters_partial_stars_and_regexes() {
    let cases: [(&str, &[&str], &[&str]); 8] = [
        (
            "'/users/{id}'",
            &["/users/1", "/Users/a%2Fb/"],
            &["/users", "/users/1/posts"],
        ),
        (
            "'/users/:user-id'",
            &["/users/1"],
            &["/users/", "/users/1/posts"],
        ),
        ("'/v1/{name}:cancel'", &["/v1/job-1:cancel"], &["/v1/job-1"]),
        (
            "/sessions*",
            &["/sessions", "/sessions.json", "/SESSIONS_v2/"],
            &["/session", "/sessions/1"],
        ),
        (
            "'/*.php'",
            &["/index.php", "/a.PHP;x", "/%61%2ephp"],
            &["/a/b.php", "/a.phps"],
        ),
        ("'/**/*.php'", &["/index.php", "/a/b/c.php"], &["/a.php/b"]),
        (
            "{regex: '/a/[1-9]{1,2}'}",
            &["/a/1", "/A//%31%32/", "/b/../a/7"],
            &["/a/0", "/a/123", "/x/a/1"],
        ),
        (
            "[/b, {regex: '/(en|de)/login/'}]",
            &["/b", "/en/login/", "/de/login"],
            &["/fr/login/"],
        ),
    ];
    for (pattern, fitting, others) in cases {
        for mut proxy in refusing(&format!("{{path: {pattern}}}")) {
            for (paths, status) in [(fitting, 429), (others, 200)] {
                for path in paths {
                    assert_eq!(
                        proxy.send(&format!("GET {path}")).status,
                        status,
                        "{pattern} {path}"
                    );
                }
            }
        }
    }
}

#[test]
fn any_value_may_be_a_regex_and_one_that_loosens_must_fit_as_sent() {
    for mut proxy in refusing("{header.user-agent: {regex: '(?i).*bot/[0-9.]+'}}") {
        assert_eq!(
            proxy.statuses([
                "GET / | user-agent: ExampleBot/2.1",
                "GET / | user-agent: bot/2 x"
            ]),
            [429, 200]
        );
    }
    for (regex, expected) in [
        ("Bearer evil.*", [429, 429, 429, 200]),
        ("Bearer .*", [429, 200, 200, 429]),
    ] {
        let [mut proxy, _] = refusing(&format!("{{header.authorization: {{regex: '{regex}'}}}}"));
        let mut send = |credential| {
            proxy
                .send(&format!("GET / | authorization: {credential}"))
                .status
        };
        assert_eq!(
            ["bearer  evil1", "Token evil1", "evil1", "Bearer good"].map(&mut send),
            expected
        );
    }
    let mut proxy =
        Proxy::new("limits: {name: a, rate: 0/s, unless: {path: {regex: '/static/.*'}}}");
    assert_eq!(
        proxy.statuses(["GET /static/a", "GET /Static/a", "GET /static/../api"]),
        [200, 429, 429]
    );
}

#[test]
fn a_regex_that_would_make_others_backtrack_for_ever_gives_its_answer() {
    let [mut proxy, _] = refusing("{header.k: {regex: '(a+)+b'}}");
    let run = "a".repeat(50_000);
    assert_eq!(
        proxy.statuses([
            &format!("GET / | k: {run}xb"),
            &format!("GET / | k: {run}b")
        ]),
        [200, 429]
    );
}

fn regexes() -> impl Strategy<Value = String> {
    const PIECES: [&str; 22] = [
        "a", "b", "ab", "ba", "a", "b", ".", "\\.", "\\d", "\\x61", "[ab]", "[]a]", "[^a]",
        "(a|b)", "(?:ab)", "|", "*", "+", "?", "{2}", "{0,1}", "\\b",
    ];
    prop::collection::vec(prop::sample::select(&PIECES[..]), 1..7)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn looking_for_a_regexs_literals_first_changes_no_answer(
        sources in prop::collection::vec(regexes(), 16),
        values in prop::collection::vec("[aabb.1]{1,6}", 40),
    ) {
        let compile = |source: String| {
            regex_lite::Regex::new(&source).ok()?;
            Some((regex_lite::Regex::new(&format!("^(?:{source})$")).ok()?, source))
        };
        let regexes: Vec<_> = sources.into_iter().filter_map(compile).collect();
        prop_assume!(!regexes.is_empty());
        let limit = |(at, (_, source)): (usize, &(_, String))| {
            json!({"name": format!("r{at}"), "rate": "1/s", "match": {"header.k": {"regex": source}}})
        };
        let config = json!({"limits": regexes.iter().enumerate().map(limit).collect::<Value>()});
        let policy = policy(&config.to_string());
        for value in values {
            let headers = [(&b"k"[..], value.as_bytes())];
            let reader = Reader::new(&policy.attributes, Request { headers: &headers, metadata: &NoMetadata });
            let applying = policy.matches(&reader).filter(|(_, found)| matches!(found, Match::Applies(_)));
            let expected: Vec<usize> = (0..regexes.len()).filter(|at| regexes[*at].0.is_match(&value)).collect();
            prop_assert_eq!(applying.map(|(at, _)| at).collect::<Vec<_>>(), expected, "{}", value);
        }
    }
}
