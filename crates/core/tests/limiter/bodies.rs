//! Limits by a body's fields, and costs in tokens.

use dripgate_core::host::{LimitMetric, Metric};
use dripgate_core::limiter::{Decision, RequestId};
use dripgate_core::request::{Metadata, Reader, Request};
use dripgate_core::response::{self, Headers, Response};

use crate::{Proxy, Seen};

const BUDGET: u64 = 1_000_000;
const CHAT: &str = "/v1/chat/completions";
/// This has 40 bytes, and so reserves 10 + 2,000 tokens.
const PROMPT: &str = r#"{"max_tokens":2000,"messages":"hello!!"}"#;
const RESERVE: u64 = 2_010;

fn budget(fields: &str) -> Proxy {
    Proxy::new(&format!(
        "limits: {{name: a, algorithm: fixed_window, rate: {BUDGET}/day, {fields}}}"
    ))
}

struct CutShort;

impl Metadata for CutShort {
    fn was_cut_short(&self) -> bool {
        true
    }
}

impl Proxy {
    /// Sends only the headers of a POST, which must pass.
    fn begin_post(&mut self, path: &str) -> RequestId {
        let headers = [(&b":method"[..], &b"POST"[..]), (b":path", path.as_bytes())];
        let request = Request {
            headers: &headers,
            metadata: &self.metadata,
        };
        self.last_id += 1;
        let (decision, _) = self.limiter.on_request(
            self.last_id,
            &Reader::new(&self.policy.attributes, request).before_body(),
        );
        assert!(matches!(decision, Decision::Pass));
        self.last_id
    }

    /// An admitted request's `body` is what goes upstream.
    fn post(&mut self, path: &str, body: &str) -> (RequestId, Seen) {
        let id = self.begin_post(path);
        let step = self
            .limiter
            .on_request_chunk(id, body.as_bytes(), true, &self.metadata);
        let sent = String::from_utf8(step.replacement.unwrap_or(body.into())).unwrap();
        match step.decision {
            Decision::Refuse(refusal) => (
                id,
                Seen::from_response(&response::refusal(&self.policy, &refusal)),
            ),
            _ => (
                id,
                Seen {
                    status: 200,
                    body: sent,
                    ..Seen::default()
                },
            ),
        }
    }

    /// Passes on a response's headers and this much of its body, a byte at a time.
    fn begin_reply(&mut self, id: RequestId, status: u16, body: &str) -> Seen {
        let content_type = if body.starts_with(['{', '[']) {
            "application/json"
        } else {
            "text/event-stream"
        };
        let headers = vec![
            (":status", status.to_string().into()),
            ("content-type", content_type.into()),
        ];
        let mut reply = Response {
            status,
            headers,
            body: "".into(),
        };
        if let Some(quotas) = self.limiter.on_response(id, &|name| reply.get(name)) {
            response::add_quota_headers(&self.policy, &quotas, None, &mut reply);
        }
        self.limiter.prepare_response(id, &mut reply);
        for byte in body.as_bytes().chunks(1) {
            self.limiter
                .on_response_chunk(id, byte, false, &self.metadata);
        }
        Seen::from_response(&reply)
    }

    fn call(&mut self, path: &str, body: &str, status: u16, reply: &str) -> Seen {
        let (id, seen) = self.post(path, body);
        let seen = if seen.status == 200 {
            self.begin_reply(id, status, reply)
        } else {
            seen
        };
        self.limiter
            .on_response_chunk(id, b"", true, &self.metadata);
        self.end(id);
        seen
    }

    /// Asks with a request that has no body, and so reserves one unit.
    fn spent(&mut self) -> u64 {
        BUDGET
            - 1
            - self
                .send("GET /")
                .header("x-ratelimit-remaining")
                .unwrap()
                .parse::<u64>()
                .unwrap()
    }
}

fn events(data: &[&str]) -> String {
    data.iter()
        .map(|data| format!("event: e\ndata: {data}\n\n"))
        .collect()
}

