//! Which configs share a local limit's counters, when they set no `namespace`.
//!
//! Such configs meet in the table of their plugin's name, which people copy from one listener to the
//! next. A config that replaces another must go on with its counters, whatever the new numbers are.
//! One that serves beside another with different numbers must not, or each would refill the other's.
//! Envoy does not say which of the two a config is, so that is judged by the requests that it gets:
//!
//! - At its first request it takes over from a config that has served the same address, and was
//!   serving before this one was loaded. Beside any other that is alive it starts afresh.
//! - A config that still gets new connections well after another took over was not replaced after
//!   all. It leaves the counters to the newer one, and starts afresh itself.
//!
//! The limiter calls [`Sharing::on_request`] before it charges, and [`Sharing::on_upkeep`] once a second.

mod bindings;

use siphasher::sip::SipHasher13;

use crate::algorithm::SECOND_US;
use crate::config::Policy;
use crate::request::Properties;
use crate::table::{Now, Record, Table};

/// Asking Envoy where a request arrived is dear, so a worker asks for its first requests and then for a few a second.
const FIRST_SAMPLES: u32 = 256;
const SAMPLES_PER_UPKEEP: u32 = 4;
/// A config that has given no sign of life for this long is gone.
const ALIVE_US: u64 = 5 * SECOND_US;
/// Within this time a push has reached every worker.
const PUSH_US: u64 = 5 * SECOND_US;
/// Past this many, the configs that began first are forgotten once they are gone.
const MAX_CONFIGS: usize = 64;

/// What the proxy knows of one config.
#[derive(Clone, Copy, Default)]
struct Config {
    /// A hash of its limits' identities and numbers.
    id: u64,
    /// When it got its first request, and on which of Envoy's connections, whose ids only grow.
    began_us: u64,
    first_connection: u64,
    /// Its last sign of life, and whether that was a worker closing it. It may still serve on another listener.
    seen_us: u64,
    is_closed: bool,
    /// A Bloom filter of the addresses that it has served.
    addresses: u64,
    /// It grows when the config's bindings change, so that all its workers read them again.
    generation: u64,
}

impl Config {
    fn is_alive(&self, now: Now) -> bool {
        self.may_be_alive(now) && !self.is_closed
    }

    fn may_be_alive(&self, now: Now) -> bool {
        now.monotonic_us.saturating_sub(self.seen_us) < ALIVE_US
    }

    fn from_row([id, began_us, first_connection, seen_us, closed, addresses, generation]: [u64; 7]) -> Self {
        Self { id, began_us, first_connection, seen_us, is_closed: closed != 0, addresses, generation }
    }

    fn to_row(self) -> [u64; 7] {
        let Self { id, began_us, first_connection, seen_us, is_closed, addresses, generation } = self;
        [id, began_us, first_connection, seen_us, is_closed.into(), addresses, generation]
    }
}

fn read_configs(table: &Table) -> Vec<Config> {
    table.update_rows(Record::Configs, |rows| rows.iter().copied().map(Config::from_row).collect())
}

/// Where and when one request arrived.
#[derive(Clone, Copy)]
struct Sample {
    /// The bits that its address sets in [`Config::addresses`].
    address: u64,
    connection: u64,
    at_us: u64,
}

impl Sample {
    fn read(properties: Properties, now: Now) -> Self {
        let hash = SipHasher13::new().hash(&properties(&["destination", "address"]).unwrap_or_default());
        let connection = properties(&["connection", "id"]).and_then(|bytes| bytes.try_into().ok());
        Self {
            address: hash.to_le_bytes()[..5].iter().fold(0, |bits, byte| bits | 1 << (byte % 64)),
            connection: connection.map_or(0, u64::from_le_bytes),
            at_us: now.monotonic_us,
        }
    }
}

pub struct Sharing {
    id: u64,
    loaded_us: u64,
    samples_left: u32,
    addresses: u64,
    /// The sample on the newest connection, or `None` before the first request.
    newest: Option<Sample>,
    generation: u64,
    /// The newer configs, by id and start, from which this one's counters are known to be apart.
    apart_from: Vec<(u64, u64)>,
}

impl Sharing {
    /// Returns `None` for a policy that sets a namespace, which says by itself what is shared.
    pub fn new(policy: &Policy, now: Now) -> Option<Self> {
        if policy.namespace.is_some() {
            return None;
        }
        let mut limits: Vec<[u64; 2]> = policy.limits.iter().map(|limit| [limit.identity, limit.numbers]).collect();
        limits.sort_unstable();
        let bytes: Vec<u8> = limits.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();
        Some(Self {
            id: SipHasher13::new().hash(&bytes),
            loaded_us: now.monotonic_us,
            samples_left: FIRST_SAMPLES,
            addresses: 0,
            newest: None,
            generation: 0,
            apart_from: Vec::new(),
        })
    }

