//! Which of a log's fields a replay needs, and the record that holds them for one line.

use anyhow::{Context, Result, anyhow, bail};
use dripgate::config::{FinalCost, Policy};
use dripgate::request::{Attribute, IpSource};
use foldhash::HashMap;

/// A value's place in a [`Record`].
pub type Slot = usize;

pub const TIME: Slot = 0;
pub const REQUEST_LINE: Slot = 1;
pub const METHOD: Slot = 2;
pub const PATH: Slot = 3;
pub const STATUS: Slot = 4;
pub const DURATION_MS: Slot = 5;
pub const DURATION_S: Slot = 6;
pub const FORWARDED_FOR: Slot = 7;
/// Envoy's `source.address`.
pub const SOURCE: Slot = 8;
/// A web server's peer.
pub const PEER: Slot = 9;
/// The client's address, with no need to find it.
pub const CLIENT: Slot = 10;

/// For each slot above, what `--field` calls it and then what logs do.
const NAMES: [&[&str]; 11] = [
    &["time", "start_time", "timestamp", "@timestamp", "time_iso8601", "time_local", "ts"],
    &["request"],
    &["method", "request_method", ":method"],
    &["path", "request_uri", "uri", "x-envoy-origin-path", ":path"],
    &["status", "response_code"],
    &["duration"],
    &["request_time"],
    &["x_forwarded_for", "x-forwarded-for", "http_x_forwarded_for"],
    &["downstream_remote_address"],
    &["remote_addr"],
    &["ip", "client_ip"],
];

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

pub struct Fields {
    slots: HashMap<Vec<u8>, Vec<Slot>>,
    /// Of the slots after the fixed ones.
    pub targets: Vec<Target>,
}

impl Fields {
    /// `chosen` are the user's `ATTRIBUTE=FIELD` pairs.
    pub fn new(policy: &Policy, chosen: &[String]) -> Result<Self> {
        let mut wanted: Vec<(Vec<String>, Option<Target>)> =
            NAMES.iter().map(|names| (names.iter().map(|name| name.to_string()).collect(), None)).collect();
        let client_header = match policy.attributes.client_ip.as_ref().map(|client_ip| &client_ip.source) {
            Some(IpSource::Header(name)) => Some(Attribute::Header(name.clone())),
            _ => None,
        };
        // Those by which a preflight is known.
        let preflight = ["origin", "access-control-request-method"].map(|name| Attribute::Header(name.into()));
        let of_request = policy
            .attributes
            .list
            .iter()
            .chain(&client_header)
            .chain(&preflight)
            .filter_map(|attribute| want(attribute, policy));
        let of_response = policy.limits.iter().filter_map(|limit| match limit.final_cost.as_ref()? {
            FinalCost::Header(name) => {
                Some((spellings("response.header", "upstream_http", name), Target::ResponseHeader(name.clone())))
            }
            FinalCost::Property(names) => want(&Attribute::Property(names.clone()), policy),
        });
        for (names, target) in of_request.chain(of_response) {
            if !wanted.iter().any(|(_, known)| known.as_ref() == Some(&target)) {
                wanted.push((names, Some(target)));
            }
        }
        for pair in chosen {
            let (what, field) =
                pair.rsplit_once('=').with_context(|| format!("--field {pair}: write ATTRIBUTE=FIELD"))?;
            let what = what.parse::<Attribute>().map_or(what.to_lowercase(), |attribute| attribute.to_string());
            let known = wanted.iter_mut().find(|(names, _)| names[0] == what);
            let (names, _) = known.ok_or_else(|| anyhow!("--field {pair}: the config does not use {what}; besides its attributes there are time, status and duration"))?;
            if field.is_empty() {
                bail!("--field {pair}: name the log's field after the =");
            }
            *names = vec![what, field.into()];
        }
        let mut slots: HashMap<Vec<u8>, Vec<Slot>> = HashMap::default();
        for (slot, (names, _)) in wanted.iter().enumerate() {
            names.iter().for_each(|name| slots.entry(name.to_ascii_lowercase().into()).or_default().push(slot));
        }
        Ok(Self { slots, targets: wanted.into_iter().filter_map(|(_, target)| target).collect() })
    }

    pub fn count(&self) -> usize {
        NAMES.len() + self.targets.len()
    }

    /// The slots that a log's field fills.
    pub fn slots(&self, name: &[u8]) -> &[Slot] {
        let in_lower_case = || name.iter().any(u8::is_ascii_uppercase).then(|| name.to_ascii_lowercase());
        let found = self.slots.get(name).or_else(|| self.slots.get(&in_lower_case()?));
        found.map_or(&[], Vec::as_slice)
    }

    /// What the record has for each target.
    pub fn of<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a Target, &'a [u8])> + Clone {
        self.targets.iter().zip(NAMES.len()..).filter_map(|(target, slot)| Some((target, record.get(slot)?)))
    }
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
        Attribute::Header(name) => Some((spellings("header", "http", name), Target::Header(name.clone()))),
        Attribute::Host => {
            Some((named(&["authority", ":authority", "http_host"]), Target::Header(":authority".into())))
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

/// One line's values, in one allocation: an end offset for each slot, then their bytes.
pub struct Record {
    pub time_us: u64,
    packed: Box<[u8]>,
}

impl Record {
    pub fn new<'a>(time_us: u64, values: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Self {
        let mut end = 4 * (values.len() + 1);
        let mut packed = Vec::with_capacity(end + values.clone().map(<[u8]>::len).sum::<usize>());
        packed.extend((end as u32).to_le_bytes());
        for value in values.clone() {
            end += value.len();
            packed.extend((end as u32).to_le_bytes());
        }
        values.for_each(|value| packed.extend_from_slice(value));
        Self { time_us, packed: packed.into() }
    }

    pub fn bytes(&self) -> usize {
        self.packed.len() + size_of::<Self>()
    }

    pub fn get(&self, slot: Slot) -> Option<&[u8]> {
        let offset = |slot: Slot| u32::from_le_bytes(self.packed.as_chunks().0[slot]) as usize;
        Some(&self.packed[offset(slot)..offset(slot + 1)]).filter(|value| !value.is_empty())
    }

    pub fn number(&self, slot: Slot) -> Option<f64> {
        str::from_utf8(self.get(slot)?).ok()?.parse().ok()
    }
}
