//! Which of a log's fields a replay needs, and the names that they go by.

use anyhow::{Context, Result, anyhow, bail};
use dripgate::config::{FinalCost, Policy};
use dripgate::request::{Attribute, METHOD_OVERRIDES};
use foldhash::HashMap;

use super::Record;

/// A value's place in a [`Record`].
pub type Slot = usize;

pub const TIME: Slot = 0;
pub const REQUEST_LINE: Slot = 1;
pub const STATUS: Slot = 2;
pub const GRPC_STATUS: Slot = 3;
pub const DURATION: Slot = 4;
pub const DURATION_S: Slot = 5;
pub const CLUSTER: Slot = 6;
/// Only that server's logs have these two.
pub const CADDY_MARK: Slot = 7;
pub const TRAEFIK_MARK: Slot = 8;
pub const METHOD: Slot = 9;
pub const PATH: Slot = 10;
pub const HOST: Slot = 11;
pub const FORWARDED_FOR: Slot = 12;
/// Envoy's `source.address`.
pub const SOURCE: Slot = 13;
/// A web server's peer.
pub const PEER: Slot = 14;
/// The client's address, with no need to find it.
pub const CLIENT: Slot = 15;

/// For each slot above, what `--field` calls it, and then what logs do, with the best name first.
const NAMES: [(&str, &str); 16] = [
    ("time", "start_time startutc request_creation_time time timestamp @timestamp time_iso8601 time_local ts"),
    ("request", "request"),
    (
        "status",
        "response_code downstreamstatus elb_status_code status status_code http.response.status_code response.status",
    ),
    ("grpc_status", "grpc_status grpc-status"),
    ("duration", "duration"),
    ("request_time", "request_time target_processing_time"),
    ("upstream_cluster", "upstream_cluster"),
    ("", "request.remote_ip"),
    ("", "downstreamstatus"),
    ("method", "method request_method :method requestmethod"),
    (
        "path",
        "request_uri path uri x-envoy-origin-path :path requestpath requesturl url.original url.path req.url request.url http.url",
    ),
    ("host", "authority :authority http_host requesthost host"),
    (
        "header.x-forwarded-for",
        "header.x-forwarded-for x_forwarded_for x-forwarded-for http_x_forwarded_for request_x-forwarded-for",
    ),
    ("downstream_remote_address", "downstream_remote_address"),
    (
        "remote_addr",
        "remote_addr request.client_ip request.remote_ip clienthost remoteip req.ip request.ip source.ip client_port",
    ),
    ("ip", "ip client_ip client.ip"),
];

/// Objects that only group the fields of a request.
const GROUPS: [&str; 9] =
    ["request", "req", "http", "httprequest", "headers", "request_headers", "attributes", "jsonpayload", "message"];

/// A record holds the slots from this one on. The parser has already made sense of the others.
pub const FIRST_KEPT: Slot = METHOD;

/// A slot that a field fills. Of several fields for one slot, that with the lowest rank stands.
#[derive(Clone, Copy)]
pub struct Place {
    pub slot: Slot,
    pub rank: u8,
}

/// What a field's name is good for. With no places, it is that of an object with wanted fields inside.
#[derive(Default)]
pub struct Name {
    pub places: Vec<Place>,
    pub is_group: bool,
}

/// Where a value goes in the request, or in the response.
#[derive(Clone, PartialEq)]
pub enum Target {
    Header(String),
    /// A query parameter or a cookie that the log has as a field of its own.
    Query(String),
    Cookie(String),
    Property(Vec<String>),
    ResponseHeader(String),
}

struct Wanted {
    /// What `--field` calls it.
    label: String,
    names: Vec<String>,
    /// The fixed slots have none.
    target: Option<Target>,
}

pub struct Fields {
    names: HashMap<Vec<u8>, Name>,
    chosen: Vec<Slot>,
    /// These are for the slots after the fixed ones.
    targets: Vec<Target>,
}

impl Fields {
    /// `chosen` are the user's `ATTRIBUTE=FIELD` pairs.
    pub fn new(policy: &Policy, chosen: &[String]) -> Result<Self> {
        let mut wanted = wanted_by(policy);
        let chosen: Vec<Slot> = chosen.iter().map(|pair| choose(&mut wanted, pair)).collect::<Result<_>>()?;
        if !chosen.contains(&CLIENT) && [FORWARDED_FOR, SOURCE, PEER].iter().any(|slot| chosen.contains(slot)) {
            wanted[CLIENT].names.clear();
        }
        let mut names: HashMap<Vec<u8>, Name> = HashMap::default();
        for (slot, wanted) in wanted.iter().enumerate() {
            for (name, rank) in wanted.names.iter().map(|name| name.to_ascii_lowercase()).zip(0..) {
                for (dot, _) in name.match_indices('.') {
                    names.entry(name[..dot].into()).or_default();
                }
                names.entry(name.into()).or_default().places.push(Place { slot, rank });
            }
        }
        for group in GROUPS {
            names.entry(group.into()).or_default().is_group = true;
        }
        Ok(Self { names, chosen, targets: wanted.into_iter().filter_map(|wanted| wanted.target).collect() })
    }

