//! What the limits need and the log lacks. A limit that cannot do without such a thing is not replayed.

use dripgate::algorithm::Algorithm;
use dripgate::config::{FinalCost, Limit, Policy};
use dripgate::request::{Attribute, AttributeId, Clause, Reader};

use super::log::Record;
use super::log::fields::Fields;
use super::request::final_cost;

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Attribute(AttributeId),
    Status,
    Duration,
    /// This is that of the limit at this place.
    FinalCost(usize),
}

impl Need {
    fn name(self, policy: &Policy) -> String {
        match self {
            Self::Attribute(id) => policy.attributes.list[id].as_sent().to_string(),
            Self::Status => "status".into(),
            Self::Duration => "duration".into(),
            Self::FinalCost(at) => match &policy.limits[at].final_cost {
                Some(FinalCost::Header(name)) => format!("response.header.{name}"),
                Some(FinalCost::Property(names)) => Attribute::Property(names.clone()).to_string(),
                None => String::new(),
            },
        }
    }
}

/// What the limit needs to know of a response.
fn late_needs(at: usize, limit: &Limit) -> impl Iterator<Item = Need> {
    let needs = [
        (!limit.count_status.is_empty()).then_some(Need::Status),
        (limit.algorithm == Algorithm::Concurrency).then_some(Need::Duration),
        limit.final_cost.as_ref().map(|_| Need::FinalCost(at)),
    ];
    needs.into_iter().flatten()
}

pub struct Gaps {
    /// No line so far has had these.
    unseen: Vec<Need>,
    /// For each limit, how many requests had been played before it could be replayed.
    starts: Vec<Option<u64>>,
}

impl Gaps {
    pub fn new(policy: &Policy) -> Self {
        let mut unseen: Vec<Need> = (0..policy.attributes.list.len()).map(Need::Attribute).collect();
        unseen.extend(policy.limits.iter().enumerate().flat_map(|(at, limit)| late_needs(at, limit)));
        let mut gaps = Self { unseen, starts: vec![None; policy.limits.len()] };
        gaps.start_limits(policy, 0);
        gaps
    }

    pub fn is_empty(&self) -> bool {
        self.unseen.is_empty()
    }

    pub fn is_replayed(&self, limit: usize) -> bool {
        self.starts[limit].is_some()
    }

    pub fn note(&mut self, policy: &Policy, fields: &Fields, record: &Record, reader: &Reader, played: u64) {
        let before = self.unseen.len();
        self.unseen.retain(|need| match *need {
            Need::Attribute(id) if policy.attributes.list[id] == Attribute::Ip => reader.address().is_none(),
            Need::Attribute(id) => reader.texts(id).next().is_none(),
            Need::Status => record.status.is_none(),
            Need::Duration => record.duration_us.is_none(),
            Need::FinalCost(at) => final_cost(&policy.limits[at], fields, record).is_none(),
        });
        if self.unseen.len() < before {
            self.start_limits(policy, played);
        }
    }

    fn start_limits(&mut self, policy: &Policy, played: u64) {
        for at in 0..policy.limits.len() {
            if self.starts[at].is_none() && self.lacking(at, &policy.limits[at]).is_empty() {
                self.starts[at] = Some(played);
            }
        }
    }

    /// What keeps the limit from being replayed: a gap in its key, in its late count, or in every clause of its match.
    fn lacking(&self, at: usize, limit: &Limit) -> Vec<Need> {
        let is_unseen = |need: &Need| self.unseen.contains(need);
        let of_key = limit.key.iter().copied().map(Need::Attribute);
        let gap_in =
            |clause: &Clause| clause.iter().map(|condition| Need::Attribute(condition.attribute)).find(is_unseen);
        let of_match: Option<Vec<Need>> =
            limit.matcher.as_ref().and_then(|matcher| matcher.clauses.iter().map(gap_in).collect());
        of_key.chain(late_needs(at, limit)).filter(is_unseen).chain(of_match.unwrap_or_default()).collect()
    }

    /// The names of what keeps the limit from being replayed.
    pub fn lacks(&self, policy: &Policy, at: usize) -> Vec<String> {
        names(&self.lacking(at, &policy.limits[at]), policy)
    }

    pub fn notes(&self, policy: &Policy) -> Vec<String> {
        let (mut notes, mut explained) = (Vec::new(), Vec::new());
        for (at, Limit { name, .. }) in policy.limits.iter().enumerate() {
            let lacks = self.lacks(policy, at);
            match (self.starts[at], lacks.first()) {
                (None, Some(first)) => notes.push(format!(
                    "The log lacks {}, so the limit {name} has no figures. If a field has it, add --field {first}=FIELD.",
                    lacks.join(" and ")
                )),
                (Some(played @ 1..), _) => notes.push(format!(
                    "The first {played} requests lack something that the limit {name} needs, so its figures leave them out."
                )),
                _ => {}
            }
            explained.extend(lacks);
        }
        for what in names(&self.unseen, policy).into_iter().filter(|what| !explained.contains(what)) {
            notes.push(format!(
                "The log lacks {what}, which the config reads, so it counted as absent. If a field has it, add --field {what}=FIELD."
            ));
        }
        notes
    }
}

fn names(needs: &[Need], policy: &Policy) -> Vec<String> {
    let mut names: Vec<String> = needs.iter().map(|need| need.name(policy)).collect();
    names.sort();
    names.dedup();
    names
}
