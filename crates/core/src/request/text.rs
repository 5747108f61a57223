//! Small ways to take apart the bytes of a header or a URL.

use std::borrow::Cow;
use std::net::SocketAddr;

use percent_encoding::percent_decode;

/// Splits at the first separator. With none, the second part is empty.
pub fn split_once(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    match text.iter().position(|byte| *byte == separator) {
        Some(index) => (&text[..index], &text[index + 1..]),
        None => (text, &[]),
    }
}

pub fn unquote(text: &[u8]) -> &[u8] {
    match text {
        [b'"', inner @ .., b'"'] => inner,
        _ => text,
    }
}

/// Returns the host without its port, or the dot that ends a fully qualified name.
pub fn bare_host(authority: &[u8]) -> &[u8] {
    if authority.starts_with(b"[")
        && let Some(end) = authority.iter().position(|byte| *byte == b']')
    {
        return &authority[..=end];
    }
    let (name, _) = split_once(authority, b':');
    name.strip_suffix(b".").unwrap_or(name)
}

/// Decodes a name or a value of a form to bytes. `form_urlencoded` would make all invalid UTF-8 one value.
pub fn decode_form(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text
        .iter()
        .map(|byte| if *byte == b'+' { b' ' } else { *byte })
        .collect();
    percent_decode(&spaced).collect()
}

/// Changes the case of each byte, and allocates only if that makes a difference.
pub fn recase(text: &[u8], case: fn(&u8) -> u8) -> Cow<'_, [u8]> {
    if text.iter().all(|byte| case(byte) == *byte) {
        text.into()
    } else {
        text.iter().map(case).collect()
    }
}

/// Folds letter case and trims spaces. Going through upper case joins `ß` with `ss`, and `ς` with `σ`.
pub fn fold_case(text: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(text) else {
        return text.trim_ascii().to_ascii_lowercase();
    };
    let lower = text.trim().chars().flat_map(char::to_lowercase);
    let folded: String = lower
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect();
    folded.into()
}

/// Takes an address with or without a port, and gives port 0 for none.
pub fn parse_address(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text
        .strip_prefix('[')
        .and_then(|inner| inner.strip_suffix(']'))
        .unwrap_or(text);
    match bare.parse() {
        Ok(ip) => Some(SocketAddr::new(ip, 0)),
        Err(_) => text.parse().ok(),
    }
}
