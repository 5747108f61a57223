//! The response to a request for one of the limiter's own paths.

use crate::headers::Response;
use crate::operator::Reply;

/// This tells such a response from one that an upstream gave for the same path.
pub const OWN_REPLY_HEADER: &str = "x-dripgate";

pub fn own_reply(reply: &Reply) -> Response<'static> {
    let mut headers = vec![
        ("content-type", "application/json".into()),
        ("cache-control", "no-store".into()),
        // A label is a client's text, which no browser may take for a page.
        ("x-content-type-options", "nosniff".into()),
        (OWN_REPLY_HEADER, "1".into()),
    ];
    match reply.status {
        401 => headers.push(("www-authenticate", "Bearer".into())),
        429 => headers.push(("retry-after", "1".into())),
        _ => {}
    }
    Response {
        status: reply.status,
        headers,
        body: format!("{}\n", reply.body).into(),
    }
}
