//! Writes a request to the store as Redis commands.

use std::borrow::Cow;

use dripgate_core::algorithm::{MeterKind, Period, Rule, Save, Step, StepCode};
use dripgate_core::store::{Batch, Change, Heartbeat, Operation, Request, Route};
use dripgate_core::time::{Duration, StoreTime};

use crate::answer::{Expected, Shape};
use crate::format::Doubles;
use crate::names::{secret_key, tagged_key};
use crate::operation::runs;
use crate::resp::write_command;
use crate::scripts::{STEP_NUMBERS, TAKE_OR_BAN, batch_script, heartbeat_script, operation_script};

/// The proxy's set-up for a Cluster takes this off a key, and sends the command to the seeds.
const SEEDS_PREFIX: &str = "seeds:";
/// A call carries at most this many copies of the batch script. Redis keeps it, so the commands that
/// follow need only its hash, and a copy in each would make the call too large.
const MAX_SCRIPTS: usize = 16;
/// This is longer than any sensible timeout for a command.
const BLOCK_MS: &str = "30000";

/// These are the commands of one call.
pub struct Commands {
    pub bytes: Vec<u8>,
    pub expected: Expected,
}

pub struct Encoder {
    namespace: String,
    digest_key: [u8; 16],
    batch_script: String,
    batch_script_hash: String,
    heartbeat_script: String,
    operation_script: String,
}

impl Encoder {
    pub fn new(namespace: &str, digest_key: [u8; 16]) -> Self {
        let batch_script = batch_script();
        Self {
            namespace: namespace.into(),
            digest_key,
            batch_script_hash: sha1_smol::Sha1::from(&batch_script).digest().to_string(),
            batch_script,
            heartbeat_script: heartbeat_script(),
            operation_script: operation_script(),
        }
    }

    pub fn encode(&self, request: &Request) -> Commands {
        let mut bytes = Vec::new();
        let mut expected = Expected {
            commands: 1,
            answers_each: 1,
            shape: Shape::Counter,
        };
        match request {
            // One command for many counters costs the proxy and Redis far less than one for each.
            Request::Batch(batch) if !batch.route.is_cluster() => {
                self.write_changes(&mut bytes, batch, &batch.changes, batch.needs_script);
                expected.answers_each = batch.changes.len();
            }
            Request::Batch(batch) => {
                for (index, change) in batch.changes.chunks(1).enumerate() {
                    self.write_changes(
                        &mut bytes,
                        batch,
                        change,
                        batch.needs_script && index < MAX_SCRIPTS,
                    );
                }
                expected.commands = batch.changes.len();
            }
            Request::Heartbeat(heartbeat) => {
                self.write_heartbeat(&mut bytes, heartbeat);
                expected.shape = Shape::Members;
            }
            Request::Reconnect => self.write_blocking_read(&mut bytes),
            Request::Operation(route, operation) => {
                let (commands, shape) = self.operation_commands(*route, operation);
                for words in &commands {
                    write_command(
                        &mut bytes,
                        &words.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                    );
                }
                expected = Expected {
                    commands: commands.len(),
                    answers_each: 1,
                    shape,
                };
            }
        }
        Commands { bytes, expected }
    }

    /// Returns the words of each command, for a client that talks to Redis with no proxy between.
    pub fn direct_commands(&self, operation: &Operation) -> (Vec<Vec<Vec<u8>>>, Shape) {
        self.operation_commands(Route::Cluster, operation)
    }

    fn operation_commands(
        &self,
        route: Route,
        operation: &Operation,
    ) -> (Vec<Vec<Vec<u8>>>, Shape) {
        let (runs, shape) = runs(&self.namespace, operation);
        let skipped: &[u8] = if route.is_cluster() { b"0" } else { b"1" };
        let mut commands = Vec::new();
        for run in runs {
            let keys = self.routed_keys(route, run.keys.iter().map(String::as_str));
            let mut words: Vec<Vec<u8>> = vec![
                "EVAL".into(),
                self.operation_script.as_str().into(),
                keys.len().to_string().into(),
            ];
            words.extend(keys.iter().map(|key| key.as_bytes().into()));
            words.extend([run.name.into(), skipped.into()]);
            words.extend(run.arguments);
            commands.push(words);
        }
        (commands, shape)
    }

