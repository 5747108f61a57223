//! The `Authorization` header. Servers take its scheme in any letter case and with any spaces after
//! it, and many take one token under several schemes, so a client is named by the token alone.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::text::unquote;

pub const HEADER: &str = "authorization";

/// Returns the scheme, if there is one, and the token.
fn split(credential: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let credential = credential.trim_ascii();
    match credential.iter().position(u8::is_ascii_whitespace) {
        Some(end) => (Some(&credential[..end]), credential[end..].trim_ascii()),
        None => (None, credential),
    }
}

/// In `Token token="a", other=b`, as Rails reads it, the token is `a`.
pub fn token(credential: &[u8]) -> &[u8] {
    let (_, token) = split(credential);
    let Some(value) = token.strip_prefix(b"token=") else {
        return token;
    };
    let value = value
        .split(|byte| b",;\t".contains(byte))
        .next()
        .unwrap_or_default()
        .trim_ascii();
    unquote(value)
}

/// Returns the credential with its scheme spelt as in `Bearer`, and one space after it.
pub fn normal_form(credential: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (scheme, token) = split(credential);
    let mut normal = [&scheme?.to_ascii_lowercase(), &b" "[..], token].concat();
    normal[0].make_ascii_uppercase();
    Some(normal.into())
}

/// Read generously, a value in a match stands for its token under any scheme. Only
/// a value such as `Basic *`, which says nothing of the token, is about its scheme.
pub fn generous_pattern(pattern: &[u8]) -> Cow<'_, [u8]> {
    match token(pattern) {
        b"*" => normal_form(pattern).unwrap_or(pattern.into()),
        token => token.into(),
    }
}

/// Takes apart the lines that a proxy has joined with commas. A token has no comma, but a credential
/// may be a list of parameters, as in `Digest username="a", realm="b"`.
pub fn lines(joined: &[u8]) -> SmallVec<[&[u8]; 1]> {
    let mut lines = SmallVec::new();
    let mut start = 0;
    let mut is_quoted = false;
    let mut is_list = None;
    for index in memchr::memchr2_iter(b',', b'"', joined) {
        let is_in_list = *is_list.get_or_insert_with(|| is_parameter_list(&joined[start..]));
        if joined[index] == b'"' {
            is_quoted = is_in_list && !is_quoted;
        } else if !(is_in_list && (is_quoted || starts_with_parameter(&joined[index + 1..]))) {
            lines.push(joined[start..index].trim_ascii());
            start = index + 1;
            is_list = None;
        }
    }
    lines.push(joined[start..].trim_ascii());
    lines
}

fn is_parameter_list(text: &[u8]) -> bool {
    let first = text.split(|byte| *byte == b',').next().unwrap_or_default();
    let (Some(scheme), rest) = split(first) else {
        return false;
    };
    let takes_token =
        scheme.eq_ignore_ascii_case(b"bearer") || scheme.eq_ignore_ascii_case(b"basic");
    !takes_token && starts_with_parameter(rest)
}

/// Says whether it begins with `name=value`. A token in base64 has `=` only at its end.
fn starts_with_parameter(text: &[u8]) -> bool {
    let text = text.trim_ascii_start();
    let name = text
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"-_*".contains(byte))
        .count();
    name > 0 && matches!(text[name..].trim_ascii_start(), [b'=', next, ..] if !b"=,".contains(next))
}
