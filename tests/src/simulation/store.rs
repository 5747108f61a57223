//! A model of Redis with Dripgate's scripts. `tests/stores.rs` holds it to the real ones, byte for byte.

use std::collections::BTreeMap;

use dripgate_core::algorithm::{Algorithm, Ban, BanTrigger, Counter, Holder, Period, Rule, Step};
use dripgate_core::store::cluster_slot;
use dripgate_core::time::Duration;
use dripgate_redis::{decode_counter, encode_counter};

use super::time::counter_time;

const SLOTS_PER_NODE: u64 = 5_462;

/// One algorithm for each kind of counter, in their order.
pub const KINDS: [Algorithm; dripgate_core::algorithm::MeterKind::ALL.len()] = [
    Algorithm::TokenBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingCounter,
    Algorithm::SlidingLog,
    Algorithm::Concurrency,
];

/// Splits a call's body into commands, and each into its arguments.
pub fn commands(mut body: &[u8]) -> Vec<Vec<&[u8]>> {
    fn length(body: &mut &[u8]) -> usize {
        let end = body.iter().position(|byte| *byte == b'\r').unwrap();
        str::from_utf8(&body.split_off(..end + 2).unwrap()[1..end])
            .unwrap()
            .parse()
            .unwrap()
    }
    let mut commands = Vec::new();
    while !body.is_empty() {
        let argument = |body: &mut _| {
            let length = length(body);
            &body.split_off(..length + 2).unwrap()[..length]
        };
        commands.push(
            (0..length(&mut body))
                .map(|_| argument(&mut body))
                .collect(),
        );
    }
    commands
}

pub struct Change {
    pub key: String,
    pub steps: Vec<(Rule, Step)>,
}

pub struct CounterCommand {
    pub deadline_us: u64,
    pub holder: u64,
    pub changes: Vec<Change>,
}

/// A command's keys, and its other arguments.
fn split<'a>(command: &'a [&[u8]]) -> (&'a [&'a [u8]], &'a [&'a [u8]]) {
    command[3..].split_at(str::from_utf8(command[2]).unwrap().parse().unwrap())
}

impl CounterCommand {
    /// `None` for a heartbeat.
    pub fn read(command: &[&[u8]]) -> Option<Self> {
        let (keys, [numbers]) = split(command) else {
            return None;
        };
        let mut numbers = numbers
            .as_chunks()
            .0
            .iter()
            .map(|bytes| f64::from_le_bytes(*bytes) as u64);
        let mut next = || numbers.next().unwrap();
        let (deadline_us, holder, counters) = (next(), next(), next() as usize);
        let change = |key: &&[u8]| {
            let (algorithm, steps) = (KINDS[next() as usize - 1], next());
            let step = |_| read_step(algorithm, [(); 10].map(|()| next()));
            Change {
                key: String::from_utf8_lossy(key).into(),
                steps: (0..steps).map(step).collect(),
            }
        };
        Some(Self {
            deadline_us,
            holder,
            changes: keys[keys.len() - counters..].iter().map(change).collect(),
        })
    }
}

fn read_step(algorithm: Algorithm, numbers: [u64; 10]) -> (Rule, Step) {
    let [
        code,
        units,
        argument,
        count,
        period_us,
        capacity,
        _,
        ban_us,
        _,
        _,
    ] = numbers;
    let period = Period::from_stored_length(Duration::from_micros(period_us));
    // A take has the code 0 if a refusal bans, and its argument is the most that may be spent.
    let queue = if code <= 1 {
        (argument - capacity).div_ceil(units)
    } else {
        0
    };
    let trigger = if code == 0 {
        BanTrigger::Refusal
    } else {
        BanTrigger::Strikes
    };
    let ban = (ban_us > 0).then_some(Ban {
        duration: Duration::from_micros(ban_us),
        trigger,
    });
    let step = Step::from_numbers([code.max(1), units, argument]).unwrap();
    (
        Rule {
            algorithm,
            count,
            period,
            capacity,
            queue,
            ban,
        },
        step,
    )
}

