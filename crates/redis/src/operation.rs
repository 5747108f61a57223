//! An operator's operations as runs of `operation.lua`.

use dripgate_core::store::{Measure, Operation, Ranking};

use crate::answer::Shape;
use crate::names::tagged_key;

/// This is one run of the script.
pub struct Run {
    pub name: &'static str,
    pub keys: Vec<String>,
    pub arguments: Vec<Vec<u8>>,
}

/// All of an operator's keys have one hash tag, so that a script may use several in a Cluster.
pub fn runs(namespace: &str, operation: &Operation) -> (Vec<Run>, Shape) {
    let stem = tagged_key(namespace, 0);
    let text = |number: u64| number.to_string().into_bytes();
    let adjustment_keys = || {
        vec![
            format!("{stem}:adjustments:version"),
            format!("{stem}:adjustments"),
        ]
    };
    let ranking_key = |Ranking { identity, measure }: &Ranking| match measure {
        Measure::Units(period) => format!("{stem}:{identity:016x}:units:{period}"),
        Measure::Refusals(period) => format!("{stem}:{identity:016x}:refusals:{period}"),
        Measure::Bans => format!("{stem}:{identity:016x}:bans"),
    };
    let one = |name, keys, arguments, shape| {
        (
            vec![Run {
                name,
                keys,
                arguments,
            }],
            shape,
        )
    };
    match operation {
        Operation::Counters { keys, deletes } => {
            let name = if *deletes { "delete" } else { "read" };
            let run = |key: &String| Run {
                name,
                keys: vec![key.clone()],
                arguments: Vec::new(),
            };
            (keys.iter().map(run).collect(), Shape::Counter)
        }
        Operation::ReadAdjustments { known } => one(
            "fetch",
            adjustment_keys(),
            vec![text(*known)],
            Shape::Adjustments,
        ),
        Operation::SwapAdjustments {
            old,
            new,
            bytes,
            life,
        } => {
            let arguments = vec![
                text(*old),
                text(*new),
                bytes.clone(),
                text(life.secs_rounded_up()),
            ];
            one("swap", adjustment_keys(), arguments, Shape::Adjustments)
        }
        Operation::Report(scores) => {
            let mut rankings = Vec::new();
            let mut arguments = Vec::new();
            for (ranking, score) in scores {
                let index = rankings
                    .iter()
                    .position(|known| known == ranking)
                    .unwrap_or_else(|| {
                        rankings.push(*ranking);
                        rankings.len() - 1
                    });
                let kind = if ranking.measure == Measure::Bans {
                    "ban"
                } else {
                    "count"
                };
                let member = format!("{:032x}{}", score.digest, score.label);
                arguments.extend([
                    text(index as u64 + 1),
                    kind.into(),
                    text(score.amount),
                    member.into(),
                ]);
            }
            one(
                "report",
                rankings.iter().map(ranking_key).collect(),
                arguments,
                Shape::Scores,
            )
        }
        Operation::ReadRankings { rankings, count } => one(
            "rank",
            rankings.iter().map(ranking_key).collect(),
            vec![text(*count as u64)],
            Shape::Scores,
        ),
    }
}
