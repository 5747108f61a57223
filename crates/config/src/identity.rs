//! The two hashes by which a limit is known from one config to the next.

use std::hash::Hasher;

use dripgate_core::algorithm::{Algorithm, Ban, Period};
use dripgate_core::policy::{Amount, Count, Terms};
use dripgate_core::request::{AttributeId, Attributes};
use siphasher::sip::SipHasher13;

/// The identity is part of the stored formats, so changing it would lose stored counts.
pub fn identity(
    name: &str,
    algorithm: Algorithm,
    window: Option<Period>,
    key: &[AttributeId],
    attributes: &Attributes,
) -> u64 {
    let window = window.map(|period| period.to_string()).unwrap_or_default();
    let key: Vec<String> = key
        .iter()
        .map(|id| attributes.list[*id].to_string())
        .collect();
    let text = format!("{name}\n{}\n{window}\n{}", algorithm.name(), key.join("\n"));
    SipHasher13::new().hash(text.as_bytes())
}

/// Two configs give a limit the same hash if its numbers are the same, however they are written.
/// It is stored too, and so keeps the numbers that it has always had for "unlimited" and "no ban".
pub fn numbers_hash(
    own: &Terms,
    of_overrides: &[Terms],
    ban: Option<Ban>,
    attributes: &Attributes,
) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(&ban.map_or(0, |ban| ban.duration.as_micros()).to_le_bytes());
    for terms in of_overrides.iter().chain([own]) {
        let count = match terms.count.default {
            Count::Limited(count) => count,
            Count::Unlimited => u64::MAX,
        };
        let count = Amount {
            from: terms.count.from,
            default: count,
        };
        for amount in [count, terms.burst.unwrap_or(count), terms.cost] {
            hasher.write(&amount.default.to_le_bytes());
            if let Some(from) = amount.from {
                hasher.write(attributes.list[from].to_string().as_bytes());
            }
        }
        hasher.write(&terms.period.length().as_micros().to_le_bytes());
        hasher.write(&terms.queue.to_le_bytes());
        if let Some(weights) = terms.weights {
            for weight in [weights.input, weights.cached_input, weights.output] {
                hasher.write(&weight.to_le_bytes());
            }
        }
    }
    hasher.finish()
}
