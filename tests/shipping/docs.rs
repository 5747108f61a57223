use dripgate_tests::envoy::Setup;
use dripgate_tests::jwt::bearer;
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{eventually, in_repo, yaml};
use serde_json::json;

use crate::{Desk, files};

pub fn page(name: &str) -> String {
    std::fs::read_to_string(in_repo(&format!("docs/{name}.md"))).unwrap()
}

pub fn blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    markdown
        .split(&format!("```{language}\n"))
        .skip(1)
        .filter_map(|block| block.split("```").next())
        .collect()
}

/// The YAML blocks that hold a config.
fn configs(markdown: &str) -> impl Iterator<Item = &str> {
    blocks(markdown, "yaml").into_iter().filter(|block| {
        block
            .lines()
            .any(|line| line.trim_start().starts_with("limits:"))
    })
}

fn recipe(heading: &str) -> String {
    configs(
        page("recipes")
            .split_once(&format!("## {heading}\n"))
            .unwrap()
            .1,
    )
    .next()
    .unwrap()
    .into()
}

#[test]
fn every_config_in_the_docs_loads_in_envoy_and_fits_the_schema() {
    let (desk, mut count) = (Desk::new(), 0);
    let schema = jsonschema::validator_for(
        &serde_json::from_str(&desk.run("dripgate schema").unwrap()).unwrap(),
    )
    .unwrap();
    let mut setup = Setup::example("envoy");
    let variables =
        yaml("{DRIPGATE_SECRET: hush, DRIPGATE_TOKEN: a-token-of-at-least-thirty-two-characters}");
    setup.plugin()["vm_config"]["environment_variables"] = json!({"key_values": variables});
    let mut envoy = setup.pushable().start();
    for page in files("docs", "md")
        .into_iter()
        .chain([in_repo("README.md")])
    {
        for config in configs(&std::fs::read_to_string(&page).unwrap()) {
            let checked = desk.write("c", config).run("dripgate check c");
            assert!(
                checked.as_ref().is_ok_and(|text| !text.contains("warning")),
                "{}: {checked:?}",
                page.display()
            );
            let parsed = yaml(config);
            let filters = parsed.get("resources").unwrap_or(&parsed);
            let bare = filters
                .pointer("/0/typed_config/config/configuration/value")
                .unwrap_or(&parsed);
            assert!(schema.is_valid(bare), "{config}");
            envoy.plugin["configuration"]["value"] = bare.clone();
            // A push of what is already there would change nothing.
            count += 1;
            assert!(envoy.push(&format!("max_keys: {count}")), "{config}");
        }
    }
    assert!(count >= 10);
    for bad in [
        "limits: {name: a, rat: 1/s}",
        "limits: {name: a, rate: 10}",
        "limits: {name: a, rate: 1/s, algorithm: best}",
        "limits: []",
    ] {
        assert!(!schema.is_valid(&yaml(bad)), "{bad}");
    }
}

#[test]
fn the_recipes_do_what_they_say() {
    let (upstream, user) = (
        Upstream::start(),
        bearer(json!({"sub": "a", "plan": "pro"})),
    );
    let start = |heading| {
        Setup::example("layered")
            .config(&recipe(heading))
            .upstream(&upstream)
            .start()
    };

    let llm = dripgate_tests::llm::Llm::start();
    let budget = Setup::example("layered")
        .config(&recipe("An LLM token budget"))
        .upstream_port(llm.port)
        .start();
    let call = |used: u64| {
        let request = format!("POST /v1/chat/completions | {user} | x-usage: {used} 0");
        budget.start(&request, b"{}").read().unwrap().status()
    };
    assert_eq!([call(300_000), call(900_000), call(1)], [200, 200, 429]);

    let login = start("Login protection");
    let attempt = |name: &str, status: u16| {
        let request = format!("POST /login | x-forwarded-for: 203.0.113.7 | x-status: {status}");
        login
            .start(&request, json!({"username": name}).to_string().as_bytes())
            .read()
            .unwrap()
    };
    assert_eq!(
        [200, 200, 401, 401, 200, 401, 401, 401].map(|status| attempt("ann", status).status()),
        [200, 200, 401, 401, 200, 401, 401, 401]
    );
    assert!(attempt("Ann", 200).number("retry-after") > Some(3_500));
    assert_eq!(attempt("bob", 200).status(), 200);

    let fairness = start("Fairness among slow requests");
    let _slow: Vec<_> = (0..4)
        .map(|_| {
            fairness.start(
                &format!("GET /reports/1 | {user} | x-id: 1 | x-hold: 1"),
                b"",
            )
        })
        .collect();
    upstream.await_arrivals(4);
    let other = bearer(json!({"sub": "b"}));
    assert_eq!(
        fairness.statuses([
            &format!("GET /reports/2 | {user}"),
            &format!("GET /reports/2 | {other}"),
            &format!("GET / | {user}")
        ]),
        [429, 200, 200]
    );
    upstream.release();
    eventually("the slots are back", || {
        fairness.send(&format!("GET /reports/2 | {user}")).status() == 200
    });
}

#[test]
fn the_steps_for_changing_limits_with_no_restart_work() {
    let desk = Desk::new();
    let text = page("reloading").replace("/etc/envoy/limits", desk.path("").to_str().unwrap());
    let [filter, file] = blocks(&text, "yaml")[..] else {
        panic!()
    };
    desk.write("dripgate.yaml", file);
    let envoy = Setup::example("envoy")
        .with(|setup| *setup.filter() = yaml(filter)[0].take())
        .start();
    assert_eq!(envoy.passes(9, "GET / | x-api-key: a"), 3);

    let reloads = || envoy.stat("extension_config_discovery.*config_reload");
    let before = reloads();
    desk.run(blocks(&text, "sh")[0]).unwrap();
    eventually("Envoy takes the new file", || reloads() > before);
    eventually("the workers have it", || {
        envoy
            .send("GET / | x-api-key: b")
            .number("x-ratelimit-limit")
            == Some(5)
    });
    assert_eq!(envoy.passes(9, "GET / | x-api-key: a"), 2);

    desk.run("sed 's/rate:/rat:/' dripgate.yaml > next.yaml && mv next.yaml dripgate.yaml")
        .unwrap();
    envoy.await_log("did you mean rate?");
    assert_eq!(envoy.passes(9, "GET / | x-api-key: c"), 5);
}