    fn write_changes(
        &self,
        bytes: &mut Vec<u8>,
        batch: &Batch,
        changes: &[Change],
        sends_script: bool,
    ) {
        let mut input = Vec::with_capacity(24 + 96 * changes.len());
        let mut numbers = Doubles(&mut input);
        numbers.number(batch.deadline.as_micros());
        numbers.number(batch.holder.0);
        numbers.number(changes.len() as u64);
        for Change { steps, .. } in changes {
            let kind = steps
                .first()
                .map_or(MeterKind::Bucket, |(rule, _)| MeterKind::of(rule.algorithm));
            numbers.number(kind as u64);
            numbers.number(steps.len() as u64);
            for (rule, step) in steps {
                for number in step_numbers(rule, *step, batch.deadline) {
                    numbers.number(number);
                }
            }
        }
        let script = if sends_script {
            ["EVAL", &self.batch_script]
        } else {
            ["EVALSHA", &self.batch_script_hash]
        };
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
        let life_ms = heartbeat.life.map_or(0, Duration::as_millis).to_string();
        let arguments = [proxy.as_bytes(), life_ms.as_bytes()];
        let keys = keys.iter().map(String::as_str);
        self.write_script(
            bytes,
            ["EVAL", &self.heartbeat_script],
            heartbeat.route,
            keys,
            &arguments,
        );
    }

    /// A proxy for Redis may close a connection only when a command on it times out. This one waits
    /// on a stream that nobody writes to, which even a replica allows.
    fn write_blocking_read(&self, bytes: &mut Vec<u8>) {
        let stream = ["dripgate:", &self.namespace, ":reconnect"].concat();
        write_command(
            bytes,
            &["XREAD", "BLOCK", BLOCK_MS, "STREAMS", &stream, "$"].map(str::as_bytes),
        );
    }

    /// A script is routed by its first key, so the route decides what that is.
    fn routed_keys<'a>(
        &self,
        route: Route,
        mut keys: impl Iterator<Item = &'a str>,
    ) -> Vec<Cow<'a, str>> {
        let first = match route {
            Route::Server { routing_key } => tagged_key(&self.namespace, routing_key).into(),
            Route::Cluster => keys.next().unwrap_or_default().into(),
            Route::ClusterBySeeds => [SEEDS_PREFIX, keys.next().unwrap_or_default()]
                .concat()
                .into(),
        };
        std::iter::once(first).chain(keys.map(Cow::from)).collect()
    }

    fn write_script<'a>(
        &self,
        bytes: &mut Vec<u8>,
        [verb, script]: [&str; 2],
        route: Route,
        keys: impl Iterator<Item = &'a str>,
        arguments: &[&[u8]],
    ) {
        let keys = self.routed_keys(route, keys);
        let mut digits = itoa::Buffer::new();
        let mut words = Vec::with_capacity(3 + keys.len() + arguments.len());
        words.extend([verb, script, digits.format(keys.len())].map(str::as_bytes));
        words.extend(keys.iter().map(|key| key.as_bytes()));
        words.extend(arguments);
        write_command(bytes, &words);
    }
}

/// Returns the numbers that `batch.lua` reads for one step.
fn step_numbers(rule: &Rule, step: Step, deadline: StoreTime) -> [u64; STEP_NUMBERS] {
    let [code, units, argument] = match step {
        Step::Take { units } if rule.bans_on_refusal() => [TAKE_OR_BAN, units, rule.room(units)],
        Step::Take { units } => [StepCode::Take as u64, units, rule.room(units)],
        other => other.to_numbers(),
    };
    // Lua has no calendar. From the nearest start of a month, and the length of the month that starts
    // there, the script finds the window's end for any time within two weeks of ours.
    let near = match rule.period {
        Period::CalendarMonth => deadline + Duration::from_days(15),
        Period::Every(_) => deadline,
    };
    let (window_start, window_end) = rule.period.window(near);
    [
        code,
        units,
        argument,
        rule.count,
        rule.period.length().as_micros(),
        rule.capacity,
        rule.ceiling(),
        rule.ban.map_or(0, |ban| ban.duration.as_micros()),
        window_start.as_micros(),
        window_end.since(window_start).as_micros(),
    ]
}
