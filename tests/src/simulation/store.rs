//! A model of Redis with Dripgate's scripts. `tests/stores.rs` holds it to the real ones, byte for byte.

use std::collections::BTreeMap;

use dripgate::algorithm::{Algorithm, Counter, Period, Rule, Step};
use dripgate::redis::{decode_counter, encode_counter};

/// One algorithm for each kind of counter.
pub const KINDS: [Algorithm; 5] = [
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
        str::from_utf8(&body.split_off(..end + 2).unwrap()[1..end]).unwrap().parse().unwrap()
    }
    let mut commands = Vec::new();
    while !body.is_empty() {
        let argument = |body: &mut _| {
            let length = length(body);
            &body.split_off(..length + 2).unwrap()[..length]
        };
        commands.push((0..length(&mut body)).map(|_| argument(&mut body)).collect());
    }
    commands
}

pub struct CounterCommand {
    pub key: String,
    pub deadline_us: u64,
    pub holder: u64,
    pub steps: Vec<(Rule, Step)>,
}

impl CounterCommand {
    /// `None` for a roster's command.
    pub fn read(command: &[&[u8]]) -> Option<Self> {
        let [_, _, _, key, numbers] = command else {
            return None;
        };
        let numbers: Vec<u64> = numbers.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes) as u64).collect();
        let (&[deadline_us, kind, holder], rows) = numbers.split_first_chunk()?;
        let algorithm = KINDS.into_iter().find(|algorithm| algorithm.kind() == kind)?;
        let steps =
            rows.as_chunks().0.iter().map(|&[code, units, extra, count, period_us, capacity, _, ban_us, _, _]| {
                let (period, queue) =
                    (Period::from_us(period_us), if code <= 1 { (extra - capacity).div_ceil(units) } else { 0 });
                let step = Step::from_numbers([code.max(1), units, extra]).unwrap();
                (Rule { algorithm, count, period, capacity, queue, ban_us, bans_on_refusal: code == 0 }, step)
            });
        Some(Self { key: String::from_utf8_lossy(key).into(), deadline_us, holder, steps: steps.collect() })
    }
}

#[derive(Default)]
pub struct Store {
    counters: BTreeMap<String, Vec<u8>>,
    rosters: BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, u64>>,
    pub has_script: bool,
    /// Each ban's key, start and end.
    pub bans: Vec<(String, u64, u64)>,
}

impl Store {
    /// The units spent in all the counters of a limit.
    pub fn spent(&self, limit: &str, now_us: u64) -> u64 {
        let of_limit = self.counters.iter().filter(|(key, _)| key.split(':').nth(2) == Some(limit));
        of_limit.map(|(_, stored)| decode_counter(stored).unwrap().spent(now_us)).sum()
    }

    /// Appends the reply, and says whether the command did its work.
    pub fn execute(&mut self, command: &[&[u8]], now_us: u64, reply: &mut Vec<u8>) -> bool {
        let (number, before) = match CounterCommand::read(command) {
            Some(_) if command[0] == b"EVALSHA" && !self.has_script => {
                reply.extend(b"-NOSCRIPT No matching script.\r\n");
                return false;
            }
            Some(command) => {
                self.has_script = true;
                if now_us > command.deadline_us { (0, Vec::new()) } else { (1, self.apply(command, now_us)) }
            }
            None => {
                let (roster, life_ms) = (
                    self.rosters.entry(command[3].into()).or_default(),
                    str::from_utf8(command[5]).unwrap().parse::<u64>().unwrap(),
                );
                roster.insert(command[4].into(), now_us / 1_000 + life_ms);
                roster.retain(|_, until_ms| *until_ms > now_us / 1_000);
                (roster.len(), Vec::new())
            }
        };
        let header = format!("${}\r\n", 16 + before.len());
        reply.extend(
            [header.as_bytes(), &(now_us as f64).to_le_bytes(), &(number as f64).to_le_bytes(), &before, b"\r\n"]
                .concat(),
        );
        number > 0
    }

    /// Returns what was stored before.
    fn apply(&mut self, CounterCommand { key, holder, steps, .. }: CounterCommand, now_us: u64) -> Vec<u8> {
        let before = self.counters.remove(&key).unwrap_or_default();
        let mut counter = decode_counter(&before).unwrap_or_else(|| Counter::new(&steps[0].0, now_us));
        let was_banned = counter.ban_left_us(now_us) > 0;
        for (rule, step) in steps {
            counter.apply(step, &rule, holder, now_us);
        }
        if !was_banned && counter.ban_left_us(now_us) > 0 {
            self.bans.push((key.clone(), now_us, now_us + counter.ban_left_us(now_us)));
        }
        if counter.expiry_us() > now_us {
            self.counters.insert(key, encode_counter(&counter));
        }
        before
    }
}
