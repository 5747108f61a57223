//! A stable address in front of a server, as a load balancer gives: a connection stays with the
//! server that it first reached.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub struct Relay {
    pub port: u16,
    target: Arc<AtomicU16>,
}

impl Relay {
    pub fn to(port: u16) -> Self {
        Self::with_round_trip(port, 0..1)
    }

    /// Each reply is held for a random number of milliseconds in this range, and none overtakes another.
    pub fn with_round_trip(port: u16, delay_ms: Range<u64>) -> Self {
        let (listener, target) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Arc::new(AtomicU16::new(port)),
        );
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            target: target.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", target.load(Relaxed))) {
                    let _ = copy(&client, &server, 0..1)
                        .and_then(|()| copy(&server, &client, delay_ms.clone()));
                }
            }
        });
        relay
    }

    /// New connections reach this server from now on.
    pub fn switch_to(&self, port: u16) {
        self.target.store(port, Relaxed);
    }
}

fn copy(from: &TcpStream, to: &TcpStream, delay_ms: Range<u64>) -> io::Result<()> {
    let (mut from, mut to, (sender, receiver)) =
        (from.try_clone()?, to.try_clone()?, mpsc::channel());
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let (mut buffer, mut rng) = ([0; 16_384], fastrand::Rng::with_seed(1));
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + Duration::from_millis(rng.u64(delay_ms.clone()));
            let _ = sender.send((due, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
