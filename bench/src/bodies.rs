//! A token budget beside no filter, and beside Envoy's own filters that read JSON and events.

use std::io::{BufRead, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use dripgate_tests::client::Connection;
use dripgate_tests::envoy::{Envoy, Setup};
use dripgate_tests::{at_once, eventually, yaml};
use serde_json::json;

use crate::contenders::{no_filter, pin, with_filter};
use crate::{median, print_heading, setting};

/// A round has each filter's rate and CPU time.
type Round = [(f64, f64); 3];

const CONNECTIONS: usize = 4;
const SLICE: Duration = Duration::from_millis(300);
const IN_FLIGHT: u64 = 2_000;
const USAGE: &str =
    r#"{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":2,"total_tokens":7}}"#;
const EVENT: &str = r#"data: {"id":"chatcmpl-9","object":"chat.completion.chunk","created":1798761600,"model":"m","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}"#;

const JSON_FILTER: &str = "
name: json
typed_config:
  '@type': type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
  request_rules: {rules: [{selectors: [{key: model}], on_present: {metadata_namespace: a, key: model}}]}
  response_rules: {rules: [{selectors: [{key: usage}, {key: total_tokens}], on_present: {metadata_namespace: a, key: tokens, type: NUMBER}}]}";

const EVENT_FILTER: &str = "
name: events
typed_config:
  '@type': type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
  response_rules:
    content_parser:
      name: json
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
        rules: [{rule: {selectors: [{key: usage}, {key: total_tokens}], on_present: {metadata_namespace: a, key: tokens, type: NUMBER}}}]";

/// This upstream reads each body to its end, and does nothing with it. `x-events` asks for a stream of that
/// many events, which `x-stall` never ends.
fn start_upstream() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = |mut connection: Connection| {
        while let Ok(request) = connection.read() {
            let (kind, body) = match request.number("x-events") {
                None => ("application/json", USAGE.to_owned()),
                Some(count) => (
                    "text/event-stream",
                    format!("{EVENT}\n\n").repeat(count as usize),
                ),
            };
            let end = match (request.header("x-stall"), request.header("x-events")) {
                (Some(_), _) => String::new(),
                (None, Some(_)) => {
                    chunk(&format!("data: {USAGE}\n\ndata: [DONE]\n\n")) + "0\r\n\r\n"
                }
                (None, None) => "0\r\n\r\n".into(),
            };
            let reply = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n{}{end}",
                chunk(&body)
            );
            let _ = connection.0.get_mut().write_all(reply.as_bytes());
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(Connection::new(stream)));
        }
    });
    port
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

/// Returns a chat of about this size, in messages of prose with quotes and line breaks.
fn prompt(bytes: usize, is_streamed: bool) -> Vec<u8> {
    let content =
        "She said, \"The tide is out,\" and walked along the harbour wall to count the boats.\n"
            .repeat(10);
    let messages = vec![json!({"role": "user", "content": content}); bytes / 900];
    json!({"messages": messages, "model": "m", "stream": is_streamed})
        .to_string()
        .into()
}

fn start_all(upstream: u16) -> [Envoy; 3] {
    let dripgate = Setup::local(
        "limits: {name: a, key: [header.authorization, llm.model], rate: 1e12/day, cost: tokens}",
    );
    let envoys_own =
        with_filter(yaml(JSON_FILTER)).with(|setup| setup.filters().insert(0, yaml(EVENT_FILTER)));
    pin(std::process::id(), "0");
    let all = [no_filter(), dripgate, envoys_own].map(|mut setup| {
        setup.workers = 1;
        setup.manager()["access_log"] = json!([]);
        setup.route()["timeout"] = "0s".into();
        // Envoy's JSON filter buffers each body whole.
        setup.listener("proxy")["per_connection_buffer_limit_bytes"] = (16 << 20).into();
        setup.upstream_port(upstream).start()
    });
    pin(std::process::id(), "1");
    all
}

fn request(more: &str) -> String {
    format!(
        "POST /v1/chat/completions | authorization: Bearer k | content-type: application/json{more}"
    )
}

