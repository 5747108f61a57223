//! The promises of docs/fleet.md, checked against what clients saw.
//!
//! A request is debited some time between its arrival and its answer, so it counts as within a
//! span only when both are.

use std::collections::BTreeMap;

use super::time::{MILLISECOND_US, SECOND_US};

use super::events::Exchange;
use super::world::{TICK_US, TIMEOUT_US, World};

/// The longest that a request waits for the store on a worker that does not lag. A tick that was set anew
/// may look like lag, and so not count in full.
const LONGEST_WAIT_US: u64 = TIMEOUT_US + 4 * TICK_US;
/// The longest wait for a turn under the limit `queue`.
const QUEUE_US: u64 = 500 * MILLISECOND_US;

/// The one worker that lags in the storm and in the flood.
pub const LAGGING_WORKER: usize = 0;

/// The clients of these limits keep within them, but send all their requests to one proxy.
pub const POLITE_LIMITS: [&str; 4] = [
    "polite-bucket",
    "polite-window",
    "polite-sliding",
    "polite-log",
];

type Check = Result<(), String>;

fn require(holds: bool, broken: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(broken()) }
}

pub fn all(world: &World, fallbacks_before_flood: u64) -> Check {
    answers_come_in_time(world)?;
    spans_hold(world, "leased-bucket", |span_us| {
        600 + 300 * (span_us + 250 * MILLISECOND_US) / SECOND_US
    })?;
    spans_hold(world, "bucket", |span_us| 20 + 20 * span_us / SECOND_US)?;
    spans_hold(world, "log", |span_us| 20 * (span_us / SECOND_US + 1))?;
    windows_hold(world, "leased-window", 400)?;
    sliding_windows_hold(world, "sliding", 20)?;
    queue_holds(world)?;
    slots_hold(world, 10)?;
    bans_hold(world)?;
    counts_are_within_doubt(world, "tally", 1, |_| 1)?;
    counts_are_within_doubt(world, "late", 40, |exchange| exchange.final_cost)?;
    counts_are_within_doubt(world, "layered", 1, |exchange| exchange.admitted.into())?;
    spans_hold(world, "layered", |span_us| {
        40 + 40 * (span_us + LONGEST_WAIT_US) / SECOND_US
    })?;
    for limit in POLITE_LIMITS {
        nobody_is_banned(world, limit)?;
    }
    all_are_admitted(world, "calm-login")?;
    all_are_admitted(world, "calm-slot")?;
    counts_are_exact(world, "calm-layered", |exchange| exchange.admitted.into())?;
    flood_meets_the_store(world, fallbacks_before_flood)?;
    counts_are_exact(world, "calm-leased", |_| 1)?;
    counts_are_exact(world, "calm-late", |exchange| {
        if exchange.status == 200 {
            exchange.final_cost
        } else {
            0
        }
    })?;
    counts_are_exact(world, "slots", |_| 0)
}

fn of_limit<'a>(world: &'a World, limit: &'a str) -> impl Iterator<Item = &'a Exchange> + Clone {
    world
        .exchanges
        .iter()
        .filter(move |exchange| exchange.limit == limit)
}

/// The arrival and answer of each admitted request, in order of answer.
fn admissions(world: &World, limit: &str) -> Result<Vec<(u64, u64)>, String> {
    let mut spans: Vec<_> = of_limit(world, limit)
        .filter(|exchange| exchange.admitted)
        .map(|exchange| (exchange.arrived_us, exchange.answered_us.unwrap()))
        .collect();
    spans.sort_by_key(|(_, answered_us)| *answered_us);
    let sent = of_limit(world, limit).count();
    require(spans.len() > sent / 100 && spans.len() < sent, || {
        format!(
            "{limit} admitted {} of {sent}, which tests nothing",
            spans.len()
        )
    })?;
    Ok(spans)
}

