//! As much of RESP2 as it takes to send commands and to tell where each reply ends.

/// Far above the largest counter, so that nonsense is not waited for.
const MAX_LENGTH: i64 = 1 << 20;
const MAX_LINE_BYTES: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Bulk(&'a [u8]),
    Error(&'a [u8]),
    /// Well formed, but nothing that a script of ours returns.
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

/// The first reply and the bytes after it, or `None` if it has not all arrived.
pub fn read_reply(mut bytes: &[u8]) -> Result<Option<(Reply<'_>, &[u8])>, Malformed> {
    let (mut first, mut missing) = (None, 1);
    while missing > 0 {
        let Some(end) = bytes.iter().take(MAX_LINE_BYTES).position(|byte| *byte == b'\n') else {
            let plausible = bytes.len() < MAX_LINE_BYTES && bytes.first().is_none_or(|kind| b"+-:$*".contains(kind));
            return if plausible { Ok(None) } else { Err(Malformed) };
        };
        let (kind, line) = bytes[..end].strip_suffix(b"\r").and_then(<[u8]>::split_first).ok_or(Malformed)?;
        let length =
            || str::from_utf8(line).ok()?.parse::<i64>().ok().filter(|length| (-1..=MAX_LENGTH).contains(length));
        bytes = &bytes[end + 1..];
        let reply = match kind {
            b'-' => Reply::Error(line),
            b'+' | b':' => Reply::Other,
            b'*' => {
                missing += length().ok_or(Malformed)?.max(0);
                Reply::Other
            }
            b'$' => match usize::try_from(length().ok_or(Malformed)?) {
                Ok(length) if bytes.len() < length + 2 => return Ok(None),
                Ok(length) => {
                    let (text, rest) = bytes.split_at(length);
                    bytes = rest.strip_prefix(b"\r\n").ok_or(Malformed)?;
                    Reply::Bulk(text)
                }
                Err(_) => Reply::Other,
            },
            _ => return Err(Malformed),
        };
        first.get_or_insert(reply);
        missing -= 1;
    }
    Ok(first.map(|reply| (reply, bytes)))
}

/// `each` replies for each of exactly `commands`, or `None`. An array has one for each; anything else stands for all.
pub fn replies(mut bytes: &[u8], commands: usize, each: usize) -> Option<Vec<Reply<'_>>> {
    let (mut replies, array) = (Vec::with_capacity(commands * each), format!("*{each}\r\n"));
    for _ in 0..commands {
        let members = bytes.strip_prefix(array.as_bytes());
        let (count, times) = if members.is_some() { (each, 1) } else { (1, each) };
        bytes = members.unwrap_or(bytes);
        for _ in 0..count {
            let (reply, rest) = read_reply(bytes).ok()??;
            replies.extend(std::iter::repeat_n(reply, times));
            bytes = rest;
        }
    }
    bytes.is_empty().then_some(replies)
}
