//! Gives charges their final costs from what a response's body has said.

use super::exchange::Exchange;
use super::ledger::Ledger;
use super::open_request::OpenRequest;
use super::tracked_charge::State;
use crate::body::Report;
use crate::host::{LimitMetric, Metric};
use crate::policy::{FinalCost, Limit, Match, Policy, Tokens, Weights};
use crate::request::Metadata;

/// The caller does this once the response's body has said all that it will. Doing it again changes nothing.
pub fn price(
    request: &mut OpenRequest,
    exchange: &Exchange,
    metadata: &dyn Metadata,
    ledger: &Ledger,
) {
    let nothing = Report::default();
    let report = exchange
        .response_body
        .as_ref()
        .map_or(&nothing, |body| body.report());
    let mut last_counted = None;
    for tracked in &mut request.charges {
        let index = tracked.charge.limit;
        let limit = &ledger.policy.limits[index];
        if tracked.final_cost.is_some()
            || matches!(tracked.state, State::Settled | State::Refused { .. })
        {
            continue;
        }
        if let Some(FinalCost::Body(_)) = limit.final_cost {
            tracked.final_cost = report.final_cost(index);
        }
        let Some((_, weights)) = exchange.weights.iter().find(|(other, _)| *other == index) else {
            continue;
        };
        let call = Call {
            exchange,
            report,
            metadata,
            policy: &ledger.policy,
        };
        let (tokens, is_estimate) = call.tokens();
        let cost = call.weights(limit, *weights).cost_of(tokens);
        tracked.final_cost = Some(if is_estimate {
            cost.max(tracked.charge.cost)
        } else {
            cost
        });
        // A request with several keys has a charge for each, and counts once.
        if last_counted.replace(index) != Some(index) {
            for (metric, value) in [
                (LimitMetric::InputTokens, tokens.input + tokens.cached_input),
                (LimitMetric::OutputTokens, tokens.output),
                (LimitMetric::Estimated, is_estimate.into()),
            ] {
                ledger
                    .host
                    .metrics
                    .record(Metric::Limit(index, metric), value);
            }
        }
    }
}

struct Call<'a> {
    exchange: &'a Exchange,
    report: &'a Report,
    metadata: &'a dyn Metadata,
    policy: &'a Policy,
}

impl Call<'_> {
    /// Returns the tokens that it used, and whether those are only an estimate.
    fn tokens(&self) -> (Tokens, bool) {
        let reported = self.report.tokens();
        if self.report.has_whole_usage() {
            return (reported, false);
        }
        let expected = self
            .exchange
            .with_reader(self.policy, self.metadata, |reader| {
                Tokens::expected(&reader)
            });
        let has_output = self.report.output_seen > 0 || reported != Tokens::default();
        // An error that the proxy made, such as for a timeout, may hide work that the upstream did.
        let is_upstreams_error =
            || self.exchange.status >= Some(400) && !self.metadata.was_cut_short();
        if !has_output && (expected == Tokens::default() || is_upstreams_error()) {
            return (Tokens::default(), false);
        }
        let has_input = reported.input + reported.cached_input > 0;
        let estimate = Tokens {
            input: if has_input {
                reported.input
            } else {
                expected.input
            },
            cached_input: reported.cached_input,
            output: reported.output.max(self.report.output_seen),
        };
        (estimate, true)
    }

    /// A client can name a cheap model and be served a dear one, so the model that answered has a say too.
    fn weights(&self, limit: &Limit, asked: Weights) -> Weights {
        let Some(model) = self
            .report
            .model
            .as_deref()
            .filter(|_| !limit.overrides.is_empty())
        else {
            return asked;
        };
        let weights_for = |model: &[u8]| {
            self.exchange
                .with_reader(self.policy, self.metadata, |reader| {
                    Match::weights(limit, &reader.with_model(model))
                })
        };
        let served = weights_for(model);
        if served == Some(asked) || weights_for(without_date(model)) == Some(asked) {
            return asked;
        }
        served.map_or(asked, |served| served.dearest(asked))
    }
}

/// Providers answer a call to `gpt-4o-mini` with the name of its release, such as `gpt-4o-mini-2024-07-18`.
fn without_date(model: &[u8]) -> &[u8] {
    for shape in [&b"-0000-00-00"[..], b"-00000000"] {
        let (name, end) = model.split_at(model.len().saturating_sub(shape.len()));
        if end
            .iter()
            .map(|byte| if byte.is_ascii_digit() { &b'0' } else { byte })
            .eq(shape)
        {
            return name;
        }
    }
    model
}