#[test]
fn every_providers_usage_is_read_and_weighed() {
    let gemini = r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":5,"cachedContentTokenCount":3,"toolUsePromptTokenCount":2,"candidatesTokenCount":1,"thoughtsTokenCount":1}}"#;
    let gemini_start = r#"{"usageMetadata":{"promptTokenCount":5,"candidatesTokenCount":1}}"#;
    let responses =
        r#"{"input_tokens":7,"input_tokens_details":{"cached_tokens":3},"output_tokens":2}"#;
    let anthropic =
        r#""input_tokens":1,"cache_creation_input_tokens":3,"cache_read_input_tokens":3"#;
    let openai = r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":3}}}"#;
    let decoy = r#"{"choices":[{"delta":{"content":"\n\ndata: {\"usage\":{\"prompt_tokens\":99}}"},"usage":{"prompt_tokens":99}}],"usage":null}"#;
    for (reply, charged) in [
        (openai.into(), 234),
        (events(&[decoy, openai, openai, "[DONE]"]), 234),
        (format!(r#"{{"usage":{responses}}}"#), 234),
        (events(&[&format!(r#"{{"type":"response.incomplete","response":{{"usage":{responses}}}}}"#)]), 234),
        (r#"{"data":[{"embedding":[-0.5,1e-3]}],"usage":{"prompt_tokens":4}}"#.into(), 4),
        (format!(r#"{{"usage":{{{anthropic},"output_tokens":2}}}}"#), 234),
        (events(&[&format!(r#"{{"message":{{"usage":{{{anthropic},"output_tokens":1}}}}}}"#), r#"{"usage":{"output_tokens":2}}"#, r#"{"type":"message_stop"}"#]), 234),
        (gemini.into(), 234),
        (format!("[{gemini_start},\r\n{gemini}]"), 234),
        (events(&[gemini_start, gemini]), 234),
        ("{\"response\":\"a\",\"done\":false}\n{\"done\":true,\"prompt_eval_count\":4,\"eval_count\":2}\n".into(), 204),
    ] {
        let reply: String = reply;
        let mut proxy = budget("cost: {input_tokens: 1, cached_input_tokens: 10, output_tokens: 100}");
        let (id, _) = proxy.post("/v1", PROMPT);
        proxy.begin_reply(id, 200, reply.trim_end());
        // The client leaves as soon as it has the last event.
        proxy.limiter.on_end(id, &CutShort);
        assert_eq!(proxy.spent(), charged, "{reply}");
        assert_eq!(proxy.host.metrics.get(Metric::Limit(0, LimitMetric::Estimated)), 0);
    }
}

#[test]
fn a_call_without_whole_usage_pays_the_greater_of_its_reserve_and_an_estimate() {
    let opening = r#"{"message":{"usage":{"input_tokens":5000,"output_tokens":1}}}"#;
    let text = format!(r#"{{"delta":{{"text":"{}"}}}}"#, "x".repeat(12_000));
    for (status, reply, is_cut, charged) in [
        (200, String::new(), true, RESERVE),
        (200, "{}".into(), false, RESERVE),
        (200, events(&[&text]), true, 3_010),
        (200, events(&[opening, &text]), false, 8_000),
        (
            200,
            events(&[r#"{"usageMetadata":{"promptTokenCount":5}}"#]),
            true,
            RESERVE,
        ),
        (504, "upstream request timeout".into(), true, RESERVE),
        (500, events(&[&text]), false, 3_010),
        (529, r#"{"type":"error"}"#.into(), false, 0),
    ] {
        let mut proxy = budget("cost: tokens");
        let (id, _) = proxy.post("/v1", PROMPT);
        proxy.begin_reply(id, status, &reply);
        if is_cut {
            proxy.limiter.on_end(id, &CutShort);
        } else {
            proxy
                .limiter
                .on_response_chunk(id, b"", true, &proxy.metadata);
            proxy.end(id);
        }
        let estimated = proxy
            .host
            .metrics
            .get(Metric::Limit(0, LimitMetric::Estimated));
        assert_eq!(
            (proxy.spent(), estimated),
            (charged, u64::from(charged > 0)),
            "{status} {reply}"
        );
    }
}

#[test]
fn the_reserve_follows_the_request_and_fits_the_capacity() {
    for (body, reserve) in [
        ("{}", 1_001),
        (r#"{"n":3,"max_tokens":10}"#, 36),
        (r#"{"max_tokens":-1}"#, 1_005),
        (r#"{"max_tokens":1,"MAX_TOKENS":"5000"}"#, 5_009),
        (r#"{"options":{"num_predict":1}}"#, 1_008),
        (r#"{"options":{"num_predict":1e300}}"#, BUDGET),
    ] {
        let mut proxy = budget("cost: tokens");
        let (id, _) = proxy.post(CHAT, body);
        let remaining = proxy
            .begin_reply(id, 200, "")
            .header("x-ratelimit-remaining")
            .map(str::to_owned);
        assert_eq!(remaining, Some((BUDGET - reserve).to_string()), "{body}");
    }
}

#[test]
fn usage_is_asked_for_unless_every_server_would_see_that_the_client_did() {
    let asked = r#","stream_options":{"include_usage":true}} "#;
    for (path, start, end) in [
        (CHAT, r#"{"stream":true"#, asked),
        (
            "/V1/completions/?x",
            r#"{"stream":1,"stream_options":null"#,
            asked,
        ),
        (
            CHAT,
            r#"{"stream":true,"Stream_Options":{"include_usage":true}"#,
            asked,
        ),
        (
            CHAT,
            r#"{"stream":true,"stream_options":{"include_usage":true},"stream_options":{}"#,
            asked,
        ),
        (
            CHAT,
            r#"{"stream":true,"stream_options":{"include_obfuscation":false}"#,
            r#","stream_options":{"include_usage":true,"include_obfuscation":false}} "#,
        ),
        (
            CHAT,
            r#"{"stream_options":{"include_usage":true},"stream":true"#,
            "} ",
        ),
        (CHAT, r#"{"stream":false,"messages":{"stream":true}"#, "} "),
        (
            CHAT,
            r#"{"stream":true,"stream_options":{"include_usage":true},"stream_options":[]"#,
            asked,
        ),
        ("/v1/messages", r#"{"stream":true"#, "} "),
    ] {
        assert_eq!(
            budget("cost: tokens")
                .post(path, &format!("{start}}} "))
                .1
                .body,
            format!("{start}{end}")
        );
    }
}

#[test]
fn a_cheaper_override_stands_only_if_the_model_that_answered_fits_it_too() {
    let fields = "cost: {output_tokens: 15}, overrides: {match: {llm.model: '*-mini'}, cost: {output_tokens: 0.6}}";
    for (path, request, served, charged) in [
        (CHAT, r#"{"model":"a-mini"}"#, "a-mini", 60),
        (CHAT, r#"{"model":"a-mini"}"#, "a-mini-2024-07-18", 60),
        (CHAT, r#"{"model":"a-mini"}"#, "large", 1_500),
        (CHAT, r#"{"model":"large"}"#, "a-mini", 1_500),
        (CHAT, r#"{"model":"a-mini","model":"large"}"#, "", 1_500),
        (
            "/v1beta/models/a-mini:generateContent",
            r#"{"model":"large"}"#,
            "",
            60,
        ),
        (
            "/models/a-mini:x/../../v1/chat/completions",
            r#"{"model":"large"}"#,
            "",
            1_500,
        ),
    ] {
        let mut proxy = budget(fields);
        proxy.call(
            path,
            request,
            200,
            &format!(r#"{{"model":"{served}","usage":{{"completion_tokens":100}}}}"#),
        );
        assert_eq!(proxy.spent(), charged, "{path} {request} {served}");
    }
}

#[test]
fn a_reply_before_the_decision_is_charged_in_full_and_a_client_that_leaves_first_pays_nothing() {
    for (reply, charged) in [
        (Some(r#"{"usage":{"prompt_tokens":70}}"#), 70),
        (Some("{"), 1_001),
        (None, 0),
    ] {
        let mut proxy = budget("cost: tokens");
        let id = proxy.begin_post(CHAT);
        proxy
            .limiter
            .on_request_chunk(id, b"{", false, &proxy.metadata);
        if let Some(reply) = reply {
            proxy.begin_reply(id, 200, reply);
        }
        proxy.limiter.on_end(id, &CutShort);
        assert_eq!(proxy.spent(), charged);
    }
}

#[test]
fn a_final_cost_is_read_from_any_json_reply() {
    let mut proxy = Proxy::new(
        "limits: {name: a, rate: 100/day, cost: 10, final_cost: response.body.extensions.cost}",
    );
    let mut call = |reply| {
        proxy
            .call("/graphql", "not JSON", 200, reply)
            .header("x-ratelimit-remaining")
            .map(str::to_owned)
    };
    let replies = [
        r#"{"data":{"extensions":{"cost":1}},"extensions":{"cost":41.5}}"#,
        r#"{"extensions":{"cost":1"#,
        r#"[{"extensions":{"cost":5}},{"extensions":{"cost":7}}]"#,
        "{}",
    ];
    assert_eq!(
        replies.map(|reply| call(reply).unwrap()),
        ["90", "48", "38", "26"]
    );
}

#[test]
fn body_fields_serve_in_matches_and_an_unreadable_body_gains_nothing() {
    let others: String = (0..5)
        .map(|number| format!("{{name: n{number}, match: {{body.op: n{number}}}, rate: 9/day}},"))
        .collect();
    let mut proxy = Proxy::new(&format!(
        "{{exempt: {{body.ping: true}}, limits: [{others} {{name: a, match: {{path: /a, body.op: buy}}, key: body.user, missing_key: skip, rate: 1/day}}]}}"
    ));
    let mut statuses = |bodies: &[&str]| {
        bodies
            .iter()
            .map(|body| proxy.call("/a", body, 200, "").status)
            .collect::<Vec<_>>()
    };
    let buy = r#"{"user":"ann","op":"buy"}"#;
    assert_eq!(
        statuses(&[buy, buy, r#"{"user":"ann"}"#, r#"{"op":"buy"}"#]),
        [200, 429, 200, 200]
    );
    assert_eq!(
        statuses(&[
            r#"{"user":["x","ann"],"op":["x","buy"]}"#,
            r#"{"user":"ann","op":"buy","ping":true}"#
        ]),
        [429, 200]
    );
    assert_eq!(
        statuses(&[
            r#"{"ping":true,}"#,
            r#"{"ping":true,"ping":false,"user":"ann","op":"buy"}"#
        ]),
        [400, 429]
    );
}

#[test]
fn the_providers_styles_have_their_headers_and_error_bodies() {
    let limits = "limits: [{name: r, rate: 60/minute}, {name: t, rate: 2010/6m, cost: tokens}, {name: money, rate: 9999/s, cost: {input_tokens: 3}}]";
    let mut proxy = Proxy::new(&format!("{{quota_headers: openai, {limits}}}"));
    let seen = proxy.call("/v1", PROMPT, 200, "{}");
    let names = [
        "limit-requests",
        "remaining-requests",
        "reset-requests",
        "limit-tokens",
        "remaining-tokens",
        "reset-tokens",
    ];
    assert_eq!(
        names.map(|name| seen.header(&format!("x-ratelimit-{name}")).unwrap()),
        ["60", "59", "1s", "2010", "0", "6m0s"]
    );
    let seen = proxy.call("/v1", PROMPT, 200, "");
    assert_eq!(
        ["retry-after-ms", "x-should-retry"].map(|name| seen.header(name)),
        [Some("360000"), Some("false")]
    );
    assert!(
        seen.body.contains(r#""code":"rate_limit_exceeded""#)
            && seen.body.contains(r#""type":"tokens""#)
    );

    proxy.push(&format!("{{quota_headers: anthropic, {limits}}}"));
    let seen = proxy.at(330.0).call("/v1", PROMPT, 200, "");
    assert_eq!(
        ["anthropic-ratelimit-tokens-reset", "x-should-retry"].map(|name| seen.header(name)),
        [Some("2027-01-01T00:06:00Z"), None]
    );
    assert!(seen.body.contains(r#""type":"rate_limit_error""#));
}

#[test]
fn a_body_that_fails_after_an_early_reply_is_charged_all_the_same() {
    let mut proxy = budget("cost: tokens");
    let id = proxy.begin_post(CHAT);
    proxy
        .limiter
        .on_request_chunk(id, b"{", false, &proxy.metadata);
    proxy.begin_reply(id, 200, r#"{"usage":{"prompt_tokens":70}}"#);
    let step = proxy
        .limiter
        .on_request_chunk(id, b"!!!", true, &proxy.metadata);
    assert!(matches!(step.decision, Decision::Refuse(_)));
    proxy.end(id);
    assert_eq!(proxy.spent(), 70);
}

#[test]
fn counting_a_prompt_is_free() {
    let mut proxy = budget("cost: tokens");
    proxy.call(
        "/v1/messages/count_tokens",
        PROMPT,
        200,
        r#"{"input_tokens":9}"#,
    );
    assert_eq!(proxy.spent(), 0);
}

#[test]
fn a_shadow_limit_withholds_nothing() {
    let mut proxy = budget("key: body.user, mode: shadow");
    let id = proxy.begin_post("/");
    assert_eq!(
        proxy
            .limiter
            .on_request_chunk(id, b"{}", false, &proxy.metadata)
            .replacement,
        None
    );
}
