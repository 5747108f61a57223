//! One connection of the Redis adapter, as bytes in and bytes out.
//!
//! A filter can only make HTTP calls. The adapter is a network filter in front of Envoy's `redis_proxy`.
//! It takes the framing off a call, whose body is Redis commands, and puts it on the complete set of replies.
//!
//! Bytes from the HTTP filter go to [`Adapter::on_request_bytes`], and bytes from Redis go to
//! [`Adapter::on_reply_bytes`]. Each returns what to pass on. After an error the connection must be closed.

use std::cmp::Ordering;
use std::fmt;
use std::io::Write;

use dripgate_core::store::MAX_BATCH_COUNTERS;
use dripgate_redis::read_reply;

/// This says how many commands the body holds, and so how many replies end the call.
pub const COMMANDS_HEADER: &str = "x-dripgate-commands";

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// This holds a full batch of the longest logs, with their strikes.
const MAX_REPLY_BYTES: usize = 32 << 20;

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
                "the request is not an HTTP/1.1 call from Dripgate; \
                 the store's cluster must use HTTP/1.1"
            }
            Self::NotResp => {
                "the answer is not what Redis would send; the next filter must be redis_proxy"
            }
            Self::TooLarge => "the call or its answer is larger than any that Dripgate makes",
        })
    }
}

#[derive(Default)]
pub struct Adapter {
    request: Vec<u8>,
    replies: Vec<u8>,
    /// This many bytes of `replies` are whole replies.
    complete_bytes: usize,
    awaited_replies: usize,
}

impl Adapter {
    /// Returns nothing until the whole call is in.
    pub fn on_request_bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>, AdapterError> {
        if self.awaited_replies > 0 && !bytes.is_empty() {
            return Err(AdapterError::NotACall);
        }
        if self.request.len() + bytes.len() > MAX_REQUEST_BYTES {
            return Err(AdapterError::TooLarge);
        }
        self.request.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let status = request
            .parse(&self.request)
            .map_err(|_| AdapterError::NotACall)?;
        let httparse::Status::Complete(head_bytes) = status else {
            return Ok(Vec::new());
        };
        let body_bytes = number_in(&request, "content-length", MAX_REQUEST_BYTES)?;
        let commands = number_in(&request, COMMANDS_HEADER, MAX_BATCH_COUNTERS)?;
        match (self.request.len() - head_bytes).cmp(&body_bytes) {
            Ordering::Less => Ok(Vec::new()),
            Ordering::Greater => Err(AdapterError::NotACall),
            Ordering::Equal => {
                self.awaited_replies = commands;
                Ok(std::mem::take(&mut self.request).split_off(head_bytes))
            }
        }
    }

    /// Returns nothing until the last reply is in.
    pub fn on_reply_bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>, AdapterError> {
        if self.replies.len() + bytes.len() > MAX_REPLY_BYTES {
            return Err(AdapterError::TooLarge);
        }
        self.replies.extend_from_slice(bytes);
        while self.complete_bytes < self.replies.len() {
            if self.awaited_replies == 0 {
                return Err(AdapterError::NotResp);
            }
            let unread = &self.replies[self.complete_bytes..];
            let Some((_, rest)) = read_reply(unread).map_err(|_| AdapterError::NotResp)? else {
                break;
            };
            self.complete_bytes = self.replies.len() - rest.len();
            self.awaited_replies -= 1;
        }
        if self.awaited_replies > 0 || self.replies.is_empty() {
            return Ok(Vec::new());
        }
        let mut response = Vec::with_capacity(self.replies.len() + 64);
        let _ = write!(
            response,
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
            self.replies.len()
        );
        response.extend(std::mem::take(&mut self.replies));
        self.complete_bytes = 0;
        Ok(response)
    }
}

fn number_in(request: &httparse::Request, name: &str, most: usize) -> Result<usize, AdapterError> {
    let header = request
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name));
    match header.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()) {
        Some(number) if (1..=most).contains(&number) => Ok(number),
        _ => Err(AdapterError::NotACall),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CALL: &[u8] = b"POST / HTTP/1.1\r\nhost: dripgate\r\nx-dripgate-commands: 3\r\ncontent-length: 4\r\n\r\nRESP";
    const REPLIES: &[u8] = b"$4\r\n\r\n\r\n\r\n-OOM no\r\n*2\r\n*1\r\n:1\r\n$-1\r\n";

    #[test]
    fn the_adapter_refuses_what_is_not_its_protocol() {
        assert_eq!(
            Adapter::default().on_request_bytes(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
            Err(AdapterError::NotACall)
        );
        assert_eq!(
            Adapter::default().on_request_bytes(b"GET / HTTP/1.1\r\n\r\n"),
            Err(AdapterError::NotACall)
        );
        assert_eq!(
            Adapter::default().on_request_bytes(&vec![b'a'; 2 << 20]),
            Err(AdapterError::TooLarge)
        );
        assert_eq!(
            Adapter::default().on_reply_bytes(b"+unasked\r\n"),
            Err(AdapterError::NotResp)
        );
        let mut adapter = Adapter::default();
        adapter.on_request_bytes(CALL).unwrap();
        assert_eq!(
            adapter.on_reply_bytes(b"HTTP/1.1 400"),
            Err(AdapterError::NotResp)
        );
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
}
