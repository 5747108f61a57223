//! The operator's commands, from the CLI to real Envoy and real Redis.

use std::time::{Duration, Instant};

use dripgate_tests::envoy::{Envoy, Setup, fleet_of};
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, sleep_ms, yaml};
use serde_json::{Value, json};

use crate::docs::{blocks, page};
use crate::{Desk, assert_has};

const TOKEN: &str = "operator-token-0123456789-0123456789";
const SECRET: &str = "store-secret-that-nobody-may-see";
const LIMITS: &str = "{operator: {token: {env: DRIPGATE_TOKEN}}, quota_path: /rate_limit, max_keys: 50,
  limits: [{name: plan, key: header.x-api-key, label: header.x-user, rate: 3/day},
           {name: login, match: {path: /login}, key: header.x-user, missing_key: skip, rate: 1/day, count_status: 200, ban: 1h}]}";

fn with_secrets(mut setup: Setup) -> Setup {
    setup.plugin()["vm_config"]["environment_variables"] =
        json!({"host_env_keys": ["DRIPGATE_TOKEN", "DRIPGATE_SECRET"]});
    if let Some(store) = setup.plugin()["configuration"]["value"].get_mut("store") {
        store["secret"] = json!({"env": "DRIPGATE_SECRET"});
    }
    setup.environment = vec![
        ("DRIPGATE_TOKEN", TOKEN.into()),
        ("DRIPGATE_SECRET", format!("{SECRET}\n")),
    ];
    setup
}

struct Operator {
    desk: Desk,
    /// This is the variable that leads the CLI to a proxy or to Redis.
    target: String,
}

impl Operator {
    fn new(setup: &Setup, target: String) -> Self {
        let desk = Desk::new();
        desk.write("limits.yaml", setup.bootstrap.to_string());
        Self { desk, target }
    }

    fn of_proxy(setup: &Setup, envoy: &Envoy) -> Self {
        Self::new(
            setup,
            format!("DRIPGATE_PROXY=http://127.0.0.1:{}", envoy.port),
        )
    }

    fn shell(&self, line: &str) -> Result<String, String> {
        self.desk.run(&format!(
            "export NO_PROXY='*' DRIPGATE_TOKEN={TOKEN} DRIPGATE_SECRET={SECRET} {}; {line}",
            self.target
        ))
    }

    #[track_caller]
    fn run(&self, command: &str, arguments: &str) -> String {
        self.shell(&format!("dripgate {command} limits.yaml {arguments}"))
            .unwrap()
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.run(command, "--json")).unwrap()
    }
}

/// Each request comes on a new connection, so every worker gets some.
fn statuses(fleet: &[Envoy], key: &str) -> Vec<u16> {
    (0..8)
        .flat_map(|_| {
            fleet
                .iter()
                .map(|envoy| envoy.send(&format!("GET / | x-api-key: {key}")).status())
        })
        .collect()
}

fn passes(fleet: &[Envoy], key: &str) -> usize {
    statuses(fleet, key)
        .into_iter()
        .filter(|status| *status == 200)
        .count()
}

/// A change must have reached every worker of every proxy by the end of this.
fn await_promise() {
    sleep_ms(2_000);
}

