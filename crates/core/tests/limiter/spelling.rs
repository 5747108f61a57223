use super::*;

#[test]
fn a_match_fits_every_spelling_of_its_path() {
    let mut proxy = Proxy::new(
        "limits: {name: a, rate: 0/s, match: {path: [/login, /files/**, /users/*/posts]}}",
    );
    let spellings = [
        "/login",
        "/login/",
        "//login",
        "/a/../login",
        "/%6cogin",
        "/LOGIN",
        "/login;x",
        "/login?a=/b",
        "/./login#x",
        "/a/%2e%2e/login",
        "/a\\..\\login",
        "/a%2f..%2flogin",
        "/a/..;/login",
        "/../login",
        "/files",
        "/files/..%2Fx",
        "/users/a%2Fb/posts",
        "/%75sers/a%2fb/posts",
    ];
    for path in spellings {
        assert_eq!(proxy.send(&format!("GET {path}")).status, 429, "{path}");
    }
    for path in [
        "/",
        "/logins",
        "/login/x",
        "/a?/login",
        "/login/../a",
        "/users/posts",
        "/users/a/b/posts",
    ] {
        assert_eq!(proxy.send(&format!("GET {path}")).status, 200, "{path}");
    }
}

#[test]
fn what_loosens_a_limit_must_fit_as_sent() {
    let loose = "[{path: [/healthz, /static/**]}, {header.x-internal: 'yes'}, {path.2: Free}]";
    let configs = [
        format!("{{exempt: {loose}, limits: {{name: a, rate: 0/s}}}}"),
        format!("limits: {{name: a, rate: 0/s, unless: {loose}}}"),
    ];
    for mut proxy in configs.map(|config| Proxy::new(&config)) {
        for request in [
            "GET /healthz",
            "GET /healthz?x",
            "GET /static/My%20App.js",
            "GET /v1/Free",
            "GET / | x-internal: yes | x-internal: yes",
        ] {
            assert_eq!(proxy.send(request).status, 200, "{request}");
        }
        let paths = [
            "/healthz/",
            "/HEALTHZ",
            "//healthz",
            "/%68ealthz",
            "/static/../api",
            "/static/%2e%2e/api",
            "/static/..;/api",
            "/static/..%2Fapi",
            "/static/..\\api",
            "/static/%252e",
            "/v1/free",
            "/v1/Free/../x",
        ];
        for request in paths
            .map(|path| format!("GET {path}"))
            .iter()
            .map(String::as_str)
            .chain([
                "GET / | x-internal: yes | x-internal: no",
                "GET / | x-internal:  | x-internal: yes",
            ])
        {
            assert_eq!(proxy.send(request).status, 429, "{request}");
        }
    }
}

#[test]
fn of_two_readings_the_higher_cost_stands() {
    let config = "limits: {name: a, rate: 20/hour, cost: 2, overrides: [{match: {path: /dear}, cost: 10}, {match: {path: /cheap}, cost: 1}]}";
    let passed = ["/dear", "/DEAR/", "/cheap", "/CHEAP/"]
        .map(|path| Proxy::new(config).passes(30, &format!("GET {path}")));
    assert_eq!(passed, [2, 2, 20, 10]);
    let config = "limits: {name: a, rate: 20/hour, overrides: [{match: {query.m: fast}, cost: 2}, {match: {query.m: full}, cost: 10}]}";
    assert_eq!(Proxy::new(config).passes(30, "GET /?m=fast&m=full"), 2);
}

#[test]
fn each_kind_of_key_sees_through_spelling() {
    let cases = [
        ("query.k", ["GET /?k=a+b", "GET /?x&%6b=a%20b", "GET /?k=a"]),
        ("query.k", ["GET /?k=%C0", "GET /?k=%c0&k=", "GET /?k=%C1"]),
        (
            "cookie.k",
            [
                "GET / | cookie: k=a",
                "GET / | cookie: x=1 | cookie: y=2;  k=\"a\"",
                "GET / | cookie: kk=a; k=b",
            ],
        ),
        ("path", ["GET /a/b", "GET //A/./b/?x", "GET /a"]),
        ("path.2", ["GET /a/b", "GET /x/y/../%42/z", "GET /b/a"]),
        (
            "host",
            [
                "GET / | :authority: a.com",
                "GET / | :authority: A.com.:443",
                "GET / | :authority: [::1]:80",
            ],
        ),
        (
            "path.2",
            ["GET /t/a/x", "GET /t/a/x%2f..%2f..%2fnew", "GET /t/b"],
        ),
        (
            "host",
            [
                "GET / | :authority: a.com",
                "GET / | :authority: a.com:80]",
                "GET / | :authority: b.com",
            ],
        ),
        (
            "header.authorization",
            [
                "GET / | authorization: Bearer a",
                "GET / | authorization: Bearer a,new",
                "GET / | authorization: Digest a=1, b=a",
            ],
        ),
        (
            "header.authorization",
            [
                "GET / | authorization: Bearer a",
                "GET / | authorization: bEARER   a",
                "GET / | authorization: Bearer A",
            ],
        ),
        (
            "header.authorization",
            [
                "GET / | authorization: Token K",
                "GET / | authorization: token K",
                "GET / | authorization: Token k",
            ],
        ),
        (
            "header.authorization",
            [
                "GET / | authorization: Token token=K",
                "GET / | authorization: Token token=\"K\", x=1",
                "GET / | authorization: OAuth a = 1, b = 2, c = 3, d = 4, e = 5",
            ],
        ),
        ("method", ["GET /", "get /", "PUT /"]),
        ("method", ["GET /", "HEAD /", "PUT /"]),
        (
            "method",
            ["GET /", "POST / | x-http-method-override: GET", "PUT /"],
        ),
        (
            "{from: query.u, ignore_case: true}",
            [
                "GET /?u=Stra%C3%9Fe@%C3%84",
                "GET /?u=+STRASSE@%C3%A4+",
                "GET /?u=b",
            ],
        ),
    ];
    for (key, requests) in cases {
        assert_eq!(
            Proxy::new(&format!("limits: {{name: a, key: {key}, rate: 1/hour}}"))
                .statuses(requests),
            [200, 429, 200],
            "{requests:?}"
        );
    }
}

