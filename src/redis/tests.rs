use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::store::Failure;

const CALL: &[u8] = b"POST / HTTP/1.1\r\nhost: dripgate\r\nx-dripgate-commands: 3\r\ncontent-length: 4\r\n\r\nRESP";
const REPLIES: &[u8] = b"$4\r\n\r\n\r\n\r\n-OOM no\r\n*2\r\n*1\r\n:1\r\n$-1\r\n";

#[test]
fn replies_are_taken_only_as_a_complete_set() {
    let [bulk, error] = [Reply::Bulk(b"\r\n\r\n"), Reply::Error(b"OOM no")];
    assert_eq!(replies(REPLIES, 3, 1), Some(vec![bulk, error, Reply::Other]));
    assert_eq!(replies(REPLIES, 3, 2), Some(vec![bulk, bulk, error, error, Reply::Other, Reply::Other]));
    assert_eq!(replies(b"*2\r\n-OOM no\r\n$4\r\n\r\n\r\n\r\n", 1, 2), Some(vec![error, bulk]));
    assert_eq!([replies(REPLIES, 2, 1), replies(REPLIES, 4, 1), replies(b"hello\r\n", 1, 1)], [None, None, None]);
}

#[test]
fn only_an_error_that_shows_nothing_ran_is_safe_to_repeat() {
    let failure = |message: &str| read_error(message.as_bytes());
    assert_eq!(failure("NOSCRIPT No matching script."), Failure::NoScript);
    assert!(
        matches!(failure("WRONGPASS invalid username-password pair"), Failure::NotRun(cause) if cause.starts_with("wrong password"))
    );
    for moving in ["ASK 3999 10.0.0.2:6379", "TRYAGAIN Multiple keys request", "MASTERDOWN Link with MASTER is down"] {
        assert!(!failure(moving).is_in_doubt(), "{moving}");
    }
    assert_eq!(failure("ERR keys of command in script must in same slot"), Failure::CrossSlot);
    assert_eq!(failure("UNCHANGED READONLY You can't write against a read only replica."), Failure::ReadOnly);
    assert!(matches!(failure("upstream failure"), Failure::InDoubt(_)));
    assert_eq!(failure("odd\n"), Failure::InDoubt("odd\\n".into()));
}

#[test]
fn the_adapter_refuses_what_is_not_its_protocol() {
    assert_eq!(Adapter::default().on_request_bytes(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), Err(AdapterError::NotACall));
    assert_eq!(Adapter::default().on_request_bytes(b"GET / HTTP/1.1\r\n\r\n"), Err(AdapterError::NotACall));
    assert_eq!(Adapter::default().on_request_bytes(&vec![b'a'; 2 << 20]), Err(AdapterError::TooLarge));
    assert_eq!(Adapter::default().on_reply_bytes(b"+unasked\r\n"), Err(AdapterError::NotResp));
    let mut adapter = Adapter::default();
    adapter.on_request_bytes(CALL).unwrap();
    assert_eq!(adapter.on_reply_bytes(b"HTTP/1.1 400"), Err(AdapterError::NotResp));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_adapter_frames_calls_however_their_bytes_are_split(chunk in 1..90usize) {
        let mut adapter = Adapter::default();
        for _ in 0..2 {
            let sent: Vec<u8> = CALL.chunks(chunk).flat_map(|bytes| adapter.on_request_bytes(bytes).unwrap()).collect();
            prop_assert_eq!(&sent[..], b"RESP");
            let written: Vec<_> = REPLIES.chunks(chunk).map(|bytes| adapter.on_reply_bytes(bytes).unwrap()).filter(|bytes| !bytes.is_empty()).collect();
            prop_assert_eq!(written, [[format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", REPLIES.len()).as_bytes(), REPLIES].concat()]);
        }
    }
}
