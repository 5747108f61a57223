//! Compiles a large config once for the whole proxy.
//!
//! Envoy configures a throwaway VM first, and then one for each thread. Compiling takes some twenty
//! times a config's size in memory, which a VM never gives back, and stalls the worker meanwhile. So
//! the first VM leaves the compiled policy in shared data, and the others only read it. Whatever is
//! wrong with what they find there, they compile for themselves and get the same policy.
//!
//! Other plugins can read shared data, and a policy may hold API keys. So it is stored encrypted, under
//! a key that only the config itself gives.

use dripgate_config::{Config, ConfigError};
use dripgate_core::time::{Duration, Instant};
use siphasher::sip128::SipHasher13;

use crate::vm::{Row, SharedData};

/// A smaller config compiles in a few milliseconds.
const MIN_BYTES: usize = 32 * 1024;
/// Shared data cannot delete a name, so there is a fixed number of them for policies.
const MAX_POLICIES: usize = 8;
/// By then every worker has loaded the policy, and its name may be used again.
const KEEP_FOR: Duration = Duration::MINUTE;
/// This lists the stored policies. The one at index N has this name with `.N` after it.
const DIRECTORY: &str = "dripgate.policies.1";

#[derive(Clone, Copy)]
struct Listed {
    config_hash: u64,
    written_at: Instant,
}

impl Row<2> for Listed {
    fn from_words([config_hash, written_at]: [u64; 2]) -> Self {
        Self {
            config_hash,
            written_at: Instant::from_micros(written_at),
        }
    }

    fn to_words(&self) -> [u64; 2] {
        [self.config_hash, self.written_at.as_micros()]
    }
}

/// Gives what [`Config::from_bytes`] would.
pub fn load(
    bytes: &[u8],
    shared_data: &dyn SharedData,
    now: Instant,
) -> Result<Config, ConfigError> {
    if bytes.len() < MIN_BYTES {
        return Config::from_bytes(bytes);
    }
    // A policy has its secrets in it, so it is good only for the environment that gave those.
    let environment: std::collections::BTreeMap<_, _> = std::env::vars_os().collect();
    let build = SipHasher13::new()
        .hash(format!("{}{environment:?}", env!("DRIPGATE_BUILD")).as_bytes())
        .as_bytes();
    let key = SipHasher13::new_with_key(&build).hash(bytes).as_bytes();
    if let Some(config) = read(&key, shared_data) {
        return Ok(config);
    }
    let config = Config::from_bytes(bytes)?;
    write(&config, &key, shared_data, now);
    Ok(config)
}

fn policy_name(index: usize) -> String {
    format!("{DIRECTORY}.{index}")
}

/// This names a config in the directory, without giving its key away.
fn config_hash(key: &[u8; 16]) -> u64 {
    SipHasher13::new_with_key(key).hash(b"directory").h1
}

/// Encrypts or decrypts, with SipHash in counter mode.
fn apply_key_stream(bytes: &mut [u8], key: &[u8; 16]) {
    let hasher = SipHasher13::new_with_key(key);
    for (block, number) in bytes.chunks_mut(16).zip(0u64..) {
        for (byte, mask) in block
            .iter_mut()
            .zip(hasher.hash(&number.to_le_bytes()).as_bytes())
        {
            *byte ^= mask;
        }
    }
}

/// The policy's bytes end with this, which shows that they are whole and were compiled from this config.
fn checksum(policy: &[u8], key: &[u8; 16]) -> [u8; 16] {
    SipHasher13::new_with_key(key).hash(policy).as_bytes()
}

fn index_in(directory: &[Listed], key: &[u8; 16]) -> Option<usize> {
    directory
        .iter()
        .position(|listed| listed.config_hash == config_hash(key))
}

