//! Reads each attribute of a request once, and only when something asks for it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::address::canonical;
use super::attribute::{Attribute, AttributeId, Attributes};
use super::body::Body;
use super::http::{METHOD_OVERRIDES, Request};
use super::metadata::Value;
use super::text::{bare_host, fold_case, recase, split_once, unquote};
use super::values::{Texts, Values, distinct};
use super::{credentials, model, path};

pub struct Reader<'a> {
    pub request: Request<'a>,
    pub attributes: &'a Attributes,
    pub(crate) is_preflight: bool,
    values: SmallVec<[OnceCell<Values<'a>>; 4]>,
    address: OnceCell<Option<IpAddr>>,
    /// This is `None` while the body has yet to come.
    body: Option<&'a Body>,
    /// This stands in for whatever model the request names.
    model: Option<Box<[u8]>>,
}

impl<'a> Reader<'a> {
    pub fn new(attributes: &'a Attributes, request: Request<'a>) -> Self {
        let values = attributes.list.iter().map(|_| OnceCell::new()).collect();
        Self {
            request,
            attributes,
            is_preflight: request.is_preflight(),
            values,
            address: OnceCell::new(),
            body: Some(Body::NONE),
            model: None,
        }
    }

    /// Says that a body will follow the headers. Without this or [`Self::with_body`], the request has none.
    pub fn before_body(self) -> Self {
        Self { body: None, ..self }
    }

    pub fn with_body(self, body: &'a Body) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    pub(crate) fn with_model(self, model: &[u8]) -> Self {
        Self {
            model: Some(model.into()),
            ..self
        }
    }

    pub(crate) fn body(&self) -> Option<&'a Body> {
        self.body
    }

    pub fn address(&self) -> Option<IpAddr> {
        *self
            .address
            .get_or_init(|| self.attributes.client_ip.as_ref()?.find(&self.request))
    }

    /// A caller that knows the client's address outright gives it here, before anything is read.
    pub fn assume_address(&self, address: IpAddr) {
        let _ = self.address.set(Some(canonical(address)));
    }

    /// Says whether the client's address was needed and could not be found.
    pub fn missed_address(&self) -> bool {
        self.address.get() == Some(&None)
    }

    /// Returns the attribute's distinct values, without empty ones.
    pub fn texts(&self, attribute: AttributeId) -> impl Iterator<Item = &[u8]> {
        self.values(attribute).texts()
    }

    /// Returns the attribute's first value, for a person to read.
    pub(crate) fn shown(&self, attribute: AttributeId) -> Option<String> {
        match self.values(attribute) {
            Values::Address(address) => address.map(|address| address.to_string()),
            values => values
                .texts()
                .next()
                .map(|text| String::from_utf8_lossy(text).into()),
        }
    }

    pub(super) fn values(&self, attribute: AttributeId) -> &Values<'a> {
        self.values[attribute].get_or_init(|| read(self, &self.attributes.list[attribute]))
    }
}

fn read<'a>(reader: &Reader<'a>, attribute: &Attribute) -> Values<'a> {
    let request = &reader.request;
    match attribute {
        Attribute::Ip => Values::Address(reader.address()),
        Attribute::Header(_) if attribute.is_credential() => read_credentials(request),
        Attribute::Header(name) => repeated(request.header(name).map(Cow::from)),
        Attribute::Query(name) => repeated(request.query_values(name)),
        Attribute::Cookie(name) => read_cookie(request, name),
        Attribute::Method => read_methods(request),
        Attribute::Host => read_host(request),
        Attribute::Path => {
            let (readings, as_sent) = read_path(request);
            Values::Spelled { readings, as_sent }
        }
        Attribute::PathSegment(number) => read_path_segment(request, *number),
        Attribute::Jwt(path) => vouched_for(request.metadata.claim(path)),
        Attribute::Peer => vouched_for(request.metadata.peer()),
        Attribute::Route => vouched_for(request.metadata.route()),
        Attribute::Property(path) => vouched_for(request.metadata.property(path)),
        Attribute::Body(_) => read_body_field(reader, attribute),
        Attribute::LlmModel => read_model(reader),
        Attribute::AnyCase(inner) => match read(reader, inner) {
            Values::Unknown => Values::Unknown,
            values => repeated(values.texts().map(|text| fold_case(text).into())),
        },
    }
}