fn write_answer(reply: &mut Vec<u8>, numbers: &[u64], before: &[u8]) {
    reply.extend(format!("${}\r\n", 8 * numbers.len() + before.len()).bytes());
    reply.extend(
        numbers
            .iter()
            .flat_map(|number| (*number as f64).to_le_bytes()),
    );
    reply.extend([before, b"\r\n"].concat());
}

#[derive(Default)]
pub struct Store {
    counters: BTreeMap<String, Vec<u8>>,
    members: BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, u64>>,
    pub has_script: bool,
    /// It then has three nodes, and takes no command with keys in several slots.
    pub is_cluster: bool,
    /// It then leaves out refunds and final costs, which no real Redis does: it shows that the checks can fail.
    pub loses_settlements: bool,
    /// Each ban's key, start and end.
    pub bans: Vec<(String, u64, u64)>,
}

impl Store {
    /// The units spent in all the counters of a limit.
    pub fn spent(&self, limit: &str, now_us: u64) -> u64 {
        let of_limit = self
            .counters
            .iter()
            .filter(|(key, _)| key.split(':').nth(2) == Some(limit));
        of_limit
            .map(|(_, stored)| decode_counter(stored).unwrap().spent(counter_time(now_us)))
            .sum()
    }

    /// Carries out the command, and appends its reply.
    pub fn execute(&mut self, command: &[&[u8]], now_us: u64, reply: &mut Vec<u8>) {
        let (keys, arguments) = split(command);
        // A heartbeat has two arguments, and on a Cluster two keys with one hash tag.
        let is_for_one_server = keys.len() > arguments.len();
        let error = match command[0] {
            _ if keys[0].starts_with(b"seeds:") => Some("UNCHANGED Envoy has no route to seeds"),
            _ if self.is_cluster && is_for_one_server => {
                Some("CROSSSLOT Keys in request don't hash to the same slot")
            }
            b"EVALSHA" if !self.has_script => Some("NOSCRIPT No matching script."),
            _ => None,
        };
        if let Some(error) = error {
            reply.extend(format!("-{error}\r\n").bytes());
            return;
        }
        let Some(CounterCommand {
            deadline_us,
            holder,
            changes,
        }) = CounterCommand::read(command)
        else {
            let count = self.heartbeat(keys[usize::from(is_for_one_server)], arguments, now_us);
            write_answer(reply, &[now_us, count, 0], &[]);
            return;
        };
        self.has_script = true;
        if now_us > deadline_us {
            write_answer(reply, &[now_us, 0], &[]);
            return;
        }
        reply.extend(format!("*{}\r\n", changes.len()).bytes());
        for change in changes {
            let node = if self.is_cluster {
                2 + u64::from(cluster_slot(&change.key)) / SLOTS_PER_NODE
            } else {
                1
            };
            write_answer(reply, &[now_us, node], &self.apply(change, holder, now_us));
        }
    }

    /// Returns how many members there are.
    fn heartbeat(&mut self, key: &[u8], arguments: &[&[u8]], now_us: u64) -> u64 {
        let members = self.members.entry(key.into()).or_default();
        let life_ms: u64 = str::from_utf8(arguments[1]).unwrap().parse().unwrap();
        if life_ms > 0 {
            members.insert(arguments[0].into(), now_us / 1_000 + life_ms);
            members.retain(|_, until_ms| *until_ms > now_us / 1_000);
        }
        members.len() as u64
    }

    /// Returns what was stored before.
    fn apply(&mut self, Change { key, steps }: Change, holder: u64, now_us: u64) -> Vec<u8> {
        let before = self.counters.remove(&key).unwrap_or_default();
        let now = counter_time(now_us);
        let mut counter = decode_counter(&before).unwrap_or_else(|| Counter::new(&steps[0].0, now));
        let was_banned = counter.ban_left(now).is_some();
        for (rule, step) in steps {
            if !(self.loses_settlements
                && matches!(step, Step::Refund { .. } | Step::Overdraw { .. }))
            {
                counter.apply(step, &rule, Holder(holder), now);
            }
        }
        if !was_banned && let Some(left) = counter.ban_left(now) {
            self.bans
                .push((key.clone(), now_us, now_us + left.as_micros()));
        }
        if !counter.time_to_live(now).is_zero() {
            self.counters.insert(key, encode_counter(&counter));
        }
        before
    }
}
