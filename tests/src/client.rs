//! An HTTP/1.1 client that sends any bytes it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Message {
    /// The request line or the status line.
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn lines<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.headers
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn header<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.lines(name).next()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.header(name).map(|value| value.parse().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        Self(BufReader::new(stream))
    }

    pub fn to(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    /// Writes `METHOD PATH | name: value | …`. Each character stands for the byte with its number.
    pub fn write(&mut self, request: &str, body: &[u8]) -> io::Result<()> {
        let (target, headers) = request
            .split_once(" | ")
            .unwrap_or((request, "accept: */*"));
        let host = if headers.contains("host: ") {
            ""
        } else {
            "host: api.test\r\n"
        };
        let head = format!(
            "{target} HTTP/1.1\r\n{host}{}\r\ncontent-length: {}\r\n\r\n",
            headers.replace(" | ", "\r\n"),
            body.len()
        );
        let bytes: Vec<u8> = head
            .chars()
            .map(|char| char as u8)
            .chain(body.iter().copied())
            .collect();
        self.0.get_mut().write_all(&bytes)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(String::from_utf8_lossy(line.trim_ascii()).into()),
        }
    }

    fn read_headers(&mut self, message: &mut Message) -> io::Result<()> {
        while let Some((name, value)) = self.line()?.split_once(':') {
            message
                .headers
                .push((name.to_ascii_lowercase(), value.trim().into()));
        }
        Ok(())
    }

    fn read_body(&mut self, message: &mut Message, length: usize) -> io::Result<()> {
        let start = message.body.len();
        message.body.resize(start + length, 0);
        self.0.read_exact(&mut message.body[start..])
    }

    pub fn read_head(&mut self) -> io::Result<Message> {
        let mut message = Message {
            first_line: self.line()?,
            ..Message::default()
        };
        self.read_headers(&mut message)?;
        Ok(message)
    }

    /// Reads a request or a response. Trailers join its headers.
    pub fn read(&mut self) -> io::Result<Message> {
        let mut message = self.read_head()?;
        if message.header("transfer-encoding").is_none() {
            let length = message.number("content-length").unwrap_or(0);
            self.read_body(&mut message, length as usize)?;
            return Ok(message);
        }
        while let length @ 1.. =
            usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?
        {
            self.read_body(&mut message, length)?;
            self.line()?;
        }
        self.read_headers(&mut message)?;
        Ok(message)
    }

    pub fn try_send(&mut self, request: &str) -> io::Result<Message> {
        self.write(request, b"").and_then(|()| self.read())
    }

    #[track_caller]
    pub fn send(&mut self, request: &str) -> Message {
        self.try_send(request).unwrap()
    }
}