fn read_body_field<'a>(reader: &Reader<'a>, attribute: &Attribute) -> Values<'a> {
    let id = reader
        .attributes
        .list
        .iter()
        .position(|known| known == attribute);
    match (reader.body, id) {
        (Some(body), Some(id)) if body.fault_in(&[id]).is_none() => {
            let values = body.values.iter().filter(|(other, _)| *other == id);
            repeated(values.map(|(_, value)| value.into()))
        }
        _ => Values::Unknown,
    }
}

fn read_model<'a>(reader: &Reader<'a>) -> Values<'a> {
    if let Some(model) = &reader.model {
        return repeated([model.to_vec().into()].into_iter());
    }
    let (readings, as_sent) = read_path(&reader.request);
    if let Some(name) = as_sent.and_then(model::in_path) {
        return repeated([percent_decode(name).into()].into_iter());
    }
    // A path in an odd spelling may or may not name the model, so the body has its say too.
    let in_path = readings
        .iter()
        .filter_map(|path| Some(model::in_path(path)?.to_vec().into()));
    match read_body_field(reader, &Attribute::LlmModel) {
        Values::Repeated(in_body) => repeated(in_body.into_iter().chain(in_path)),
        unknown => unknown,
    }
}

fn repeated<'a>(values: impl Iterator<Item = Cow<'a, [u8]>>) -> Values<'a> {
    Values::Repeated(distinct(values))
}

fn vouched_for<'a>(value: Option<Value>) -> Values<'a> {
    let texts = value.map(Value::into_texts).unwrap_or_default();
    Values::Members(distinct(texts.into_iter().map(Cow::from)))
}

fn read_credentials<'a>(request: &Request<'a>) -> Values<'a> {
    let lines = || {
        request
            .header(credentials::HEADER)
            .flat_map(credentials::lines)
    };
    Values::Credentials {
        keys: distinct(lines().map(|line| credentials::token(line).into())),
        as_sent: distinct(lines().map(Cow::from)),
    }
}

fn read_cookie<'a>(request: &Request<'a>, name: &str) -> Values<'a> {
    let cookies = request
        .header("cookie")
        .flat_map(|line| line.split(|byte| *byte == b';'));
    let named = cookies
        .map(|cookie| split_once(cookie, b'='))
        .filter(|(key, _)| key.trim_ascii() == name.as_bytes());
    repeated(named.map(|(_, value)| unquote(value.trim_ascii()).into()))
}

fn read_methods<'a>(request: &Request<'a>) -> Values<'a> {
    let override_lines = METHOD_OVERRIDES
        .into_iter()
        .flat_map(|name| request.header(name));
    let overrides = override_lines
        .flat_map(|line| line.split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii);
    let methods = request.header(":method").chain(overrides);
    let as_sent = distinct(methods.map(|method| recase(method, u8::to_ascii_uppercase)));
    // Servers answer HEAD by running what they would for GET.
    let keys = as_sent.iter().map(|method| {
        if **method == *b"HEAD" {
            b"GET".into()
        } else {
            method.clone()
        }
    });
    Values::Methods {
        keys: distinct(keys),
        as_sent,
    }
}

fn read_host<'a>(request: &Request<'a>) -> Values<'a> {
    repeated(
        request
            .header(":authority")
            .map(|host| recase(bare_host(host), u8::to_ascii_lowercase)),
    )
}

/// Returns the ways to read the path, and the path as it was sent if that leaves no doubt.
fn read_path<'a>(request: &Request<'a>) -> (Texts<'a>, Option<&'a [u8]>) {
    let Some(target) = request.header(":path").next() else {
        return (Texts::new(), None);
    };
    let (sent, _) = path::split_target(target);
    (path::readings(sent), path::is_normal(sent).then_some(sent))
}

fn read_path_segment<'a>(request: &Request<'a>, number: usize) -> Values<'a> {
    let (readings, as_sent) = read_path(request);
    let segments = readings.iter().map(|reading| {
        path::segments(reading)
            .nth(number - 1)
            .unwrap_or_default()
            .to_vec()
    });
    Values::Spelled {
        readings: distinct(segments.map(Cow::from)),
        as_sent: as_sent.and_then(|sent| path::segments(sent).nth(number - 1)),
    }
}
