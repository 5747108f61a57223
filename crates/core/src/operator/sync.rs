//! One worker at a time fetches the fleet's blocks and grants for its process, and reports its activity.

use super::activity::{self, Activity, Bans};
use super::console::Console;
use super::records::{self, Duties};
use crate::store::{Measure, Operation, Ranking, Score};

/// A report has at most this many scores, so that it keeps the store busy only briefly.
const MAX_SCORES: usize = 512;

/// Gives `None` if the store failed. The next round then tries again, and the fleet's heartbeats report the failure.
pub async fn run(console: Console, duties: Duties) -> Option<()> {
    console.fetch_adjustments(duties.known_version).await.ok()?;
    if !duties.reports {
        return Some(());
    }
    let period = activity::period(console.host.clock.now());
    let mut scores = Vec::new();
    for row in records::update(&console.host, |activity: &mut Activity| {
        std::mem::take(&mut activity.unsent)
    }) {
        for (measure, amount) in [
            (Measure::Units(period), row.units),
            (Measure::Refusals(period), row.refusals),
        ] {
            if amount > 0 {
                let score = Score {
                    digest: row.digest,
                    amount,
                    label: row.label.clone(),
                };
                scores.push((
                    Ranking {
                        identity: row.identity,
                        measure,
                    },
                    score,
                ));
            }
        }
    }
    for (identity, score) in records::update(&console.host, |bans: &mut Bans| {
        std::mem::take(&mut bans.unsent)
    }) {
        scores.push((
            Ranking {
                identity,
                measure: Measure::Bans,
            },
            score,
        ));
    }
    for part in scores.chunks(MAX_SCORES) {
        console
            .line
            .ask(Operation::Report(part.to_vec()))
            .await
            .ok()?;
    }
    Some(())
}
