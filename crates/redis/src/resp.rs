//! As much of RESP2 as it takes to send commands and to tell where each reply ends.

/// This is far above the largest counter, so that nonsense is not waited for.
const MAX_LENGTH: i64 = 1 << 20;
const MAX_LINE_BYTES: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Bulk(&'a [u8]),
    Error(&'a [u8]),
    /// It is well formed, but nothing that a script of ours returns.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub fn write_command(out: &mut Vec<u8>, arguments: &[&[u8]]) {
    let write_length = |out: &mut Vec<u8>, kind: u8, length: usize| {
        out.push(kind);
        out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        out.extend_from_slice(b"\r\n");
    };
    write_length(out, b'*', arguments.len());
    for argument in arguments {
        write_length(out, b'$', argument.len());
        out.extend_from_slice(argument);
        out.extend_from_slice(b"\r\n");
    }
}

/// Returns the first reply and the bytes after it, or `None` if it has not all arrived.
pub fn read_reply(bytes: &[u8]) -> Result<Option<(Reply<'_>, &[u8])>, Malformed> {
    let mut rest = bytes;
    let mut first = None;
    let mut values_missing = 1;
    while values_missing > 0 {
        let Some((reply, members)) = read_value(&mut rest)? else {
            return Ok(None);
        };
        first.get_or_insert(reply);
        values_missing += members - 1;
    }
    Ok(first.map(|reply| (reply, rest)))
}

/// Reads one value, and says how many members follow it if it is an array.
fn read_value<'a>(bytes: &mut &'a [u8]) -> Result<Option<(Reply<'a>, i64)>, Malformed> {
    let Some(end) = bytes
        .iter()
        .take(MAX_LINE_BYTES)
        .position(|byte| *byte == b'\n')
    else {
        let is_plausible = bytes.len() < MAX_LINE_BYTES
            && bytes.first().is_none_or(|kind| b"+-:$*".contains(kind));
        return if is_plausible {
            Ok(None)
        } else {
            Err(Malformed)
        };
    };
    let [kind, line @ .., b'\r'] = &bytes[..end] else {
        return Err(Malformed);
    };
    *bytes = &bytes[end + 1..];
    match kind {
        b'-' => Ok(Some((Reply::Error(line), 0))),
        b'+' | b':' => Ok(Some((Reply::Other, 0))),
        b'*' => Ok(Some((Reply::Other, read_length(line)?.max(0)))),
        b'$' => {
            let Ok(length) = usize::try_from(read_length(line)?) else {
                return Ok(Some((Reply::Other, 0)));
            };
            if bytes.len() < length + 2 {
                return Ok(None);
            }
            let (text, rest) = bytes.split_at(length);
            *bytes = rest.strip_prefix(b"\r\n").ok_or(Malformed)?;
            Ok(Some((Reply::Bulk(text), 0)))
        }
        _ => Err(Malformed),
    }
}

/// A length of -1 stands for a null.
fn read_length(line: &[u8]) -> Result<i64, Malformed> {
    match str::from_utf8(line).map(str::parse) {
        Ok(Ok(length @ -1..=MAX_LENGTH)) => Ok(length),
        _ => Err(Malformed),
    }
}

/// Returns `each` replies for each of exactly `commands`, or `None` if the bytes are anything else.
///
/// A command's reply is an array with that many members, or one value that stands for all of them.
pub fn replies(mut bytes: &[u8], commands: usize, each: usize) -> Option<Vec<Reply<'_>>> {
    let mut replies = Vec::with_capacity(commands * each);
    let array_head = format!("*{each}\r\n");
    for _ in 0..commands {
        if let Some(members) = bytes.strip_prefix(array_head.as_bytes()) {
            bytes = members;
            for _ in 0..each {
                replies.push(take_reply(&mut bytes)?);
            }
        } else {
            replies.extend(std::iter::repeat_n(take_reply(&mut bytes)?, each));
        }
    }
    bytes.is_empty().then_some(replies)
}

fn take_reply<'a>(bytes: &mut &'a [u8]) -> Option<Reply<'a>> {
    let (reply, rest) = read_reply(bytes).ok()??;
    *bytes = rest;
    Some(reply)
}