fn answers_come_in_time(world: &World) -> Check {
    let is_late = |exchange: &&Exchange| match exchange.answered_us {
        Some(_) if exchange.worker == LAGGING_WORKER => false,
        Some(answered_us) if exchange.limit == "queue" => {
            answered_us - exchange.arrived_us > LONGEST_WAIT_US + QUEUE_US
        }
        Some(answered_us) => answered_us - exchange.arrived_us > LONGEST_WAIT_US,
        None => !exchange.crashed,
    };
    world
        .exchanges
        .iter()
        .find(is_late)
        .map_or(Ok(()), |exchange| {
            Err(format!("no answer in time: {exchange:?}"))
        })
}

fn spans_hold(world: &World, limit: &str, most: impl Fn(u64) -> u64) -> Check {
    let admissions = admissions(world, limit)?;
    for (start_us, _) in &admissions {
        for (before, (_, end_us)) in admissions
            .iter()
            .filter(|(arrived_us, _)| arrived_us >= start_us)
            .enumerate()
        {
            require((before as u64) < most(end_us - start_us), || {
                format!(
                    "{limit} admitted {} from {start_us} to {end_us}",
                    before + 1
                )
            })?;
        }
    }
    Ok(())
}

/// For each second, when the requests that were surely debited in it were answered, in order.
fn admissions_by_second(world: &World, limit: &str) -> Result<BTreeMap<u64, Vec<u64>>, String> {
    let mut seconds = BTreeMap::<u64, Vec<u64>>::new();
    for (arrived_us, answered_us) in admissions(world, limit)? {
        if arrived_us / SECOND_US == answered_us / SECOND_US {
            seconds
                .entry(answered_us / SECOND_US)
                .or_default()
                .push(answered_us);
        }
    }
    Ok(seconds)
}

fn windows_hold(world: &World, limit: &str, most: usize) -> Check {
    admissions_by_second(world, limit)?
        .values()
        .try_for_each(|window| {
            require(window.len() <= most, || {
                format!("{limit} admitted {} in one window", window.len())
            })
        })
}

/// The previous window weighs as much as is left of the present one.
fn sliding_windows_hold(world: &World, limit: &str, most: u64) -> Check {
    let seconds = admissions_by_second(world, limit)?;
    for (second, answers) in &seconds {
        let previous = seconds.get(&(second - 1)).map_or(0, Vec::len) as u64;
        for (count, answered_us) in (1..).zip(answers) {
            let weighed = previous * (SECOND_US - answered_us % SECOND_US) / SECOND_US;
            require(count + weighed <= most, || {
                format!("{limit} admitted {count} beside {weighed} by {answered_us}")
            })?;
        }
    }
    Ok(())
}

/// Requests leave the queue at its rate, each of them late by no more than its wait for the store.
fn queue_holds(world: &World) -> Check {
    admissions(world, "queue")?;
    let released = of_limit(world, "queue")
        .filter(|exchange| exchange.admitted && exchange.worker != LAGGING_WORKER);
    require(
        released
            .clone()
            .any(|exchange| exchange.answered_us > Some(exchange.arrived_us + LONGEST_WAIT_US)),
        || "nobody waited for a turn, which tests nothing".into(),
    )?;
    let mut times_us: Vec<u64> = released
        .filter_map(|exchange| exchange.answered_us)
        .collect();
    times_us.sort_unstable();
    for (first, start_us) in times_us.iter().enumerate() {
        for (count, end_us) in (1..).zip(&times_us[first..]) {
            let most = 2 + 20 * (end_us - start_us + LONGEST_WAIT_US) / SECOND_US;
            require(count <= most, || {
                format!("the queue released {count} from {start_us} to {end_us}")
            })?;
        }
    }
    Ok(())
}

fn slots_hold(world: &World, most: usize) -> Check {
    for (_, at_us) in admissions(world, "slots")? {
        let in_flight = |exchange: &&Exchange| {
            exchange.admitted
                && exchange.answered_us <= Some(at_us)
                && exchange.ended_us > Some(at_us)
        };
        let held = of_limit(world, "slots").filter(in_flight).count();
        require(held <= most, || {
            format!("{held} slots were held at {at_us}")
        })?;
    }
    Ok(())
}

