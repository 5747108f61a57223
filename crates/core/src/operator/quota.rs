//! A caller's own standing under each limit whose key it carries. Asking spends nothing.

use serde_json::{Map, Value, json};

use super::adjustments::InForce;
use super::console::Console;
use crate::algorithm::{Counter, Remaining, Rule};
use crate::host::Clock;
use crate::policy::{Match, Policy};
use crate::request::{self, Attribute, MissingKey, Reader};
use crate::time::{CounterTime, Duration};

/// One request reads at most this many counters.
const MAX_COUNTERS: usize = 100;

pub struct Client {
    limit: usize,
    digest: u128,
    rule: Rule,
    blocked_for: Option<Duration>,
}

pub fn clients(
    policy: &Policy,
    in_force: &InForce,
    reader: &Reader,
    clock: &dyn Clock,
) -> Vec<Client> {
    // This request's own path and method say nothing of the counters that the caller's other requests use.
    let is_carried = |part: &usize| {
        let attribute = &policy.attributes.list[*part];
        !attribute.is_target() || *attribute.as_sent() == Attribute::Host
    };
    let mut clients = Vec::new();
    for (index, limit) in policy.limits.iter().enumerate() {
        if limit.is_shadow || limit.quota_styles.is_empty() || !limit.key.iter().all(is_carried) {
            continue;
        }
        for key in request::keys(reader, &limit.key, MissingKey::Skip).unwrap_or_default() {
            let digest = key.digest(&policy.digest_key);
            let standing = in_force.of(index, digest, clock);
            let usual = Match::rule(limit, reader);
            let base = usual.unwrap_or(limit.plain_rule());
            if let Some(rule) = standing
                .granted(limit, base)
                .or(usual)
                .or(standing.blocked_for.and(Some(base)))
            {
                clients.push(Client {
                    limit: index,
                    digest,
                    rule,
                    blocked_for: standing.blocked_for,
                });
            }
        }
        if clients.len() >= MAX_COUNTERS {
            break;
        }
    }
    clients
}

pub async fn standing(console: Console, clients: Vec<Client>) -> Value {
    let places: Vec<_> = clients
        .iter()
        .map(|client| (client.limit, client.digest))
        .collect();
    // While the store fails, the limits go by this process's copies too.
    let copies = || {
        places
            .iter()
            .map(|(limit, digest)| console.own_counter(*limit, *digest, false))
            .collect()
    };
    let readings = console
        .counters(&places, false)
        .await
        .unwrap_or_else(|_| copies());
    let mut limits = Map::new();
    for (client, reading) in clients.iter().zip(readings) {
        let Remaining { units, reset } = remaining(client, reading);
        let name = &console.policy.limits[client.limit].name;
        // Of several keys, the one with the least left decides.
        if limits
            .get(name)
            .is_none_or(|other| other["remaining"].as_u64() > Some(units))
        {
            let standing = json!({"limit": client.rule.capacity, "remaining": units, "reset": reset.secs_rounded_up()});
            limits.insert(name.clone(), standing);
        }
    }
    json!({"limits": limits})
}

fn remaining(client: &Client, reading: Option<(Counter, CounterTime)>) -> Remaining {
    match (client.blocked_for, reading) {
        (Some(reset), _) => Remaining { units: 0, reset },
        (None, Some((mut counter, now))) if client.rule.capacity > 0 => {
            counter.advance(&client.rule, now);
            counter.remaining(&client.rule, now)
        }
        (None, _) => Remaining {
            units: client.rule.capacity,
            reset: Duration::ZERO,
        },
    }
}
