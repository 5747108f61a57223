//! A group is up to three limits with one key. Their counters for a client share a page, so that a
//! request reads and writes it once.
//!
//! A limit joins a group when the proxy first sees it. Groups are stored, because in another one the
//! limit would not find its counters. Each is a row of its members' identities.

use dripgate_core::policy::Limit;
use dripgate_core::request::AttributeId;
use foldhash::HashMap;

use super::entry::Owner;

pub const GROUP_SIZE: usize = 3;
/// A stored group has this where it has no member yet.
const VACANT: u64 = 0;
/// From here on no group is added, and each new limit stands alone.
const MAX_GROUPS: usize = 50_000;

/// This says where one limit stands among the groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupIndex {
    /// A group is known by the identity of its first member.
    pub group: u64,
    pub position: u64,
    pub owner: Owner,
}

/// Returns where each limit stands, and adds those that are new to `groups`. `aliases` has the
/// identity under which each counts.
pub fn assign(
    groups: &mut Vec<[u64; GROUP_SIZE]>,
    limits: &[Limit],
    aliases: &[u64],
) -> Vec<GroupIndex> {
    let members = groups.as_flattened().iter().copied().zip(0..).collect();
    let mut groups = Groups {
        rows: groups,
        members,
        joinable: HashMap::default(),
    };
    let limits = || limits.iter().zip(aliases.iter().copied());
    for (limit, alias) in limits() {
        groups.offer_vacancies(limit, alias);
    }
    // Those with no match go first, since they always apply together.
    for has_match in [false, true] {
        for (limit, alias) in limits() {
            if limit.matcher.is_some() == has_match {
                groups.add(limit, alias);
            }
        }
    }
    limits()
        .map(|(limit, alias)| groups.index_of(limit, alias))
        .collect()
}

/// A fleet limit is not charged in the table, and a few sets could fill a page.
fn may_share(limit: &Limit) -> bool {
    !limit.is_fleet() && !limit.algorithm.is_set()
}

struct Groups<'a> {
    rows: &'a mut Vec<[u64; GROUP_SIZE]>,
    /// This has each member's index among those of all groups.
    members: HashMap<u64, usize>,
    /// For each key, this has the group that its next new limit joins.
    joinable: HashMap<&'a [AttributeId], usize>,
}

impl<'a> Groups<'a> {
    fn vacancy_in(&self, group: usize) -> Option<usize> {
        let position = self.rows[group]
            .iter()
            .position(|member| *member == VACANT)?;
        Some(group * GROUP_SIZE + position)
    }

    /// Lets new limits with the same key join this limit's group, if it has one with room.
    fn offer_vacancies(&mut self, limit: &'a Limit, alias: u64) {
        if may_share(limit)
            && let Some(index) = self.members.get(&alias)
            && self.vacancy_in(index / GROUP_SIZE).is_some()
        {
            self.joinable.insert(&limit.key, index / GROUP_SIZE);
        }
    }

    fn add(&mut self, limit: &'a Limit, alias: u64) {
        if self.members.contains_key(&alias) || self.rows.len() >= MAX_GROUPS {
            return;
        }
        let vacancy = match self.joinable.get(&limit.key[..]) {
            Some(group) if may_share(limit) => self.vacancy_in(*group),
            _ => None,
        };
        let index = vacancy.unwrap_or_else(|| {
            self.rows.push([VACANT; GROUP_SIZE]);
            (self.rows.len() - 1) * GROUP_SIZE
        });
        self.rows.as_flattened_mut()[index] = alias;
        self.members.insert(alias, index);
        self.offer_vacancies(limit, alias);
    }

    fn index_of(&self, limit: &Limit, alias: u64) -> GroupIndex {
        let mut found = match self.members.get(&alias) {
            Some(&index) => GroupIndex {
                group: self.rows[index / GROUP_SIZE][0],
                position: (index % GROUP_SIZE) as u64,
                owner: Owner::of_member(index),
            },
            None => GroupIndex {
                group: alias,
                position: 0,
                owner: Owner::UNGROUPED,
            },
        };
        if limit.key.is_empty() {
            found.owner = Owner::KEYLESS;
        }
        found
    }
}
