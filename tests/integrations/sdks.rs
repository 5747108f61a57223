//! OpenAI's and Anthropic's own Python SDKs, as clients of real Envoy.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::llm::Llm;
use dripgate_tests::redis::Redis;
use dripgate_tests::{eventually, in_repo};
use serde_json::{Value, json};

const BUDGET: &str = "limits: {name: a, key: header.authorization, algorithm: fixed_window, rate: 100000/366d, cost: tokens}";

struct Client(Child);

impl Client {
    fn start() -> Self {
        let mut python = Command::new("python3");
        python.arg(in_repo("tests/integrations/sdk_client.py"));
        python
            .env("PYTHONPATH", in_repo(".tools/llm-sdks"))
            .env("NO_PROXY", "*");
        Self(
            python
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn call(&mut self, envoy: &Envoy, sdk: &str, stream: &str, usage: &str) -> Value {
        let url = format!("http://127.0.0.1:{}", envoy.port);
        let order = json!({"sdk": sdk, "url": url, "stream": stream, "key": sdk, "usage": usage});
        writeln!(self.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns what Redis holds after a call in each manner, which must be what the SDKs reported.
fn assert_charged_as_reported(client: &mut Client, envoy: &Envoy, redis: &Redis) -> u64 {
    let mut spent = 0;
    for (sdk, stream) in [
        ("openai", ""),
        ("openai", "with usage"),
        ("anthropic", ""),
        ("anthropic", "yes"),
    ] {
        let result = client.call(envoy, sdk, stream, &format!("{} 77", 700 + spent));
        println!("{sdk} {stream}: {result}");
        spent += result["tokens"].as_u64().unwrap();
        eventually(&format!("Redis has {spent} tokens"), || {
            redis.spent("a") == spent
        });
    }
    spent
}

#[test]
fn each_call_is_charged_what_the_sdk_reports() {
    let (mut client, llm, redis) = (Client::start(), Llm::start(), Redis::start());
    let envoy = Setup::fleet(BUDGET, &redis).upstream_port(llm.port).start();
    let spent = assert_charged_as_reported(&mut client, &envoy, &redis);
    assert_eq!(
        client.call(&envoy, "openai", "without usage", "700 77")["tokens"],
        Value::Null
    );
    eventually("the hidden usage is charged", || {
        redis.spent("a") == spent + 777
    });
}

/// `MODEL_PORT` names a server on loopback that has both APIs, such as llama.cpp's.
#[test]
fn a_real_model_server_is_charged_what_it_reports() {
    let Ok(port) = std::env::var("MODEL_PORT") else {
        return std::io::stderr()
            .write_all(b"SKIPPED: the test of a real model server needs MODEL_PORT\n")
            .unwrap();
    };
    let (mut client, redis) = (Client::start(), Redis::start());
    let envoy = Setup::fleet(BUDGET, &redis)
        .upstream_port(port.parse().unwrap())
        .start();
    assert_charged_as_reported(&mut client, &envoy, &redis);
    let before = envoy.stat("dripgate.limit.a.output_tokens");
    assert_eq!(
        client.call(&envoy, "openai", "without usage", "")["tokens"],
        Value::Null
    );
    eventually("the hidden usage is counted", || {
        envoy.stat("dripgate.limit.a.output_tokens") > before
    });
    assert_eq!(envoy.stat("dripgate.limit.a.estimated"), 0);
}

#[test]
fn an_sdk_waits_out_a_short_refusal_and_raises_its_own_error_on_a_long_one() {
    let (mut client, llm) = (Client::start(), Llm::start());
    for sdk in ["openai", "anthropic"] {
        for (rate, error) in [("1/3s", Value::Null), ("1/day", json!("RateLimitError"))] {
            let config = format!("{{quota_headers: {sdk}, limits: {{name: a, rate: {rate}}}}}");
            let envoy = Setup::local(&config).upstream_port(llm.port).start();
            assert_eq!(client.call(&envoy, sdk, "", "1 1")["tokens"], 2);
            assert_eq!(
                client.call(&envoy, sdk, "", "1 1")["error"],
                error,
                "{sdk} {rate}"
            );
            // One refusal shows that the SDK tried again only once it could succeed, or not at all.
            eventually("the refusal is counted", || {
                envoy.stat("dripgate.limit.a.refused") == 1
            });
        }
    }
}
