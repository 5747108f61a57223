//! A record as the request and the response that the filter would have seen.

use std::net::{IpAddr, SocketAddr};

use dripgate::claim;
use dripgate::config::{FinalCost, Limit, Policy};
use dripgate::request::{Header, IpSource, Reader, Request, parse_address};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use smallvec::SmallVec;

use super::log::Record;
use super::log::fields::{self, Fields, Target};

pub fn with_reader<T>(
    policy: &Policy,
    fields: &Fields,
    record: &Record,
    use_remote_address: bool,
    read: impl FnOnce(&Reader) -> T,
) -> T {
    let (path, cookies) = path_and_cookies(fields, record);
    let fixed = [
        (":method", record.get(fields::METHOD)),
        (":path", path.as_deref().or(record.get(fields::PATH))),
        (":authority", record.get(fields::HOST)),
        ("x-forwarded-for", record.get(fields::FORWARDED_FOR)),
        (
            "x-forwarded-for",
            policy.attributes.client_ip.as_ref().and_then(|client_ip| peer_to_append(record, &client_ip.source)),
        ),
        ("cookie", cookies.as_deref()),
    ];
    let mut headers: SmallVec<[Header; 8]> = SmallVec::new();
    headers.extend(fixed.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), value?))));
    for (target, value) in fields.of(record) {
        if let Target::Header(name) = target {
            headers.push((name.as_bytes(), value));
        }
    }
    let properties = |path: &[&str]| match (path, &policy.attributes.client_ip) {
        (["source", "address"], Some(client_ip)) => source_address(record, &client_ip.source, use_remote_address),
        _ => property(fields, record, path),
    };
    let request = Request { headers: &headers, properties: &properties };
    let reader = Reader::new(&policy.attributes, request);
    if let Some(address) = known_client(policy, record, &request) {
        reader.assume_address(address);
    }
    read(&reader)
}

/// The path with the query parameters that the log has apart from it, if any, and likewise the cookies.
fn path_and_cookies(fields: &Fields, record: &Record) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
    let (mut path, mut cookies) = (None::<Vec<u8>>, None::<Vec<u8>>);
    for (target, value) in fields.of(record) {
        match target {
            Target::Query(name) => {
                let path = path.get_or_insert_with(|| record.get(fields::PATH).unwrap_or(b"/").into());
                path.push(if path.contains(&b'?') { b'&' } else { b'?' });
                path.extend(
                    percent_encode(name.as_bytes(), NON_ALPHANUMERIC)
                        .flat_map(str::bytes)
                        .chain([b'='])
                        .chain(value.iter().copied()),
                );
            }
            Target::Cookie(name) => {
                cookies.get_or_insert_default().extend([name.as_bytes(), b"=", value, b";"].concat())
            }
            _ => {}
        }
    }
    (path, cookies)
}

/// The client's address where the log gives it outright. A web server's peer is the client unless
/// the config says that proxies stand between and the log has their header.
fn known_client(policy: &Policy, record: &Record, request: &Request) -> Option<IpAddr> {
    let is_forwarded = match &policy.attributes.client_ip.as_ref()?.source {
        IpSource::Header(_) => true,
        source => source.header().is_some_and(|name| request.header(name).next().is_some()),
    };
    let address = record.get(fields::CLIENT).or(record.get(fields::PEER).filter(|_| !is_forwarded))?;
    parse_address(address).map(|address| address.ip())
}

/// A web server logs its peer apart from X-Forwarded-For, to which Envoy would have appended it.
fn peer_to_append<'a>(record: &'a Record, source: &IpSource) -> Option<&'a [u8]> {
    let walks_proxies = matches!(source, IpSource::TrustedProxies { .. }) && record.get(fields::SOURCE).is_none();
    record.get(fields::PEER).filter(|_| walks_proxies)
}

/// As the log has it, or as Envoy would have had it, going by the last entry of X-Forwarded-For.
fn source_address(record: &Record, source: &IpSource, use_remote_address: bool) -> Option<Vec<u8>> {
    if let Some(source) = record.get(fields::SOURCE) {
        return Some(source.into());
    }
    if let Some(peer) = peer_to_append(record, source) {
        // Any port but 0 marks the address as a connection's.
        return Some(SocketAddr::new(parse_address(peer)?.ip(), 1).to_string().into());
    }
    let appended = match source {
        IpSource::TrustedHops(0) | IpSource::TrustedProxies { .. } => true,
        // It would only confirm that nothing was appended.
        IpSource::TrustedHops(_) if !use_remote_address => return None,
        _ => use_remote_address,
    };
    let last = record
        .get(fields::FORWARDED_FOR)
        .filter(|_| record.get(fields::PEER).is_none())?
        .rsplit(|byte| *byte == b',')
        .next()?;
    let address: IpAddr = str::from_utf8(last.trim_ascii()).ok()?.parse().ok()?;
    Some(SocketAddr::new(address, appended.into()).to_string().into())
}

pub fn property(fields: &Fields, record: &Record, path: &[&str]) -> Option<Vec<u8>> {
    let (_, value) =
        fields.of(record).find(|(target, _)| matches!(target, Target::Property(names) if names == path))?;
    // A claim that is a list stands in a JSON log as one.
    let list = value.starts_with(b"[").then(|| serde_json::from_slice(value).ok()).flatten();
    list.map_or(Some(value.into()), |list| dripgate::request::property::find(&list, &[]))
}

pub fn response_header(fields: &Fields, record: &Record, wanted: &str) -> Option<Vec<u8>> {
    if wanted == ":status" {
        return record.status.map(|status| status.to_string().into());
    }
    let (_, value) =
        fields.of(record).find(|(target, _)| matches!(target, Target::ResponseHeader(name) if name == wanted))?;
    Some(value.into())
}

pub fn final_cost(limit: &Limit, fields: &Fields, record: &Record) -> Option<u64> {
    claim::final_cost(&match limit.final_cost.as_ref()? {
        FinalCost::Header(name) => response_header(fields, record, name)?,
        FinalCost::Property(names) => property(fields, record, &names.iter().map(String::as_str).collect::<Vec<_>>())?,
    })
}

/// What the request comes to in the end.
pub fn units(limit: &Limit, cost: u64, fields: &Fields, record: &Record) -> u64 {
    let is_counted = limit.count_status.is_empty() || record.status.is_none_or(|status| limit.counts(status));
    if is_counted { final_cost(limit, fields, record).unwrap_or(cost) } else { 0 }
}
