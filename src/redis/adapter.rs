//! One connection of the Redis adapter, as bytes in and bytes out.
//!
//! A filter can only make HTTP calls. The adapter takes the framing off a call, whose body is RESP,
//! and puts it on the complete set of replies.

use std::fmt;
use std::io::Write;

use super::resp;
use crate::store::MAX_COUNTERS;

/// Says how many commands the body holds, and so how many replies end the call.
pub const COMMANDS_HEADER: &str = "x-dripgate-commands";

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A full batch of the longest logs, with their strikes.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// The connection is of no more use, and must be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdapterError {
    NotACall,
    NotResp,
    TooLarge,
}

impl fmt::Display for AdapterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotACall => {
                "the request is not an HTTP/1.1 call from Dripgate; the store's cluster must use HTTP/1.1"
            }
            Self::NotResp => "the answer is not what Redis would send; the next filter must be redis_proxy",
            Self::TooLarge => "the call or its answer is larger than any that Dripgate makes",
        })
    }
}

#[derive(Default)]
pub struct Adapter {
    request: Vec<u8>,
    replies: Vec<u8>,
    /// Of `replies`, the bytes that are whole replies.
    complete_bytes: usize,
    awaited: usize,
}

impl Adapter {
    /// Takes bytes from the filter, and returns those for Redis.
    pub fn on_request_bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>, AdapterError> {
        if self.awaited > 0 && !bytes.is_empty() {
            return Err(AdapterError::NotACall);
        } else if self.request.len() + bytes.len() > MAX_REQUEST_BYTES {
            return Err(AdapterError::TooLarge);
        }
        self.request.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head_bytes) =
            request.parse(&self.request).map_err(|_| AdapterError::NotACall)?
        else {
            return Ok(Vec::new());
        };
        let number = |name: &str, most: usize| {
            let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            let number = header.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
            number.filter(|number| (1..=most).contains(number)).ok_or(AdapterError::NotACall)
        };
        let (body_bytes, commands) =
            (number("content-length", MAX_REQUEST_BYTES)?, number(COMMANDS_HEADER, MAX_COUNTERS)?);
        match (self.request.len() - head_bytes).cmp(&body_bytes) {
            std::cmp::Ordering::Less => Ok(Vec::new()),
            std::cmp::Ordering::Greater => Err(AdapterError::NotACall),
            std::cmp::Ordering::Equal => {
                self.awaited = commands;
                Ok(std::mem::take(&mut self.request).split_off(head_bytes))
            }
        }
    }

    /// Takes bytes from Redis, and returns those for the filter: none until the last reply is in.
    pub fn on_reply_bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>, AdapterError> {
        if self.replies.len() + bytes.len() > MAX_REPLY_BYTES {
            return Err(AdapterError::TooLarge);
        }
        self.replies.extend_from_slice(bytes);
        while self.complete_bytes < self.replies.len() {
            let unread = &self.replies[self.complete_bytes..];
            match resp::read_reply(unread) {
                Ok(Some((_, rest))) if self.awaited > 0 => {
                    self.complete_bytes = self.replies.len() - rest.len();
                    self.awaited -= 1;
                }
                Ok(None) if self.awaited > 0 => break,
                _ => return Err(AdapterError::NotResp),
            }
        }
        if self.awaited > 0 || self.replies.is_empty() {
            return Ok(Vec::new());
        }
        let mut response = Vec::with_capacity(self.replies.len() + 64);
        let _ = write!(response, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", self.replies.len());
        response.extend(std::mem::take(&mut self.replies));
        self.complete_bytes = 0;
        Ok(response)
    }
}