    pub fn on_request(&mut self, properties: Properties, policy: &Policy, table: &mut Table) {
        if self.samples_left == 0 {
            return;
        }
        self.samples_left -= 1;
        let now = table.now();
        let sample = Sample::read(properties, now);
        let is_first = self.newest.is_none();
        if self.newest.is_none_or(|newest| sample.connection >= newest.connection) {
            self.newest = Some(sample);
        }
        if self.addresses & sample.address == sample.address {
            return;
        }
        self.addresses |= sample.address;
        let is_back =
            is_first && read_configs(table).iter().any(|config| config.id == self.id && !config.may_be_alive(now));
        let configs = self.update(table, now, |own| {
            own.generation = own.generation.wrapping_add(is_back.into());
            // The same config may have served before, been replaced, and now be pushed again.
            if is_first && own.began_us < self.loaded_us {
                own.began_us = now.monotonic_us;
                own.first_connection = sample.connection;
            }
        });
        if is_first {
            self.bind(&configs, sample, is_back, policy, table, now);
        }
    }

    pub fn on_upkeep(&mut self, policy: &Policy, table: &mut Table, now: Now) {
        self.samples_left = self.samples_left.max(SAMPLES_PER_UPKEEP);
        let Some(newest) = self.newest else {
            return;
        };
        let mut configs = self.update(table, now, |_| ());
        let own = self.own(&configs);
        let has_outlived = |newer: &&Config| {
            newer.began_us > own.began_us
                && newer.is_alive(now)
                && newest.at_us > newer.began_us.saturating_add(PUSH_US)
                && newest.connection > newer.first_connection
                && !self.apart_from.contains(&(newer.id, newer.began_us))
        };
        if let Some(&newer) = configs.iter().find(has_outlived) {
            self.apart_from.retain(|(id, _)| configs.iter().any(|config| config.id == *id && *id != newer.id));
            self.apart_from.push((newer.id, newer.began_us));
            if bindings::part(self.id, newer.id, table) {
                configs = self.update(table, now, |own| own.generation = own.generation.wrapping_add(1));
            }
        }
        if self.own(&configs).generation != self.generation {
            self.bind(&configs, newest, false, policy, table, now);
        }
    }

    /// If the config still serves elsewhere in the proxy, its next sign of life undoes this.
    pub fn close(&self, table: &Table, now: Now) {
        if self.newest.is_some() {
            self.update(table, now, |own| own.is_closed = true);
        }
    }

    fn own(&self, configs: &[Config]) -> Config {
        configs.iter().find(|config| config.id == self.id).copied().unwrap_or_default()
    }

    fn bind(
        &mut self,
        configs: &[Config],
        sample: Sample,
        is_back: bool,
        policy: &Policy,
        table: &mut Table,
        now: Now,
    ) {
        self.generation = self.own(configs).generation;
        let newcomer = bindings::Newcomer { id: self.id, loaded_us: self.loaded_us, address: sample.address, is_back };
        let aliases = bindings::bind(&newcomer, policy, table, now);
        table.use_aliases(&policy.limits, &aliases);
    }

    /// Gives a sign of life, changes this config's row, and returns all the configs.
    fn update(&self, table: &Table, now: Now, change: impl Fn(&mut Config)) -> Vec<Config> {
        table.update_rows(Record::Configs, |rows| {
            let mut configs: Vec<Config> = rows.iter().copied().map(Config::from_row).collect();
            let at = configs.iter().position(|config| config.id == self.id).unwrap_or_else(|| {
                configs.sort_unstable_by_key(|config| (config.may_be_alive(now), config.began_us));
                let gone = configs.iter().filter(|config| !config.may_be_alive(now)).count();
                configs.drain(..gone.min((configs.len() + 1).saturating_sub(MAX_CONFIGS)));
                configs.push(Config { id: self.id, ..Config::default() });
                configs.len() - 1
            });
            configs[at].seen_us = now.monotonic_us;
            configs[at].is_closed = false;
            configs[at].addresses |= self.addresses;
            change(&mut configs[at]);
            *rows = configs.iter().map(|config| config.to_row()).collect();
            configs
        })
    }
}
