//! An upstream that each request steers by its own headers:
//!
//! - `x-status`, `x-reply: name: value` and `x-trailer: name: value` shape the response;
//! - `x-delay-ms` delays it, `x-hold` holds it until [`Upstream::release`], `x-stall` never ends it;
//! - `x-reset` closes the connection instead, and `upgrade` echoes WebSocket frames;
//! - `x-id` has the request recorded.
//!
//! Under `/auth` it is an authorization service, which gives the key `gold` a rate of 5.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tungstenite::WebSocket;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;

use crate::client::{Connection, Message};
use crate::{eventually, sleep_ms};

pub struct Arrival {
    pub id: String,
    pub at: Instant,
    pub body: Vec<u8>,
}

#[derive(Default)]
struct State {
    arrivals: Mutex<Vec<Arrival>>,
    releases: Mutex<u64>,
    released: Condvar,
}

pub struct Upstream {
    pub port: u16,
    state: Arc<State>,
}

impl Upstream {
    pub fn start() -> Self {
        Self::start_at("127.0.0.1")
    }

    pub fn start_at(address: &str) -> Self {
        let (listener, state) = (
            TcpListener::bind((address, 0)).unwrap(),
            Arc::new(State::default()),
        );
        let upstream = Self {
            port: listener.local_addr().unwrap().port(),
            state: state.clone(),
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(Connection::new(stream), &state));
            }
        });
        upstream
    }

    pub fn arrivals(&self) -> std::sync::MutexGuard<'_, Vec<Arrival>> {
        self.state.arrivals.lock().unwrap()
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        eventually("the requests arrive", || self.arrivals().len() >= count);
    }

    /// Lets go of every response that is held now.
    pub fn release(&self) {
        *self.state.releases.lock().unwrap() += 1;
        self.state.released.notify_all();
    }
}

fn serve(mut connection: Connection, state: &State) -> io::Result<()> {
    loop {
        let mut request = connection.read()?;
        let releases = *state.releases.lock().unwrap();
        let hold = || {
            drop(state.released.wait_timeout_while(
                state.releases.lock().unwrap(),
                Duration::from_secs(90),
                |now| *now == releases,
            ))
        };
        if let Some(id) = request.header("x-id").map(String::from) {
            state.arrivals.lock().unwrap().push(Arrival {
                id,
                at: Instant::now(),
                body: std::mem::take(&mut request.body),
            });
        }
        if request.header("upgrade").is_some() {
            return echo_frames(connection, &request);
        }
        sleep_ms(request.number("x-delay-ms").unwrap_or(0));
        if request.header("x-hold").is_some() {
            hold();
        }
        if request.header("x-reset").is_some() {
            return Ok(());
        }
        let lines = |name| {
            request
                .lines(name)
                .map(|line| format!("{line}\r\n"))
                .collect::<String>()
        };
        let is_gold =
            request.first_line.contains(" /auth") && request.header("x-api-key") == Some("gold");
        let (status, plan) = (
            request.number("x-status").unwrap_or(200),
            if is_gold { "plan-rate: 5\r\n" } else { "" },
        );
        let mut response = format!(
            "HTTP/1.1 {status} -\r\n{}{plan}transfer-encoding: chunked\r\n\r\n2\r\nok\r\n",
            lines("x-reply")
        );
        if request.header("x-stall").is_some() {
            connection
                .0
                .get_mut()
                .write_all(std::mem::take(&mut response).as_bytes())?;
            return connection.read().map(drop);
        }
        connection
            .0
            .get_mut()
            .write_all(format!("{response}0\r\n{}\r\n", lines("x-trailer")).as_bytes())?;
    }
}

fn echo_frames(connection: Connection, request: &Message) -> io::Result<()> {
    let (mut stream, accept) = (
        connection.0.into_inner(),
        derive_accept_key(
            request
                .header("sec-websocket-key")
                .unwrap_or_default()
                .as_bytes(),
        ),
    );
    write!(
        stream,
        "HTTP/1.1 101 -\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {accept}\r\n\r\n"
    )?;
    let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    loop {
        socket
            .read()
            .and_then(|frame| socket.send(frame))
            .map_err(io::Error::other)?;
    }
}
