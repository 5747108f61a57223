//! The adapter's HTTP and RESP framing, and whatever a store may answer.
#![no_main]

use dripgate::{Adapter, read_call};
use dripgate_fuzz::{Proxy, every_algorithm};
use dripgate_redis::Encoder;

const CALL: &[u8] = b"POST / HTTP/1.1\r\nx-dripgate-commands: 2\r\ncontent-length: 1\r\n\r\n.";

thread_local!(static ENCODER: Encoder = Encoder::new("n", [0; 16]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut reading_call, mut reading_replies) = (Adapter::default(), Adapter::default());
    reading_replies.on_request_bytes(CALL).unwrap();
    let _ = bytes
        .chunks(7)
        .try_for_each(|chunk| reading_call.on_request_bytes(chunk).map(drop));
    let _ = bytes
        .chunks(7)
        .try_for_each(|chunk| reading_replies.on_reply_bytes(chunk).map(drop));

    // The same bytes as a well-framed answer to every command: small numbers, or very large ones.
    let number = |pair: &[u8; 2]| (u64::from(pair[0]) << (pair[1] % 46)) as f64;
    let (head, rest) = bytes.as_chunks().0.split_at(2.min(bytes.len() / 2));
    let doubles = |pairs: &[[u8; 2]]| {
        pairs
            .iter()
            .flat_map(|pair| number(pair).to_le_bytes())
            .collect::<Vec<u8>>()
    };
    let answer = [
        doubles(head),
        if rest.is_empty() { vec![] } else { vec![1] },
        doubles(rest),
    ]
    .concat();
    let framed = [
        format!("${}\r\n", answer.len()).as_bytes(),
        &answer,
        b"\r\n",
    ]
    .concat();
    // Each request charges six counters.
    let array = [b"*6\r\n", &framed.repeat(6)[..]].concat();
    for reply in [&framed[..], &array, bytes] {
        let mut proxy = Proxy::new(every_algorithm());
        for _ in 0..5 {
            proxy.exchange(&[(b"k", b"a")], b"200");
            for _ in 0..4 {
                if let Some((call, request)) = proxy.worker.limiter.poll_call() {
                    let expected = ENCODER.with(|encoder| encoder.encode(request)).expected;
                    proxy.worker.limiter.on_reply(
                        call,
                        read_call(expected, Ok(&reply.repeat(expected.commands))),
                    );
                }
            }
            proxy.wait_ms(60);
        }
    }
});