fn bans_hold(world: &World) -> Check {
    let bans: Vec<_> = world
        .store
        .bans
        .iter()
        .filter(|(key, ..)| key.split(':').nth(2) == Some("ban"))
        .collect();
    require(!bans.is_empty(), || {
        "nobody was banned, which tests nothing".into()
    })?;
    admissions(world, "ban")?
        .into_iter()
        .try_for_each(|(arrived_us, answered_us)| {
            let banned = bans
                .iter()
                .any(|(_, start_us, end_us)| *start_us < arrived_us && answered_us < *end_us);
            require(!banned, || {
                format!("a banned key was admitted at {answered_us}")
            })
        })
}

/// These limits' bans last an hour, and no other wait under them is as long as a minute.
fn nobody_is_banned(world: &World, limit: &str) -> Check {
    let in_store = world
        .store
        .bans
        .iter()
        .any(|(key, ..)| key.split(':').nth(2) == Some(limit));
    let on_proxy =
        of_limit(world, limit).any(|exchange| exchange.retry_us > Some(30 * 60 * SECOND_US));
    require(!in_store && !on_proxy, || {
        format!("a client that kept within {limit} was banned")
    })?;
    require(
        of_limit(world, limit).any(|exchange| !exchange.admitted),
        || format!("nobody passed a share of {limit}, which tests nothing"),
    )
}

fn all_are_admitted(world: &World, limit: &str) -> Check {
    // What a replaced config had yet to send may wait a second for the next one to find it.
    let follows_push = |exchange: &Exchange| {
        let is_just_before = |at_us: u64| {
            (at_us..at_us + SECOND_US + LONGEST_WAIT_US).contains(&exchange.arrived_us)
        };
        world
            .pushes
            .iter()
            .any(|(worker, at_us)| *worker == exchange.worker && is_just_before(*at_us))
    };
    let refused =
        of_limit(world, limit).find(|exchange| !exchange.admitted && !follows_push(exchange));
    refused.map_or(Ok(()), |exchange| {
        Err(format!(
            "a client that had spent nothing was refused: {exchange:?}"
        ))
    })
}

fn flood_meets_the_store(world: &World, fallbacks_before: u64) -> Check {
    let fallbacks = world.fallbacks() - fallbacks_before;
    require(fallbacks == 0, || {
        format!("{fallbacks} requests of a flood were decided without a healthy store")
    })?;
    let admitted = of_limit(world, "flood")
        .filter(|exchange| exchange.admitted)
        .count();
    require(admitted == 1_000, || {
        format!("a flood got {admitted} through a limit of 1000")
    })?;
    all_are_admitted(world, "flood-keys")
}

/// The store's count may be off only by the units in calls that got no reply, and by what a proxy
/// that crashed had yet to send. `units` is what a request should come to, and `reserve` what it is first charged.
fn counts_are_within_doubt(
    world: &World,
    limit: &str,
    reserve: u64,
    units: impl Fn(&Exchange) -> u64,
) -> Check {
    let in_doubt = world.units_in_doubt.get(limit).copied().unwrap_or(0);
    let (mut least, mut most) = (0, in_doubt);
    for exchange in of_limit(world, limit) {
        least += if exchange.crashed { 0 } else { units(exchange) };
        most += if exchange.crashed {
            units(exchange).max(reserve)
        } else {
            units(exchange)
        };
    }
    let (least, spent) = (
        least.saturating_sub(in_doubt),
        world.store.spent(limit, world.now_us),
    );
    require((least..=most).contains(&spent), || {
        format!("the store counts {spent} for {limit}, outside {least} to {most}")
    })
}

fn counts_are_exact(world: &World, limit: &str, units: impl Fn(&Exchange) -> u64) -> Check {
    let (expected, spent) = (
        of_limit(world, limit).map(units).sum::<u64>(),
        world.store.spent(limit, world.now_us),
    );
    require(spent == expected, || {
        format!("the store counts {spent} for {limit}, not {expected}")
    })
}
