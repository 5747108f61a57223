//! One worker's recent counts for each client, which it passes to its process once a second.

use std::sync::Arc;

use foldhash::HashMap;

use super::activity::{self, Activity, Bans, Row, split_highest};
use super::records;
use crate::counting::Charge;
use crate::host::Host;
use crate::policy::Policy;
use crate::request::Reader;
use crate::store::Score;
use crate::time::{Duration, Instant, Now, UnixTime};

const FLUSH_INTERVAL: Duration = Duration::SECOND;
/// With this many more clients than it last kept, the tally forgets the lightest.
const MAX_GROWTH: usize = 4_096;
const ROWS_KEPT: usize = 512;
/// Each flush passes on this many by each measure. The rest go on adding up.
const ROWS_FLUSHED: usize = 128;
/// In one second, a worker looks into this many clients that may have been banned.
const MAX_SUSPECTS: usize = 256;
const MAX_LABEL_BYTES: usize = 64;

pub struct Tally {
    policy: Arc<Policy>,
    host: Host,
    /// These are under a limit's index and a digest.
    counts: HashMap<(usize, u128), Counts>,
    kept: usize,
    suspects: HashMap<(usize, u128), Suspect>,
    period: u64,
    flush_at: Instant,
}

#[derive(Default)]
struct Counts {
    units: u64,
    refusals: u64,
    label: Option<Box<str>>,
}

struct Suspect {
    charge: Charge,
    label: Option<Box<str>>,
    /// The store's word on a ban may come after the first look, so each gets a second.
    was_looked_at: bool,
}

impl Tally {
    pub(super) fn new(policy: Arc<Policy>, host: Host, now: Now) -> Self {
        Self {
            policy,
            host,
            counts: HashMap::default(),
            kept: 0,
            suspects: HashMap::default(),
            period: activity::period(now),
            flush_at: now.monotonic,
        }
    }

    fn of(&mut self, limit: usize, digest: u128) -> &mut Counts {
        if self.counts.len() >= self.kept + MAX_GROWTH {
            let (highest, _) = split_highest(self.take_rows(), ROWS_KEPT);
            self.put_back(highest);
        }
        self.counts.entry((limit, digest)).or_default()
    }

    /// Reads the limit's label from the request, unless this client has one already.
    pub fn label(&mut self, limit: usize, digest: u128, reader: &Reader) {
        let Some(attribute) = self.policy.limits[limit].label else {
            return;
        };
        self.of(limit, digest).label.get_or_insert_with(|| {
            // JSON leaves some control characters as they are, and may be printed on a terminal.
            let mut text = reader
                .shown(attribute)
                .unwrap_or_default()
                .replace(char::is_control, "?");
            text.truncate(text.floor_char_boundary(MAX_LABEL_BYTES));
            text.into()
        });
    }

    pub fn on_spent(&mut self, charge: &Charge, units: u64) {
        let counts = self.of(charge.limit, charge.digest);
        counts.units = counts.units.saturating_add(units);
    }

    pub fn on_refused(&mut self, charge: &Charge) {
        self.of(charge.limit, charge.digest).refusals += 1;
        self.suspect_ban(charge);
    }

    pub fn suspect_ban(&mut self, charge: &Charge) {
        let client = (charge.limit, charge.digest);
        if charge.rule.ban.is_some()
            && charge.rule.capacity > 0
            && self.suspects.len() < MAX_SUSPECTS
        {
            let label = self
                .counts
                .get(&client)
                .and_then(|counts| counts.label.clone());
            self.suspects.insert(
                client,
                Suspect {
                    charge: *charge,
                    label,
                    was_looked_at: false,
                },
            );
        }
    }

    pub(super) fn on_tick(&mut self, now: Now) {
        if now.monotonic < self.flush_at {
            return;
        }
        self.flush_at = now.monotonic + FLUSH_INTERVAL;
        self.flush_bans();
        if self.counts.is_empty() {
            return;
        }
        let (highest, mut rest) = split_highest(self.take_rows(), ROWS_FLUSHED);
        // What is left over from one period would count in a later one.
        if std::mem::replace(&mut self.period, activity::period(now)) != self.period {
            rest.clear();
        }
        self.put_back(rest);
        let (mut local, mut fleet) = (Vec::new(), Vec::new());
        for row in highest {
            let limit = &self.policy.limits[row.identity as usize];
            let list = if limit.is_fleet() {
                &mut fleet
            } else {
                &mut local
            };
            list.push(Row {
                identity: limit.identity,
                ..row
            });
        }
        records::update(&self.host, |activity: &mut Activity| {
            activity.advance(now);
            activity.add(&local, &fleet);
        });
    }

    /// Within the tally, a limit's index stands for its identity.
    fn take_rows(&mut self) -> Vec<Row> {
        let row = |((limit, digest), counts): ((usize, u128), Counts)| Row {
            identity: limit as u64,
            digest,
            units: counts.units,
            refusals: counts.refusals,
            label: counts.label.unwrap_or_default().into(),
        };
        self.counts.drain().map(row).collect()
    }

    fn put_back(&mut self, rows: Vec<Row>) {
        for Row {
            identity,
            digest,
            units,
            refusals,
            label,
        } in rows
        {
            let label = (!label.is_empty()).then(|| label.into());
            self.counts.insert(
                (identity as usize, digest),
                Counts {
                    units,
                    refusals,
                    label,
                },
            );
        }
        self.kept = self.counts.len().min(ROWS_KEPT * self.policy.limits.len());
    }

    fn flush_bans(&mut self) {
        let mut found = Vec::new();
        self.suspects.retain(
            |_,
             Suspect {
                 charge,
                 label,
                 was_looked_at,
             }| {
                // For a fleet limit, this is the process's copy of what the store last said.
                let (counter, now) = self.host.counters.get(charge.counter, &charge.rule);
                let Some(left) = counter.ban_left(charge.rule.local_time(now)) else {
                    return !std::mem::replace(was_looked_at, true);
                };
                let amount = (now.unix + left).since(UnixTime::ORIGIN).secs_rounded_up();
                let label = label.take().unwrap_or_default().into();
                found.push((
                    &self.policy.limits[charge.limit],
                    Score {
                        digest: charge.digest,
                        amount,
                        label,
                    },
                ));
                false
            },
        );
        if !found.is_empty() {
            records::update(&self.host, |bans: &mut Bans| {
                for (limit, score) in &found {
                    bans.add(limit.identity, limit.is_fleet(), score);
                }
            });
        }
    }
}
