//! The commands that run the two scripts.
//!
//! One command for many counters costs Envoy and Redis far less than one for each, but a Cluster takes
//! no command whose keys are in different slots. So commands are joint until the store refuses one.

use super::format::Doubles;
use super::resp::write_command;
use crate::algorithm::{DAY_US, Period, Rule, Save, Step};

const COUNTER_SCRIPT: &str = include_str!("counter.lua");
const ROSTER_SCRIPT: &str = include_str!("roster.lua");

/// The roster has a copy under each of these hash tags. They fall in the four quarters of a
/// Cluster's slots, so one lost shard is told apart from a lost store.
pub const ROSTER_TAGS: [&str; 4] = ["a", "b", "c", "d"];

fn roster_key(namespace: &str, tag: &str) -> String {
    ["dripgate:", namespace, ":{", tag, "}"].concat()
}

pub struct Scripts {
    counter_sha: String,
}

impl Default for Scripts {
    fn default() -> Self {
        Self { counter_sha: sha1_smol::Sha1::from(COUNTER_SCRIPT).digest().to_string() }
    }
}

/// The counters and steps of the next command, which does nothing once Redis's clock has passed `deadline_us`.
pub struct Changes {
    holder: u64,
    deadline_us: u64,
    keys: Vec<String>,
    numbers: Vec<u8>,
    /// Whether to send the script itself, which Redis then keeps.
    pub needs_script: bool,
}

impl Changes {
    pub fn new(holder: u64, deadline_us: u64) -> Self {
        Self { holder, deadline_us, keys: Vec::new(), numbers: Vec::new(), needs_script: false }
    }

    /// Without the keys, which are short.
    pub fn bytes(&self) -> usize {
        self.numbers.len()
    }

    pub fn add(&mut self, key: String, steps: &[(Rule, Step)]) {
        self.keys.push(key);
        let (mut numbers, deadline_us) = (Doubles(&mut self.numbers), self.deadline_us);
        numbers.number(steps.first().map_or(0, |(rule, _)| rule.algorithm.kind()));
        numbers.number(steps.len() as u64);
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
    }
}

/// The body of one call.
#[derive(Default)]
pub struct Commands {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Commands {
    /// Moves the changes, if any, into one command. Envoy chooses a server by the first key, so every
    /// joint command starts with the same one, from this namespace.
    pub fn counters(&mut self, changes: &mut Changes, scripts: &Scripts, joint_in: Option<&str>) {
        if changes.keys.is_empty() {
            return;
        }
        let mut input = Vec::with_capacity(24 + changes.numbers.len());
        let head = [changes.deadline_us, changes.holder, changes.keys.len() as u64];
        head.into_iter().for_each(|number| Doubles(&mut input).number(number));
        input.append(&mut changes.numbers);
        let lead = joint_in.map(|namespace| roster_key(namespace, ROSTER_TAGS[0]));
        let keys: Vec<&[u8]> = lead.iter().chain(&changes.keys).map(String::as_bytes).collect();
        match std::mem::take(&mut changes.needs_script) {
            true => self.add("EVAL", COUNTER_SCRIPT, &keys, &[&input]),
            false => self.add("EVALSHA", &scripts.counter_sha, &keys, &[&input]),
        }
        changes.keys.clear();
    }

    /// Adds the commands that keep this proxy in the roster for `life_us`. Joint ones name a key in
    /// another slot too, so that any shard that is up shows the store to be a Cluster.
    pub fn roster(&mut self, namespace: &str, proxy: u64, life_us: u64, is_joint: bool) {
        let (proxy, life_ms) = (format!("{proxy:016x}"), (life_us / 1_000).to_string());
        for at in 0..ROSTER_TAGS.len() {
            let keys = [at, at ^ 1].map(|at| roster_key(namespace, ROSTER_TAGS[at]));
            let keys = &keys.each_ref().map(String::as_bytes)[..=usize::from(is_joint)];
            self.add("EVAL", ROSTER_SCRIPT, keys, &[proxy.as_bytes(), life_ms.as_bytes()]);
        }
    }

    fn add(&mut self, verb: &str, script: &str, keys: &[&[u8]], arguments: &[&[u8]]) {
        let mut count = itoa::Buffer::new();
        let head = [verb, script, count.format(keys.len())].map(str::as_bytes);
        write_command(&mut self.bytes, &[&head[..], keys, arguments].concat());
        self.count += 1;
    }
}
