//! The headers of a message, whether the host has it or the limiter made it.

use std::borrow::Cow;

pub trait Headers {
    /// Returns all the lines of this header, joined by commas.
    fn get(&self, name: &str) -> Option<Vec<u8>>;

    fn set(&mut self, name: &'static str, value: &[u8]);

    fn remove(&mut self, name: &str);
}

/// This is a response that the limiter makes itself.
#[derive(Debug)]
pub struct Response<'a> {
    pub status: u16,
    pub headers: Vec<(&'a str, Cow<'a, str>)>,
    pub body: Cow<'a, str>,
}

impl Headers for Response<'_> {
    fn get(&self, name: &str) -> Option<Vec<u8>> {
        let (_, value) = self.headers.iter().find(|(key, _)| *key == name)?;
        Some(value.as_bytes().into())
    }

    fn set(&mut self, name: &'static str, value: &[u8]) {
        self.remove(name);
        self.headers
            .push((name, String::from_utf8_lossy(value).into_owned().into()));
    }

    fn remove(&mut self, name: &str) {
        self.headers.retain(|(key, _)| *key != name);
    }
}
