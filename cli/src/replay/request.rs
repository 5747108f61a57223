//! A record as the request and the response that the filter would have seen.

use std::net::IpAddr;

use dripgate::claim;
use dripgate::config::{FinalCost, Limit, Policy};
use dripgate::request::IpSource;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::fields::{self, Fields, Record, Target};

/// The path with the query parameters that the log has apart from it, if any, and likewise the cookies.
pub fn path_and_cookies(fields: &Fields, record: &Record) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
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
pub fn known_client(policy: &Policy, record: &Record) -> Option<IpAddr> {
    let is_forwarded = match policy.attributes.client_ip.as_ref()?.source {
        IpSource::TrustedHops(1..) => record.get(fields::FORWARDED_FOR).is_some(),
        IpSource::Header(_) => true,
        _ => false,
    };
    str::from_utf8(record.get(fields::CLIENT).or(record.get(fields::PEER).filter(|_| !is_forwarded))?)
        .ok()?
        .parse()
        .ok()
}

/// As the log has it, or as Envoy would have had it, going by the last entry of X-Forwarded-For.
pub fn source_address(record: &Record, source: &IpSource, use_remote_address: bool) -> Option<Vec<u8>> {
    if let Some(source) = record.get(fields::SOURCE) {
        return Some(source.into());
    }
    let appended = match source {
        IpSource::TrustedHops(0) => true,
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
    Some(std::net::SocketAddr::new(address, appended.into()).to_string().into())
}

pub fn property(fields: &Fields, record: &Record, path: &[&str]) -> Option<Vec<u8>> {
    let (_, value) =
        fields.of(record).find(|(target, _)| matches!(target, Target::Property(names) if names == path))?;
    // A claim that is a list stands in a JSON log as one.
    let list = value.starts_with(b"[").then(|| serde_json::from_slice(value).ok()).flatten();
    list.map_or(Some(value.into()), |list| dripgate::request::property::find(&list, &[]))
}

pub fn response_header(fields: &Fields, record: &Record, wanted: &str) -> Option<Vec<u8>> {
    let of_target = || {
        fields
            .of(record)
            .find(|(target, _)| matches!(target, Target::ResponseHeader(name) if name == wanted))
            .map(|(_, value)| value)
    };
    if wanted == ":status" { record.get(fields::STATUS) } else { of_target() }.map(Vec::from)
}

pub fn final_cost(limit: &Limit, fields: &Fields, record: &Record) -> Option<u64> {
    claim::final_cost(&match limit.final_cost.as_ref()? {
        FinalCost::Header(name) => response_header(fields, record, name)?,
        FinalCost::Property(names) => property(fields, record, &names.iter().map(String::as_str).collect::<Vec<_>>())?,
    })
}

/// What the request comes to in the end.
pub fn units(limit: &Limit, cost: u64, fields: &Fields, record: &Record) -> u64 {
    let is_counted =
        limit.count_status.is_empty() || record.number(fields::STATUS).is_none_or(|status| limit.counts(status as u16));
    if is_counted { final_cost(limit, fields, record).unwrap_or(cost) } else { 0 }
}
