//! What a replay found. `--json` prints just this.

use std::collections::BTreeMap;

use serde::Serialize;

/// Of unreadable lines, how many are located.
const MAX_LOCATED: usize = 10;

#[derive(Serialize)]
pub struct Report {
    pub log: String,
    pub requests: u64,
    /// By any limit, shadow ones included.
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
    /// How many clients needed a count of up to 1, 2, 4, 8 and so on.
    pub demand: Vec<u64>,
}

/// A limit with no figures, because the log lacks what it needs.
#[derive(Serialize)]
pub struct NotReplayed {
    pub name: String,
    pub lacks: Vec<String>,
}

#[derive(Serialize)]
pub struct ClientReport {
    pub limit: String,
    /// Printable ASCII, with anything else escaped.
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

/// The lines that were not played.
#[derive(Default, Serialize)]
pub struct LeftOut {
    pub no_requests: u64,
    /// These are a sidecar's.
    pub outbound: u64,
    pub unreadable: Unreadable,
}

impl LeftOut {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let note = |count: u64, what: &str| (count > 0).then(|| format!("{what}: {count}."));
        let notes = [
            note(
                self.no_requests,
                "Lines that are no HTTP requests, such as TCP connections or an application's messages",
            ),
            note(self.outbound, "Outbound requests of a sidecar, which the filter would not see"),
            self.unreadable.summary(),
        ];
        notes.into_iter().flatten()
    }
}

#[derive(Default, Serialize)]
pub struct Unreadable {
    pub count: u64,
    /// The first few: each one's number, and what is wrong with it.
    pub lines: Vec<(u64, &'static str)>,
}

impl Unreadable {
    pub fn add(&mut self, number: u64, problem: &'static str) {
        self.count += 1;
        self.lines.extend((self.lines.len() < MAX_LOCATED).then_some((number, problem)));
    }

    fn summary(&self) -> Option<String> {
        let alike = |lines: &[(u64, &str)]| {
            format!(
                "line {}: {}",
                lines.iter().map(|(number, _)| number.to_string()).collect::<Vec<_>>().join(", "),
                lines[0].1
            )
        };
        let located: Vec<String> = self.lines.chunk_by(|one, other| one.1 == other.1).map(alike).collect();
        let more = if self.count > self.lines.len() as u64 { "; and more" } else { "" };
        (self.count > 0).then(|| format!("Unreadable lines: {} ({}{more}).", self.count, located.join("; ")))
    }
}

pub fn time(us: u64) -> String {
    jiff::Timestamp::from_second((us / 1_000_000).cast_signed()).unwrap_or_default().to_string()
}

/// A title, a heading for each column, and rows.
pub type Table = (&'static str, &'static [&'static str], Vec<Vec<String>>);

impl Report {
    pub fn headline(&self) -> String {
        let share = 100.0 * self.refused as f64 / self.requests as f64;
        let by = if self.not_replayed.is_empty() { "" } else { " by the limits that could be replayed" };
        format!(
            "{} of {} requests would have been refused ({share:.2}%){by}, from {} to {}.",
            self.refused, self.requests, self.first, self.last
        )
    }

    /// Those that have rows.
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        let of_limit = |limit: &LimitReport| {
            let numbers =
                [limit.allowed, limit.refused, limit.delayed, limit.clients as u64, limit.refused_clients as u64]
                    .map(|number| number.to_string());
            let rates = [&limit.rate_for_99, &limit.rate_for_99_9].map(|rate| rate.clone().unwrap_or("-".into()));
            [&[format!("{}{}", limit.name, if limit.shadow { " (shadow)" } else { "" })][..], &numbers, &rates].concat()
        };
        let of_client = |client: &ClientReport| {
            let ClientReport { limit, key, requests, refused, first_refused, last_refused, needed, .. } = client;
            [key, limit, &requests.to_string(), &refused.to_string(), first_refused, last_refused, needed]
                .map(String::clone)
                .into()
        };
        let limit_columns =
            &["Limit", "Allowed", "Refused", "Delayed", "Clients", "Refused clients", "Passes 99%", "Passes 99.9%"];
        let client_columns = &["Key", "Limit", "Requests", "Refused", "First refused", "Last refused", "Needed"];
        let tables: [Table; 2] = [
            ("Limits", limit_columns, self.limits.iter().map(of_limit).collect()),
            ("Most refused clients", client_columns, self.most_refused.iter().map(of_client).collect()),
        ];
        tables.into_iter().filter(|(.., rows)| !rows.is_empty())
    }
}