fn every_command_has_its_effect(fleet: &mut [Envoy], operator: &Operator) {
    let label = "<b>\u{c2}\u{9b}2J\"";
    for envoy in fleet.iter() {
        envoy.passes(
            10,
            &format!(
                "GET / | x-api-key: heavy | x-user: {label}{}",
                "x".repeat(99)
            ),
        );
    }
    let refused = 10 * fleet.len() - 3;
    eventually("top has the whole fleet's counts", || {
        let row = &operator.json("top")["limits"][0]["most_refused"][0];
        row["units"] == 3 && row["refused"] == refused && row["label"].as_str().unwrap().len() == 64
    });
    assert_has(&operator.run("top", ""), &[r#"<b>?2J\"xxx"#]);
    assert_has(
        &operator.run("usage", "-H x-api-key:heavy"),
        &["3 of 3 spent"],
    );
    let quota = yaml(&fleet[0].send("GET /rate_limit | x-api-key: heavy").text());
    assert_eq!(
        [
            &quota["limits"]["plan"]["limit"],
            &quota["limits"]["plan"]["remaining"]
        ],
        [3, 0]
    );

    // The ban begins with a counted response, and no refusal follows to show it.
    assert_eq!(
        fleet[0].statuses(["GET /login | x-user: ann | x-api-key: other"]),
        [200]
    );
    eventually("the ban is listed", || {
        operator.run("bans", "").contains("ban    login")
    });
    operator.run("reset", "-H x-user:ann");
    operator.run("reset", "-H x-api-key:heavy");
    operator.run("block", "-H x-api-key:bad --for 1h");
    operator.run("grant", "-H x-api-key:gold --rate 6/day --for 7d");
    await_promise();
    assert_eq!(
        ["heavy", "bad", "gold"].map(|key| passes(fleet, key)),
        [3, 0, 6]
    );
    assert_eq!(
        fleet[0].statuses(["GET /login | x-user: ann | x-api-key: other"]),
        [200]
    );

    operator.run("block", "-H x-api-key:brief --for 4s");
    let blocked_at = Instant::now();
    await_promise();
    assert_eq!(fleet[0].statuses(["GET / | x-api-key: brief"]), [429]);
    for envoy in fleet.iter_mut() {
        assert!(envoy.push("max_keys: 51"));
        let mut flood = envoy.connect();
        for number in 0..1_500 {
            flood.send(&format!("GET / | x-api-key: flood-{number}"));
        }
        eventually("the table has overflowed", || {
            envoy.stat("dripgate.forgotten") > 0
        });
    }
    std::thread::sleep(Duration::from_secs(4).saturating_sub(blocked_at.elapsed()));
    assert_eq!(["bad", "brief"].map(|key| passes(fleet, key)), [0, 3]);
    assert_eq!(
        fleet[0]
            .send("GET / | x-api-key: gold")
            .number("x-ratelimit-limit"),
        Some(6)
    );
    let listed = operator.run("bans", "");
    assert!(
        listed.matches("block  plan").count() == 1 && listed.contains("6/day"),
        "{listed}"
    );
    for envoy in fleet.iter() {
        assert_eq!(
            envoy
                .process
                .log()
                .matches("operator: grant of 6/day for")
                .count(),
            1
        );
    }
}

#[test]
fn one_proxy_with_four_workers_is_operated_through_its_api() {
    let setup = with_secrets(Setup::local(LIMITS));
    let mut fleet = [setup.clone().pushable().start()];
    let operator = Operator::of_proxy(&setup, &fleet[0]);
    every_command_has_its_effect(&mut fleet, &operator);
    assert_has(
        &operator.run("reset", "-H x-api-key:bad"),
        &["cleared: blocked for"],
    );
    await_promise();
    assert_eq!(passes(&fleet, "bad"), 3);
    let wrong = operator.shell(&format!("DRIPGATE_TOKEN=x{TOKEN} dripgate top limits.yaml"));
    assert_has(&wrong.unwrap_err(), &["401"]);
}

#[test]
fn a_fleet_is_operated_through_a_proxy_and_blocks_outlast_redis() {
    let mut redis = Redis::start();
    let setup = with_secrets(Setup::fleet(LIMITS, &redis));
    let mut fleet = fleet_of::<3>(&setup.clone().pushable());
    let operator = Operator::of_proxy(&setup, &fleet[1]);
    every_command_has_its_effect(&mut fleet, &operator);
    assert_eq!(redis.calls(&["scan", "keys"]), 0);
    let wrong =
        operator.shell("DRIPGATE_SECRET=other dripgate block limits.yaml -H x-api-key:k --for 1h");
    assert_has(&wrong.unwrap_err(), &["store.secret"]);

    redis.process.kill();
    for envoy in &fleet {
        envoy.await_store(false);
    }
    assert_eq!(passes(&fleet, "bad"), 0);
    assert_has(
        &operator
            .shell("dripgate block limits.yaml -H x-api-key:k --for 1h")
            .unwrap_err(),
        &["the store failed"],
    );
}

#[test]
fn a_fleet_on_a_cluster_is_operated_straight_in_redis() {
    let shards = Redis::cluster();
    let setup = with_secrets(
        Setup::example("fleet-cluster")
            .redis(shards[0].port)
            .timeout_ms(5_000)
            .fields(LIMITS),
    );
    let mut fleet = fleet_of::<3>(&setup.clone().pushable());
    every_command_has_its_effect(
        &mut fleet,
        &Operator::new(&setup, format!("DRIPGATE_REDIS={}", shards[2].url())),
    );
}

#[test]
fn past_the_bound_a_block_is_refused_and_none_is_forgotten() {
    let envoy = with_secrets(Setup::local(LIMITS)).start();
    let mut connection = envoy.connect();
    let mut block = |digest: u32| {
        connection.send(&format!("POST /_dripgate/block?limit=plan&for=1h&digest={digest} | authorization: Bearer {TOKEN}"))
    };
    assert!((0..2_000).all(|digest| block(digest).status() == 200));
    assert_has(
        &block(2_000).text(),
        &["409", "2000 blocks and grants already"],
    );
    assert_eq!(block(7).status(), 200);
    let listed = yaml(
        &envoy
            .send(&format!(
                "GET /_dripgate/bans | authorization: Bearer {TOKEN}"
            ))
            .text(),
    );
    assert_eq!(listed["entries"].as_array().unwrap().len(), 2_000);
}

#[test]
fn a_secret_that_is_unset_or_short_refuses_the_config_without_showing() {
    for (token, cause) in [
        ("{env: NOWHERE}", "NOWHERE is not set"),
        ("hunter2", "32 characters"),
    ] {
        let config = format!("{{operator: {{token: {token}}}, limits: {{name: a, rate: 1/s}}}}");
        let log = Setup::local(&config).try_start().err().unwrap();
        let line = log
            .lines()
            .find(|line| line.contains("config refused"))
            .unwrap();
        assert!(line.contains(cause) && !line.contains("hunter2"), "{line}");
    }
    let desk = Desk::new();
    desk.write("c", "{namespace: n, store: {cluster: s}, on_store_failure: deny, limits: {name: a, key: body.user, rate: 1/s}}");
    assert_has(
        &desk
            .run("dripgate init envoy --config c --out o")
            .unwrap_err(),
        &["store.secret", "openssl rand"],
    );
}

/// This runs the runbook's config and its commands, and then looks everywhere for what must not show.
#[test]
fn the_runbook_works_and_no_key_token_or_secret_shows_anywhere() {
    const KEY: &str = "sk-live-0123456789abcdef";
    let (redis, runbook, desk) = (Redis::start(), page("runbook"), Desk::new());
    let hash = desk.run(&format!("echo {KEY} | dripgate hash")).unwrap();
    let config = blocks(&runbook, "yaml")[0];
    assert!(config.contains(hash.trim()), "{hash}");
    let steps = desk
        .write("c", config)
        .run(&format!(
            "dripgate init envoy --config c --out . --redis {}",
            redis.url()
        ))
        .unwrap();
    let mut setup = Setup::from_file(&desk.path("envoy.yaml"), &desk.path("")).timeout_ms(5_000);
    setup.environment = with_secrets(setup.clone()).environment;
    let envoy = setup.clone().start();
    envoy.await_store(true);
    let request = format!("GET / | x-api-key: {KEY} | x-customer: acme");
    assert_eq!(
        envoy.send(&request).number("x-ratelimit-limit"),
        Some(50_000)
    );
    let operator = Operator::of_proxy(&setup, &envoy);
    eventually("top names the customer", || {
        operator.run("top", "").contains("acme")
    });

    let mut seen = vec![steps];
    for block in &blocks(&runbook, "sh")[1..] {
        let line = format!(
            "set -e; API_KEY={KEY}\n{}",
            block.replace(
                "https://api.example.com",
                &format!("http://127.0.0.1:{}", envoy.port)
            )
        );
        seen.push(operator.shell(&line).unwrap());
    }
    assert_has(
        &seen.concat(),
        &[
            "...cdef",
            "1 of 50000 spent",
            "cleared",
            "granted 100000/month",
            "blocked for 3600 s",
            "\"remaining\":0",
        ],
    );
    await_promise();
    assert_eq!(envoy.send(&request).status(), 429);

    let line =
        json!({"time": "2027-01-01T00:00:00Z", "path": "/", "method": "GET", "x-api-key": KEY});
    operator
        .desk
        .write("log", format!("{line}\n").repeat(50_001));
    seen.push(operator.run("replay", "log --html page.html") + &operator.desk.read("page.html"));
    assert_has(seen.last().unwrap(), &["...cdef"]);
    assert_has(&operator.run("replay", "log --show-keys"), &[KEY]);
    for key in redis.query::<Vec<String>>("KEYS *") {
        seen.push(
            key.clone()
                + &String::from_utf8_lossy(
                    &redis
                        .query::<Option<Vec<u8>>>(&format!("DUMP {key}"))
                        .unwrap_or_default(),
                ),
        );
    }
    envoy.await_log("outcome=refused");
    seen.extend([
        envoy.admin("/config_dump"),
        envoy.admin("/stats"),
        envoy.process.log(),
        desk.read("envoy.yaml"),
    ]);
    for text in &seen {
        assert!(
            ![KEY, TOKEN, SECRET]
                .iter()
                .any(|secret| text.contains(secret)),
            "{text}"
        );
    }
}

#[test]
fn a_block_that_would_miss_its_client_or_hit_everyone_is_not_made() {
    let limits = "{operator: {token: {env: DRIPGATE_TOKEN}}, limits: [{name: all, rate: 9/s}, {name: paths, key: [header.k, path], rate: 9/s},
        {name: pairs, key: [header.k, jwt.sub], rate: 9/s}, {name: shadow, key: header.k, rate: 9/s, mode: shadow}]}";
    let setup = with_secrets(Setup::local(limits));
    let envoy = setup.clone().start();
    let operator = Operator::of_proxy(&setup, &envoy);
    let errors = operator
        .shell("dripgate block limits.yaml -H k:a --for 1h")
        .unwrap_err();
    assert_has(
        &errors,
        &[
            "counter for each path",
            "also needs jwt.sub",
            "shadow mode",
            "names no client",
        ],
    );
    let everyone = operator.json("explain")["limits"][0]["keys"][0]["digest"].take();
    assert!(
        !operator
            .run("block", &format!("--digest {everyone} --for 1h"))
            .contains("all ")
    );
    for label in ["header.k", "query.api_key", "body.user"] {
        operator.desk.write(
            "c",
            format!("limits: {{name: a, key: header.k, label: {label}, rate: 1/s}}"),
        );
        assert_has(
            &operator.shell("dripgate check c").unwrap_err(),
            &["limits.label"],
        );
    }
}
