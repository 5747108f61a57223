//! Groups of limits whose counters for a key share a page, so that a request reads and writes it once.
//!
//! A limit gets its seat when the proxy first sees it. Seats are stored, because under another one it
//! would not find its counters: a row of identities for each group.

use foldhash::HashMap;

use super::page::Owner;
use crate::config::Limit;
use crate::request::AttributeId;

pub const SEATS: usize = 3;
const VACANT: u64 = 0;
/// From here on nothing is added, and each new limit stands alone.
const MAX_GROUPS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The identity of the group's first limit.
    pub group: u64,
    pub number: u64,
    pub owner: Owner,
}

/// Each limit's seat, by its place in the policy. `aliases` has the identity under which each counts.
/// New limits are added to `groups`.
pub fn seats(groups: &mut Vec<[u64; SEATS]>, limits: &[Limit], aliases: &[u64]) -> Vec<Seat> {
    let mut places: HashMap<u64, usize> = groups.as_flattened().iter().copied().zip(0..).collect();
    let limits = || limits.iter().zip(aliases.iter().copied());
    // For each key, the group that its next new limit joins.
    let mut joinable: HashMap<&[AttributeId], usize> = HashMap::default();
    // A fleet limit is not charged in the table, and a few sets could fill a page.
    let may_share = |limit: &Limit| !limit.is_fleet() && !limit.algorithm.is_set();
    for (limit, alias) in limits().filter(|(limit, _)| may_share(limit)) {
        let group = places.get(&alias).map(|place| place / SEATS);
        joinable.extend(group.filter(|group| groups[*group].contains(&VACANT)).map(|group| (&limit.key[..], group)));
    }
    // Those with no match go first, since they always apply together.
    for has_match in [false, true] {
        for (limit, alias) in limits().filter(|(limit, _)| limit.matcher.is_some() == has_match) {
            if places.contains_key(&alias) || groups.len() >= MAX_GROUPS {
                continue;
            }
            let vacancy = |group: &usize| Some((*group, groups[*group].iter().position(|seat| *seat == VACANT)?));
            let joined = joinable.get(&limit.key[..]).filter(|_| may_share(limit)).and_then(vacancy);
            let (group, number) = joined.unwrap_or_else(|| {
                groups.push([VACANT; SEATS]);
                (groups.len() - 1, 0)
            });
            groups[group][number] = alias;
            places.insert(alias, group * SEATS + number);
            joinable.extend(may_share(limit).then_some((&limit.key[..], group)));
        }
    }
    let seat_of = |(limit, alias): (&Limit, u64)| {
        let place = places.get(&alias).copied();
        let owner = if limit.key.is_empty() { Owner::KEYLESS } else { Owner::of_seat(place) };
        match place {
            Some(place) => Seat { group: groups[place / SEATS][0], number: (place % SEATS) as u64, owner },
            None => Seat { group: alias, number: 0, owner },
        }
    };
    limits().map(seat_of).collect()
}
