//! Collects what a scanner finds in a response.

use super::fields::{Found, Kind, Sink};
use super::providers::{Count, InResponse, LAST_EVENT_TYPES};
use crate::algorithm::MAX_UNITS;
use crate::policy::{Tokens, tokens_in_bytes};

/// This is what a response's body has said so far.
#[derive(Default)]
pub struct Report {
    /// These are indexed by [`Count`].
    counts: [u64; 6],
    pub(super) has_usage: bool,
    has_finish_reason: bool,
    /// The body has said all that it will, even if the stream is still open.
    pub is_over: bool,
    /// This is an estimate of the output tokens in the text that was seen.
    pub output_seen: u64,
    pub model: Option<Vec<u8>>,
    /// Each has a limit's index, and its final cost.
    final_costs: Vec<(usize, u64)>,
    pub(super) event: Event,
    /// A stream of events repeats a final cost as it grows, while a batch has one for each of its results.
    pub(super) has_running_totals: bool,
}

/// This is what the present event of a stream has had.
#[derive(Default)]
pub(super) struct Event {
    pub has_usage: bool,
    pub has_choice: bool,
    pub is_last: bool,
}

impl Sink<InResponse> for Report {
    fn on_field(&mut self, meaning: InResponse, found: Found) {
        let units = || Some((found.number()?.ceil() as u64).min(MAX_UNITS));
        match meaning {
            InResponse::Usage(count) | InResponse::OpeningUsage(count) => {
                let Some(tokens) = units() else {
                    return;
                };
                self.counts[count as usize] = self.counts[count as usize].max(tokens);
                self.event.has_usage |= matches!(meaning, InResponse::Usage(_));
                self.has_usage |= self.event.has_usage;
            }
            InResponse::Model if self.model.is_none() => {
                self.model = found.text().filter(|text| !text.is_empty()).map(Into::into);
            }
            InResponse::OutputText if found.kind == Kind::JsonString => {
                self.output_seen += tokens_in_bytes(found.length as u64);
            }
            InResponse::Model | InResponse::OutputText => {}
            InResponse::Choice => self.event.has_choice |= found.kind == Kind::JsonObject,
            InResponse::EventType => {
                self.event.is_last |= LAST_EVENT_TYPES
                    .iter()
                    .any(|name| name.as_bytes() == found.written);
            }
            InResponse::FinishReason => self.has_finish_reason |= found.kind == Kind::JsonString,
            InResponse::FinalCost(limit) => {
                let (Some(units), earlier) = (units(), self.final_cost(limit).unwrap_or(0)) else {
                    return;
                };
                let units = if self.has_running_totals {
                    units.max(earlier)
                } else {
                    (units + earlier).min(MAX_UNITS)
                };
                self.final_costs.retain(|(other, _)| *other != limit);
                self.final_costs.push((limit, units));
            }
        }
    }
}

impl Report {
    /// Returns the tokens that have been reported, which may be only a running total.
    pub fn tokens(&self) -> Tokens {
        let count = |count: Count| self.counts[count as usize];
        let cached_part = count(Count::CachedPartOfInput).min(count(Count::Input));
        Tokens {
            input: count(Count::Input) - cached_part + count(Count::MoreInput),
            cached_input: cached_part + count(Count::MoreCachedInput),
            output: count(Count::Output) + count(Count::MoreOutput),
        }
    }

    /// Says whether [`Self::tokens`] is the whole of the call's usage.
    pub fn has_whole_usage(&self) -> bool {
        self.has_usage && (self.is_over || self.has_finish_reason)
    }

    pub fn final_cost(&self, limit: usize) -> Option<u64> {
        let (_, units) = self.final_costs.iter().find(|(other, _)| *other == limit)?;
        Some(*units)
    }
}
