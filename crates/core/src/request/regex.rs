//! A regular expression in a match. It must fit the whole value, and takes time linear in the value's length.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use regex_lite::RegexBuilder;
use serde::{Deserialize, Serialize};

use super::attribute::Attribute;
use super::glob;
use super::values::Reading;

/// A compiled regex may take this much memory, which also bounds its time for each byte.
const MAX_COMPILED_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "Source", into = "Source")]
pub struct Regex {
    source: Source,
    strict: regex_lite::Regex,
    /// This ignores letter case, for attributes that servers may read so.
    generous: Option<regex_lite::Regex>,
    /// Every generous reading that fits the regex fits this too, and most others do not.
    pub(super) glob: Box<[u8]>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Source {
    text: String,
    subject: Subject,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
enum Subject {
    /// The generous readings of a path or a segment are decoded and in lower case.
    Path,
    /// In a method or a host, letter case means nothing.
    Caseless,
    Credential,
    Other,
}

impl From<Regex> for Source {
    fn from(regex: Regex) -> Self {
        regex.source
    }
}

impl TryFrom<Source> for Regex {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        let build = |pattern: &str, any_case| {
            let mut builder = RegexBuilder::new(pattern);
            builder
                .case_insensitive(any_case)
                .dot_matches_new_line(true)
                .size_limit(MAX_COMPILED_BYTES);
            builder.build().map_err(|error| match error.to_string() {
                text if text.contains("size limit") => {
                    "the regex is too large once compiled; shorten it or its counted repeats".into()
                }
                text => format!("is not a regex that Dripgate can run: {text}"),
            })
        };
        // It is built by itself first, because a stray parenthesis could pair with the one that is added here.
        build(&source.text, false)?;
        let whole = format!("^(?:{})$", source.text);
        let (strict, generous, glob) = match source.subject {
            Subject::Path => (
                build(&whole, false)?,
                Some(build(&whole, true)?),
                path_glob(&source.text),
            ),
            Subject::Caseless => (build(&whole, true)?, None, b"*".into()),
            Subject::Credential => (
                build(&whole, false)?,
                Some(build(&whole, true)?),
                b"*".into(),
            ),
            Subject::Other => (build(&whole, false)?, None, literals(&source.text)),
        };
        Ok(Self {
            source,
            strict,
            generous,
            glob: glob.into(),
        })
    }
}

impl Regex {
    pub fn new(attribute: &Attribute, text: &str) -> Result<Self, String> {
        let subject = match attribute {
            Attribute::Path | Attribute::PathSegment(_) => Subject::Path,
            Attribute::Method | Attribute::Host => Subject::Caseless,
            _ if attribute.is_credential() => Subject::Credential,
            _ => Subject::Other,
        };
        if subject == Subject::Path
            && matches!(percent_decode(text.as_bytes()).into(), Cow::Owned(_))
        {
            return Err(
                "a regex sees the path decoded; write the character itself, not its % escape"
                    .into(),
            );
        }
        let regex = Self::try_from(Source {
            text: text.into(),
            subject,
        })?;
        if *attribute == Attribute::Path && !matches!(regex.glob.first(), Some(b'/' | b'*')) {
            return Err(
                "a regex must fit the whole path, which starts with /; begin it with / or .*"
                    .into(),
            );
        }
        if *attribute == Attribute::Path && regex.glob.contains(&b'?') {
            return Err("the query is no part of a path; match on query.NAME".into());
        }
        if *attribute == Attribute::Host && !text.contains("\\[") && literals(text).contains(&b':')
        {
            return Err("a regex sees the host with no scheme or port; leave those out".into());
        }
        Ok(regex)
    }

    /// Returns the scheme with which a credential's regex begins, if it goes on to say something of the token.
    fn scheme(&self) -> Option<&str> {
        let text = self
            .source
            .text
            .trim_start_matches("(?i)")
            .trim_start_matches('^');
        let (scheme, rest) = text.split_at(text.find(|char: char| !char.is_ascii_alphanumeric())?);
        let token = rest
            .strip_prefix(' ')
            .or(rest.strip_prefix("\\s"))?
            .trim_start_matches(['+', '*']);
        (!matches!(token.trim_end_matches('$'), ".*" | ".+")).then_some(scheme)
    }

    pub(super) fn fits(&self, text: &[u8], reading: Reading) -> bool {
        let is_path = self.source.subject == Subject::Path;
        if reading == Reading::Strict {
            let decoded = if is_path {
                percent_decode(text).decode_utf8_lossy()
            } else {
                String::from_utf8_lossy(text)
            };
            return self.strict.is_match(&decoded);
        }
        if !glob::fits(&self.glob, text) {
            return false;
        }
        let regex = self.generous.as_ref().unwrap_or(&self.strict);
        let text = String::from_utf8_lossy(text);
        if regex.is_match(&text) {
            return true;
        }
        match self.source.subject {
            // A path's generous readings have no final slash, which the regex may ask for.
            Subject::Path => regex.is_match(&format!("{text}/")),
            // One reading is the token alone, which may have come under any scheme.
            Subject::Credential => self
                .scheme()
                .is_some_and(|scheme| regex.is_match(&format!("{scheme} {text}"))),
            Subject::Caseless | Subject::Other => false,
        }
    }
}

/// Does what [`literals`] does, for the generous readings of a path.
fn path_glob(regex: &str) -> Vec<u8> {
    let mut glob = literals(regex).to_ascii_lowercase();
    while glob.pop_if(|byte| matches!(byte, b'*' | b'/')).is_some() {}
    glob.push(b'*');
    glob
}

/// Returns a glob with the characters that every text which fits the regex must have, and `*` for all else.
/// It looks only at the top level, and gives up on alternatives and flags there.
fn literals(regex: &str) -> Vec<u8> {
    let mut glob = String::new();
    let any = |glob: &mut String| {
        if !glob.ends_with('*') {
            glob.push('*');
        }
    };
    let mut chars = regex.strip_prefix('^').unwrap_or(regex).chars().peekable();
    let mut depth = 0;
    if regex.replace("(?:", "").contains("(?") {
        return b"*".into();
    }
    while let Some(char) = chars.next() {
        let literal = match char {
            '|' if depth == 0 => return b"*".into(),
            '(' | ')' => {
                depth += if char == '(' { 1 } else { -1 };
                None
            }
            '[' => {
                skip_class(&mut chars);
                None
            }
            '{' => {
                chars.find(|char| *char == '}');
                None
            }
            '\\' => match chars.next() {
                // These take digits, which are no literals.
                Some('x' | 'u' | 'U') => return b"*".into(),
                escaped => {
                    escaped.filter(|char| char.is_ascii_punctuation() && !"*<>".contains(*char))
                }
            },
            '.' | '*' | '+' | '?' | '^' | '$' | '\u{fffd}' => None,
            _ => Some(char),
        };
        let may_be_absent = matches!(chars.peek(), Some('*' | '?' | '{' | '+'));
        match literal {
            Some(char) if depth == 0 && !may_be_absent => glob.push(char),
            _ => any(&mut glob),
        }
    }
    glob.into()
}

/// Moves past the `]` that ends a class whose `[` has been read.
fn skip_class(chars: &mut std::iter::Peekable<std::str::Chars>) {
    chars.next_if_eq(&'^');
    // At the start it is a member, and not the end.
    chars.next_if_eq(&']');
    let mut depth = 1;
    while depth > 0
        && let Some(char) = chars.next()
    {
        match char {
            '\\' => drop(chars.next()),
            '[' => depth += 1,
            ']' => depth -= 1,
            _ => {}
        }
    }
}
