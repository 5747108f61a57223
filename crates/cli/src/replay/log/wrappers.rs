//! Takes off what Docker, a CRI runtime, `kubectl logs` or `docker compose logs` put around a line.

use std::borrow::Cow;

use super::record::Skip;

const MAX_JOINED_BYTES: usize = 1 << 20;
/// Docker cuts a line into parts of 16 KiB.
const MIN_DOCKER_PART_BYTES: usize = 16_000;

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a [u8],
    /// The runtime got the line at this time. It is empty if the wrapper does not say.
    pub time: &'a [u8],
}

#[derive(serde::Deserialize)]
struct DockerEntry<'a> {
    #[serde(borrow)]
    log: Cow<'a, str>,
    #[serde(default)]
    time: &'a str,
    #[serde(default)]
    stream: &'a str,
}

/// A runtime cuts a long line into parts, which this joins again.
#[derive(Default)]
pub struct Unwrapper {
    /// These are the parts so far, of standard output and of standard error.
    parts: [Vec<u8>; 2],
}

impl Unwrapper {
    /// Hands over the line inside this one, unless it is blank or more of it is to come.
    pub fn unwrap(&mut self, line: &[u8], mut take: impl FnMut(Result<Line, Skip>)) {
        let (time, rest) = split_time(without_source(line));
        if rest.starts_with(br#"{"log":"#)
            && let Ok(entry) = serde_json::from_slice::<DockerEntry>(rest)
            // An access log in JSON may have a `log` of its own, which holds a mere name.
            && (!entry.stream.is_empty() || entry.log.contains(['"', '\n']))
        {
            // A collector's copy may have lost the line's end.
            let is_last = entry.log.ends_with('\n') || entry.log.len() < MIN_DOCKER_PART_BYTES;
            let line = Line {
                text: entry.log.as_bytes(),
                time: entry.time.as_bytes(),
            };
            return self.join(line, entry.stream == "stderr", is_last, take);
        }
        match rest.split_at_checked("stdout F".len()) {
            Some((tag @ (b"stdout F" | b"stdout P" | b"stderr F" | b"stderr P"), text))
                if !time.is_empty() =>
            {
                let line = Line {
                    text: text.strip_prefix(b" ").unwrap_or(text),
                    time,
                };
                self.join(line, tag.starts_with(b"stderr"), tag.ends_with(b"F"), take);
            }
            _ if rest.trim_ascii().is_empty() => {}
            _ => take(Ok(Line {
                text: rest.trim_ascii(),
                time,
            })),
        }
    }

    pub fn is_within_line(&self) -> bool {
        self.parts.iter().any(|parts| !parts.is_empty())
    }

    fn join(
        &mut self,
        line: Line,
        is_stderr: bool,
        is_last: bool,
        mut take: impl FnMut(Result<Line, Skip>),
    ) {
        let parts = &mut self.parts[usize::from(is_stderr)];
        if (!is_last || !parts.is_empty()) && parts.len() <= MAX_JOINED_BYTES {
            parts.extend_from_slice(line.text);
        }
        if !is_last {
            return;
        }
        match if parts.is_empty() {
            line.text
        } else {
            &parts[..]
        }
        .trim_ascii()
        {
            [] => {}
            _ if parts.len() > MAX_JOINED_BYTES => take(Err(Skip::Unreadable("longer than 1 MiB"))),
            text => take(Ok(Line { text, ..line })),
        }
        parts.clear();
    }
}

/// Takes off `[pod/NAME/CONTAINER] ` or `SERVICE-1  | `.
fn without_source(line: &[u8]) -> &[u8] {
    if line.starts_with(b"[pod/") {
        return memchr::memchr(b']', line).map_or(line, |end| line[end + 1..].trim_ascii_start());
    }
    let name = line
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
        .count();
    match line[name..].trim_ascii_start().strip_prefix(b"|") {
        Some(rest) if name > 0 => rest.trim_ascii_start(),
        _ => line,
    }
}

/// Takes an RFC 3339 time off the front, if one is there.
fn split_time(line: &[u8]) -> (&[u8], &[u8]) {
    if !matches!(line, [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..]) {
        return (&[], line);
    }
    memchr::memchr(b' ', line).map_or((line, &[]), |end| (&line[..end], &line[end + 1..]))
}
