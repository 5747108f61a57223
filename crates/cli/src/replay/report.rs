//! What a replay found. `--json` prints just this.

use std::collections::BTreeMap;

use dripgate_core::time::UnixTime;
use serde::Serialize;

/// A report gives the numbers of this many unreadable lines.
const MAX_LOCATED: usize = 10;

#[derive(Serialize)]
pub struct Report {
    pub log: String,
    pub requests: u64,
    /// This counts refusals by any limit, shadow ones included.
    pub refused: u64,
    pub first: String,
    pub last: String,
    pub limits: Vec<LimitReport>,
    pub not_replayed: Vec<NotReplayed>,
    pub most_refused: Vec<ClientReport>,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub left_out: LeftOut,
    pub timeline: TimelineReport,
}

#[derive(Serialize)]
pub struct LimitReport {
    pub name: String,
    pub shadow: bool,
    pub allowed: u64,
    pub refused: u64,
    pub delayed: u64,
    pub missing_key: u64,
    pub clients: usize,
    pub refused_clients: usize,
    pub rate_for_99: Option<String>,
    pub rate_for_99_9: Option<String>,
    /// This says how many clients needed a count of up to 1, 2, 4, 8 and so on.
    pub demand: Vec<u64>,
}

/// This limit has no figures, because the log lacks what it needs.
#[derive(Serialize)]
pub struct NotReplayed {
    pub name: String,
    pub lacks: Vec<String>,
}

#[derive(Serialize)]
pub struct ClientReport {
    pub limit: String,
    /// This is printable ASCII, with anything else escaped.
    pub key: String,
    pub digest: String,
    pub requests: u64,
    pub refused: u64,
    pub first_refused: String,
    pub last_refused: String,
    pub needed: String,
}

#[derive(Serialize)]
pub struct TimelineReport {
    pub step_seconds: u64,
    pub steps: Vec<StepReport>,
}

#[derive(Serialize)]
pub struct StepReport {
    pub start: String,
    pub requests: u64,
    pub refused: BTreeMap<String, u64>,
}

/// These lines were not played.
#[derive(Default, Serialize)]
pub struct LeftOut {
    pub no_requests: u64,
    /// These are a sidecar's.
    pub outbound: u64,
    pub unreadable: Unreadable,
}

impl LeftOut {
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.no_requests > 0 {
            notes.push(format!(
                "Lines that are no HTTP requests, such as TCP connections or an application's \
                 messages: {}.",
                self.no_requests
            ));
        }
        if self.outbound > 0 {
            notes.push(format!(
                "Outbound requests of a sidecar, which the filter would not see: {}.",
                self.outbound
            ));
        }
        if self.unreadable.count > 0 {
            notes.push(self.unreadable.summary());
        }
        notes
    }
}

#[derive(Default, Serialize)]
pub struct Unreadable {
    pub count: u64,
    /// Each of the first few has its number here, and what is wrong with it.
    pub lines: Vec<(u64, &'static str)>,
}

impl Unreadable {
    pub fn add(&mut self, number: u64, problem: &'static str) {
        self.count += 1;
        if self.lines.len() < MAX_LOCATED {
            self.lines.push((number, problem));
        }
    }

    fn summary(&self) -> String {
        let mut located = Vec::new();
        for alike in self.lines.chunk_by(|(_, one), (_, other)| one == other) {
            let numbers: Vec<String> = alike.iter().map(|(number, _)| number.to_string()).collect();
            let (_, problem) = alike[0];
            located.push(format!("line {}: {problem}", numbers.join(", ")));
        }
        if self.count > self.lines.len() as u64 {
            located.push("and more".into());
        }
        format!("Unreadable lines: {} ({}).", self.count, located.join("; "))
    }
}

pub fn show_time(time: UnixTime) -> String {
    let seconds = time.since(UnixTime::ORIGIN).as_secs().cast_signed();
    jiff::Timestamp::from_second(seconds)
        .unwrap_or_default()
        .to_string()
}

pub struct Table {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Report {
    pub fn headline(&self) -> String {
        let share = 100.0 * self.refused as f64 / self.requests as f64;
        let by = if self.not_replayed.is_empty() {
            ""
        } else {
            " by the limits that could be replayed"
        };
        format!(
            "{} of {} requests would have been refused ({share:.2}%){by}, from {} to {}.",
            self.refused, self.requests, self.first, self.last
        )
    }

    /// Returns the tables that have rows.
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        let limits = Table {
            title: "Limits",
            columns: &LimitReport::COLUMNS,
            rows: self.limits.iter().map(LimitReport::row).collect(),
        };
        let clients = Table {
            title: "Most refused clients",
            columns: &ClientReport::COLUMNS,
            rows: self.most_refused.iter().map(ClientReport::row).collect(),
        };
        [limits, clients]
            .into_iter()
            .filter(|table| !table.rows.is_empty())
    }
}

impl LimitReport {
    const COLUMNS: [&str; 8] = [
        "Limit",
        "Allowed",
        "Refused",
        "Delayed",
        "Clients",
        "Refused clients",
        "Passes 99%",
        "Passes 99.9%",
    ];

    fn row(&self) -> Vec<String> {
        let mode = if self.shadow { " (shadow)" } else { "" };
        vec![
            format!("{}{mode}", self.name),
            self.allowed.to_string(),
            self.refused.to_string(),
            self.delayed.to_string(),
            self.clients.to_string(),
            self.refused_clients.to_string(),
            self.rate_for_99.clone().unwrap_or("-".into()),
            self.rate_for_99_9.clone().unwrap_or("-".into()),
        ]
    }
}

impl ClientReport {
    const COLUMNS: [&str; 7] = [
        "Key",
        "Limit",
        "Requests",
        "Refused",
        "First refused",
        "Last refused",
        "Needed",
    ];

    fn row(&self) -> Vec<String> {
        vec![
            self.key.clone(),
            self.limit.clone(),
            self.requests.to_string(),
            self.refused.to_string(),
            self.first_refused.clone(),
            self.last_refused.clone(),
            self.needed.clone(),
        ]
    }
}
