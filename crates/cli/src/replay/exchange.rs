//! A record as the request and the response that the filter would have seen.

use std::net::IpAddr;

use dripgate_core::policy::{FinalCost, Limit, Policy, parse_final_cost};
use dripgate_core::request::{
    Attribute, Header, IpSource, Metadata, Reader, Request, SourceAddress, Value, parse_address,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use smallvec::SmallVec;

use super::log::Record;
use super::log::fields::{self, Fields, Target};

/// This is a record with all that it takes to make sense of it.
#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    pub record: &'a Record,
    pub policy: &'a Policy,
    pub fields: &'a Fields,
    pub use_remote_address: bool,
}

impl Exchange<'_> {
    pub fn with_reader<T>(&self, read: impl FnOnce(&Reader) -> T) -> T {
        let record = self.record;
        let path = self.path_with_query();
        let cookies = self.cookies();
        let fixed = [
            (":method", record.get(fields::METHOD)),
            (":path", path.as_deref().or(record.get(fields::PATH))),
            (":authority", record.get(fields::HOST)),
            ("x-forwarded-for", record.get(fields::FORWARDED_FOR)),
            ("x-forwarded-for", self.peer_to_append()),
            ("cookie", cookies.as_deref()),
        ];
        let mut headers: SmallVec<[Header; 8]> = SmallVec::new();
        for (name, value) in fixed {
            if let Some(value) = value {
                headers.push((name.as_bytes(), value));
            }
        }
        for (target, value) in self.values() {
            if let Target::Request(Attribute::Header(name)) = target {
                headers.push((name.as_bytes(), value));
            }
        }
        let request = Request {
            headers: &headers,
            metadata: self,
        };
        let reader = Reader::new(&self.policy.attributes, request);
        if let Some(address) = self.known_client(&request) {
            reader.assume_address(address);
        }
        read(&reader)
    }

    /// Returns what the record has for each target.
    fn values(&self) -> impl Iterator<Item = (&Target, &[u8])> {
        self.fields
            .targets()
            .filter_map(|(target, column)| Some((target, self.record.get(column)?)))
    }

    /// Returns the path with the query parameters that the log has apart from it, if there are any.
    fn path_with_query(&self) -> Option<Vec<u8>> {
        let mut with_query: Option<Vec<u8>> = None;
        for (target, value) in self.values() {
            if let Target::Request(Attribute::Query(name)) = target {
                let path = with_query
                    .get_or_insert_with(|| self.record.get(fields::PATH).unwrap_or(b"/").into());
                path.push(if path.contains(&b'?') { b'&' } else { b'?' });
                path.extend(percent_encode(name.as_bytes(), NON_ALPHANUMERIC).flat_map(str::bytes));
                path.push(b'=');
                path.extend(value);
            }
        }
        with_query
    }

    /// Makes a header of the cookies that the log has as fields of their own.
    fn cookies(&self) -> Option<Vec<u8>> {
        let mut header: Option<Vec<u8>> = None;
        for (target, value) in self.values() {
            if let Target::Request(Attribute::Cookie(name)) = target {
                header
                    .get_or_insert_default()
                    .extend([name.as_bytes(), b"=", value, b";"].concat());
            }
        }
        header
    }

    fn ip_source(&self) -> Option<&IpSource> {
        Some(&self.policy.attributes.client_ip.as_ref()?.source)
    }

    /// Returns the client's address where the log gives it outright. A web server's peer is the client,
    /// unless the config says that proxies stand between and the log has their header.
    fn known_client(&self, request: &Request) -> Option<IpAddr> {
        let is_forwarded = match self.ip_source()? {
            IpSource::Header(_) => true,
            source => source
                .header()
                .is_some_and(|name| request.header(name).next().is_some()),
        };
        let address = match self.record.get(fields::CLIENT) {
            Some(client) => client,
            None if is_forwarded => return None,
            None => self.record.get(fields::PEER)?,
        };
        Some(parse_address(address)?.ip())
    }

    /// A web server logs its peer apart from X-Forwarded-For, to which Envoy would have appended it.
    fn peer_to_append(&self) -> Option<&[u8]> {
        let walks_proxies = matches!(self.ip_source()?, IpSource::TrustedProxies { .. });
        if walks_proxies && self.record.get(fields::SOURCE).is_none() {
            self.record.get(fields::PEER)
        } else {
            None
        }
    }

    /// Returns the source as Envoy would have had it, going by the last entry of X-Forwarded-For.
    fn guess_source(&self) -> Option<SourceAddress> {
        let is_appended = match self.ip_source()? {
            IpSource::TrustedHops(0) | IpSource::TrustedProxies { .. } => true,
            // It would only confirm that nothing was appended.
            IpSource::TrustedHops(_) if !self.use_remote_address => return None,
            _ => self.use_remote_address,
        };
        if self.record.get(fields::PEER).is_some() {
            return None;
        }
        let last = self
            .record
            .get(fields::FORWARDED_FOR)?
            .rsplit(|byte| *byte == b',')
            .next()?;
        let address = str::from_utf8(last.trim_ascii()).ok()?.parse().ok()?;
        Some(if is_appended {
            SourceAddress::Peer(address)
        } else {
            SourceAddress::Forwarded(address)
        })
    }

    fn value_of(&self, is_wanted: impl Fn(&Attribute) -> bool) -> Option<Value> {
        let mut values = self.values();
        let (_, text) = values.find(
            |(target, _)| matches!(target, Target::Request(attribute) if is_wanted(attribute)),
        )?;
        // A claim that is a list stands in a JSON log as one.
        if text.starts_with(b"[")
            && let Ok(list) = serde_json::from_slice(text)
        {
            return Value::from_json(&list);
        }
        Some(Value::Text(text.into()))
    }

    pub fn response_header(&self, wanted: &str) -> Option<Vec<u8>> {
        if wanted == ":status" {
            return self.record.status.map(|status| status.to_string().into());
        }
        let mut values = self.values();
        let (_, value) = values
            .find(|(target, _)| matches!(target, Target::ResponseHeader(name) if name == wanted))?;
        Some(value.into())
    }

    pub fn final_cost(&self, limit: &Limit) -> Option<u64> {
        match limit.final_cost.as_ref()? {
            FinalCost::Header(name) => parse_final_cost(&self.response_header(name)?),
            FinalCost::Body(_) => None,
            FinalCost::Property(path) => {
                parse_final_cost(self.property(path)?.into_texts().first()?)
            }
        }
    }

    /// Returns what the request comes to in the end.
    pub fn units(&self, limit: &Limit, cost: u64) -> u64 {
        let is_counted = self.record.status.is_none_or(|status| limit.counts(status));
        if is_counted {
            self.final_cost(limit).unwrap_or(cost)
        } else {
            0
        }
    }
}

impl Metadata for Exchange<'_> {
    fn source_address(&self) -> Option<SourceAddress> {
        if let Some(logged) = self.record.get(fields::SOURCE) {
            return SourceAddress::parse(logged);
        }
        match self.peer_to_append() {
            Some(peer) => Some(SourceAddress::Peer(parse_address(peer)?.ip())),
            None => self.guess_source(),
        }
    }

    fn claim(&self, path: &[String]) -> Option<Value> {
        self.value_of(|attribute| matches!(attribute, Attribute::Jwt(names) if names == path))
    }

    fn peer(&self) -> Option<Value> {
        self.value_of(|attribute| *attribute == Attribute::Peer)
    }

    fn route(&self) -> Option<Value> {
        self.value_of(|attribute| *attribute == Attribute::Route)
    }

    fn property(&self, path: &[String]) -> Option<Value> {
        self.value_of(|attribute| matches!(attribute, Attribute::Property(names) if names == path))
    }
}
