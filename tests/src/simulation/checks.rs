//! The promises of docs/fleet.md, checked against what clients saw.
//!
//! A request is debited some time between its arrival and its answer, so it counts as within a
//! span only when both are.

use dripgate::algorithm::{MILLISECOND_US, SECOND_US};

use super::world::{Exchange, TICK_US, TIMEOUT_US, World};

type Check = Result<(), String>;

fn require(holds: bool, broken: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(broken()) }
}

pub fn all(world: &World) -> Check {
    answers_come_in_time(world)?;
    spans_hold(world, "leased-bucket", |span_us| 600 + 300 * (span_us + 250 * MILLISECOND_US) / SECOND_US)?;
    spans_hold(world, "bucket", |span_us| 20 + 20 * span_us / SECOND_US)?;
    spans_hold(world, "log", |span_us| 20 * (span_us / SECOND_US + 1))?;
    windows_hold(world, "leased-window", 400)?;
    windows_hold(world, "sliding", 20)?;
    slots_hold(world, 10)?;
    bans_hold(world)?;
    nothing_counts_twice(world, "tally", |_| (1, 1))?;
    nothing_counts_twice(world, "late", |exchange| (exchange.final_cost.min(40), exchange.final_cost.max(40)))?;
    counts_are_exact(world, "calm-leased", |_| 1)?;
    counts_are_exact(world, "calm-late", |exchange| if exchange.status == 200 { exchange.final_cost } else { 0 })?;
    counts_are_exact(world, "slots", |_| 0)
}

fn of_limit<'a>(world: &'a World, limit: &'a str) -> impl Iterator<Item = &'a Exchange> + Clone {
    world.exchanges.iter().filter(move |exchange| exchange.limit == limit)
}

/// The arrival and answer of each admitted request, in order of answer.
fn admissions(world: &World, limit: &str) -> Result<Vec<(u64, u64)>, String> {
    let mut spans: Vec<_> = of_limit(world, limit)
        .filter(|exchange| exchange.admitted)
        .map(|exchange| (exchange.arrived_us, exchange.answered_us.unwrap()))
        .collect();
    spans.sort_by_key(|(_, answered_us)| *answered_us);
    let sent = of_limit(world, limit).count();
    require(spans.len() > sent / 50 && spans.len() < sent, || {
        format!("{limit} admitted {} of {sent}, which tests nothing", spans.len())
    })?;
    Ok(spans)
}

fn answers_come_in_time(world: &World) -> Check {
    let is_late = |exchange: &&Exchange| match exchange.answered_us {
        Some(answered_us) => answered_us - exchange.arrived_us > TIMEOUT_US + TICK_US,
        None => !exchange.crashed,
    };
    world.exchanges.iter().find(is_late).map_or(Ok(()), |exchange| Err(format!("no answer in time: {exchange:?}")))
}

fn spans_hold(world: &World, limit: &str, most: impl Fn(u64) -> u64) -> Check {
    let admissions = admissions(world, limit)?;
    for (start_us, _) in &admissions {
        for (before, (_, end_us)) in admissions.iter().filter(|(arrived_us, _)| arrived_us >= start_us).enumerate() {
            require((before as u64) < most(end_us - start_us), || {
                format!("{limit} admitted {} from {start_us} to {end_us}", before + 1)
            })?;
        }
    }
    Ok(())
}

fn windows_hold(world: &World, limit: &str, most: usize) -> Check {
    let mut seconds: Vec<_> = admissions(world, limit)?
        .into_iter()
        .map(|(arrived_us, answered_us)| (arrived_us / SECOND_US, answered_us / SECOND_US))
        .collect();
    seconds.retain(|(arrived, answered)| arrived == answered);
    seconds.chunk_by(|one, other| one == other).try_for_each(|window| {
        require(window.len() <= most, || format!("{limit} admitted {} in one window", window.len()))
    })
}

fn slots_hold(world: &World, most: usize) -> Check {
    for (_, at_us) in admissions(world, "slots")? {
        let in_flight = |exchange: &&Exchange| {
            exchange.admitted && exchange.answered_us <= Some(at_us) && exchange.ended_us > Some(at_us)
        };
        let held = of_limit(world, "slots").filter(in_flight).count();
        require(held <= most, || format!("{held} slots were held at {at_us}"))?;
    }
    Ok(())
}

fn bans_hold(world: &World) -> Check {
    require(!world.store.bans.is_empty(), || "nobody was banned, which tests nothing".into())?;
    admissions(world, "ban")?.into_iter().try_for_each(|(arrived_us, answered_us)| {
        let banned =
            world.store.bans.iter().any(|(_, start_us, end_us)| *start_us < arrived_us && answered_us < *end_us);
        require(!banned, || format!("a banned key was admitted at {answered_us}"))
    })
}

/// `units` gives the least and the most that a request may come to when a write is in doubt.
fn nothing_counts_twice(world: &World, limit: &str, units: impl Fn(&Exchange) -> (u64, u64)) -> Check {
    let most: u64 = of_limit(world, limit).map(|exchange| units(exchange).1).sum();
    let owed: u64 = of_limit(world, limit).filter(|exchange| !exchange.crashed).map(|exchange| units(exchange).0).sum();
    let (least, spent) = (
        owed.saturating_sub(world.unrun_units.get(limit).copied().unwrap_or(0)),
        world.store.spent(limit, world.now_us),
    );
    require((least..=most).contains(&spent), || {
        format!("the store counts {spent} for {limit}, outside {least} to {most}")
    })
}

fn counts_are_exact(world: &World, limit: &str, units: impl Fn(&Exchange) -> u64) -> Check {
    let (expected, spent) = (of_limit(world, limit).map(units).sum::<u64>(), world.store.spent(limit, world.now_us));
    require(spent == expected, || format!("the store counts {spent} for {limit}, not {expected}"))
}
