//! The heaviest and the most refused clients of each limit, in bounded memory.
//!
//! Counts flow from a worker's tally to its process's record, and for a fleet limit on to the store. Each
//! of those keeps only its highest rows. A heavy client is among them at every stage, so its count is whole.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::records::Record;
use crate::host::OperatorRecord;
use crate::store::Score;
use crate::time::{Duration, Now};

/// Counts are kept for periods of this length. A ranking covers the present one and the one before.
const PERIOD: Duration = Duration::from_secs(30);
/// Each limit keeps at least this many rows by each measure, however many limits share the room.
const MIN_ROWS: usize = 16;
/// A process keeps this many rows by each measure, for all its limits together.
const RECORD_ROWS: usize = 256;
/// It remembers the bans that end last, up to this many.
const MAX_BANS: usize = 1_000;

pub fn period(now: Now) -> u64 {
    now.unix.as_micros() / PERIOD.as_micros()
}

/// Returns how far back a ranking reaches.
pub fn span(now: Now) -> Duration {
    PERIOD + now.unix.since(now.unix.round_down(PERIOD))
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    /// This is the limit's identity.
    pub identity: u64,
    pub digest: u128,
    pub units: u64,
    pub refusals: u64,
    pub label: String,
}

/// Joins the rows of each client, and returns the highest of each limit and then all the others.
pub fn split_highest(mut rows: Vec<Row>, room: usize) -> (Vec<Row>, Vec<Row>) {
    rows.sort_unstable_by_key(|row| (row.identity, row.digest));
    rows.dedup_by(|row, first| {
        let is_same = (row.identity, row.digest) == (first.identity, first.digest);
        if is_same {
            first.units = first.units.saturating_add(row.units);
            first.refusals += row.refusals;
            if first.label.is_empty() {
                first.label = std::mem::take(&mut row.label);
            }
        }
        is_same
    });
    let limits = rows
        .chunk_by(|one, other| one.identity == other.identity)
        .count();
    let each = (room / limits.max(1)).max(MIN_ROWS);
    let mut is_kept = vec![false; rows.len()];
    let mut indices: Vec<usize> = (0..rows.len()).collect();
    for of_limit in indices.chunk_by_mut(|one, other| rows[*one].identity == rows[*other].identity)
    {
        for measure in [|row: &Row| row.units, |row: &Row| row.refusals] {
            if of_limit.len() > each {
                of_limit.select_nth_unstable_by_key(each, |index| Reverse(measure(&rows[*index])));
            }
            for index in of_limit.iter().take(each) {
                is_kept[*index] |= measure(&rows[*index]) > 0;
            }
        }
    }
    let mut is_kept = is_kept.into_iter();
    rows.into_iter().partition(|_| is_kept.next() == Some(true))
}

#[derive(Default, Deserialize, Serialize)]
pub struct Activity {
    period: u64,
    /// These two are of local limits.
    pub current: Vec<Row>,
    pub previous: Vec<Row>,
    /// These are of fleet limits, and have yet to go to the store.
    pub unsent: Vec<Row>,
}

impl Record for Activity {
    const NAME: OperatorRecord = OperatorRecord::Activity;
}

impl Activity {
    pub fn advance(&mut self, now: Now) {
        let period = period(now);
        if period > self.period {
            self.previous = std::mem::take(&mut self.current);
            if period > self.period + 1 {
                self.previous.clear();
            }
            // After an outage, these would pass for new.
            if period > self.period + 2 {
                self.unsent.clear();
            }
            self.period = period;
        }
    }

    pub fn add(&mut self, local: &[Row], fleet: &[Row]) {
        for (rows, news) in [(&mut self.current, local), (&mut self.unsent, fleet)] {
            if !news.is_empty() {
                (*rows, _) = split_highest([rows, news].concat(), RECORD_ROWS);
            }
        }
    }
}

/// These clients were seen to be banned. Only their counters can say whether they still are.
#[derive(Default, Deserialize, Serialize)]
pub struct Bans {
    /// Each has a limit's identity, and a score that is the ban's end in Unix seconds.
    pub local: Vec<(u64, Score)>,
    pub unsent: Vec<(u64, Score)>,
}

impl Record for Bans {
    const NAME: OperatorRecord = OperatorRecord::Bans;
}

impl Bans {
    pub fn add(&mut self, identity: u64, is_fleet: bool, score: &Score) {
        let list = if is_fleet {
            &mut self.unsent
        } else {
            &mut self.local
        };
        list.retain(|(other, known)| (*other, known.digest) != (identity, score.digest));
        let index = list.partition_point(|(_, known)| known.amount > score.amount);
        list.insert(index, (identity, score.clone()));
        list.truncate(MAX_BANS);
    }
}