#[test]
fn a_repeated_key_is_charged_under_each_value() {
    let mut proxy = Proxy::new("limits: {name: a, key: [header.k, query.q], rate: 1/hour}");
    assert_eq!(
        proxy.statuses([
            "GET /?q=1&q=2 | k: a | k: b | k: a",
            "GET /?q=2 | k: b",
            "GET /?q=1 | k: c | k: a",
            "GET /?q=1 | k: c"
        ]),
        [200, 429, 429, 200]
    );
    let too_many = proxy.send("GET /?q=5&q=6&q=7 | k: x | k: y");
    assert_eq!(
        (too_many.status, too_many.header("retry-after")),
        (400, None)
    );
}

#[test]
fn parts_of_a_key_cannot_run_together() {
    let mut proxy = Proxy::new("limits: {name: a, key: [header.a, header.b], rate: 1/hour}");
    assert_eq!(
        proxy.statuses([
            "GET / | a: xy | b: z",
            "GET / | a: x | b: yz",
            "GET / | a: xyz",
            "GET / | b: xyz"
        ]),
        [200; 4]
    );
}

#[test]
fn a_missing_key_is_shared_skipped_or_rejected() {
    for (choice, expected) in [
        ("shared", [200, 200, 429]),
        ("skip", [200; 3]),
        ("reject", [400; 3]),
    ] {
        let mut proxy = Proxy::new(&format!(
            "limits: {{name: a, key: header.k, missing_key: {choice}, rate: 2/minute}}"
        ));
        assert_eq!(proxy.statuses(["GET /", "GET / | k: ", "GET /"]), expected);
        assert_eq!(
            proxy
                .host
                .metrics
                .get(Metric::Limit(0, LimitMetric::MissingKey)),
            3
        );
    }
}

#[test]
fn preflights_are_counted_apart_and_skip_a_limit_whose_key_they_lack() {
    let preflight = "OPTIONS / | origin: o | access-control-request-method: GET";
    let mut proxy = Proxy::new(
        "limits: [{name: all, rate: 2/hour}, {name: a, key: header.k, missing_key: reject, rate: 9/hour}]",
    );
    assert_eq!(
        proxy.statuses([preflight, preflight, preflight, "OPTIONS /"]),
        [200, 200, 429, 400]
    );
    assert_eq!(
        proxy.statuses([&format!("{preflight} | x-http-method-override: POST")]),
        [400]
    );
    assert_eq!(proxy.passes(3, "GET / | k: a"), 2);
}

#[test]
fn an_override_that_tightens_cannot_be_escaped_by_a_spelling() {
    let mut proxy = Proxy::new(
        "limits: {name: a, rate: 99/hour, overrides: [
            {match: [{header.authorization: Bearer evil}, {header.x-api-key: evil}], rate: 0/hour}]}",
    );
    let escapes = [
        "GET / | authorization: Bearer evil",
        "GET / | authorization: bearer evil",
        "GET / | authorization: Bearer  evil",
        "GET / | authorization: Token evil",
        "GET / | authorization: Bearer good,Bearer evil",
        "GET / | x-api-key: evil | x-api-key: other",
    ];
    assert_eq!(proxy.statuses(escapes), [429; 6]);
    assert_eq!(
        proxy.statuses([
            "GET / | authorization: Bearer Evil",
            "GET / | x-api-key: evils"
        ]),
        [200; 2]
    );
}

#[test]
fn an_override_that_loosens_must_fit_as_sent_and_one_that_does_both_only_tightens() {
    let passes = |fields: &str, request: &str| {
        let config = format!(
            "limits: {{name: a, rate: 4/hour, overrides: {{match: {{header.k: gold}}, {fields}}}}}"
        );
        Proxy::new(&config).passes(20, request)
    };
    let (plain, doubled) = ("GET / | k: gold", "GET / | k: gold | k: other");
    assert_eq!(
        [plain, doubled].map(|request| passes("rate: 10/hour", request)),
        [10, 4]
    );
    assert_eq!(
        [plain, doubled].map(|request| passes("rate: 10/hour, cost: 2", request)),
        [5, 2]
    );
}

#[test]
fn a_limit_on_get_covers_head_and_a_method_override_adds_its_method() {
    let mut proxy = Proxy::new("limits: {name: a, rate: 1/hour, match: {method: GET}}");
    assert_eq!(
        proxy.statuses([
            "GET /",
            "HEAD /",
            "POST /",
            "POST / | x-http-method-override: get"
        ]),
        [200, 429, 200, 429]
    );
    let mut proxy = Proxy::new("limits: {name: a, rate: 0/hour, unless: {method: GET}}");
    assert_eq!(
        proxy.statuses(["GET /", "HEAD /", "GET / | x-http-method-override: DELETE"]),
        [200, 429, 429]
    );
}
