//! Writes a request to the store as Redis commands.

use super::format::Doubles;
use super::resp::write_command;
use crate::algorithm::{DAY_US, MILLISECOND_US, Period, Rule, Save, Step};
use crate::store::{Batch, Change, Heartbeat, Request, Route, secret_key, tagged_key};

const COUNTER_SCRIPT: &str = include_str!("counter.lua");
const HEARTBEAT_SCRIPT: &str = include_str!("heartbeat.lua");

/// The set-up for a Cluster takes this off a key, and sends the command to the seeds.
const SEEDS_PREFIX: &str = "seeds:";
/// How many copies of the counters' script a call may carry. Redis keeps it, so the commands that
/// follow need only its hash, and a copy in each would make the call too large for the adapter.
const MAX_SCRIPTS: usize = 16;
/// It is longer than any sensible `op_timeout`.
const BLOCK_MS: &str = "30000";

/// The body of one call.
pub struct Commands {
    pub bytes: Vec<u8>,
    pub expected: Expected,
}

/// What it takes to read a call's reply.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub commands: usize,
    pub(super) answers_each: usize,
    pub(super) is_heartbeat: bool,
}

pub struct Encoder {
    namespace: String,
    digest_key: [u8; 16],
    counter_sha: String,
}

impl Encoder {
    pub fn new(namespace: &str, digest_key: [u8; 16]) -> Self {
        Self {
            namespace: namespace.into(),
            digest_key,
            counter_sha: sha1_smol::Sha1::from(COUNTER_SCRIPT).digest().to_string(),
        }
    }

    pub fn encode(&self, request: &Request) -> Commands {
        let mut bytes = Vec::new();
        let mut expected = Expected { commands: 1, answers_each: 1, is_heartbeat: false };
        match request {
            // One command for many counters costs Envoy and Redis far less than one for each.
            Request::Batch(batch) if !batch.route.is_cluster() => {
                self.write_changes(&mut bytes, batch, &batch.changes, batch.needs_script);
                expected.answers_each = batch.changes.len();
            }
            Request::Batch(batch) => {
                for (at, change) in batch.changes.chunks(1).enumerate() {
                    self.write_changes(&mut bytes, batch, change, batch.needs_script && at < MAX_SCRIPTS);
                }
                expected.commands = batch.changes.len();
            }
            Request::Heartbeat(heartbeat) => {
                self.write_heartbeat(&mut bytes, heartbeat);
                expected.is_heartbeat = true;
            }
            Request::Reconnect => self.write_blocking_read(&mut bytes),
        }
        Commands { bytes, expected }
    }

    fn write_changes(&self, bytes: &mut Vec<u8>, batch: &Batch, changes: &[Change], sends_script: bool) {
        let mut input = Vec::with_capacity(24 + 96 * changes.len());
        let mut numbers = Doubles(&mut input);
        for number in [batch.deadline_us, batch.holder, changes.len() as u64] {
            numbers.number(number);
        }
        for Change { steps, .. } in changes {
            numbers.number(steps.first().map_or(0, |(rule, _)| rule.algorithm.kind()));
            numbers.number(steps.len() as u64);
            for (rule, step) in steps {
                write_step(&mut numbers, rule, *step, batch.deadline_us);
            }
        }
        let script = if sends_script { ["EVAL", COUNTER_SCRIPT] } else { ["EVALSHA", &self.counter_sha] };
        let keys = changes.iter().map(|change| change.key.as_str());
        self.write_script(bytes, script, batch.route, keys, &[&input]);
    }

    fn write_heartbeat(&self, bytes: &mut Vec<u8>, heartbeat: &Heartbeat) {
        let mut keys = vec![
            tagged_key(&self.namespace, heartbeat.copy),
            secret_key(&self.namespace, heartbeat.copy, &self.digest_key),
        ];
        if !heartbeat.route.is_cluster() {
            // A key in another slot makes a Cluster show itself, by refusing the command.
            keys.push(tagged_key(&self.namespace, heartbeat.copy + 1));
        }
        let proxy = format!("{:016x}", heartbeat.proxy);
        let life_ms = (heartbeat.life_us.unwrap_or(0) / MILLISECOND_US).to_string();
        let (keys, arguments) = (keys.iter().map(String::as_str), [proxy.as_bytes(), life_ms.as_bytes()]);
        self.write_script(bytes, ["EVAL", HEARTBEAT_SCRIPT], heartbeat.route, keys, &arguments);
    }

    /// `redis_proxy` closes a connection only when a command on it outlasts `op_timeout`. This one
    /// waits on a stream that nobody writes to, which even a replica allows.
    fn write_blocking_read(&self, bytes: &mut Vec<u8>) {
        let stream = ["dripgate:", &self.namespace, ":reconnect"].concat();
        write_command(bytes, &["XREAD", "BLOCK", BLOCK_MS, "STREAMS", &stream, "$"].map(str::as_bytes));
    }

    /// Envoy routes a script by its first key, so the route decides what that is.
    fn write_script<'a>(
        &self,
        bytes: &mut Vec<u8>,
        [verb, script]: [&str; 2],
        route: Route,
        mut keys: impl Iterator<Item = &'a str>,
        arguments: &[&[u8]],
    ) {
        let first_key = match route {
            Route::Server { lead } => tagged_key(&self.namespace, lead),
            Route::Cluster => keys.next().unwrap_or_default().into(),
            Route::ClusterBySeeds => [SEEDS_PREFIX, keys.next().unwrap_or_default()].concat(),
        };
        let other_keys: Vec<&[u8]> = keys.map(str::as_bytes).collect();
        let mut digits = itoa::Buffer::new();
        let head = [verb, script, digits.format(1 + other_keys.len()), &first_key].map(str::as_bytes);
        write_command(bytes, &[&head[..], &other_keys, arguments].concat());
    }
}

/// Writes the ten numbers that `counter.lua` reads for each step.
fn write_step(numbers: &mut impl Save, rule: &Rule, step: Step, deadline_us: u64) {
    let [code, units, extra] = match step {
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
    for number in row {
        numbers.number(number);
    }
}
