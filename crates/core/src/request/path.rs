//! The two ways to read a path: as any server might, and exactly as it was sent.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::{SmallVec, smallvec};

use super::text::split_once;

/// Splits `:path` into the path and the query.
pub fn split_target(target: &[u8]) -> (&[u8], &[u8]) {
    let target = target
        .split(|byte| *byte == b'#')
        .next()
        .unwrap_or_default();
    split_once(target, b'?')
}

/// `/` has no segment, while `/a/` has `a` and an empty one.
pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    path.split(|byte| *byte == b'/')
        .take(if path.is_empty() { 0 } else { usize::MAX })
}

/// Returns everything that a server might take this path for, in lower case. The first is the most
/// thorough reading; the others are those of servers that keep `%2F` or `..` inside a segment.
pub fn readings(path: &[u8]) -> SmallVec<[Cow<'_, [u8]>; 1]> {
    let is_plain = |segment: &[u8]| {
        !matches!(segment, b"" | b"." | b"..")
            && !segment
                .iter()
                .any(|byte| matches!(byte, b'A'..=b'Z' | b'%' | b';' | b'\\'))
    };
    if path.starts_with(b"/") && segments(path).all(is_plain) {
        return smallvec![path.into()];
    }
    let mut readings = SmallVec::new();
    for (splits, resolves) in [(true, true), (true, false), (false, true), (false, false)] {
        let reading = Cow::Owned(read(path, splits, resolves));
        if !readings.contains(&reading) {
            readings.push(reading);
        }
    }
    readings
}

/// With `splits`, backslashes and encoded slashes part segments. With `resolves`, `..` climbs.
fn read(path: &[u8], splits: bool, resolves: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(path.len());
    for sent in segments(path) {
        let decoded = Cow::from(percent_decode(split_once(sent, b';').0));
        for segment in decoded.split(|byte| splits && matches!(byte, b'/' | b'\\')) {
            match split_once(segment, b';').0 {
                b"" => {}
                b"." if resolves => {}
                b".." if resolves => {
                    out.truncate(out.iter().rposition(|byte| *byte == b'/').unwrap_or(0))
                }
                segment => {
                    out.push(b'/');
                    out.extend(segment.iter().map(|byte| {
                        if *byte == b'/' {
                            b'\\'
                        } else {
                            byte.to_ascii_lowercase()
                        }
                    }));
                }
            }
        }
    }
    if out.is_empty() {
        out.push(b'/');
    }
    out
}

/// Says whether every server takes this path for just what it says.
pub fn is_normal(path: &[u8]) -> bool {
    let needs_no_escape = |byte: u8| {
        byte.is_ascii_alphanumeric() || byte.is_ascii_control() || b"-._~/\\;%".contains(&byte)
    };
    let odd_escape = |after_percent: &[u8]| {
        let digit = |at: usize| char::from(*after_percent.get(at)?).to_digit(16);
        digit(0)
            .zip(digit(1))
            .is_none_or(|(high, low)| needs_no_escape((high * 16 + low) as u8))
    };
    path.starts_with(b"/")
        && !path.windows(2).any(|pair| pair == b"//")
        && !path.iter().any(|byte| matches!(byte, b';' | b'\\'))
        && !segments(path).any(|segment| matches!(segment, b"." | b".."))
        && !path.split(|byte| *byte == b'%').skip(1).any(odd_escape)
}