fn read(key: &[u8; 16], shared_data: &dyn SharedData) -> Option<Config> {
    let index = shared_data.update_list(DIRECTORY, |directory| index_in(directory, key))?;
    let mut stored = shared_data.get(&policy_name(index)).value;
    apply_key_stream(&mut stored, key);
    let (config, stored_checksum) = stored.split_last_chunk()?;
    if *stored_checksum != checksum(config, key) {
        return None;
    }
    postcard::from_bytes(config).ok()
}

fn write(config: &Config, key: &[u8; 16], shared_data: &dyn SharedData, now: Instant) {
    let Ok(mut stored) = postcard::to_allocvec(config) else {
        return;
    };
    stored.extend(checksum(&stored, key));
    apply_key_stream(&mut stored, key);
    let listed = Listed {
        config_hash: config_hash(key),
        written_at: now,
    };
    let index = shared_data.update_list(DIRECTORY, |directory: &mut Vec<Listed>| {
        directory.truncate(MAX_POLICIES);
        if let Some(index) = index_in(directory, key).or_else(|| reusable(directory, now)) {
            directory[index] = listed;
            return index;
        }
        directory.push(listed);
        directory.len() - 1
    });
    shared_data.update(&policy_name(index), |value| value.clone_from(&stored));
}

/// Returns the index of the oldest policy, if it has had its time or there is no room for another.
fn reusable(directory: &[Listed], now: Instant) -> Option<usize> {
    let (index, oldest) = directory
        .iter()
        .enumerate()
        .min_by_key(|(_, listed)| listed.written_at)?;
    (directory.len() == MAX_POLICIES || now.since(oldest.written_at) >= KEEP_FOR).then_some(index)
}

#[cfg(test)]
mod tests {
    use dripgate_core::policy::Count;
    use serde_json::json;

    use super::*;
    use crate::MemoryVm;

    fn large_config(rate: u64) -> Vec<u8> {
        let customer =
            |key| json!({"match": {"header.k": format!("key-{key}")}, "rate": format!("{rate}/s")});
        let overrides: Vec<_> = (0..2_000).map(customer).collect();
        json!({"limits": {"name": "a", "key": "header.k", "rate": "1/s", "overrides": overrides}})
            .to_string()
            .into()
    }

    /// Returns the overrides' count, and whether the policy had to be compiled and stored.
    fn load_on(vm: &MemoryVm, config: &[u8]) -> (u64, bool) {
        let versions = || {
            vm.shared_data
                .names()
                .iter()
                .map(|name| vm.shared_data.get(name).cas)
                .collect::<Vec<_>>()
        };
        let before = versions();
        let Ok(Config::Filter { policy, .. }) =
            load(config, &*vm.shared_data, vm.clock.monotonic())
        else {
            panic!()
        };
        let Count::Limited(count) = policy.limits[0].override_terms(1_999).count.default else {
            panic!()
        };
        (count, versions() != before)
    }

    #[test]
    fn each_config_is_compiled_once_in_a_bounded_number_of_slots() {
        let vm = MemoryVm::new(1);
        for rate in 1..20 {
            vm.clock.advance(Duration::from_micros(1));
            assert_eq!(load_on(&vm, &large_config(rate)), (rate, true));
            assert_eq!(load_on(&vm, &large_config(rate)), (rate, false));
            let previous = (rate - 1).max(1);
            assert_eq!(load_on(&vm, &large_config(previous)), (previous, false));
        }
        assert_eq!(vm.shared_data.size().0, MAX_POLICIES + 1);
    }

    #[test]
    fn a_policy_that_another_plugin_has_changed_is_compiled_again() {
        let vm = MemoryVm::new(1);
        load_on(&vm, &large_config(7));
        assert!(
            memchr::memmem::find(&vm.shared_data.get(&policy_name(0)).value, b"key-1").is_none(),
            "it can read no API key"
        );
        vm.vm()
            .shared_data
            .update(&policy_name(0), |stored| stored[20_000] ^= 1);
        assert_eq!(load_on(&vm, &large_config(7)), (7, true));
        assert_eq!(load_on(&vm, &large_config(7)), (7, false));
    }
}
