//! Reads one line of an access log, in whichever format it is, into a [`Record`].

pub mod fields;
mod json;
mod record;
mod text;
mod time;
mod values;
mod wrappers;

use dripgate_core::request::grpc;
use dripgate_core::time::Duration;

use fields::Fields;
pub use record::{Kind, Record, Skip};
use text::Layouts;
use time::Times;
use values::{Values, number};
pub use wrappers::{Line, Unwrapper};

pub struct Parser<'f> {
    fields: &'f Fields,
    layouts: Layouts<'f>,
    times: Times,
}

impl<'f> Parser<'f> {
    pub fn new(fields: &'f Fields) -> Self {
        Self {
            fields,
            layouts: Layouts::new(fields),
            times: Times::default(),
        }
    }

    pub fn has_whole_seconds(&self) -> bool {
        !self.times.has_fractions
    }

    pub fn parse(&mut self, line: Line) -> Result<Record, Skip> {
        let mut values = Values::new(self.fields);
        match line.text {
            [b'{', ..] => {
                json::read(line.text, self.fields, &mut values).map_err(Skip::Unreadable)?
            }
            _ => self
                .layouts
                .read(line.text, &mut values)
                .map_err(Skip::Unreadable)?,
        }
        let (method, target) = method_and_target(&values, self.fields);
        let (authority, path) = split_absolute(target);
        let status = status(&values);
        let kind = if is_method(method) || (status.is_some() && path.starts_with(b"/")) {
            Kind::of_cluster(values.get(fields::CLUSTER))
        } else if may_be_request(&values, path, status) {
            Kind::Bare
        } else {
            return Err(Skip::NoRequest);
        };
        let time = match values.get(fields::TIME) {
            [] => line.time,
            own => own,
        };
        let time = self.times.read(time).map_err(Skip::Unreadable)?;
        let kept = (fields::FIRST_KEPT..self.fields.count()).map(|column| match column {
            fields::METHOD => method,
            fields::PATH => path,
            fields::HOST if !authority.is_empty() => authority,
            _ => values.get(column),
        });
        Ok(Record::new(time, kind, status, duration(&values), kept))
    }
}

/// Each comes from its own field, or else from the request line.
fn method_and_target<'a>(values: &'a Values, fields: &Fields) -> (&'a [u8], &'a [u8]) {
    let mut words = values.get(fields::REQUEST_LINE).split(|byte| *byte == b' ');
    let (method, target) = match (words.next(), words.next()) {
        (Some(method), Some(target)) if is_method(method) => (method, target),
        _ => (&[][..], &[][..]),
    };
    let own = |column, otherwise| match values.get(column) {
        [] if !fields.is_chosen(column) => otherwise,
        value => value,
    };
    (own(fields::METHOD, method), own(fields::PATH, target))
}

fn is_method(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_uppercase)
        && word
            .iter()
            .all(|byte| matches!(byte, b'A'..=b'Z' | b'-' | b'_'))
}

/// Says whether a line with no method has some other part of a request, and no sign of being a TCP connection's.
fn may_be_request(values: &Values, path: &[u8], status: Option<u16>) -> bool {
    let has = |column| !values.get(column).is_empty();
    let is_connection = status.is_none()
        && [fields::REQUEST_LINE, fields::CLUSTER, fields::STATUS]
            .into_iter()
            .any(has);
    !is_connection
        && (status.is_some() || path.starts_with(b"/") || (fields::HOST..values.count()).any(has))
}

/// Takes `http://host/path` apart, as Envoy does before any filter sees it.
fn split_absolute(target: &[u8]) -> (&[u8], &[u8]) {
    let after = |scheme: &[u8]| {
        target
            .split_at_checked(scheme.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(scheme))
    };
    let Some((_, rest)) = after(b"http://").or_else(|| after(b"https://")) else {
        return (&[], target);
    };
    match rest.split_at(
        rest.iter()
            .position(|byte| b"/?".contains(byte))
            .unwrap_or(rest.len()),
    ) {
        (authority, []) => (authority, b"/"),
        parts => parts,
    }
}

/// A tool that has handled the log may have made `200.0` of it.
fn status(values: &Values) -> Option<u16> {
    let status =
        number(values.get(fields::STATUS)).filter(|status| (100.0..600.0).contains(status))? as u16;
    match values.get(fields::GRPC_STATUS) {
        grpc_status if status == 200 && !grpc_status.is_empty() => Some(grpc::http_status(
            grpc_status.strip_suffix(b".0").unwrap_or(grpc_status),
        )),
        _ => Some(status),
    }
}

/// Envoy, Caddy and Traefik all call it `duration`, each with a unit of its own.
fn duration(values: &Values) -> Option<Duration> {
    let (text, unit_us) = match values.get(fields::DURATION) {
        [] => (values.get(fields::DURATION_S), 1e6),
        [number @ .., b'm', b's'] => (number, 1e3),
        [number @ .., b's'] => (number, 1e6),
        number if !values.get(fields::CADDY_MARK).is_empty() => (number, 1e6),
        number if !values.get(fields::TRAEFIK_MARK).is_empty() => (number, 1e-3),
        number => (number, 1e3),
    };
    number(text).map(|duration| Duration::from_micros((duration * unit_us) as u64))
}
