//! Which of a log's fields a replay needs, and the names that they go by.

use anyhow::{Context, Result, anyhow, bail};
use dripgate_core::policy::{FinalCost, Policy};
use dripgate_core::request::{Attribute, METHOD_OVERRIDES};
use foldhash::HashMap;

/// A column is one of the values that a replay takes from each line.
pub type Column = usize;

pub const TIME: Column = 0;
pub const REQUEST_LINE: Column = 1;
pub const STATUS: Column = 2;
pub const GRPC_STATUS: Column = 3;
pub const DURATION: Column = 4;
pub const DURATION_S: Column = 5;
pub const CLUSTER: Column = 6;
/// Only that server's logs have these two.
pub const CADDY_MARK: Column = 7;
pub const TRAEFIK_MARK: Column = 8;
pub const METHOD: Column = 9;
pub const PATH: Column = 10;
pub const HOST: Column = 11;
pub const FORWARDED_FOR: Column = 12;
/// This is Envoy's `source.address`.
pub const SOURCE: Column = 13;
/// This is a web server's peer.
pub const PEER: Column = 14;
/// This is the client's address, with no need to find it.
pub const CLIENT: Column = 15;

/// For each column above, this has what `--field` calls it, and then what logs do, with the best name first.
const NAMES: [(&str, &str); 16] = [
    (
        "time",
        "start_time startutc request_creation_time time timestamp @timestamp time_iso8601 time_local ts",
    ),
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

/// These objects only group the fields of a request.
const GROUPS: [&str; 9] = [
    "request",
    "req",
    "http",
    "httprequest",
    "headers",
    "request_headers",
    "attributes",
    "jsonpayload",
    "message",
];

/// A record holds the columns from this one on. The parser has already made sense of the others.
pub const FIRST_KEPT: Column = METHOD;

/// This is a column that a field fills. Of several fields for one column, that with the lowest rank stands.
#[derive(Clone, Copy)]
pub struct Place {
    pub column: Column,
    pub rank: u8,
}

/// This says what a field's name is good for. With no places, it is that of an object with wanted fields inside.
#[derive(Default)]
pub struct Name {
    pub places: Vec<Place>,
    pub is_group: bool,
}

/// This says where a value goes.
#[derive(Clone, PartialEq)]
pub enum Target {
    Request(Attribute),
    ResponseHeader(String),
}

struct Wanted {
    /// `--field` calls it this.
    label: String,
    names: Vec<String>,
    /// The fixed columns have none.
    target: Option<Target>,
}

pub struct Fields {
    names: HashMap<Vec<u8>, Name>,
    chosen: Vec<Column>,
    /// These are for the columns after the fixed ones.
    targets: Vec<Target>,
}

impl Fields {
    /// `chosen` are the user's `ATTRIBUTE=FIELD` pairs.
    pub fn new(policy: &Policy, chosen: &[String]) -> Result<Self> {
        let mut wanted = wanted_by(policy);
        let chosen: Vec<Column> = chosen
            .iter()
            .map(|pair| choose(&mut wanted, pair))
            .collect::<Result<_>>()?;
        if !chosen.contains(&CLIENT)
            && [FORWARDED_FOR, SOURCE, PEER]
                .iter()
                .any(|column| chosen.contains(column))
        {
            wanted[CLIENT].names.clear();
        }
        let mut names: HashMap<Vec<u8>, Name> = HashMap::default();
        for (column, wanted) in wanted.iter().enumerate() {
            for (name, rank) in wanted
                .names
                .iter()
                .map(|name| name.to_ascii_lowercase())
                .zip(0..)
            {
                for (dot, _) in name.match_indices('.') {
                    names.entry(name[..dot].into()).or_default();
                }
                names
                    .entry(name.into())
                    .or_default()
                    .places
                    .push(Place { column, rank });
            }
        }
        for group in GROUPS {
            names.entry(group.into()).or_default().is_group = true;
        }
        Ok(Self {
            names,
            chosen,
            targets: wanted
                .into_iter()
                .filter_map(|wanted| wanted.target)
                .collect(),
        })
    }

    pub fn count(&self) -> usize {
        NAMES.len() + self.targets.len()
    }

    /// Says whether the user has named the column's field.
    pub fn is_chosen(&self, column: Column) -> bool {
        self.chosen.contains(&column)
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

    /// Says whether the column's value may be a list, as a claim may.
    pub fn takes_list(&self, column: Column) -> bool {
        column >= NAMES.len()
            && matches!(
                self.targets[column - NAMES.len()],
                Target::Request(
                    Attribute::Jwt(_) | Attribute::Peer | Attribute::Route | Attribute::Property(_)
                )
            )
    }

    /// Returns each target with its column.
    pub fn targets(&self) -> impl Iterator<Item = (&Target, Column)> {
        self.targets.iter().zip(NAMES.len()..)
    }
}

/// Returns the fixed columns, and then one for each thing that the policy reads.
fn wanted_by(policy: &Policy) -> Vec<Wanted> {
    let fixed = |(label, names): (&str, &str)| Wanted {
        label: label.into(),
        names: names.split(' ').map(String::from).collect(),
        target: None,
    };
    let mut wanted = Vec::from(NAMES.map(fixed));
    // A preflight is known by these two.
    let mut headers = vec!["origin", "access-control-request-method"];
    headers.extend(
        policy
            .attributes
            .client_ip
            .as_ref()
            .and_then(|client_ip| client_ip.source.header()),
    );
    if policy.attributes.list.contains(&Attribute::Method) {
        headers.extend(METHOD_OVERRIDES);
    }
    let headers: Vec<Attribute> = headers
        .into_iter()
        .map(|name| Attribute::Header(name.into()))
        .collect();
    let of_request = policy
        .attributes
        .list
        .iter()
        .chain(&headers)
        .filter_map(want);
    let of_response = policy
        .limits
        .iter()
        .filter_map(|limit| match limit.final_cost.as_ref()? {
            FinalCost::Header(name) => {
                let mut names = spellings("response.header", "upstream_http", name);
                names.extend([format!("resp_headers.{name}"), format!("downstream_{name}")]);
                Some((names, Target::ResponseHeader(name.clone())))
            }
            FinalCost::Body(_) => None,
            FinalCost::Property(names) => want(&Attribute::Property(names.clone())),
        });
    for (names, target) in of_request.chain(of_response) {
        if !wanted
            .iter()
            .any(|known| known.target.as_ref() == Some(&target))
        {
            wanted.push(Wanted {
                label: names[0].clone(),
                names,
                target: Some(target),
            });
        }
    }
    wanted
}

/// The user's field takes the place of all the usual names.
fn choose(wanted: &mut [Wanted], pair: &str) -> Result<Column> {
    let (label, field) = pair
        .rsplit_once('=')
        .with_context(|| format!("--field {pair}: write ATTRIBUTE=FIELD"))?;
    let label = match label.parse::<Attribute>() {
        Ok(attribute) => attribute.to_string(),
        Err(_) if label.eq_ignore_ascii_case("x_forwarded_for") => NAMES[FORWARDED_FOR].0.into(),
        Err(_) => label.to_lowercase(),
    };
    let column = wanted
        .iter()
        .position(|wanted| wanted.label == label && !label.is_empty())
        .ok_or_else(|| {
            anyhow!(
                "--field {pair}: the config does not use {label}; \
             besides its attributes there are time, status and duration"
            )
        })?;
    if field.is_empty() {
        bail!("--field {pair}: name the log's field after the =");
    }
    wanted[column].names = vec![field.into()];
    Ok(column)
}

fn spellings(kind: &str, nginx_prefix: &str, name: &str) -> Vec<String> {
    let snake = name.replace('-', "_");
    vec![
        format!("{kind}.{name}"),
        name.into(),
        format!("{nginx_prefix}_{snake}"),
        snake,
    ]
}

/// Returns the names under which a log may have this attribute, unless a fixed column holds it.
fn want(attribute: &Attribute) -> Option<(Vec<String>, Target)> {
    let own = attribute.to_string();
    let names = match attribute {
        Attribute::Header(name) if name == "x-forwarded-for" => return None,
        Attribute::Header(name) => [
            spellings("header", "http", name),
            vec![format!("request_{name}")],
        ]
        .concat(),
        Attribute::Query(name) => vec![own, format!("arg_{name}")],
        Attribute::Cookie(name) => vec![own, format!("cookie_{name}")],
        Attribute::Route => vec![own, "route_name".into()],
        Attribute::Jwt(_) | Attribute::Peer | Attribute::Property(_) => vec![own],
        // The list has the attribute as sent beside one that ignores case.
        Attribute::AnyCase(_) => return None,
        Attribute::Ip
        | Attribute::Method
        | Attribute::Host
        | Attribute::Path
        | Attribute::PathSegment(_)
        | Attribute::Body(_)
        | Attribute::LlmModel => return None,
    };
    Some((names, Target::Request(attribute.clone())))
}
