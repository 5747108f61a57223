//! Where Envoy keeps what the core asks about a request.

use dripgate_core::request::{Metadata, SourceAddress, Value};
use smallvec::SmallVec;

use crate::property::{Properties, decode_value};

const CLAIMS: [&str; 3] = [
    "metadata",
    "filter_metadata",
    "envoy.filters.http.jwt_authn",
];

pub struct EnvoyMetadata<'a> {
    pub properties: Properties<'a>,
    /// `jwt_authn` keeps verified claims under one of these names.
    pub jwt_payloads: &'a [String],
}

impl EnvoyMetadata<'_> {
    /// Reads the attribute whose path is these two parts. An empty one counts as absent.
    fn value(&self, start: &[&str], rest: &[String]) -> Option<Value> {
        let mut path = SmallVec::<[&str; 8]>::from_slice(start);
        path.extend(rest.iter().map(String::as_str));
        let bytes = (self.properties)(&path)?;
        if bytes.is_empty() {
            None
        } else {
            Some(decode_value(bytes))
        }
    }
}

impl Metadata for EnvoyMetadata<'_> {
    fn source_address(&self) -> Option<SourceAddress> {
        SourceAddress::parse(&(self.properties)(&["source", "address"])?)
    }

    fn address_advice(&self) -> &'static str {
        "Set client_ip.trusted_hops to the number of proxies in front of this Envoy; \
         with 0 or trusted_proxies, set use_remote_address: true on its HTTP connection manager"
    }

    fn claim(&self, path: &[String]) -> Option<Value> {
        let [first, second, third] = CLAIMS;
        self.jwt_payloads
            .iter()
            .find_map(|payload| self.value(&[first, second, third, payload], path))
    }

    fn peer(&self) -> Option<Value> {
        // An Istio waypoint gets its requests through a tunnel, and has the peer in its filter state.
        self.value(&["connection", "uri_san_peer_certificate"], &[])
            .or_else(|| self.value(&["filter_state", "io.istio.peer_principal"], &[]))
    }

    fn route(&self) -> Option<Value> {
        self.value(&["xds", "route_name"], &[])
    }

    fn property(&self, path: &[String]) -> Option<Value> {
        self.value(&[], path)
    }

    fn was_cut_short(&self) -> bool {
        let details = (self.properties)(&["response", "code_details"]);
        !matches!(
            details.as_deref(),
            Some(b"via_upstream" | b"direct_response")
        )
    }
}
