//! Under any policy, no other spelling of a request is given more than the plain one.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const TRIES: usize = 12;

const CONDITIONS: [&str; 16] = [
    "method: GET",
    "method: [POST, DELETE]",
    "path: /users/7",
    "path: '/users/{id}'",
    "path: '/**/*.php'",
    "path: [/login*, /static/**]",
    "path: {regex: '/(users|static)/[a-z0-9.]+'}",
    "path.1: users",
    "host: '*.example.com'",
    "header.authorization: Bearer red",
    "header.authorization: Token blue",
    "header.authorization: 'Bearer *'",
    "header.k: red",
    "header.k: {regex: 'bl.*'}",
    "query.q: red",
    "cookie.c: blue",
];

const KEYS: [&str; 8] = [
    "header.authorization",
    "header.k",
    "query.q",
    "cookie.c",
    "path",
    "path.2",
    "host",
    "[method, header.k]",
];

fn matcher() -> impl Strategy<Value = String> {
    let clause = select(&CONDITIONS[..]).prop_map(|condition| format!("{{{condition}}}"));
    prop::collection::vec(clause, 1..3).prop_map(|clauses| format!("[{}]", clauses.join(", ")))
}

fn optional(
    name: &'static str,
    value: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    prop::option::weighted(0.4, value)
        .prop_map(move |value| value.map_or(String::new(), |value| format!("{name}: {value}, ")))
}

/// The fields of a limit after its name.
fn limit() -> impl Strategy<Value = String> {
    let terms = select(
        &[
            "rate: 0/hour",
            "rate: 2/hour",
            "rate: 10/hour",
            "rate: unlimited",
            "cost: 3",
            "rate: 10/hour, cost: 5",
            "burst: 1",
        ][..],
    );
    let entry =
        (matcher(), terms).prop_map(|(matcher, terms)| format!("{{match: {matcher}, {terms}}}"));
    let overrides =
        prop::collection::vec(entry, 1..6).prop_map(|entries| format!("[{}]", entries.join(", ")));
    let key = select(&KEYS[..]).prop_map(String::from);
    (
        optional("match", matcher()),
        optional("unless", matcher()),
        optional("key", key),
        optional("overrides", overrides),
    )
        .prop_map(|(matcher, unless, key, overrides)| {
            format!("{matcher}{unless}{key}{overrides}rate: 6/hour")
        })
}

fn config() -> impl Strategy<Value = String> {
    let config = (
        optional("exempt", matcher()),
        prop::collection::vec(limit(), 1..6),
    )
        .prop_map(|(exempt, limits)| {
            let limits: String = limits
                .iter()
                .enumerate()
                .map(|(at, fields)| format!("{{name: l{at}, {fields}}}, "))
                .collect();
            format!("{{{exempt}limits: [{limits}]}}")
        });
    config.prop_filter("it must load", |yaml| {
        Config::from_value(serde_saphyr::from_str(yaml).unwrap()).is_ok()
    })
}

/// Each function gives a part's plain spelling first, and then others that a server may take for the same.
fn methods(method: &str) -> Vec<String> {
    vec![method.into(), method.to_lowercase()]
}

fn paths(path: &str) -> Vec<String> {
    let escaped = format!("/%{:x}{}", path.as_bytes()[1], &path[2..]);
    let others = [
        path.to_uppercase(),
        format!("/{path}/"),
        format!("/x/..{path}"),
        format!("{path};x"),
        escaped,
    ];
    [path.into()].into_iter().chain(others).collect()
}

fn queries(value: &str) -> Vec<String> {
    let escaped = format!("%71=%{:x}{}", value.as_bytes()[0], &value[1..]);
    vec![
        format!("q={value}"),
        escaped,
        format!("q={value}&q=x"),
        format!("q=&z&q={value}"),
    ]
}

fn hosts(host: &str) -> Vec<String> {
    [host.into(), host.to_uppercase(), format!("{host}.:443")]
        .map(|host| format!(":authority: {host}"))
        .into()
}

fn credentials(plain: &str) -> Vec<String> {
    let spellings = [
        plain.into(),
        plain.to_lowercase(),
        plain.replace(' ', "   "),
        format!("{plain},x"),
        format!("Basic x, {plain}"),
    ];
    spellings
        .map(|credential| format!("authorization: {credential}"))
        .into()
}

fn headers(value: &str) -> Vec<String> {
    vec![
        format!("k: {value}"),
        format!("k: {value} | k: x"),
        format!("k:  | k: {value}"),
        format!("k: {value} | k: {value}"),
    ]
}

fn cookies(value: &str) -> Vec<String> {
    let spellings = [
        format!("c={value}"),
        format!("a=1;  c=\"{value}\""),
        format!("c=x | cookie: c={value}"),
    ];
    spellings.map(|cookie| format!("cookie: {cookie}")).into()
}

/// The plain spelling of one of these values, and any one spelling of it.
fn part(
    values: &'static [&'static str],
    spell: fn(&str) -> Vec<String>,
) -> impl Strategy<Value = [String; 2]> {
    select(values).prop_flat_map(move |value| {
        let spelling = prop_oneof![Just(spell(value).remove(0)), select(spell(value))];
        spelling.prop_map(move |spelling| [spell(value).remove(0), spelling])
    })
}

/// A request, plain and respelled.
fn request() -> impl Strategy<Value = [String; 2]> {
    const COLOURS: &[&str] = &["red", "blue"];
    let lines = vec![
        part(&["api.example.com", "other.test"], hosts).boxed(),
        part(
            &["Bearer red", "Bearer blue", "Token red", "Token blue"],
            credentials,
        )
        .boxed(),
        part(COLOURS, headers).boxed(),
        part(COLOURS, cookies).boxed(),
    ];
    let path = part(&["/users/7", "/users/a.php", "/login", "/static/a"], paths);
    (
        part(&["GET", "POST"], methods),
        path,
        part(COLOURS, queries),
        lines.prop_shuffle(),
    )
        .prop_map(|(method, path, query, lines)| {
            [0, 1].map(|at| {
                let lines: Vec<&str> = lines.iter().map(|line| &line[at][..]).collect();
                format!(
                    "{} {}?{} | {}",
                    method[at],
                    path[at],
                    query[at],
                    lines.join(" | ")
                )
            })
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_respelling_is_given_more_than_the_plain_request(config in config(), [plain, respelled] in request()) {
        let mut proxy = Proxy::new(&config);
        let allowed = proxy.passes(TRIES, &plain);
        prop_assert!(Proxy::new(&config).passes(TRIES, &respelled) <= allowed);
        if allowed < TRIES {
            prop_assert_eq!(proxy.passes(TRIES, &respelled), 0, "the respelling found a fresh counter");
        }
    }
}
