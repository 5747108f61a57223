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
//! The worker calls [`Sharing::on_request`] before it charges, and [`Sharing::on_upkeep`] once a second.

mod bindings;
mod configs;

use bindings::Newcomer;
use configs::KnownConfig;
use dripgate_core::host::Clock;
use dripgate_core::policy::Policy;
use dripgate_core::time::{Duration, Instant, Now};
use siphasher::sip::SipHasher13;

use crate::namespace::Namespace;
use crate::property::Properties;
use crate::table::Table;

/// Asking Envoy where a request arrived is dear, so a worker asks for its first requests and then for a few a second.
const FIRST_SAMPLES: u32 = 256;
const SAMPLES_PER_UPKEEP: u32 = 4;
/// Within this time a push has reached every worker.
const PUSH_TIME: Duration = Duration::from_secs(5);
/// An address sets this many bits of a Bloom filter.
const ADDRESS_BITS: usize = 5;

/// A sample says where and when one request arrived.
#[derive(Clone, Copy)]
struct Sample {
    /// Its address sets these bits in [`KnownConfig::addresses`].
    address: u64,
    connection: u64,
    taken_at: Instant,
}

impl Sample {
    fn read(properties: Properties, now: Now) -> Self {
        let hash =
            SipHasher13::new().hash(&properties(&["destination", "address"]).unwrap_or_default());
        let mut address = 0;
        for byte in &hash.to_le_bytes()[..ADDRESS_BITS] {
            address |= 1 << (byte % 64);
        }
        let connection = properties(&["connection", "id"]).and_then(|bytes| bytes.try_into().ok());
        Self {
            address,
            connection: connection.map_or(0, u64::from_le_bytes),
            taken_at: now.monotonic,
        }
    }
}

pub struct Sharing {
    id: u64,
    loaded_at: Instant,
    samples_left: u32,
    addresses: u64,
    /// This is the sample on the newest connection, or `None` before the first request.
    newest: Option<Sample>,
    generation: u64,
    /// This config's counters are known to be apart from those of the newer ones with these ids and starts.
    apart_from: Vec<(u64, Instant)>,
}

impl Sharing {
    /// Returns `None` for a policy that sets a namespace, which says by itself what is shared.
    pub fn new(policy: &Policy, now: Now) -> Option<Self> {
        if policy.namespace.is_some() {
            return None;
        }
        let mut limits: Vec<[u64; 2]> = policy
            .limits
            .iter()
            .map(|limit| [limit.identity, limit.numbers])
            .collect();
        limits.sort_unstable();
        let bytes: Vec<u8> = limits
            .as_flattened()
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        Some(Self {
            id: SipHasher13::new().hash(&bytes),
            loaded_at: now.monotonic,
            samples_left: FIRST_SAMPLES,
            addresses: 0,
            newest: None,
            generation: 0,
            apart_from: Vec::new(),
        })
    }

    pub fn on_request(&mut self, properties: Properties, policy: &Policy, table: &Table) {
        if self.samples_left == 0 {
            return;
        }
        self.samples_left -= 1;
        let now = table.namespace.now();
        let sample = Sample::read(properties, now);
        let is_first = self.newest.is_none();
        let is_new_address = self.addresses & sample.address != sample.address;
        self.addresses |= sample.address;
        if self
            .newest
            .is_none_or(|newest| sample.connection >= newest.connection)
        {
            self.newest = Some(sample);
        }
        if is_first {
            self.begin(sample, policy, table, now);
        } else if is_new_address {
            self.update(&table.namespace, now, |_| ());
        }
    }

    fn begin(&mut self, sample: Sample, policy: &Policy, table: &Table, now: Now) {
        let is_gone = |config: &KnownConfig| config.id == self.id && !config.may_be_alive(now);
        let is_back = configs::read(&table.namespace).iter().any(is_gone);
        let configs = self.update(&table.namespace, now, |own| {
            if is_back {
                own.generation = own.generation.wrapping_add(1);
            }
            // The same config may have served before, been replaced, and now be pushed again.
            if own.began_at < self.loaded_at {
                own.began_at = now.monotonic;
                own.first_connection = sample.connection;
            }
        });
        self.generation = self.own(&configs).generation;
        self.bind(sample, is_back, policy, table, now);
    }

    pub fn on_upkeep(&mut self, policy: &Policy, table: &Table, now: Now) {
        self.samples_left = self.samples_left.max(SAMPLES_PER_UPKEEP);
        let Some(newest) = self.newest else {
            return;
        };
        let namespace = &table.namespace;
        let mut configs = self.update(namespace, now, |_| ());
        if let Some(newer) = self.outlived_successor(&configs, newest, now) {
            self.apart_from
                .retain(|(id, _)| *id != newer.id && configs.iter().any(|config| config.id == *id));
            self.apart_from.push((newer.id, newer.began_at));
            if bindings::separate(self.id, newer.id, namespace) {
                configs = self.update(namespace, now, |own| {
                    own.generation = own.generation.wrapping_add(1)
                });
            }
        }
        let generation = self.own(&configs).generation;
        if generation != self.generation {
            self.generation = generation;
            self.bind(newest, false, policy, table, now);
        }
    }

    /// Finds a newer config that cannot have replaced this one, because this one still gets new connections.
    fn outlived_successor(
        &self,
        configs: &[KnownConfig],
        newest: Sample,
        now: Now,
    ) -> Option<KnownConfig> {
        let own = self.own(configs);
        configs.iter().copied().find(|newer| {
            newer.began_at > own.began_at
                && newer.is_alive(now)
                && newest.taken_at > newer.began_at + PUSH_TIME
                && newest.connection > newer.first_connection
                && !self.apart_from.contains(&(newer.id, newer.began_at))
        })
    }

    /// If the config still serves elsewhere in the proxy, its next sign of life undoes this.
    pub fn close(&self, namespace: &Namespace, now: Now) {
        if self.newest.is_some() {
            self.update(namespace, now, |own| own.is_closed = true);
        }
    }

    fn own(&self, configs: &[KnownConfig]) -> KnownConfig {
        configs
            .iter()
            .find(|config| config.id == self.id)
            .copied()
            .unwrap_or_default()
    }

    fn bind(&self, sample: Sample, is_back: bool, policy: &Policy, table: &Table, now: Now) {
        let newcomer = Newcomer {
            id: self.id,
            loaded_at: self.loaded_at,
            address: sample.address,
            is_back,
        };
        let aliases = bindings::bind(&newcomer, policy, &table.namespace, now);
        table.use_aliases(&policy.limits, &aliases);
    }

    fn update(
        &self,
        namespace: &Namespace,
        now: Now,
        change: impl Fn(&mut KnownConfig),
    ) -> Vec<KnownConfig> {
        configs::update(self.id, namespace, now, &|own| {
            own.addresses |= self.addresses;
            change(own);
        })
    }
}
