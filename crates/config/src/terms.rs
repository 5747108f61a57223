//! Compiles the numbers of a limit and of its overrides.

use dripgate_core::algorithm::{Algorithm, Period, Rule, SLOT_LIFE};
use dripgate_core::policy::{Amount, Count, MAX_LOG, Override, Rate, Terms};
use dripgate_core::request::{Attribute, AttributeId, Matcher};
use foldhash::{HashMap, HashSet};

use crate::cost::Cost;
use crate::document::{self, Optional, Queue, Units};
use crate::error::{ConfigError, Field};
use crate::matches::{self, MatchCompiler};
use crate::scalar::{Scalar, Sourced};

const MAX_OVERRIDES: usize = 100_000;

/// A limit and an override have these fields in common.
struct Written<'a> {
    rate: &'a Optional<Sourced<Rate>>,
    max: &'a Optional<Sourced<Count>>,
    burst: &'a Optional<Units>,
    queue: &'a Optional<Queue>,
    cost: &'a Optional<Cost>,
}

/// Returns the first of these fields that is given.
fn first_given<const N: usize>(fields: [(&'static str, bool); N]) -> Option<&'static str> {
    fields
        .into_iter()
        .find(|(_, is_given)| *is_given)
        .map(|(key, _)| key)
}

/// Says whether the terms may let some requests pass and refuse others.
fn may_count(terms: &Terms) -> bool {
    terms.count.from.is_some() || matches!(terms.count.default, Count::Limited(1..))
}

pub struct TermsCompiler<'a> {
    pub algorithm: Algorithm,
    pub matches: &'a mut MatchCompiler,
    pub key: &'a [AttributeId],
    /// This is a window's one period, once a rate has named it.
    pub window: Option<Period>,
}

impl TermsCompiler<'_> {
    pub fn limit(&mut self, limit: &document::Limit, field: &Field) -> Result<Terms, ConfigError> {
        let document::Limit {
            rate,
            max,
            burst,
            queue,
            cost,
            ..
        } = limit;
        let written = Written {
            rate,
            max,
            burst,
            queue,
            cost,
        };
        let defaults = Terms {
            count: Amount::fixed(Count::Unlimited),
            period: Period::Every(SLOT_LIFE),
            burst: (self.algorithm == Algorithm::LeakyBucket).then_some(Amount::fixed(1)),
            queue: 0,
            cost: Amount::fixed(1),
            weights: None,
        };
        let terms = self.terms(&written, defaults, field)?;
        // Overrides may make use of numbers that do nothing here.
        if limit.overrides.is_none() {
            refuse_idle_numbers(&written, &terms, field)?;
        }
        self.check(&terms, field)?;
        if self.algorithm == Algorithm::Concurrency {
            field.refuse_if(
                max.is_none(),
                "max",
                "is required; write how many requests may be in flight",
            )?;
        } else {
            field.refuse_if(
                rate.is_none(),
                "rate",
                "is required; write COUNT/PERIOD, such as 100/minute",
            )?;
        }
        Ok(terms)
    }

    /// Returns the overrides, and the distinct terms that they point to.
    pub fn overrides(
        &mut self,
        limit: &document::Limit,
        inherited: Terms,
        field: &Field,
    ) -> Result<(Vec<Override>, Vec<Terms>), ConfigError> {
        let mut overrides = Vec::new();
        let mut distinct = Vec::new();
        let Some(list) = &limit.overrides else {
            return Ok((overrides, distinct));
        };
        let mut spellings = HashSet::default();
        let mut indices = HashMap::default();
        for (field, entry) in list.entries(&field.key("overrides"), MAX_OVERRIDES)? {
            let document::Override {
                r#match,
                rate,
                max,
                burst,
                queue,
                cost,
            } = entry;
            let Some(written_match) = r#match else {
                return Err(field
                    .key("match")
                    .error("is required; say which requests get these numbers"));
            };
            let matcher = self.matches.matcher(written_match, &field.key("match"))?;
            field.refuse_if(
                !spellings.insert(matches::spelling(written_match)),
                "match",
                "an earlier override has the same match, and the first that fits wins; merge the two",
            )?;
            let written = Written {
                rate,
                max,
                burst,
                queue,
                cost,
            };
            self.check_override(&written, &matcher, &field)?;
            let terms = self.terms(&written, inherited, &field)?;
            refuse_idle_numbers(&written, &terms, &field)?;
            self.check(&terms, &field)?;
            let index = *indices.entry(terms).or_insert_with(|| {
                distinct.push(terms);
                distinct.len() - 1
            });
            overrides.push(Override {
                matcher,
                terms: index,
            });
        }
        Ok((overrides, distinct))
    }

    fn check_override(
        &self,
        written: &Written,
        matcher: &Matcher,
        field: &Field,
    ) -> Result<(), ConfigError> {
        let allowance = first_given([
            ("rate", written.rate.is_some()),
            ("max", written.max.is_some()),
            ("burst", written.burst.is_some()),
            ("queue", written.queue.is_some()),
        ]);
        let attributes = &self.matches.attributes.list;
        let is_model = |id: AttributeId| *attributes[id].as_sent() == Attribute::LlmModel;
        let is_on_target = matcher
            .attributes()
            .any(|id| attributes[id].is_target() && !is_model(id));
        let is_on_shared_model =
            matcher.attributes().any(is_model) && !self.key.iter().copied().any(is_model);
        match allowance {
            Some(key) if is_on_shared_model => Err(field.key(key).error(
                "the counter is the same for every model, so this override may set only cost; \
                 add llm.model to the key",
            )),
            Some(key) if is_on_target => Err(field.key(key).error(
                "the counter is the same on every path, method, host and route, so this override \
                 may set only cost; make it a limit of its own, with a match",
            )),
            None if written.cost.is_none() => {
                Err(field
                    .error("the override changes nothing; add rate, burst, queue, max or cost"))
            }
            _ => Ok(()),
        }
    }

    /// Replaces each of the terms that is written.
    fn terms(
        &mut self,
        written: &Written,
        mut terms: Terms,
        field: &Field,
    ) -> Result<Terms, ConfigError> {
        self.refuse_foreign_fields(written, field)?;
        if let Some(Scalar(rate)) = written.rate {
            self.set_rate(&mut terms, rate, &field.key("rate"))?;
        }
        if let Some(Scalar(Sourced { from, default })) = written.max {
            terms.count = self.amount(from, *default, &field.key("max"))?;
        }
        if let Some(Scalar(Sourced { from, default })) = written.burst {
            terms.burst = Some(self.amount(from, default.0, &field.key("burst"))?);
        }
        match written.cost {
            Some(Scalar(Cost::Units(Sourced { from, default }))) => {
                terms.cost = self.amount(from, default.0, &field.key("cost"))?;
                terms.weights = None;
            }
            Some(Scalar(Cost::Tokens(weights))) => {
                terms.cost = Amount::fixed(1);
                terms.weights = Some(*weights);
            }
            None => {}
        }
        if let Some(Scalar(queue)) = written.queue {
            terms.queue = queue.0;
        }
        Ok(terms)
    }

    fn set_rate(
        &mut self,
        terms: &mut Terms,
        rate: &Sourced<Rate>,
        field: &Field,
    ) -> Result<(), ConfigError> {
        match rate.default {
            Rate::Limited { count, period } => {
                terms.count = self.amount(&rate.from, Count::Limited(count), field)?;
                self.check_period(count, period, field)?;
                terms.period = period;
            }
            Rate::Unlimited => {
                terms.count = self.amount(&rate.from, Count::Unlimited, field)?;
                if rate.from.is_some() {
                    return Err(
                        field.error("the default fixes the period, so write it as COUNT/PERIOD")
                    );
                }
            }
        }
        Ok(())
    }

    fn check(&self, terms: &Terms, field: &Field) -> Result<(), ConfigError> {
        if self.algorithm == Algorithm::LeakyBucket && may_count(terms) {
            field.refuse_if(
                terms.queue == 0,
                "queue",
                "a leaky_bucket needs a queue of at least 1: the requests that may wait for their turn",
            )?;
            field.refuse_if(
                terms.cost.default > 1 || terms.cost.from.is_some() || terms.weights.is_some(),
                "cost",
                "a leaky_bucket has a burst of 1, which no higher cost fits; \
                 use token_bucket with burst and queue",
            )?;
        }
        field.refuse_if(
            self.algorithm == Algorithm::Concurrency && terms.weights.is_some(),
            "cost",
            "concurrency counts requests in flight, not tokens; use a rate",
        )?;
        if let (Some(burst), Count::Limited(count @ 1..)) = (terms.burst, terms.count.default) {
            field.refuse_if(
                burst.default > Rule::new(self.algorithm, count, terms.period).ceiling(),
                "burst",
                "would take over 100 years to refill; lower it, or raise the rate",
            )?;
        }
        Ok(())
    }

    /// Refuses a field that belongs to another algorithm.
    fn refuse_foreign_fields(&self, written: &Written, field: &Field) -> Result<(), ConfigError> {
        let algorithm = self.algorithm;
        let (key, fix) = if written.rate.is_some() && algorithm == Algorithm::Concurrency {
            ("rate", "write max instead")
        } else if written.max.is_some() && algorithm != Algorithm::Concurrency {
            ("max", "remove it, or set algorithm: concurrency")
        } else if written.burst.is_some() && algorithm != Algorithm::TokenBucket {
            ("burst", "remove it, or use token_bucket")
        } else if written.queue.is_some() && !algorithm.is_bucket() {
            ("queue", "remove it, or use token_bucket or leaky_bucket")
        } else {
            return Ok(());
        };
        Err(field
            .key(key)
            .error(format!("{} does not use it; {fix}", algorithm.name())))
    }

    fn check_period(
        &mut self,
        count: u64,
        period: Period,
        field: &Field,
    ) -> Result<(), ConfigError> {
        if period == Period::CalendarMonth && self.algorithm != Algorithm::FixedWindow {
            return Err(
                field.error("month is the calendar month, for fixed_window only; write 30d")
            );
        }
        if self.algorithm == Algorithm::SlidingLog && count > MAX_LOG {
            return Err(field.error(format!(
                "a sliding_log holds at most {MAX_LOG}; use sliding_counter"
            )));
        }
        if !self.algorithm.is_bucket() {
            let window = *self.window.get_or_insert(period);
            if window != period {
                return Err(field.error(format!(
                    "a window's period cannot change; write the rate per {window}"
                )));
            }
        }
        Ok(())
    }

    fn amount<T>(
        &mut self,
        from: &Option<Attribute>,
        default: T,
        field: &Field,
    ) -> Result<Amount<T>, ConfigError> {
        let from = match from {
            Some(Attribute::Ip | Attribute::Path | Attribute::Method) => {
                return Err(field
                    .key("from")
                    .error("never holds a number; name a claim, a property or a header"));
            }
            Some(attribute) => Some(self.matches.attribute_id(attribute, field)?),
            None => None,
        };
        Ok(Amount { from, default })
    }
}

fn refuse_idle_numbers(written: &Written, terms: &Terms, field: &Field) -> Result<(), ConfigError> {
    let given = first_given([
        ("burst", written.burst.is_some()),
        ("queue", written.queue.is_some()),
        ("cost", written.cost.is_some()),
    ]);
    match given {
        Some(key) if !may_count(terms) => Err(field
            .key(key)
            .error("does nothing where all requests pass, or none; remove it")),
        _ => Ok(()),
    }
}
