//! Finds the client's address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Request;

const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum IpSource {
    /// This many proxies stand between the client and Envoy.
    TrustedHops(usize),
    /// The proxies in these networks each append to this header the address that they got the request from.
    TrustedProxies {
        networks: Vec<IpNet>,
        header: String,
    },
    Envoy,
    Header(String),
}

impl IpSource {
    pub fn trusted_proxies(networks: Vec<IpNet>, header: Option<String>) -> Self {
        Self::TrustedProxies { networks, header: header.unwrap_or(FORWARDED_FOR.into()) }
    }

    /// The header in which the client's address stands, if any.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::TrustedHops(0) | Self::Envoy => None,
            Self::TrustedHops(_) => Some(FORWARDED_FOR),
            Self::TrustedProxies { header, .. } | Self::Header(header) => Some(header),
        }
    }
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
            IpSource::TrustedHops(hops) => behind_hops(request, *hops, source()),
            IpSource::TrustedProxies { networks, header } => behind_proxies(request, networks, header, source()?),
            IpSource::Header(name) => read_entry(name, entries_from_right(request, name).next()?),
        }
    }

    /// The addresses that count as one client.
    pub fn network(&self, address: IpAddr) -> IpNet {
        let prefix = if address.is_ipv4() { self.ipv4_prefix } else { self.ipv6_prefix };
        IpNet::new(address, prefix).map_or(address.into(), |network| network.trunc())
    }
}

/// The `hops`th `X-Forwarded-For` entry from the right, not counting one that this Envoy appended.
fn behind_hops(request: &Request, hops: usize, source: Option<SocketAddr>) -> Option<IpAddr> {
    let address = |skipped| read_entry(FORWARDED_FOR, entries_from_right(request, FORWARDED_FOR).nth(skipped)?);
    let last = last_bare_entry(request);
    let is_appended = match (source, last) {
        (Some(source), Some(last)) if source.port() != 0 => is_peers_entry(last, source),
        // Envoy is set up to skip hops itself, and skipping one more entry agrees with what it found.
        (Some(source), Some(last)) => source.ip() != last && address(hops) == Some(source.ip()),
        _ => false,
    };
    match hops - 1 + usize::from(is_appended) {
        0 if last.is_some() => last,
        skipped => address(skipped),
    }
}

/// From the connection's peer leftwards, the first address that is no trusted proxy's.
fn behind_proxies(request: &Request, trusted: &[IpNet], header: &str, source: SocketAddr) -> Option<IpAddr> {
    let last = last_bare_entry(request);
    let (mut client, is_appended) = match last {
        _ if source.port() != 0 => (source.ip(), last.is_some_and(|last| is_peers_entry(last, source))),
        // Envoy is set up to skip hops itself, so the peer is known only as the entry that it appended.
        Some(last) if last != source.ip() => (last, true),
        // Envoy believed the last entry and hides the peer, who may be anybody.
        _ => return None,
    };
    let mut entries = entries_from_right(request, header).skip(usize::from(is_appended && header == FORWARDED_FOR));
    while trusted.iter().any(|network| network.contains(&client))
        && let Some(entry) = entries.next()
    {
        client = read_entry(header, entry)?;
    }
    Some(client)
}

/// An Envoy that takes the peer for the client appends it, or for a loopback peer its own address.
fn is_peers_entry(entry: IpAddr, peer: SocketAddr) -> bool {
    peer.ip() == entry || peer.ip().is_loopback()
}

/// The last `X-Forwarded-For` entry, if it is in the form in which Envoy writes and reads one.
fn last_bare_entry(request: &Request) -> Option<IpAddr> {
    let entry = entries_from_right(request, FORWARDED_FOR).next()?;
    str::from_utf8(entry).ok()?.parse().ok().map(canonical)
}

/// Quotes are not heeded, so that nothing which a client puts on the left can change how the right is read.
fn entries_from_right<'a>(request: &Request<'a>, header: &str) -> impl Iterator<Item = &'a [u8]> {
    request.header(header).rev().flat_map(|line| line.rsplit(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn read_entry(header: &str, entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?;
    let address = match header {
        "forwarded" => {
            let mut pairs = text.rsplit(';').filter_map(|pair| pair.split_once('='));
            let (_, node) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?;
            let node = node.trim().trim_matches('"');
            // A port may be hidden behind a name that starts with an underscore.
            node.split_once(":_").map_or(node, |(address, _)| address)
        }
        // It always ends with a port, and has no brackets around an IPv6 address.
        "cloudfront-viewer-address" => text.rsplit_once(':')?.0,
        _ => text,
    };
    parse(address.as_bytes()).map(|address| address.ip())
}

/// Takes an address with or without a port, and gives port 0 for none.
pub fn parse(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    let address = bare.parse().map(|ip| SocketAddr::new(ip, 0)).or_else(|_| text.parse()).ok()?;
    Some(SocketAddr::new(canonical(address.ip()), address.port()))
}

/// The IPv4 address inside an IPv4-mapped or a NAT64 one. Otherwise one /64 would hold every client behind a translator.
pub fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if is_nat64(address) => Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
        _ => address.to_canonical(),
    }
}

/// Whether it has the well-known prefix, or a /96 within the prefix for local use.
pub fn is_nat64(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, ..]))
}
