//! What the limiter knows of gRPC: how to tell a call, and what its status means in HTTP.

/// By its number, each status has its name and the HTTP status that gRPC maps it to.
const STATUSES: [(&str, u16); 17] = [
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

/// Says whether it is the content type of gRPC or of gRPC-Web, in any of their encodings.
pub fn is_content_type(value: &[u8]) -> bool {
    const PREFIX: &[u8] = b"application/grpc";
    value
        .get(..PREFIX.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// Takes a status by its number, or by its name as an access log may have it. One that gRPC does
/// not define is `UNKNOWN`, as it is to a client.
pub fn http_status(status: &[u8]) -> u16 {
    let text = String::from_utf8_lossy(status.trim_ascii());
    // Some access logs spell the names without underscores, and `Canceled` with one l.
    let letters = |name: &str| {
        name.to_ascii_uppercase()
            .replace('_', "")
            .replace("LL", "L")
    };
    let found = match text.parse::<usize>() {
        Ok(number) => STATUSES.get(number),
        Err(_) => STATUSES
            .iter()
            .find(|(name, _)| letters(name) == letters(&text)),
    };
    found.map_or(500, |(_, status)| *status)
}
