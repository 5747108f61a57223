//! Reads request and response bodies as they pass, in chunks that may be cut at any byte.
//!
//! Nothing here keeps a body. A scanner is given the few [`fields`] that matter, and skips all else.
//!
//! - [`RequestBodyReader`] finds the values that limits need in JSON or a form, and says how much of
//!   the request's end must wait for the decision.
//! - [`ResponseBodyReader`] finds the usage that an LLM reports, and any final cost.
//! - `providers.rs` has the names of the fields in each LLM API.

mod fields;
mod form;
mod json;
mod multipart;
mod providers;
mod request;
mod request_values;
mod response;
mod response_values;
mod sse;

pub use providers::BodyFields;
pub use request::{RequestBodyReader, may_need_usage_option};
pub use response::ResponseBodyReader;
pub use response_values::Report;

#[cfg(test)]
mod tests;
