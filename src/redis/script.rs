//! The two scripts: their keys, their arguments and their answers.
//!
//! Every number is a whole one below 2⁵³, sent as a little-endian double, which Lua reads and
//! writes without rounding.

use std::fmt;

use super::Reply;
use super::resp::write_command;
use crate::algorithm::{Counter, DAY_US, Load, Period, Rule, Save, Step};
use crate::config::Limit;
use crate::hex::hex;

const COUNTER_SCRIPT: &str = include_str!("counter.lua");
const ROSTER_SCRIPT: &str = include_str!("roster.lua");
/// The first byte of a stored counter.
const VERSION: u8 = 1;
const MAX_NUMBER: f64 = (1u64 << 53) as f64;

/// The roster has a copy under each of these hash tags. They fall in the four quarters of a
/// Cluster's slots, so one lost shard is told apart from a lost store.
pub const ROSTER_TAGS: [&str; 4] = ["a", "b", "c", "d"];

pub fn counter_key(namespace: &str, limit: &Limit, digest: u128) -> String {
    [
        "dripgate:",
        namespace,
        ":",
        &limit.name,
        ":",
        hex(&mut [0; 16], limit.identity.into()),
        ":",
        hex(&mut [0; 32], digest),
    ]
    .concat()
}

struct Doubles<T>(T);

impl Save for Doubles<&mut Vec<u8>> {
    fn number(&mut self, number: u64) {
        self.0.extend_from_slice(&(number as f64).to_le_bytes());
    }
}

impl Load for Doubles<&[u8]> {
    fn number(&mut self) -> Option<u64> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        let number = f64::from_le_bytes(*bytes);
        ((0.0..=MAX_NUMBER).contains(&number) && number.fract() == 0.0).then_some(number as u64)
    }
}

/// Reads the value of a counter's key.
pub fn decode_counter(stored: &[u8]) -> Option<Counter> {
    let mut numbers = Doubles(stored.strip_prefix(&[VERSION])?);
    Counter::load(&mut numbers).filter(|_| numbers.0.is_empty())
}

/// The bytes that the script stores for this counter.
pub fn encode_counter(counter: &Counter) -> Vec<u8> {
    let mut stored = vec![VERSION];
    counter.save(&mut Doubles(&mut stored));
    stored
}

pub struct Scripts {
    counter_sha: String,
}

impl Default for Scripts {
    fn default() -> Self {
        Self { counter_sha: sha1_smol::Sha1::from(COUNTER_SCRIPT).digest().to_string() }
    }
}

/// The body of one call.
#[derive(Default)]
pub struct Commands {
    pub bytes: Vec<u8>,
    pub count: usize,
    numbers: Vec<u8>,
}

impl Commands {
    /// Adds a command that carries out the steps on one counter, unless Redis's clock has passed
    /// `deadline_us`. With no `scripts` it sends the script itself, which Redis then keeps.
    pub fn counter(
        &mut self,
        scripts: Option<&Scripts>,
        key: &str,
        holder: u64,
        deadline_us: u64,
        steps: &[(Rule, Step)],
    ) {
        self.numbers.clear();
        let mut numbers = Doubles(&mut self.numbers);
        let kind = steps.first().map_or(0, |(rule, _)| rule.algorithm.kind());
        [deadline_us, kind, holder].into_iter().for_each(|number| numbers.number(number));
        for (rule, step) in steps {
            let [code, units, extra] = match *step {
                Step::Take { units } => [u64::from(!rule.bans_on_refusal), units, rule.room(units)],
                other => other.to_numbers(),
            };
            // Lua has no calendar. From the month's edge that is nearest, and the length of the month
            // after it, the script finds the window's end for any time within two weeks of ours.
            let near_us = if rule.period == Period::Month { deadline_us + 15 * DAY_US } else { deadline_us };
            let (edge_us, next_edge_us) = rule.period.window(near_us);
            let row = [
                code,
                units,
                extra,
                rule.count,
                rule.period.us(),
                rule.capacity,
                rule.ceiling(),
                rule.ban_us,
                edge_us,
                next_edge_us - edge_us,
            ];
            row.into_iter().for_each(|number| numbers.number(number));
        }
        let (verb, script) = scripts.map_or(("EVAL", COUNTER_SCRIPT), |scripts| ("EVALSHA", &scripts.counter_sha));
        write_command(&mut self.bytes, &[verb.as_bytes(), script.as_bytes(), b"1", key.as_bytes(), &self.numbers]);
        self.count += 1;
    }

    /// Adds the commands that keep this proxy in the roster for `life_us`.
    pub fn roster(&mut self, namespace: &str, proxy: u64, life_us: u64) {
        let (proxy, life_ms) = (format!("{proxy:016x}"), (life_us / 1_000).to_string());
        for tag in ROSTER_TAGS {
            let key = format!("dripgate:{namespace}:{{{tag}}}");
            write_command(&mut self.bytes, &["EVAL", ROSTER_SCRIPT, "1", &key, &proxy, &life_ms].map(str::as_bytes));
            self.count += 1;
        }
    }
}

/// What a script said: Redis's time, a number, and for a counter what was stored before.
#[derive(Debug)]
pub struct Answer {
    pub store_us: u64,
    /// The proxies in the roster; for a counter, 1 if the steps ran and 0 if they came too late.
    pub number: u64,
    pub before: Option<Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// This shard has yet to see the script.
    NoScript,
    /// Nothing was written.
    NotRun(String),
    /// The write may or may not have happened.
    InDoubt(String),
}

impl Failure {
    pub fn nonsense() -> Self {
        Self::InDoubt("the answer is not one that Dripgate's scripts give".into())
    }

    fn from_error(message: &[u8]) -> Self {
        const NOT_RUN: [(&str, &str); 13] = [
            ("WRONGPASS", "wrong password"),
            ("NOAUTH", "wrong password"),
            ("NOPERM", "no permission"),
            ("OOM ", "no memory"),
            ("MISCONF", "cannot save"),
            ("READONLY", "read-only"),
            ("LOADING", "still loading"),
            ("BUSY", "busy"),
            ("CLUSTERDOWN", "cluster down"),
            ("MOVED", "slot moved"),
            ("no upstream host", "no Redis host"),
            ("WRONGTYPE", "foreign key"),
            // A script writes once, as its last act, so one that failed wrote nothing.
            ("user_script", "script failed"),
        ];
        let text = message[..message.len().min(160)].escape_ascii().to_string();
        match NOT_RUN.iter().find(|(sign, _)| text.contains(sign)) {
            _ if text.starts_with("NOSCRIPT") => Self::NoScript,
            Some((_, cause)) => Self::NotRun(format!("{cause} ({text})")),
            None if text.contains("upstream failure") => {
                Self::InDoubt(format!("time-out, or no connection to Redis ({text})"))
            }
            None => Self::InDoubt(text),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoScript => f.write_str("Redis does not keep the script"),
            Self::NotRun(cause) | Self::InDoubt(cause) => f.write_str(cause),
        }
    }
}

impl Answer {
    pub fn read(reply: Reply) -> Result<Self, Failure> {
        let decode = |bytes: &[u8]| {
            let mut numbers = Doubles(bytes);
            let (store_us, number) = (numbers.number()?, numbers.number()?);
            let before = if numbers.0.is_empty() { None } else { Some(decode_counter(numbers.0)?) };
            Some(Self { store_us, number, before })
        };
        match reply {
            Reply::Bulk(bytes) => decode(bytes).ok_or_else(Failure::nonsense),
            Reply::Error(message) => Err(Failure::from_error(message)),
            Reply::Other => Err(Failure::nonsense()),
        }
    }
}
