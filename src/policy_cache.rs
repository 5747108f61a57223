//! Compiles a large config once for the whole proxy.
//!
//! Envoy configures a throwaway VM first, and then one for each thread. Compiling takes some twenty
//! times a config's size in memory, which a VM never gives back, and stalls the worker meanwhile. So
//! the first VM leaves the compiled policy in shared data, and the others only read it. Whatever is
//! wrong with what they find there, they compile for themselves and get the same policy.
//!
//! Other plugins can read shared data, and a policy may hold API keys. So it is stored encrypted, under
//! a key that only the config itself gives.

use siphasher::sip128::SipHasher13;

use crate::algorithm::SECOND_US;
use crate::config::{Config, ConfigError};
use crate::host::Host;
use crate::table::update_rows;

/// A smaller config compiles in a few milliseconds.
const MIN_BYTES: usize = 32 * 1024;
/// Shared data cannot delete a name, so there is a fixed number of slots.
const SLOTS: usize = 8;
/// By then every worker has loaded the policy, and its slot may be used again.
const KEEP_US: u64 = 60 * SECOND_US;
/// For each slot in use, this has a hash of its config and when it was written.
const DIRECTORY: &str = "dripgate.policies.1";

/// Gives what [`Config::from_bytes`] would.
pub fn load(bytes: &[u8], host: &dyn Host) -> Result<Config, ConfigError> {
    if bytes.len() < MIN_BYTES {
        return Config::from_bytes(bytes);
    }
    let build = SipHasher13::new().hash(env!("DRIPGATE_BUILD").as_bytes()).as_bytes();
    let key = SipHasher13::new_with_key(&build).hash(bytes).as_bytes();
    if let Some(config) = read(&key, host) {
        return Ok(config);
    }
    let config = Config::from_bytes(bytes)?;
    write(&config, &key, host);
    Ok(config)
}

fn slot_name(slot: usize) -> String {
    format!("{DIRECTORY}.{slot}")
}

fn short(key: &[u8; 16]) -> u64 {
    SipHasher13::new_with_key(key).hash(b"directory").h1
}

/// Encrypts or decrypts, with SipHash in counter mode.
fn apply_key_stream(bytes: &mut [u8], key: &[u8; 16]) {
    let hasher = SipHasher13::new_with_key(key);
    for (block, number) in bytes.chunks_mut(16).zip(0u64..) {
        for (byte, mask) in block.iter_mut().zip(hasher.hash(&number.to_le_bytes()).as_bytes()) {
            *byte ^= mask;
        }
    }
}

/// The policy's bytes end with this, which shows that they are whole and were compiled from this config.
fn checksum(policy: &[u8], key: &[u8; 16]) -> [u8; 16] {
    SipHasher13::new_with_key(key).hash(policy).as_bytes()
}

fn read(key: &[u8; 16], host: &dyn Host) -> Option<Config> {
    let slot =
        update_rows(host, DIRECTORY, |rows: &mut Vec<[u64; 2]>| rows.iter().position(|row| row[0] == short(key)))?;
    let mut stored = host.get(&slot_name(slot)).value;
    apply_key_stream(&mut stored, key);
    let (policy, stored_checksum) = stored.split_last_chunk()?;
    if *stored_checksum != checksum(policy, key) {
        return None;
    }
    postcard::from_bytes(policy).ok().map(Config::Filter)
}

fn write(config: &Config, key: &[u8; 16], host: &dyn Host) {
    let Config::Filter(policy) = config else {
        return;
    };
    let Ok(mut stored) = postcard::to_allocvec(policy) else {
        return;
    };
    stored.extend(checksum(&stored, key));
    apply_key_stream(&mut stored, key);
    let now_us = host.monotonic_us();
    let slot = update_rows(host, DIRECTORY, |rows: &mut Vec<[u64; 2]>| {
        rows.truncate(SLOTS);
        let own = rows.iter().position(|[hash, _]| *hash == short(key));
        let oldest = (0..rows.len()).min_by_key(|slot| rows[*slot][1]);
        let is_free = |slot: &usize| rows.len() == SLOTS || now_us.saturating_sub(rows[*slot][1]) >= KEEP_US;
        let slot = own.or(oldest.filter(is_free)).unwrap_or(rows.len());
        rows.resize(rows.len().max(slot + 1), [0; 2]);
        rows[slot] = [short(key), now_us];
        slot
    });
    host.update(&slot_name(slot), |value| value.clone_from(&stored));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::MemoryHost;

    fn large_config(rate: u64) -> Vec<u8> {
        let customer = |key| json!({"match": {"header.k": format!("key-{key}")}, "rate": format!("{rate}/s")});
        let overrides: Vec<_> = (0..2_000).map(customer).collect();
        json!({"limits": {"name": "a", "key": "header.k", "rate": "1/s", "overrides": overrides}}).to_string().into()
    }

    /// The overrides' count, and whether the policy had to be compiled and stored.
    fn load_on(host: &MemoryHost, config: &[u8]) -> (u64, bool) {
        let versions = || host.names().iter().map(|name| host.get(name).cas).collect::<Vec<_>>();
        let before = versions();
        let Ok(Config::Filter(policy)) = load(config, host) else { panic!() };
        (policy.limits[0].override_terms(1_999).count.default, versions() != before)
    }

    #[test]
    fn each_config_is_compiled_once_in_a_bounded_number_of_slots() {
        let host = MemoryHost::new(1);
        for rate in 1..20 {
            host.monotonic_us.update(|us| us + 1);
            assert_eq!(load_on(&host, &large_config(rate)), (rate, true));
            assert_eq!(load_on(&host, &large_config(rate)), (rate, false));
            let previous = (rate - 1).max(1);
            assert_eq!(load_on(&host, &large_config(previous)), (previous, false));
        }
        assert_eq!(host.size().0, SLOTS + 1);
    }

    #[test]
    fn a_policy_that_another_plugin_has_changed_is_compiled_again() {
        let host = MemoryHost::new(1);
        load_on(&host, &large_config(7));
        assert!(memchr::memmem::find(&host.get(&slot_name(0)).value, b"key-1").is_none(), "it can read no API key");
        (&host as &dyn Host).update(&slot_name(0), |stored| stored[20_000] ^= 1);
        assert_eq!(load_on(&host, &large_config(7)), (7, true));
        assert_eq!(load_on(&host, &large_config(7)), (7, false));
    }
}
