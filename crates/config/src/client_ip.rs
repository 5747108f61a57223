//! Checks `client_ip`, and compiles it.

use dripgate_core::request::{Attribute, ClientIp, IpSource, parse_network};
use ipnet::IpNet;

use crate::document;
use crate::error::{ConfigError, Field};
use crate::scalar::{Scalar, given};

const MAX_TRUSTED_PROXIES: usize = 1_000;

pub fn compile(written: &document::ClientIp) -> Result<ClientIp, ConfigError> {
    let field = Field::ROOT.key("client_ip");
    let proxies = trusted_proxies(written, &field.key("trusted_proxies"))?;
    let from = from(written, &field.key("from"))?;
    let source = match (given(&written.trusted_hops), proxies, from) {
        (Some(hops), None, None) => IpSource::TrustedHops(hops.0 as usize),
        (None, Some(networks), None) => IpSource::trusted_proxies(networks, None),
        (None, Some(networks), Some(IpSource::Header(name))) => {
            IpSource::trusted_proxies(networks, Some(name))
        }
        (None, None, Some(from)) => from,
        _ => {
            return Err(field.error(
                "give either trusted_hops (0 if clients connect directly) or from, and not both; \
                 or trusted_proxies, perhaps with from: header.NAME",
            ));
        }
    };
    Ok(ClientIp {
        source,
        ipv4_prefix: given(&written.ipv4_prefix).map_or(32, |prefix| prefix.0 as u8),
        ipv6_prefix: given(&written.ipv6_prefix).map_or(64, |prefix| prefix.0 as u8),
    })
}

fn from(written: &document::ClientIp, field: &Field) -> Result<Option<IpSource>, ConfigError> {
    let Some(Scalar(from)) = &written.from else {
        return Ok(None);
    };
    if from.eq_ignore_ascii_case("envoy") {
        return Ok(Some(IpSource::Proxy));
    }
    match from.parse() {
        Ok(Attribute::Header(name)) => Ok(Some(IpSource::Header(name))),
        _ => Err(field.error("write envoy, or header.NAME")),
    }
}

fn trusted_proxies(
    written: &document::ClientIp,
    field: &Field,
) -> Result<Option<Vec<IpNet>>, ConfigError> {
    let Some(list) = &written.trusted_proxies else {
        return Ok(None);
    };
    let mut networks = Vec::new();
    for (field, Scalar(text)) in list.entries(field, MAX_TRUSTED_PROXIES)? {
        let network = parse_network(text.trim()).map_err(|problem| field.error(problem))?;
        if network.prefix_len() == 0 {
            return Err(field.error(
                "trusts every client to name its own address; \
                 list your proxies' networks, or use trusted_hops",
            ));
        }
        networks.push(network);
    }
    Ok(Some(networks))
}
