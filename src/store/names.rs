//! The names of keys in Redis. They are part of the stored format.

use siphasher::sip::SipHasher24;

use crate::config::Limit;
use crate::hex::hex;

/// The list of members has a copy under each of these hash tags. They fall in the four quarters of a
/// Cluster's slots, so one lost shard is told apart from a lost store.
const MEMBER_TAGS: [&str; 4] = ["a", "b", "c", "d"];
pub const MEMBER_COPIES: usize = MEMBER_TAGS.len();

const CLUSTER_SLOTS: u16 = 16_384;

pub fn counter_key(namespace: &str, limit: &Limit, digest: u128) -> String {
    let (mut identity_digits, mut digest_digits) = ([0; 16], [0; 32]);
    let identity = hex(&mut identity_digits, limit.identity.into());
    ["dripgate:", namespace, ":", &limit.name, ":", identity, ":", hex(&mut digest_digits, digest)].concat()
}

/// The first [`MEMBER_COPIES`] of these keys hold the list of members. Later ones are never written,
/// and only make Envoy choose another server.
pub fn tagged_key(namespace: &str, number: usize) -> String {
    let mut digits = itoa::Buffer::new();
    let tag = MEMBER_TAGS.get(number).copied().unwrap_or(digits.format(number));
    ["dripgate:", namespace, ":{", tag, "}"].concat()
}

/// A proxy keeps this key alive beside a copy of the list of members, to show the CLI that it counts
/// in this store under this secret. It gives away no more than the digest of any known key does.
pub fn secret_key(namespace: &str, copy: usize, digest_key: &[u8; 16]) -> String {
    let check = SipHasher24::new_with_key(digest_key).hash(b"dripgate secret");
    [&tagged_key(namespace, copy), ":secret:", hex(&mut [0; 16], check.into())].concat()
}

/// The slot of a counter's key in a Cluster. Such a key has no hash tag, so all of it counts.
pub fn slot(counter_key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(counter_key.as_bytes()) % CLUSTER_SLOTS
}
