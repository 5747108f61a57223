//! The commands that concern one client under one limit.

use serde_json::{Value, json};

use super::{Action, Console, Problem};
use crate::operator::adjustments::{Adjustment, Effect, MAX_ADJUSTMENTS};
use crate::policy::{Limit, Rate, parse_rate};
use crate::time::Duration;

impl Console {
    /// Returns the client's standing. After a reset, that is what was cleared.
    pub(super) async fn act_on(
        &self,
        index: usize,
        digest: u128,
        action: Action,
    ) -> Result<Value, Problem> {
        let limit = &self.policy.limits[index];
        match &action {
            Action::Block { .. } if limit.is_shadow => {
                return Err(Problem::new(
                    400,
                    "that limit is in shadow mode, and refuses nobody",
                ));
            }
            Action::Block { duration } => self.add(limit, digest, Effect::Block, *duration).await?,
            Action::Grant { rate, duration } => {
                self.add(limit, digest, grant(limit, rate)?, *duration)
                    .await?
            }
            Action::Usage | Action::Reset => {}
        }
        let resets = matches!(action, Action::Reset);
        let all = self.adjustments(limit.is_fleet()).await?;
        let is_own = |one: &Adjustment| (one.identity, one.digest) == (limit.identity, digest);
        let own: Vec<Adjustment> = if limit.is_fleet() {
            all.fleet
        } else {
            all.local
        }
        .into_iter()
        .filter(is_own)
        .collect();
        // This goes by the store's own list, which may have more than the copy that `own` came from.
        if resets && self.policy.operator.is_some() {
            let lift = |list: &mut Vec<Adjustment>| {
                list.retain(|one| !is_own(one));
                Ok(())
            };
            self.adjust(limit, lift).await?;
        }
        let mut standing =
            json!({"limit": limit.name, "digest": format!("{digest:032x}"), "spent": 0});
        if let Some((counter, now)) = self
            .counters(&[(index, digest)], resets)
            .await?
            .pop()
            .flatten()
        {
            standing["spent"] = counter.spent(now).into();
            standing["capacity"] = counter.capacity().into();
            standing["reset"] = counter.time_to_live(now).secs_rounded_up().into();
            if let Some(left) = counter.ban_left(now) {
                standing["banned_for"] = left.secs_rounded_up().into();
            }
            if resets {
                log::warn!(
                    "dripgate: operator: counter reset, limit={} key={digest:032x}",
                    limit.name
                );
            }
        }
        for one in own {
            match (one.time_left(self.host.clock.now()), one.rate(limit)) {
                (Some(left), Some(rate)) => {
                    standing["grant"] = json!({"rate": rate, "for": left.secs_rounded_up()})
                }
                (Some(left), None) => standing["blocked_for"] = left.secs_rounded_up().into(),
                (None, _) => {}
            }
        }
        Ok(standing)
    }

    /// A new block takes the place of the client's old one, and a new grant likewise.
    async fn add(
        &self,
        limit: &Limit,
        digest: u128,
        effect: Effect,
        duration: Duration,
    ) -> Result<(), Problem> {
        let until = (self.host.clock.now().unix + duration).as_micros();
        let new = Adjustment {
            identity: limit.identity,
            digest,
            effect,
            until,
        };
        let put = |list: &mut Vec<Adjustment>| {
            list.retain(|one| one.place() != new.place());
            if list.len() >= MAX_ADJUSTMENTS {
                let detail = format!(
                    "there are {MAX_ADJUSTMENTS} blocks and grants already, which is the most; \
                     reset some, or move lasting ones into the config as overrides"
                );
                return Err(Problem::new(409, detail));
            }
            list.push(new);
            Ok(())
        };
        self.adjust(limit, put).await
    }
}

fn grant(limit: &Limit, rate: &str) -> Result<Effect, Problem> {
    let plain = limit.plain_rule();
    match parse_rate(rate.as_bytes(), plain.period, limit.algorithm) {
        Some(Rate::Limited {
            count: count @ 1..,
            period,
        }) => Ok(Effect::Grant { count, period }),
        _ => Err(Problem::new(
            400,
            format!(
                "the limit {} cannot take that rate; write one like its own {plain}, with a count \
                 above 0. Only a bucket's period can change, and concurrency takes a count alone",
                limit.name
            ),
        )),
    }
}
