//! Binds each limit of a config to a set of counters.
//!
//! A set of counters is named by an *alias*, which stands in for the limit's identity in the table.
//! The first config to use a limit has the identity itself.

use dripgate_core::policy::{Limit, Policy};
use dripgate_core::time::{Instant, Now};
use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use super::configs::{self, KnownConfig};
use crate::names::Record;
use crate::namespace::Namespace;
use crate::vm::Row;

#[derive(Clone, Copy)]
struct Binding {
    config: u64,
    identity: u64,
    numbers: u64,
    alias: u64,
}

impl Row<4> for Binding {
    fn from_words([config, identity, numbers, alias]: [u64; 4]) -> Self {
        Self {
            config,
            identity,
            numbers,
            alias,
        }
    }

    fn to_words(&self) -> [u64; 4] {
        [self.config, self.identity, self.numbers, self.alias]
    }
}

/// These are the bindings that all configs have for one limit, each with its config.
type LimitBindings = [(Binding, KnownConfig)];

/// A newcomer is a config at its first request.
pub struct Newcomer {
    pub id: u64,
    pub loaded_at: Instant,
    pub address: u64,
    /// The same config has served before and been gone since, as in a rollback.
    pub is_back: bool,
}

/// Returns each limit's alias, and stores those that are new.
pub fn bind(newcomer: &Newcomer, policy: &Policy, namespace: &Namespace, now: Now) -> Vec<u64> {
    namespace.update_list(Record::Bindings, |bindings: &mut Vec<Binding>| {
        // They are read after the bindings, so that a config which has just been bound is among them.
        let configs: HashMap<u64, KnownConfig> = configs::read(namespace)
            .into_iter()
            .map(|config| (config.id, config))
            .collect();
        let mut by_identity: HashMap<u64, Vec<(Binding, KnownConfig)>> = HashMap::default();
        for binding in bindings.iter() {
            if let Some(config) = configs.get(&binding.config) {
                by_identity
                    .entry(binding.identity)
                    .or_default()
                    .push((*binding, *config));
            }
        }
        bindings.retain(|binding| binding.config != newcomer.id);
        let mut aliases = Vec::new();
        for limit in &policy.limits {
            let known = by_identity
                .get(&limit.identity)
                .map_or(&[][..], Vec::as_slice);
            let alias = alias_for(limit, known, newcomer, now);
            bindings.push(Binding {
                config: newcomer.id,
                identity: limit.identity,
                numbers: limit.numbers,
                alias,
            });
            aliases.push(alias);
        }
        drop_needless(bindings, &configs, now);
        aliases
    })
}

/// What a config that is gone has handed on would only grow the record with every push.
fn drop_needless(bindings: &mut Vec<Binding>, configs: &HashMap<u64, KnownConfig>, now: Now) {
    let mut last_began_at: HashMap<u64, Instant> = HashMap::default();
    for binding in bindings.iter() {
        if let Some(config) = configs.get(&binding.config) {
            let last = last_began_at.entry(binding.alias).or_default();
            *last = config.began_at.max(*last);
        }
    }
    bindings.retain(|binding| {
        configs.get(&binding.config).is_some_and(|config| {
            config.may_be_alive(now) || config.began_at == last_began_at[&binding.alias]
        })
    });
}

fn alias_for(limit: &Limit, known: &LimitBindings, newcomer: &Newcomer, now: Now) -> u64 {
    if let Some((own, _)) = known
        .iter()
        .find(|(binding, _)| binding.config == newcomer.id)
    {
        return if newcomer.is_back {
            predecessor(known, newcomer).unwrap_or(own.alias)
        } else {
            own.alias
        };
    }
    let same_numbers = latest(known, |binding, config| {
        config.is_alive(now) && binding.numbers == limit.numbers
    });
    if let Some(alias) = same_numbers.or_else(|| predecessor(known, newcomer)) {
        return alias;
    }
    if known.iter().any(|(_, config)| config.is_alive(now)) {
        return fresh_alias(limit.identity, limit.numbers);
    }
    latest(known, |_, _| true).unwrap_or(limit.identity)
}

/// Of the bindings that are wanted, returns the alias of the config that began last.
fn latest(
    known: &LimitBindings,
    is_wanted: impl Fn(&Binding, &KnownConfig) -> bool,
) -> Option<u64> {
    let wanted = known
        .iter()
        .filter(|(binding, config)| is_wanted(binding, config));
    wanted
        .max_by_key(|(_, config)| config.began_at)
        .map(|(binding, _)| binding.alias)
}

/// Returns the alias of the config that the newcomer replaces.
fn predecessor(known: &LimitBindings, newcomer: &Newcomer) -> Option<u64> {
    latest(known, |_, config| {
        let has_served_here = config.addresses & newcomer.address == newcomer.address;
        config.id != newcomer.id && has_served_here && config.began_at <= newcomer.loaded_at
    })
}

/// Gives `older` fresh counters wherever it shares them with `newer` under other numbers, and says whether it did.
pub fn separate(older: u64, newer: u64, namespace: &Namespace) -> bool {
    namespace.update_list(Record::Bindings, |bindings: &mut Vec<Binding>| {
        let of_newer = bindings.iter().filter(|binding| binding.config == newer);
        let numbers: HashMap<u64, u64> = of_newer
            .map(|binding| (binding.alias, binding.numbers))
            .collect();
        let mut has_separated = false;
        for binding in bindings {
            let collides = numbers
                .get(&binding.alias)
                .is_some_and(|numbers| *numbers != binding.numbers);
            if binding.config == older && collides {
                binding.alias = fresh_alias(binding.alias, binding.numbers);
                has_separated = true;
            }
        }
        has_separated
    })
}

/// Configs that leave the same counters with the same numbers get the same new ones.
fn fresh_alias(alias: u64, numbers: u64) -> u64 {
    SipHasher13::new_with_keys(alias, numbers).hash(&[])
}
