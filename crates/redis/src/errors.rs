//! What an error from Redis says of a write's fate.

use dripgate_core::store::Failure;

/// Only this much of an error is read, and so reaches the log.
const MAX_ERROR_BYTES: usize = 160;

/// These errors show that nothing was written. Each has its cause in plain words.
const NOT_RUN: [(&str, &str); 16] = [
    ("WRONGPASS", "wrong password"),
    ("NOAUTH", "wrong password"),
    ("NOPERM", "no permission"),
    ("OOM ", "no memory"),
    ("MISCONF", "cannot save"),
    ("NOREPLICAS", "too few replicas"),
    ("LOADING", "still loading"),
    ("BUSY", "busy"),
    ("CLUSTERDOWN", "cluster down"),
    ("MASTERDOWN", "no primary"),
    ("MOVED", "slot moved"),
    ("ASK ", "slot moving"),
    ("TRYAGAIN", "slot moving"),
    ("WRONGTYPE", "foreign key"),
    ("UNCHANGED", "script failed"),
    // The batch script can fail as a whole only before it writes, and the heartbeat is safe to repeat.
    ("user_script", "script failed"),
];

/// An error that it does not know leaves the write in doubt, and keeps its own text.
pub fn read_error(message: &[u8]) -> Failure {
    let text = message[..message.len().min(MAX_ERROR_BYTES)]
        .escape_ascii()
        .to_string();
    if text.starts_with("NOSCRIPT") {
        Failure::NoScript
    } else if text.contains("CROSSSLOT") || text.contains("same slot") {
        // Some managed stores leave the code out.
        Failure::CrossSlot
    } else if text.contains("READONLY") {
        Failure::ReadOnly
    } else if let Some((_, cause)) = NOT_RUN.iter().find(|(sign, _)| text.contains(sign)) {
        Failure::NotRun(format!("{cause} ({text})"))
    } else {
        Failure::InDoubt(text)
    }
}
