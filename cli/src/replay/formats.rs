//! Reads one line of an access log, in whichever format it is.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use jiff::fmt::{strtime, temporal::DateTimeParser};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::{Fields, METHOD, PATH, REQUEST_LINE, Record, Slot, TIME};

/// The fields of the text formats in order, by their names in the same software's JSON.
const ENVOY: &str = "start_time request response_code response_flags bytes_received bytes_sent duration upstream_service_time \
    x_forwarded_for user_agent x_request_id authority upstream_host";
const ISTIO: &str = "start_time request response_code response_flags response_code_details connection_termination_details \
    upstream_transport_failure_reason bytes_received bytes_sent duration upstream_service_time x_forwarded_for user_agent x_request_id \
    authority upstream_host upstream_cluster upstream_local_address downstream_local_address downstream_remote_address \
    requested_server_name route_name";
/// With the field that nginx's own `main` format adds.
const COMBINED: &str = "remote_addr ident remote_user time_local request status body_bytes_sent http_referer http_user_agent http_x_forwarded_for";

const UNKNOWN: &str = "not in a known format";

type Values<'a> = smallvec::SmallVec<[Cow<'a, [u8]>; 16]>;

pub struct Parser<'f> {
    fields: &'f Fields,
    envoy: Vec<&'f [Slot]>,
    istio: Vec<&'f [Slot]>,
    combined: Vec<&'f [Slot]>,
    /// Lines in a row often have the same.
    last_time: (Vec<u8>, u64),
    pub has_whole_seconds: bool,
}

impl<'f> Parser<'f> {
    pub fn new(fields: &'f Fields) -> Self {
        let [envoy, istio, combined] = [ENVOY, ISTIO, COMBINED]
            .map(|names| names.split_whitespace().map(|name| fields.slots(name.as_bytes())).collect());
        Self { fields, envoy, istio, combined, last_time: (Vec::new(), 0), has_whole_seconds: true }
    }

    pub fn parse(&mut self, line: &[u8]) -> Result<Record, &'static str> {
        let mut values: Values = smallvec::smallvec![Cow::Borrowed(&[][..]); self.fields.count()];
        match line {
            [b'{', ..] => {
                let mut json = serde_json::Deserializer::from_slice(line);
                json.deserialize_map(JsonFields { fields: self.fields, values: &mut values })
                    .and_then(|()| json.end())
                    .map_err(|_| "not valid JSON")?;
            }
            _ => self.read_text(line, &mut values)?,
        }
        let time_us = self.time_us(&values[TIME])?;
        let mut words = values[REQUEST_LINE].split(|byte| *byte == b' ');
        let (method, path) = match (words.next(), words.next()) {
            _ if values[REQUEST_LINE].is_empty() || !values[PATH].is_empty() => {
                (&values[METHOD][..], &values[PATH][..])
            }
            (Some(method), Some(path)) if method != b"-" => (method, path),
            _ => return Err("not an HTTP request"),
        };
        let kept = values.iter().enumerate().map(|(slot, value)| match slot {
            TIME | REQUEST_LINE => &[][..],
            METHOD => method,
            PATH => path,
            _ => value,
        });
        Ok(Record::new(time_us, kept))
    }

    fn read_text<'a>(&self, line: &'a [u8], values: &mut Values<'a>) -> Result<(), &'static str> {
        let is_envoys = line.starts_with(b"[");
        let tokens: smallvec::SmallVec<[_; 24]> =
            Tokens { rest: line, escapes: !is_envoys }.take(self.istio.len()).collect();
        let opens = |at: usize, mark: u8| tokens.get(at).is_some_and(|(opener, _)| *opener == mark);
        let layout = match tokens.len() {
            15.. if is_envoys && opens(1, b'"') && opens(6, b'"') && opens(11, b'"') => &self.istio,
            13.. if is_envoys && opens(1, b'"') && opens(8, b'"') => &self.envoy,
            7.. if !is_envoys && opens(3, b'[') && opens(4, b'"') => &self.combined,
            _ => return Err(UNKNOWN),
        };
        for (slots, (_, token)) in
            layout.iter().zip(tokens).filter(|(slots, (_, token))| !slots.is_empty() && *token != b"-")
        {
            slots.iter().for_each(|slot| values[*slot] = if is_envoys { token.into() } else { unescape(token) });
        }
        Ok(())
    }

    fn time_us(&mut self, text: &[u8]) -> Result<u64, &'static str> {
        if text.is_empty() {
            return Err("no time; name its field with --field time=FIELD");
        } else if text != self.last_time.0 {
            let time_us = parse_time(text).ok_or("a time that is not RFC 3339 with an offset, Unix time or nginx's")?;
            self.has_whole_seconds &= time_us.is_multiple_of(1_000_000);
            text.clone_into(&mut self.last_time.0);
            self.last_time.1 = time_us;
        }
        Ok(self.last_time.1)
    }
}