    pub fn count(&self) -> usize {
        NAMES.len() + self.targets.len()
    }

    /// Whether the user has named the slot's field.
    pub fn is_chosen(&self, slot: Slot) -> bool {
        self.chosen.contains(&slot)
    }

    /// Letter case means nothing in a name.
    pub fn find(&self, name: &[u8]) -> Option<&Name> {
        if !name.iter().any(u8::is_ascii_uppercase) {
            return self.names.get(name);
        }
        let mut lower = smallvec::SmallVec::<[u8; 64]>::from_slice(name);
        lower.make_ascii_lowercase();
        self.names.get(&lower[..])
    }

    /// Whether the slot's value may be a list, as a claim may.
    pub fn takes_list(&self, slot: Slot) -> bool {
        slot >= NAMES.len() && matches!(self.targets[slot - NAMES.len()], Target::Property(_))
    }

    /// What the record has for each target.
    pub fn of<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a Target, &'a [u8])> + Clone {
        self.targets.iter().zip(NAMES.len()..).filter_map(|(target, slot)| Some((target, record.get(slot)?)))
    }
}

/// The fixed slots, and then one for each thing that the policy reads.
fn wanted_by(policy: &Policy) -> Vec<Wanted> {
    let fixed = |(label, names): (&str, &str)| Wanted {
        label: label.into(),
        names: names.split(' ').map(String::from).collect(),
        target: None,
    };
    let mut wanted = Vec::from(NAMES.map(fixed));
    // A preflight is known by these two.
    let mut headers = vec!["origin", "access-control-request-method"];
    headers.extend(policy.attributes.client_ip.as_ref().and_then(|client_ip| client_ip.source.header()));
    if policy.attributes.list.contains(&Attribute::Method) {
        headers.extend(METHOD_OVERRIDES);
    }
    let headers: Vec<Attribute> = headers.into_iter().map(|name| Attribute::Header(name.into())).collect();
    let of_request = policy.attributes.list.iter().chain(&headers).filter_map(|attribute| want(attribute, policy));
    let of_response = policy.limits.iter().filter_map(|limit| match limit.final_cost.as_ref()? {
        FinalCost::Header(name) => {
            let mut names = spellings("response.header", "upstream_http", name);
            names.extend([format!("resp_headers.{name}"), format!("downstream_{name}")]);
            Some((names, Target::ResponseHeader(name.clone())))
        }
        FinalCost::Property(names) => want(&Attribute::Property(names.clone()), policy),
    });
    for (names, target) in of_request.chain(of_response) {
        if !wanted.iter().any(|known| known.target.as_ref() == Some(&target)) {
            wanted.push(Wanted { label: names[0].clone(), names, target: Some(target) });
        }
    }
    wanted
}

/// The user's field takes the place of all the usual names.
fn choose(wanted: &mut [Wanted], pair: &str) -> Result<Slot> {
    let (label, field) = pair.rsplit_once('=').with_context(|| format!("--field {pair}: write ATTRIBUTE=FIELD"))?;
    let label = match label.parse::<Attribute>() {
        Ok(attribute) => attribute.to_string(),
        Err(_) if label.eq_ignore_ascii_case("x_forwarded_for") => NAMES[FORWARDED_FOR].0.into(),
        Err(_) => label.to_lowercase(),
    };
    let slot = wanted.iter().position(|wanted| wanted.label == label && !label.is_empty()).ok_or_else(|| {
        anyhow!("--field {pair}: the config does not use {label}; besides its attributes there are time, status and duration")
    })?;
    if field.is_empty() {
        bail!("--field {pair}: name the log's field after the =");
    }
    wanted[slot].names = vec![field.into()];
    Ok(slot)
}

fn spellings(kind: &str, nginx_prefix: &str, name: &str) -> Vec<String> {
    let snake = name.replace('-', "_");
    vec![format!("{kind}.{name}"), name.into(), format!("{nginx_prefix}_{snake}"), snake]
}

/// The names under which a log may have this attribute, unless a fixed slot holds it.
fn want(attribute: &Attribute, policy: &Policy) -> Option<(Vec<String>, Target)> {
    let named = |others: &[&str]| {
        [attribute.to_string()].into_iter().chain(others.iter().map(|name| name.to_string())).collect()
    };
    match attribute {
        Attribute::Header(name) if name == "x-forwarded-for" => None,
        Attribute::Header(name) => {
            let mut names = spellings("header", "http", name);
            names.push(format!("request_{name}"));
            Some((names, Target::Header(name.clone())))
        }
        Attribute::Query(name) => Some((named(&[&format!("arg_{name}")]), Target::Query(name.clone()))),
        Attribute::Cookie(name) => Some((named(&[&format!("cookie_{name}")]), Target::Cookie(name.clone()))),
        _ => {
            let path =
                policy.attributes.property_paths(attribute).next()?.iter().map(|name| name.to_string()).collect();
            Some((named(if *attribute == Attribute::Route { &["route_name"] } else { &[] }), Target::Property(path)))
        }
    }
}
