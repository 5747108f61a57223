//! Binds each limit of a config to a set of counters.
//!
//! A set of counters is named by an alias, which stands in for the limit's identity in the table.
//! The first config to use a limit has the identity itself.

use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use super::{Config, read_configs};
use crate::config::{Limit, Policy};
use crate::table::{Now, Record, Table};

#[derive(Clone, Copy)]
struct Binding {
    config: u64,
    identity: u64,
    numbers: u64,
    alias: u64,
}

/// A config at its first request.
pub struct Newcomer {
    pub id: u64,
    pub loaded_us: u64,
    pub address: u64,
    /// Whether the same config has served before and been gone since, as in a rollback.
    pub is_back: bool,
}

fn update<T>(table: &Table, change: impl Fn(&mut Vec<Binding>) -> T) -> T {
    table.update_rows(Record::Bindings, |rows| {
        let read = |&[config, identity, numbers, alias]: &[u64; 4]| Binding { config, identity, numbers, alias };
        let mut bindings = rows.iter().map(read).collect();
        let result = change(&mut bindings);
        *rows =
            bindings.iter().map(|binding| [binding.config, binding.identity, binding.numbers, binding.alias]).collect();
        result
    })
}

/// Returns each limit's alias, and stores those that are new.
pub fn bind(newcomer: &Newcomer, policy: &Policy, table: &Table, now: Now) -> Vec<u64> {
    update(table, |bindings| {
        // They are read after the bindings, so that a config which has just been bound is among them.
        let configs = read_configs(table);
        let configs: HashMap<u64, &Config> = configs.iter().map(|config| (config.id, config)).collect();
        let mut by_identity: HashMap<u64, Vec<(Binding, &Config)>> = HashMap::default();
        bindings.retain(|binding| configs.contains_key(&binding.config));
        for binding in bindings.iter() {
            by_identity.entry(binding.identity).or_default().push((*binding, configs[&binding.config]));
        }
        let mut aliases = Vec::new();
        for limit in &policy.limits {
            let others = by_identity.get(&limit.identity).map_or(&[][..], Vec::as_slice);
            let own =
                others.iter().find(|(binding, _)| binding.config == newcomer.id).map(|(binding, _)| binding.alias);
            aliases.push(match own {
                Some(alias) if newcomer.is_back => predecessor(others, newcomer).unwrap_or(alias),
                Some(alias) => alias,
                None => choose(limit, others, newcomer, now),
            });
        }
        bindings.retain(|binding| binding.config != newcomer.id);
        for (limit, alias) in policy.limits.iter().zip(&aliases) {
            bindings.push(Binding {
                config: newcomer.id,
                identity: limit.identity,
                numbers: limit.numbers,
                alias: *alias,
            });
        }
        // What a config that is gone has handed on would only grow the record with every push.
        let began_us: HashMap<u64, u64> = bindings.iter().fold(HashMap::default(), |mut latest, binding| {
            let began_us = latest.entry(binding.alias).or_default();
            *began_us = configs.get(&binding.config).map_or(0, |config| config.began_us).max(*began_us);
            latest
        });
        bindings.retain(|binding| {
            let is_needed = |config: &&Config| config.may_be_alive(now) || config.began_us == began_us[&binding.alias];
            configs.get(&binding.config).is_some_and(is_needed)
        });
        aliases
    })
}

/// Of the bindings that are wanted, the alias of the config that began last.
fn latest(bindings: &[(Binding, &Config)], is_wanted: impl Fn(&Binding, &Config) -> bool) -> Option<u64> {
    let wanted = bindings.iter().filter(|(binding, config)| is_wanted(binding, config));
    wanted.max_by_key(|(_, config)| config.began_us).map(|(binding, _)| binding.alias)
}

/// The alias of the config that the newcomer replaces.
fn predecessor(others: &[(Binding, &Config)], newcomer: &Newcomer) -> Option<u64> {
    latest(others, |_, config| {
        let has_served_here = config.addresses & newcomer.address == newcomer.address;
        config.id != newcomer.id && has_served_here && config.began_us <= newcomer.loaded_us
    })
}

/// `others` are the bindings that other configs have for this limit.
fn choose(limit: &Limit, others: &[(Binding, &Config)], newcomer: &Newcomer, now: Now) -> u64 {
    let same_numbers = latest(others, |binding, config| config.is_alive(now) && binding.numbers == limit.numbers);
    if let Some(alias) = same_numbers.or_else(|| predecessor(others, newcomer)) {
        return alias;
    }
    if others.iter().any(|(_, config)| config.is_alive(now)) {
        return fresh_alias(limit.identity, limit.numbers);
    }
    latest(others, |_, _| true).unwrap_or(limit.identity)
}

/// Gives `older` fresh counters wherever it shares them with `newer` under other numbers. Says whether it did.
pub fn part(older: u64, newer: u64, table: &Table) -> bool {
    update(table, |bindings| {
        let of_newer = bindings.iter().filter(|binding| binding.config == newer);
        let numbers: HashMap<u64, u64> = of_newer.map(|binding| (binding.alias, binding.numbers)).collect();
        let mut has_parted = false;
        for binding in bindings.iter_mut().filter(|binding| binding.config == older) {
            if numbers.get(&binding.alias).is_some_and(|numbers| *numbers != binding.numbers) {
                binding.alias = fresh_alias(binding.alias, binding.numbers);
                has_parted = true;
            }
        }
        has_parted
    })
}

/// Configs that leave the same counters with the same numbers get the same new ones.
fn fresh_alias(alias: u64, numbers: u64) -> u64 {
    SipHasher13::new_with_keys(alias, numbers).hash(&[])
}