/// From 2001 to 2099, within which a Unix time's size gives away its unit.
fn parse_time(text: &[u8]) -> Option<u64> {
    const YEARS_US: std::ops::Range<u64> = 1_000_000_000_000_000..4_102_444_800_000_000;
    let time: Timestamp = match text {
        [_, _, _, _, b'-', ..] => DateTimeParser::new().parse_timestamp(text).ok()?,
        [_, _, b'/', ..] => strtime::parse("%d/%b/%Y:%H:%M:%S %z", text).ok()?.to_timestamp().ok()?,
        _ => {
            let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
            return [1e6, 1e3, 1.0, 1e-3]
                .into_iter()
                .map(|scale| (number * scale).round() as u64)
                .find(|us| YEARS_US.contains(us));
        }
    };
    u64::try_from(time.as_microsecond()).ok().filter(|us| YEARS_US.contains(us))
}

/// Words, `[bracketed]` texts and `"quoted"` ones, each with its first byte.
struct Tokens<'a> {
    rest: &'a [u8],
    /// Web servers put a backslash before a quote in a value. Envoy does not.
    escapes: bool,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        // One space parts two fields, since a field may be empty.
        let text = self.rest.strip_prefix(b" ").unwrap_or(self.rest);
        let (&opener, inner) = text.split_first()?;
        let token = match opener {
            b'[' => memchr::memchr(b']', inner)
                .filter(|end| matches!(inner.get(end + 1), None | Some(b' ')))
                .map(|end| &inner[..end]),
            b'"' => Some(&inner[..self.closing_quote(inner)?]),
            _ => None,
        };
        let word = || &text[..text.iter().position(|byte| *byte == b' ').unwrap_or(text.len())];
        let (token, length) = token.map_or_else(|| (word(), word().len()), |token| (token, token.len() + 2));
        self.rest = &text[length..];
        Some((opener, token))
    }
}

impl Tokens<'_> {
    fn closing_quote(&self, inner: &[u8]) -> Option<usize> {
        let mut within = false;
        memchr::memchr_iter(b'"', inner).find(|&at| {
            if self.escapes {
                return inner[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
            }
            // A quoted word inside a user agent does not end it, unless the next field follows.
            let closes =
                matches!(&inner[at + 1..], [] | [b' ', b'"', ..]) || (!within && inner.get(at + 1) == Some(&b' '));
            within = !within;
            closes
        })
    }
}

/// Undoes `\"`, `\\` and `\xHH`.
fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', text).filter(|at| at + 1 < text.len()) {
        let hex = text
            .get(at + 2..at + 4)
            .filter(|_| text[at + 1] == b'x')
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        plain.extend(text[..at].iter().chain([&hex.unwrap_or(text[at + 1])]));
        text = &text[at + if hex.is_some() { 4 } else { 2 }..];
    }
    if plain.is_empty() { text.into() } else { [&plain, text].concat().into() }
}

/// Takes the wanted fields of a JSON object, and copies nothing else.
struct JsonFields<'f, 'v, 'a> {
    fields: &'f Fields,
    values: &'v mut Values<'a>,
}

fn json_text(value: &RawValue) -> Cow<'_, [u8]> {
    match value.get().as_bytes() {
        b"null" | br#""-""# => Cow::Borrowed(&[]),
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => inner.trim_ascii().into(),
        raw @ [b'"', ..] => {
            serde_json::from_str::<String>(value.get()).map_or(raw.into(), |text| text.into_bytes().into())
        }
        raw => raw.into(),
    }
}

impl<'a> Visitor<'a> for JsonFields<'_, '_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(JsonKey(name)) = entries.next_key()? {
            let slots = self.fields.slots(name.as_bytes());
            if slots.is_empty() {
                entries.next_value::<serde::de::IgnoredAny>()?;
                continue;
            }
            let text = json_text(entries.next_value()?);
            slots.iter().filter(|_| !text.is_empty()).for_each(|slot| self.values[*slot] = text.clone());
        }
        Ok(())
    }
}

#[derive(serde::Deserialize)]
struct JsonKey<'a>(#[serde(borrow)] Cow<'a, str>);
