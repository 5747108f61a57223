//! An upstream that answers as OpenAI's chat API does, or under `/v1/messages` as Anthropic's does.
//!
//! It answers only once it has a request's whole body, and records that body. These headers steer it:
//!
//! - `x-usage: INPUT OUTPUT` sets the usage that it reports;
//! - `x-gzip` compresses the reply whatever the request accepts, and `x-drip` sends it a byte at a time;
//! - `x-linger` leaves the stream open after its last event, and `x-hold` never answers.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::client::{Connection, Message};

pub struct Llm {
    pub port: u16,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Llm {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let llm = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
        };
        let requests = llm.requests.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                thread::spawn(move || serve(Connection::new(stream), &requests));
            }
        });
        llm
    }

    /// Returns the requests with a body that have come whole.
    pub fn requests(&self) -> std::sync::MutexGuard<'_, Vec<Message>> {
        self.requests.lock().unwrap()
    }
}

fn serve(mut connection: Connection, requests: &Mutex<Vec<Message>>) -> io::Result<()> {
    loop {
        let request = connection.read()?;
        let (head, mut body) = reply(&request);
        let [is_gzipped, drips, lingers, holds] =
            ["x-gzip", "x-drip", "x-linger", "x-hold"].map(|name| request.header(name).is_some());
        if !request.body.is_empty() {
            requests.lock().unwrap().push(request);
        }
        if holds {
            return connection.read().map(drop);
        }
        if is_gzipped {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
        }
        let coding = if is_gzipped {
            "content-encoding: gzip\r\n"
        } else {
            ""
        };
        let stream = connection.0.get_mut();
        stream.write_all(
            format!("HTTP/1.1 200 OK\r\n{head}{coding}transfer-encoding: chunked\r\n\r\n")
                .as_bytes(),
        )?;
        for piece in body.chunks(if drips { 1 } else { 4_096 }) {
            stream.write_all(
                &[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat(),
            )?;
            if drips {
                thread::sleep(std::time::Duration::from_micros(200));
            }
        }
        if lingers {
            return connection.read().map(drop);
        }
        stream.write_all(b"0\r\n\r\n")?;
    }
}

/// Returns the reply's header lines and its body.
fn reply(request: &Message) -> (&'static str, Vec<u8>) {
    let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let usage = request
        .header("x-usage")
        .and_then(|text| text.split_once(' '));
    let (input, output) = usage.map_or((0, 0), |(input, output)| {
        (input.parse().unwrap(), output.parse().unwrap())
    });
    let is_anthropic = request.first_line.contains("/v1/messages");
    let (whole, events) = if is_anthropic {
        anthropic(&call, input, output)
    } else {
        openai(&call, input, output)
    };
    if call["stream"] != true {
        return (
            "content-type: application/json\r\n",
            whole.to_string().into(),
        );
    }
    let mut text = String::new();
    for event in events {
        if let Some(name) = event["type"].as_str() {
            text += &format!("event: {name}\n");
        }
        text += &format!("data: {event}\n\n");
    }
    if !is_anthropic {
        text += "data: [DONE]\n\n";
    }
    ("content-type: text/event-stream\r\n", text.into())
}

fn openai(call: &Value, input: u64, output: u64) -> (Value, Vec<Value>) {
    let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
    let object = |kind: &str, choices: Value| json!({"id": "c", "object": kind, "created": 1, "model": call["model"], "choices": choices});
    let mut whole = object(
        "chat.completion",
        json!([{"index": 0, "message": {"role": "assistant", "content": "Hello there"}, "finish_reason": "stop"}]),
    );
    whole["usage"] = usage.clone();
    let mut events: Vec<Value> = [("Hello", None), (" there", Some("stop"))]
        .map(|(text, reason)| {
            object(
                "chat.completion.chunk",
                json!([{"index": 0, "delta": {"content": text}, "finish_reason": reason}]),
            )
        })
        .into();
    if call["stream_options"]["include_usage"] == true {
        events.push(object("chat.completion.chunk", json!([])));
        for (event, usage) in events.iter_mut().zip([Value::Null, Value::Null, usage]) {
            event["usage"] = usage;
        }
    }
    (whole, events)
}

fn anthropic(call: &Value, input: u64, output: u64) -> (Value, Vec<Value>) {
    let message = |content: Value, output: u64| json!({"id": "m", "type": "message", "role": "assistant", "model": call["model"], "content": content, "usage": {"input_tokens": input, "output_tokens": output}});
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello there"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output}}),
        json!({"type": "message_stop"}),
    ];
    (
        message(json!([{"type": "text", "text": "Hello there"}]), output),
        events,
    )
}
