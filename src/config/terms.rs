//! Compiles the numbers of a limit and of its overrides.

use foldhash::{HashMap, HashSet};

use super::document::{self, Optional, Units};
use super::scalar::{Choice, Max, Rate, Scalar, Sourced, Whole};
use super::{Amount, ConfigError, Field, MAX_LOG, MAX_OVERRIDES, MAX_QUEUE, Override, Terms, UNLIMITED, matches};
use crate::algorithm::{Algorithm, Period, Rule, SLOT_LIFE_US};
use crate::request::{Attribute, Attributes};

/// The fields that a limit and an override have in common.
struct Written<'a> {
    rate: &'a Optional<Sourced<Rate>>,
    max: &'a Optional<Sourced<Max>>,
    burst: &'a Optional<Units>,
    queue: &'a Optional<Whole<0, MAX_QUEUE>>,
    cost: &'a Optional<Units>,
}

pub struct Compiler<'a> {
    pub algorithm: Algorithm,
    pub attributes: &'a mut Attributes,
    /// A window's one period, once a rate has named it.
    pub window: Option<Period>,
}

impl Compiler<'_> {
    pub fn limit(&mut self, limit: &document::Limit, field: &Field) -> Result<Terms, ConfigError> {
        let document::Limit { rate, max, burst, queue, cost, .. } = limit;
        let fixed = |default| Amount { from: None, default };
        let blank = Terms {
            count: fixed(UNLIMITED),
            period: Period::Every { us: SLOT_LIFE_US },
            burst: (self.algorithm == Algorithm::LeakyBucket).then_some(fixed(1)),
            queue: 0,
            cost: fixed(1),
        };
        let terms = self.terms(&Written { rate, max, burst, queue, cost }, blank, field, limit.overrides.is_some())?;
        match self.algorithm {
            Algorithm::Concurrency => {
                field.refuse_if(max.is_none(), "max", "is required; write how many requests may be in flight")
            }
            _ => field.refuse_if(rate.is_none(), "rate", "is required; write COUNT/PERIOD, such as 100/minute"),
        }?;
        Ok(terms)
    }

    /// Returns the overrides, and the distinct terms that they point to.
    pub fn overrides(
        &mut self,
        limit: &document::Limit,
        inherited: Terms,
        field: &Field,
    ) -> Result<(Vec<Override>, Vec<Terms>), ConfigError> {
        let (field, mut overrides, mut seen) = (field.key("overrides"), Vec::new(), HashSet::default());
        let (mut distinct, mut places) = (Vec::new(), HashMap::default());
        let Some(written) = &limit.overrides else {
            return Ok((overrides, distinct));
        };
        for (field, document::Override { r#match, rate, max, burst, queue, cost }) in
            written.entries(&field, MAX_OVERRIDES)?
        {
            let Some(matcher) = matches::optional(r#match.as_ref(), &field.key("match"), self.attributes)? else {
                return Err(field.key("match").error("is required; say which requests get these numbers"));
            };
            let is_new = seen.insert(r#match.as_ref().map(matches::spelling));
            field.refuse_if(
                !is_new,
                "match",
                "an earlier override has the same match, and the first that fits wins; merge the two",
            )?;
            let allowance = [
                ("rate", rate.is_some()),
                ("max", max.is_some()),
                ("burst", burst.is_some()),
                ("queue", queue.is_some()),
            ];
            let on_target =
                matcher.clauses.iter().flatten().any(|condition| self.attributes.list[condition.attribute].is_target());
            match allowance.into_iter().find(|(_, given)| *given) {
                Some((key, _)) if on_target => {
                    return Err(field.key(key).error(
                        "the counter is the same on every path, method, host and route, so this override may set only cost; make it a limit of its own, with a match",
                    ));
                }
                None if cost.is_none() => {
                    return Err(field.error("the override changes nothing; add rate, burst, queue, max or cost"));
                }
                _ => {}
            }
            let terms = self.terms(&Written { rate, max, burst, queue, cost }, inherited, &field, false)?;
            let place = *places.entry(terms).or_insert(distinct.len());
            if place == distinct.len() {
                distinct.push(terms);
            }
            overrides.push(Override { matcher, terms: place });
        }
        Ok((overrides, distinct))
    }

    /// `has_heirs` says that overrides may make use of numbers that do nothing here.
    fn terms(
        &mut self,
        written: &Written,
        mut terms: Terms,
        field: &Field,
        has_heirs: bool,
    ) -> Result<Terms, ConfigError> {
        self.refuse_unused(written, field)?;
        if let Some(Scalar(Sourced { from, default })) = written.rate {
            let field = field.key("rate");
            terms.count = self.amount(from, default.count, &field)?;
            match default.period {
                Some(period) => terms.period = self.period(default.count, period, &field)?,
                None if from.is_some() => {
                    return Err(field.error("the default fixes the period, so write it as COUNT/PERIOD"));
                }
                None => {}
            }
        }
        if let Some(Scalar(Sourced { from, default })) = written.max {
            terms.count = self.amount(from, default.0, &field.key("max"))?;
        }
        if let Some(Scalar(Sourced { from, default })) = written.burst {
            terms.burst = Some(self.amount(from, default.0, &field.key("burst"))?);
        }
        if let Some(Scalar(Sourced { from, default })) = written.cost {
            terms.cost = self.amount(from, default.0, &field.key("cost"))?;
        }
        if let Some(Scalar(queue)) = written.queue {
            terms.queue = queue.0;
        }

        let counts = terms.count.from.is_some() || !matches!(terms.count.default, 0 | UNLIMITED);
        for (key, given) in
            [("burst", written.burst.is_some()), ("queue", written.queue.is_some()), ("cost", written.cost.is_some())]
        {
            field.refuse_if(
                given && !counts && !has_heirs,
                key,
                "does nothing where all requests pass, or none; remove it",
            )?;
        }
        if self.algorithm == Algorithm::LeakyBucket && counts {
            field.refuse_if(
                terms.queue == 0,
                "queue",
                "a leaky_bucket needs a queue of at least 1: the requests that may wait for their turn",
            )?;
            field.refuse_if(
                terms.cost.default > 1 || terms.cost.from.is_some(),
                "cost",
                "a leaky_bucket has a burst of 1, which no higher cost fits; use token_bucket with burst and queue",
            )?;
        }
        if let Some(burst) = terms.burst.filter(|_| !matches!(terms.count.default, 0 | UNLIMITED)) {
            let ceiling = Rule::new(self.algorithm, terms.count.default, terms.period).ceiling();
            field.refuse_if(
                burst.default > ceiling,
                "burst",
                "would take over 100 years to refill; lower it, or raise the rate",
            )?;
        }
        Ok(terms)
    }

    fn refuse_unused(&self, written: &Written, field: &Field) -> Result<(), ConfigError> {
        let algorithm = self.algorithm;
        let fields = [
            ("rate", written.rate.is_some() && algorithm == Algorithm::Concurrency, "write max instead"),
            (
                "max",
                written.max.is_some() && algorithm != Algorithm::Concurrency,
                "remove it, or set algorithm: concurrency",
            ),
            ("burst", written.burst.is_some() && algorithm != Algorithm::TokenBucket, "remove it, or use token_bucket"),
            (
                "queue",
                written.queue.is_some() && !algorithm.is_bucket(),
                "remove it, or use token_bucket or leaky_bucket",
            ),
        ];
        match fields.into_iter().find(|(_, unused, _)| *unused) {
            Some((key, _, mend)) => Err(field.key(key).error(format!("{} does not use it; {mend}", algorithm.word()))),
            None => Ok(()),
        }
    }

    fn period(&mut self, count: u64, period: Period, field: &Field) -> Result<Period, ConfigError> {
        if period == Period::Month && self.algorithm != Algorithm::FixedWindow {
            Err(field.error("month is the calendar month, for fixed_window only; write 30d"))
        } else if self.algorithm == Algorithm::SlidingLog && count > MAX_LOG {
            Err(field.error(format!("a sliding_log holds at most {MAX_LOG}; use sliding_counter")))
        } else if !self.algorithm.is_bucket() && *self.window.get_or_insert(period) != period {
            Err(field.error(format!(
                "a window's period cannot change; write the rate per {}",
                self.window.unwrap_or(period)
            )))
        } else {
            Ok(period)
        }
    }

    fn amount(&mut self, from: &Option<Attribute>, default: u64, field: &Field) -> Result<Amount, ConfigError> {
        let from = match from {
            Some(Attribute::Ip | Attribute::Path | Attribute::Method) => {
                return Err(field.key("from").error("never holds a number; name a claim, a property or a header"));
            }
            Some(attribute) => Some(matches::attribute_id(attribute, field, self.attributes)?),
            None => None,
        };
        Ok(Amount { from, default })
    }
}
