//! The names of the keys in Redis that are no counters. They are part of the stored format.

use dripgate_core::hex::hex;
use dripgate_core::store::MEMBER_COPIES;
use siphasher::sip::SipHasher24;

/// The list of members has a copy under each of these hash tags, which fall in the four quarters of a Cluster's slots.
const MEMBER_TAGS: [&str; MEMBER_COPIES] = ["a", "b", "c", "d"];

/// The first [`MEMBER_COPIES`] of these keys hold the list of members. Later ones are never written,
/// and serve only as routing keys.
pub fn tagged_key(namespace: &str, number: usize) -> String {
    let mut digits = itoa::Buffer::new();
    let tag = MEMBER_TAGS
        .get(number)
        .copied()
        .unwrap_or(digits.format(number));
    ["dripgate:", namespace, ":{", tag, "}"].concat()
}

/// A proxy keeps this key alive beside a copy of the list of members, to show the CLI that it counts
/// in this store under this secret. It gives away no more than the digest of any known key does.
pub fn secret_key(namespace: &str, copy: usize, digest_key: &[u8; 16]) -> String {
    let check = SipHasher24::new_with_key(digest_key).hash(b"dripgate secret");
    [
        &tagged_key(namespace, copy),
        ":secret:",
        hex(&mut [0; 16], check.into()),
    ]
    .concat()
}
