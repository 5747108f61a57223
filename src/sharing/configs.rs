//! What a proxy knows of each config that has served in a namespace.

use dripgate_core::time::{Duration, Instant, Now};

use crate::names::Record;
use crate::namespace::Namespace;
use crate::vm::Row;

/// A config that has given no sign of life for this long is gone.
const ALIVE_FOR: Duration = Duration::from_secs(5);
/// Past this many, the configs that began first are forgotten once they are gone.
const MAX_CONFIGS: usize = 64;

#[derive(Clone, Copy, Default)]
pub struct KnownConfig {
    /// This is a hash of its limits' identities and numbers.
    pub id: u64,
    /// It got its first request then, on this one of Envoy's connections, whose ids only grow.
    pub began_at: Instant,
    pub first_connection: u64,
    /// This was its last sign of life.
    pub seen_at: Instant,
    /// That sign was a worker closing it. It may still serve on another listener.
    pub is_closed: bool,
    /// This is a Bloom filter of the addresses that it has served.
    pub addresses: u64,
    /// This grows when the config's bindings change, so that all its workers read them again.
    pub generation: u64,
}

impl KnownConfig {
    pub fn is_alive(&self, now: Now) -> bool {
        self.may_be_alive(now) && !self.is_closed
    }

    pub fn may_be_alive(&self, now: Now) -> bool {
        now.monotonic.since(self.seen_at) < ALIVE_FOR
    }
}

impl Row<7> for KnownConfig {
    fn from_words(words: [u64; 7]) -> Self {
        let [
            id,
            began_at,
            first_connection,
            seen_at,
            is_closed,
            addresses,
            generation,
        ] = words;
        Self {
            id,
            began_at: Instant::from_micros(began_at),
            first_connection,
            seen_at: Instant::from_micros(seen_at),
            is_closed: is_closed != 0,
            addresses,
            generation,
        }
    }

    fn to_words(&self) -> [u64; 7] {
        [
            self.id,
            self.began_at.as_micros(),
            self.first_connection,
            self.seen_at.as_micros(),
            self.is_closed.into(),
            self.addresses,
            self.generation,
        ]
    }
}

pub fn read(namespace: &Namespace) -> Vec<KnownConfig> {
    namespace.update_list(Record::Configs, |configs: &mut Vec<KnownConfig>| {
        configs.clone()
    })
}

/// Gives a sign of life for the config with this id, changes its row, and returns all the configs.
pub fn update(
    id: u64,
    namespace: &Namespace,
    now: Now,
    change: &dyn Fn(&mut KnownConfig),
) -> Vec<KnownConfig> {
    namespace.update_list(Record::Configs, |configs: &mut Vec<KnownConfig>| {
        let index = configs
            .iter()
            .position(|config| config.id == id)
            .unwrap_or_else(|| {
                make_room(configs, now);
                configs.push(KnownConfig {
                    id,
                    ..KnownConfig::default()
                });
                configs.len() - 1
            });
        let own = &mut configs[index];
        own.seen_at = now.monotonic;
        own.is_closed = false;
        change(own);
        configs.clone()
    })
}

fn make_room(configs: &mut Vec<KnownConfig>, now: Now) {
    configs.sort_unstable_by_key(|config| (config.may_be_alive(now), config.began_at));
    let gone = configs
        .iter()
        .filter(|config| !config.may_be_alive(now))
        .count();
    let excess = (configs.len() + 1).saturating_sub(MAX_CONFIGS);
    configs.drain(..gone.min(excess));
}
