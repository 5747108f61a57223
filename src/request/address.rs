//! Finds the client's address.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Request;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum IpSource {
    /// This many proxies stand between the client and Envoy.
    TrustedHops(usize),
    Envoy,
    Header(String),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ClientIp {
    pub source: IpSource,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
}

impl ClientIp {
    pub fn find(&self, request: &Request) -> Option<IpAddr> {
        let source = || parse(&(request.properties)(&["source", "address"])?);
        match &self.source {
            IpSource::Envoy => source().map(|source| source.ip()),
            // Port 0 means that Envoy took the address from a header, which the client may have sent.
            IpSource::TrustedHops(0) => source().filter(|source| source.port() != 0).map(|source| source.ip()),
            IpSource::TrustedHops(hops) => forwarded(request, *hops, source()),
            IpSource::Header(name) => entry_from_right(request, name, 0).and_then(parse).map(|address| address.ip()),
        }
    }

    /// The addresses that count as one client.
    pub fn network(&self, address: IpAddr) -> IpNet {
        let prefix = if address.is_ipv4() { self.ipv4_prefix } else { self.ipv6_prefix };
        IpNet::new(address, prefix).map_or(address.into(), |network| network.trunc())
    }
}

/// The `hops`th `X-Forwarded-For` entry from the right, not counting one that this Envoy appended.
fn forwarded(request: &Request, hops: usize, source: Option<SocketAddr>) -> Option<IpAddr> {
    let entry = |skipped| entry_from_right(request, "x-forwarded-for", skipped);
    let address = |skipped| entry(skipped).and_then(parse).map(|address| address.ip());
    let bare = |text| str::from_utf8(text).ok()?.parse::<IpAddr>().ok();
    let last = bare(entry(0)?).map(|last| last.to_canonical());
    let appended = match (source, last) {
        // Envoy took the peer for the client, and appends it (for a loopback peer, its own address).
        (Some(source), Some(last)) if source.port() != 0 => source.ip() == last || source.ip().is_loopback(),
        // Envoy is set up to skip hops itself, and skipping one more entry agrees with what it found.
        (Some(source), Some(last)) => source.ip() != last && address(hops) == Some(source.ip()),
        _ => false,
    };
    match hops - 1 + usize::from(appended) {
        0 if last.is_some() => last,
        skipped => address(skipped),
    }
}

fn entry_from_right<'a>(request: &Request<'a>, header: &str, skipped: usize) -> Option<&'a [u8]> {
    let mut entries = request.header(header).rev().flat_map(|line| line.rsplit(|byte| *byte == b','));
    entries.nth(skipped).map(<[u8]>::trim_ascii)
}

/// An address with or without a port; an IPv4-mapped one becomes IPv4.
fn parse(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    let address = bare.parse().map(|ip| SocketAddr::new(ip, 0)).or_else(|_| text.parse()).ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
