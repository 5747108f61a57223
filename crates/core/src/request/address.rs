//! Finds the client's address.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::http::Request;
use super::metadata::SourceAddress;
use super::text::parse_address;

const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum IpSource {
    /// This many other proxies stand between the client and this one.
    TrustedHops(usize),
    /// The proxies in these networks each append to this header the address that they got the request from.
    TrustedProxies {
        networks: Vec<IpNet>,
        header: String,
    },
    /// The client is whoever this proxy takes for the request's source.
    Proxy,
    /// The client is the last entry of this header.
    Header(String),
}

impl IpSource {
    pub fn trusted_proxies(networks: Vec<IpNet>, header: Option<String>) -> Self {
        Self::TrustedProxies {
            networks,
            header: header.unwrap_or(FORWARDED_FOR.into()),
        }
    }

    /// Returns the header in which the client's address stands, if there is one.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::TrustedHops(0) | Self::Proxy => None,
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
    pub(super) fn find(&self, request: &Request) -> Option<IpAddr> {
        match &self.source {
            IpSource::Proxy => Some(source_address(request)?.ip()),
            IpSource::TrustedHops(0) => match source_address(request)? {
                SourceAddress::Peer(peer) => Some(peer),
                SourceAddress::Forwarded(_) => None,
            },
            IpSource::TrustedHops(hops) => behind_hops(request, *hops),
            IpSource::TrustedProxies { networks, header } => {
                behind_proxies(request, networks, header)
            }
            IpSource::Header(name) => read_entry(name, entries_from_right(request, name).next()?),
        }
    }

    /// Returns the addresses that count as one client with this one.
    pub(super) fn network(&self, address: IpAddr) -> IpNet {
        let prefix = if address.is_ipv4() {
            self.ipv4_prefix
        } else {
            self.ipv6_prefix
        };
        IpNet::new(address, prefix).map_or(address.into(), |network| network.trunc())
    }
}

fn source_address(request: &Request) -> Option<SourceAddress> {
    Some(match request.metadata.source_address()? {
        SourceAddress::Peer(ip) => SourceAddress::Peer(canonical(ip)),
        SourceAddress::Forwarded(ip) => SourceAddress::Forwarded(canonical(ip)),
    })
}

/// Returns the `hops`th `X-Forwarded-For` entry from the right, not counting one that this proxy appended.
fn behind_hops(request: &Request, hops: usize) -> Option<IpAddr> {
    let entry = |skipped| {
        read_entry(
            FORWARDED_FOR,
            entries_from_right(request, FORWARDED_FOR).nth(skipped)?,
        )
    };
    let last = last_bare_entry(request);
    let is_appended = match (source_address(request), last) {
        (Some(SourceAddress::Peer(peer)), Some(last)) => is_peers_entry(last, peer),
        // The proxy is set up to skip hops itself, and skipping one more entry agrees with what it found.
        (Some(SourceAddress::Forwarded(source)), Some(last)) => {
            source != last && entry(hops) == Some(source)
        }
        _ => false,
    };
    match hops - 1 + usize::from(is_appended) {
        0 if last.is_some() => last,
        skipped => entry(skipped),
    }
}

/// Goes leftwards from the connection's peer, and returns the first address that is no trusted proxy's.
fn behind_proxies(request: &Request, trusted: &[IpNet], header: &str) -> Option<IpAddr> {
    let (mut client, is_appended) = match (source_address(request)?, last_bare_entry(request)) {
        (SourceAddress::Peer(peer), last) => {
            (peer, last.is_some_and(|last| is_peers_entry(last, peer)))
        }
        // The proxy is set up to skip hops itself, so the peer is known only as the entry that it appended.
        (SourceAddress::Forwarded(source), Some(last)) if last != source => (last, true),
        // The proxy believed the last entry and hides the peer, who may be anybody.
        (SourceAddress::Forwarded(_), _) => return None,
    };
    let skipped = usize::from(is_appended && header == FORWARDED_FOR);
    for entry in entries_from_right(request, header).skip(skipped) {
        if !trusted.iter().any(|network| network.contains(&client)) {
            break;
        }
        client = read_entry(header, entry)?;
    }
    Some(client)
}

/// A proxy that takes the peer for the client appends it, or for a loopback peer its own address.
fn is_peers_entry(entry: IpAddr, peer: IpAddr) -> bool {
    peer == entry || peer.is_loopback()
}

/// Returns the last `X-Forwarded-For` entry if it has no port or brackets, as one that this proxy wrote has not.
fn last_bare_entry(request: &Request) -> Option<IpAddr> {
    let entry = entries_from_right(request, FORWARDED_FOR).next()?;
    str::from_utf8(entry).ok()?.parse().ok().map(canonical)
}

/// Quotes are not heeded, so that nothing which a client puts on the left can change how the right is read.
fn entries_from_right<'a>(request: &Request<'a>, header: &str) -> impl Iterator<Item = &'a [u8]> {
    request
        .header(header)
        .rev()
        .flat_map(|line| line.rsplit(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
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
    parse_address(address.as_bytes()).map(|address| canonical(address.ip()))
}

/// Returns the IPv4 address inside an IPv4-mapped or a NAT64 one. Otherwise one /64 would hold every client behind a translator.
pub fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if is_nat64(address) => Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
        _ => address.to_canonical(),
    }
}

/// Says whether it has the well-known NAT64 prefix, or a /96 within the prefix for local use.
pub fn is_nat64(address: IpAddr) -> bool {
    let IpAddr::V6(v6) = address else {
        return false;
    };
    matches!(
        v6.segments(),
        [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, ..]
    )
}
