//! What the limits need and the log lacks. A limit that cannot do without such a thing is not replayed.

use dripgate_core::algorithm::Algorithm;
use dripgate_core::policy::{FinalCost, Limit, Policy};
use dripgate_core::request::{Attribute, AttributeId, Clause, Reader};

use super::exchange::Exchange;

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Attribute(AttributeId),
    Status,
    Duration,
    /// No access log has the bodies of a request and its response.
    Bodies,
    /// This is that of the limit with this index.
    FinalCost(usize),
}

impl Input {
    fn name(self, policy: &Policy) -> String {
        match self {
            Self::Attribute(id) => policy.attributes.list[id].as_sent().to_string(),
            Self::Status => "status".into(),
            Self::Bodies => "bodies".into(),
            Self::Duration => "duration".into(),
            Self::FinalCost(index) => match &policy.limits[index].final_cost {
                Some(FinalCost::Header(name)) => format!("response.header.{name}"),
                Some(FinalCost::Property(names)) => Attribute::Property(names.clone()).to_string(),
                Some(FinalCost::Body(_)) | None => String::new(),
            },
        }
    }
}

/// Returns what the limit needs to know of a response.
fn late_needs(index: usize, limit: &Limit) -> Vec<Input> {
    let mut needs = Vec::new();
    if limit.count_status.is_some() {
        needs.push(Input::Status);
    }
    if limit.algorithm == Algorithm::Concurrency {
        needs.push(Input::Duration);
    }
    if limit.reads_request_body() || limit.reads_response_body() {
        needs.push(Input::Bodies);
    } else if limit.final_cost.is_some() {
        needs.push(Input::FinalCost(index));
    }
    needs
}

pub struct Gaps {
    /// No line so far has had these.
    unseen: Vec<Input>,
    /// For each limit, this says how many requests had been played before it could be replayed.
    starts: Vec<Option<u64>>,
}

impl Gaps {
    pub fn new(policy: &Policy) -> Self {
        let mut unseen: Vec<Input> = (0..policy.attributes.list.len())
            .map(Input::Attribute)
            .collect();
        unseen.extend(
            policy
                .limits
                .iter()
                .enumerate()
                .flat_map(|(index, limit)| late_needs(index, limit)),
        );
        let mut gaps = Self {
            unseen,
            starts: vec![None; policy.limits.len()],
        };
        gaps.start_limits(policy, 0);
        gaps
    }

    pub fn is_empty(&self) -> bool {
        self.unseen.is_empty()
    }

    pub fn is_replayed(&self, limit: usize) -> bool {
        self.starts[limit].is_some()
    }

    pub fn learn_from(&mut self, exchange: &Exchange, reader: &Reader, played: u64) {
        let Exchange { policy, record, .. } = exchange;
        let before = self.unseen.len();
        self.unseen.retain(|need| match *need {
            Input::Attribute(id) if policy.attributes.list[id] == Attribute::Ip => {
                reader.address().is_none()
            }
            Input::Attribute(id) => reader.texts(id).next().is_none(),
            Input::Bodies => true,
            Input::Status => record.status.is_none(),
            Input::Duration => record.duration.is_none(),
            Input::FinalCost(index) => exchange.final_cost(&policy.limits[index]).is_none(),
        });
        if self.unseen.len() < before {
            self.start_limits(policy, played);
        }
    }

    fn start_limits(&mut self, policy: &Policy, played: u64) {
        for index in 0..policy.limits.len() {
            if self.starts[index].is_none() && self.lacking(index, &policy.limits[index]).is_empty()
            {
                self.starts[index] = Some(played);
            }
        }
    }

    /// A limit cannot be replayed with a gap in its key, in its late count, or in every clause of its match.
    fn lacking(&self, index: usize, limit: &Limit) -> Vec<Input> {
        let is_unseen = |need: &Input| self.unseen.contains(need);
        let of_key = limit.key.iter().copied().map(Input::Attribute);
        let gap_in = |clause: &Clause| {
            clause
                .iter()
                .map(|condition| Input::Attribute(condition.attribute))
                .find(is_unseen)
        };
        let of_match: Option<Vec<Input>> = limit
            .matcher
            .as_ref()
            .and_then(|matcher| matcher.clauses.iter().map(gap_in).collect());
        of_key
            .chain(late_needs(index, limit))
            .filter(is_unseen)
            .chain(of_match.unwrap_or_default())
            .collect()
    }

    /// Returns the names of what keeps the limit from being replayed.
    pub fn lacks(&self, policy: &Policy, index: usize) -> Vec<String> {
        names(&self.lacking(index, &policy.limits[index]), policy)
    }

    pub fn notes(&self, policy: &Policy) -> Vec<String> {
        let mut notes = Vec::new();
        let mut explained = Vec::new();
        for (index, Limit { name, .. }) in policy.limits.iter().enumerate() {
            let lacks = self.lacks(policy, index);
            match (self.starts[index], lacks.first()) {
                (None, _) if lacks.iter().any(|what| what == "bodies") => {
                    notes.push(format!(
                        "A log has no bodies, so the limit {name} has no figures."
                    ));
                }
                (None, Some(first)) => notes.push(format!(
                    "The log lacks {}, so the limit {name} has no figures. \
                     If a field has it, add --field {first}=FIELD.",
                    lacks.join(" and ")
                )),
                (Some(played @ 1..), _) => notes.push(format!(
                    "The first {played} requests lack something that the limit {name} needs, \
                     so its figures leave them out."
                )),
                _ => {}
            }
            explained.extend(lacks);
        }
        for what in names(&self.unseen, policy)
            .into_iter()
            .filter(|what| !explained.contains(what))
        {
            notes.push(format!(
                "The log lacks {what}, which the config reads, so it counted as absent. \
                 If a field has it, add --field {what}=FIELD."
            ));
        }
        notes
    }
}

fn names(needs: &[Input], policy: &Policy) -> Vec<String> {
    let mut names: Vec<String> = needs.iter().map(|need| need.name(policy)).collect();
    names.sort();
    names.dedup();
    names
}
