use dripgate_core::store::Failure;

use crate::scripts::{batch_script, heartbeat_script};
use crate::{Reply, read_error, replies};

const REPLIES: &[u8] = b"$4\r\n\r\n\r\n\r\n-OOM no\r\n*2\r\n*1\r\n:1\r\n$-1\r\n";

#[test]
fn replies_are_taken_only_as_a_complete_set() {
    let [bulk, error] = [Reply::Bulk(b"\r\n\r\n"), Reply::Error(b"OOM no")];
    assert_eq!(
        replies(REPLIES, 3, 1),
        Some(vec![bulk, error, Reply::Other])
    );
    assert_eq!(
        replies(REPLIES, 3, 2),
        Some(vec![bulk, bulk, error, error, Reply::Other, Reply::Other])
    );
    assert_eq!(
        replies(b"*2\r\n-OOM no\r\n$4\r\n\r\n\r\n\r\n", 1, 2),
        Some(vec![error, bulk])
    );
    assert_eq!(
        [
            replies(REPLIES, 2, 1),
            replies(REPLIES, 4, 1),
            replies(b"hello\r\n", 1, 1)
        ],
        [None, None, None]
    );
}

#[test]
fn only_an_error_that_shows_nothing_ran_is_safe_to_repeat() {
    let failure = |message: &str| read_error(message.as_bytes());
    assert_eq!(failure("NOSCRIPT No matching script."), Failure::NoScript);
    assert!(
        matches!(failure("WRONGPASS invalid username-password pair"), Failure::NotRun(cause) if cause.starts_with("wrong password"))
    );
    for moving in [
        "ASK 3999 10.0.0.2:6379",
        "TRYAGAIN Multiple keys request",
        "MASTERDOWN Link with MASTER is down",
    ] {
        assert!(!failure(moving).is_in_doubt(), "{moving}");
    }
    assert_eq!(
        failure("ERR keys of command in script must in same slot"),
        Failure::CrossSlot
    );
    assert_eq!(
        failure("UNCHANGED READONLY You can't write against a read only replica."),
        Failure::ReadOnly
    );
    assert!(matches!(failure("upstream failure"), Failure::InDoubt(_)));
    assert_eq!(failure("odd\n"), Failure::InDoubt("odd\\n".into()));
}

#[test]
fn no_script_is_left_with_a_name_that_the_rust_should_have_filled_in() {
    for script in [batch_script(), heartbeat_script()] {
        for name in ["require(", "RUST.", "STEP.", "KIND."] {
            assert!(!script.contains(name), "{name} in {script}");
        }
    }
}
