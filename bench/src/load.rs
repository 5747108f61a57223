//! A load generator: kept connections on loopback, each with one request in flight.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

/// What one burst of load saw.
#[derive(Default)]
pub struct Slice {
    pub admitted: u64,
    pub refused: u64,
    /// Answers with any other status.
    pub errors: u64,
    pub elapsed: Duration,
    pub latencies_us: Vec<u32>,
}

impl Slice {
    pub fn requests(&self) -> u64 {
        self.admitted + self.refused + self.errors
    }
}

struct Lane {
    stream: TcpStream,
    received: Vec<u8>,
    sent_at: Instant,
}

pub struct Load {
    poll: Poll,
    lanes: Vec<Lane>,
}

impl Load {
    pub fn connect(port: u16, connections: usize) -> Self {
        let poll = Poll::new().unwrap();
        let lane = |number| {
            let stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream
                .set_nodelay(true)
                .and_then(|()| stream.set_nonblocking(true))
                .unwrap();
            let mut stream = TcpStream::from_std(stream);
            poll.registry()
                .register(&mut stream, Token(number), Interest::READABLE)
                .unwrap();
            Lane {
                stream,
                received: Vec::new(),
                sent_at: Instant::now(),
            }
        };
        Self {
            lanes: (0..connections).map(lane).collect(),
            poll,
        }
    }

    /// Sends the requests that `next` writes until it returns false, and waits for every answer.
    pub fn run(&mut self, mut next: impl FnMut(&mut Vec<u8>) -> bool) -> Slice {
        let (mut slice, mut request, mut buffer, mut events) = (
            Slice::default(),
            Vec::new(),
            [0; 8_192],
            Events::with_capacity(1_024),
        );
        let mut send = |lane: &mut Lane| {
            request.clear();
            lane.sent_at = Instant::now();
            next(&mut request) && lane.stream.write_all(&request).map(|()| true).unwrap()
        };
        let start = Instant::now();
        let mut in_flight = self
            .lanes
            .iter_mut()
            .map(&mut send)
            .filter(|sent| *sent)
            .count();
        while in_flight > 0 {
            match self.poll.poll(&mut events, Some(Duration::from_secs(20))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => assert!(
                    result.is_ok() && !events.is_empty(),
                    "a request got no answer"
                ),
            }
            for event in &events {
                let lane = &mut self.lanes[event.token().0];
                match lane.stream.read(&mut buffer) {
                    Ok(length @ 1..) => lane.received.extend_from_slice(&buffer[..length]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    other => panic!("the connection closed: {other:?}"),
                }
                match status(&lane.received) {
                    Some(200) => slice.admitted += 1,
                    Some(429) => slice.refused += 1,
                    Some(_) => slice.errors += 1,
                    None => continue,
                }
                lane.received.clear();
                slice
                    .latencies_us
                    .push(lane.sent_at.elapsed().as_micros() as u32);
                in_flight -= usize::from(!send(lane));
            }
        }
        slice.elapsed = start.elapsed();
        slice
    }

    pub fn run_for(&mut self, duration: Duration, mut write: impl FnMut(&mut Vec<u8>)) -> Slice {
        let end = Instant::now() + duration;
        self.run(|request| {
            write(request);
            Instant::now() < end
        })
    }
}

/// The status of a response, once all of it is here.
fn status(bytes: &[u8]) -> Option<u16> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = response.parse(bytes).unwrap() else {
        return None;
    };
    let length = response
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let body_bytes: usize = length.map_or(0, |header| {
        str::from_utf8(header.value).unwrap().parse().unwrap()
    });
    response
        .code
        .filter(|_| bytes.len() == head_bytes + body_bytes)
}