/// Returns the requests a second, and Envoy's CPU time for each in microseconds.
fn run_slice(envoy: &Envoy, request: &str, body: &[u8]) -> (f64, f64) {
    let (start, cpu_before) = (Instant::now(), envoy.process.cpu_us());
    let counts = at_once(CONNECTIONS, |_| {
        let (mut connection, mut count) = (envoy.connect(), 0.0);
        while start.elapsed() < SLICE {
            connection.write(request, body).unwrap();
            assert_eq!(connection.read().unwrap().status(), 200);
            count += 1.0;
        }
        count
    });
    let count: f64 = counts.iter().sum();
    (
        count / start.elapsed().as_secs_f64(),
        (envoy.process.cpu_us() - cpu_before) as f64 / count,
    )
}

pub fn token_budget() {
    let all = start_all(start_upstream());
    let labels = ["no filter", "Dripgate", "Envoy's own"];
    print_heading(
        "Bodies",
        &[
            "Call",
            "Filter",
            "Calls/s",
            "Against Envoy's own",
            "Envoy's CPU µs",
        ],
    );
    for (name, bytes, more) in [
        ("1 KB prompt", 1_000, ""),
        ("100 KB prompt", 100_000, ""),
        ("10 MB prompt", 10_000_000, ""),
        ("1,000 events", 1_000, " | x-events: 1000"),
    ] {
        let body = prompt(bytes, !more.is_empty());
        let mut rounds = Vec::new();
        for _ in 0..setting("ROUNDS", 10) {
            let (mut round, mut order) = ([(0.0, 0.0); 3], [0, 1, 2]);
            fastrand::shuffle(&mut order);
            for index in order {
                round[index] = run_slice(&all[index], &request(more), &body);
            }
            rounds.push(round);
        }
        for (index, label) in labels.iter().enumerate() {
            let of = |figure: &dyn Fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
            let (rate, ratio, cpu) = (
                of(&|round| round[index].0),
                of(&|round| round[index].0 / round[2].0),
                of(&|round| round[index].1),
            );
            println!(
                "| {} | {label} | {rate:.0} | {ratio:.2} | {cpu:.0} |",
                if index == 0 { name } else { "" }
            );
        }
    }
    prove(&all);
    print_heading(
        "Streams",
        &[
            "Filter",
            "To the first event, ms",
            "KB for each stream in flight",
        ],
    );
    for (index, label) in labels.iter().enumerate() {
        // A new Envoy has no freed memory to use again.
        let fresh = &start_all(start_upstream())[index];
        println!(
            "| {label} | {:.2} | {:.1} |",
            first_event_ms(fresh),
            bytes_in_flight(fresh) / 1e3
        );
    }
}

/// Each filter must have read what it was timed on.
fn prove([_, dripgate, envoys_own]: &[Envoy; 3]) {
    eventually("Dripgate has counted every call's usage", || {
        dripgate.stat("dripgate.limit.a.output_tokens")
            == 2 * dripgate.stat("http.proxy.downstream_rq_total")
    });
    assert!(
        envoys_own.stat("json_to_metadata.rq.success") > 0 && envoys_own.stat("metadata_added") > 0
    );
}

fn await_first_event(connection: &mut Connection) {
    assert_eq!(connection.read_head().unwrap().status(), 200);
    connection.0.fill_buf().unwrap();
}

fn first_event_ms(envoy: &Envoy) -> f64 {
    let body = prompt(1_000, true);
    let mut times = Vec::new();
    for _ in 0..500 {
        let mut connection = envoy.connect();
        let start = Instant::now();
        connection.write(&request(" | x-events: 1"), &body).unwrap();
        await_first_event(&mut connection);
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    median(times)
}

/// Each stream has sent a prompt of 100 KB and had one event.
fn bytes_in_flight(envoy: &Envoy) -> f64 {
    let (body, before) = (prompt(100_000, true), envoy.process.resident_bytes());
    let mut streams = Vec::new();
    for _ in 0..IN_FLIGHT {
        let mut connection = envoy.start(&request(" | x-events: 1 | x-stall: 1"), &body);
        await_first_event(&mut connection);
        streams.push(connection);
    }
    envoy.process.resident_bytes().saturating_sub(before) as f64 / IN_FLIGHT as f64
}
