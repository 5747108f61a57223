//! The names of counters in the store. They are part of the stored format.

use crate::hex::hex;
use crate::policy::Limit;

const CLUSTER_SLOTS: u16 = 16_384;

pub fn counter_key(namespace: &str, limit: &Limit, digest: u128) -> String {
    let mut identity_digits = [0; 16];
    let mut digest_digits = [0; 32];
    let identity = hex(&mut identity_digits, limit.identity.into());
    let digest = hex(&mut digest_digits, digest);
    [
        "dripgate:",
        namespace,
        ":",
        &limit.name,
        ":",
        identity,
        ":",
        digest,
    ]
    .concat()
}

/// Returns the hash slot of a counter's key in a Redis Cluster. Such a key has no hash tag, so all of it counts.
pub fn cluster_slot(counter_key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(counter_key.as_bytes()) % CLUSTER_SLOTS
}
