//! The commands that list clients. Neither walks the counters.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{Console, Problem, Scopes};
use crate::operator::activity::{self, Activity, Bans, Row, split_highest};
use crate::operator::records;
use crate::policy::Limit;
use crate::store::{Answer, Failure, Measure, Operation, Ranking, Score};

/// This many are read from each of the store's rankings.
const RANKING_ROWS: usize = 200;
const BAN_ROWS: usize = 1_000;

impl Console {
    fn limits(&self) -> impl Iterator<Item = (usize, &Limit)> {
        let limits = self.policy.limits.iter().enumerate();
        limits.filter(|(_, limit)| limit.is_fleet() || self.scopes == Scopes::Both)
    }

    /// Returns the scores of each measure's ranking.
    async fn rankings(
        &self,
        limit: &Limit,
        measures: &[Measure],
        count: usize,
    ) -> Result<Vec<Vec<Score>>, Failure> {
        let rankings = measures
            .iter()
            .map(|measure| Ranking {
                identity: limit.identity,
                measure: *measure,
            })
            .collect();
        match self
            .line
            .ask(Operation::ReadRankings { rankings, count })
            .await?
            .pop()
        {
            Some(Answer::Scores { lists, .. }) if lists.len() == measures.len() => Ok(lists),
            _ => Err(Failure::unreadable()),
        }
    }

    async fn fleet_rows(&self, limit: &Limit, period: u64) -> Result<Vec<Row>, Failure> {
        let before = period.saturating_sub(1);
        let measures = [
            Measure::Units(period),
            Measure::Units(before),
            Measure::Refusals(period),
            Measure::Refusals(before),
        ];
        let mut rows = Vec::new();
        for (measure, scores) in measures
            .iter()
            .zip(self.rankings(limit, &measures, RANKING_ROWS).await?)
        {
            for Score {
                digest,
                amount,
                label,
            } in scores
            {
                let (units, refusals) = if matches!(measure, Measure::Units(_)) {
                    (amount, 0)
                } else {
                    (0, amount)
                };
                rows.push(Row {
                    identity: limit.identity,
                    digest,
                    units,
                    refusals,
                    label,
                });
            }
        }
        Ok(rows)
    }

    pub(super) async fn top(&self, count: usize) -> Result<Value, Problem> {
        let now = self.host.clock.now();
        let local: Vec<Row> = records::update(&self.host, |activity: &mut Activity| {
            activity.advance(now);
            [&activity.current[..], &activity.previous].concat()
        });
        let mut limits = Vec::new();
        for (_, limit) in self.limits() {
            let rows = if limit.is_fleet() {
                self.fleet_rows(limit, activity::period(now)).await?
            } else {
                local
                    .iter()
                    .filter(|row| row.identity == limit.identity)
                    .cloned()
                    .collect()
            };
            let (mut rows, _) = split_highest(rows, count);
            let mut highest = |measure: fn(&Row) -> u64| -> Vec<Value> {
                rows.sort_unstable_by_key(|row| (Reverse(measure(row)), row.digest));
                let show = |row: &Row| json!({"digest": format!("{:032x}", row.digest), "label": row.label, "units": row.units, "refused": row.refusals});
                rows.iter()
                    .filter(|row| measure(row) > 0)
                    .take(count)
                    .map(show)
                    .collect()
            };
            let scope = if limit.is_fleet() { "fleet" } else { "local" };
            limits.push(json!({
                "name": limit.name,
                "scope": scope,
                "heaviest": highest(|row| row.units),
                "most_refused": highest(|row| row.refusals),
            }));
        }
        Ok(json!({"seconds": activity::span(now).as_secs(), "limits": limits}))
    }

    pub(super) async fn bans(&self) -> Result<Value, Problem> {
        let mut entries = Vec::new();
        let local = records::update(&self.host, |bans: &mut Bans| bans.local.clone());
        for (index, limit) in self.limits().filter(|(_, limit)| limit.ban.is_some()) {
            let mut scores = if limit.is_fleet() {
                self.rankings(limit, &[Measure::Bans], BAN_ROWS)
                    .await?
                    .concat()
            } else {
                local
                    .iter()
                    .filter(|(identity, _)| *identity == limit.identity)
                    .map(|(_, score)| score.clone())
                    .collect()
            };
            scores.sort_unstable_by_key(|score| (score.digest, score.label.is_empty()));
            scores.dedup_by_key(|score| score.digest);
            let clients: Vec<_> = scores.iter().map(|score| (index, score.digest)).collect();
            for (score, reading) in scores.iter().zip(self.counters(&clients, false).await?) {
                if let Some(left) = reading.and_then(|(counter, now)| counter.ban_left(now)) {
                    let mut entry = entry("ban", limit, score.digest, left.secs_rounded_up());
                    entry["label"] = score.label.as_str().into();
                    entries.push(entry);
                }
            }
        }
        let all = self.adjustments(self.policy.has_fleet_limits()).await?;
        let limits: HashMap<_, _> = self
            .limits()
            .map(|(_, limit)| ((limit.identity, limit.is_fleet()), limit))
            .collect();
        let now = self.host.clock.now();
        for (one, is_fleet) in all
            .local
            .iter()
            .map(|one| (one, false))
            .chain(all.fleet.iter().map(|one| (one, true)))
        {
            if let (Some(limit), Some(left)) =
                (limits.get(&(one.identity, is_fleet)), one.time_left(now))
            {
                let rate = one.rate(limit);
                let mut entry = entry(
                    if rate.is_some() { "grant" } else { "block" },
                    limit,
                    one.digest,
                    left.secs_rounded_up(),
                );
                if let Some(rate) = rate {
                    entry["rate"] = rate.into();
                }
                entries.push(entry);
            }
        }
        Ok(json!({"entries": entries}))
    }
}

fn entry(kind: &str, limit: &Limit, digest: u128, seconds: u64) -> Value {
    json!({"kind": kind, "limit": limit.name, "digest": format!("{digest:032x}"), "for": seconds})
}
