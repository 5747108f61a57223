//! A decision as a client and an access log see it: a status, headers, a body and a log entry.

mod ietf;
mod llm;
mod log_entry;
mod own_reply;
mod quota_headers;
mod refusal;
mod x_ratelimit;

pub use crate::headers::{Headers, Response};
pub use log_entry::log_text;
pub use own_reply::{OWN_REPLY_HEADER, own_reply};
pub use quota_headers::{add_quota_headers, is_quota_header};
pub use refusal::refusal;
