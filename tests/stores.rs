//! One suite for every store: the same commands go to the scripts in real Redis, to the
//! simulation's model of it and to the local table, and all three must hold the same counter.

use dripgate::{MemoryVm, Table};
use dripgate_core::algorithm::{
    Algorithm, Ban, BanTrigger, ChargeId, Counter, Holder, Period, Rule, Step,
};
use dripgate_core::host::Counters;
use dripgate_core::store::{
    Answer, Batch, Change, Failure, Heartbeat, Request, Route, counter_key,
};
use dripgate_core::time::{Duration, Instant, StoreTime};
use dripgate_redis::{Commands, Encoder, Reply, decode_counter, encode_counter, read_error};
use dripgate_tests::policy;
use dripgate_tests::redis::Redis;
use dripgate_tests::simulation::store::{self, Store};
use dripgate_tests::simulation::time::{DAY_US, SECOND_US, counter_time};
use fastrand::Rng;
use redis::{ConnectionLike, Value};

const START_US: u64 = 1_798_761_600 * SECOND_US;

/// Goes before a script, and gives it the time in the last argument. Keys then must not expire.
const FAKE_CLOCK: &str = "local real = redis
local function fake(call)
  return function(name, key, ...)
    if name == 'TIME' then return {math.floor(ARGV[#ARGV] / 1e6), math.fmod(ARGV[#ARGV], 1e6)} end
    local reply = call(name, key, ...)
    if name == 'SET' then real.call('PERSIST', key) end
    return reply
  end
end
local redis = {call = fake(real.call), pcall = fake(real.pcall)}
";

struct Stores {
    redis: redis::Connection,
    model: Store,
    _server: Redis,
}

impl Stores {
    fn new() -> Self {
        let server = Redis::start();
        Self {
            redis: server.connect(),
            model: Store::default(),
            _server: server,
        }
    }

    /// The last answer, when Redis and its model have agreed on all.
    fn execute(
        &mut self,
        commands: &Commands,
        now_us: u64,
        context: &dyn std::fmt::Debug,
    ) -> Answer {
        let [command] = &store::commands(&commands.bytes)[..] else {
            panic!("{context:?}")
        };
        let script = [FAKE_CLOCK.as_bytes(), command[1]].concat();
        let real = members(
            redis::cmd("EVAL")
                .arg(script)
                .arg(&command[2..])
                .arg(now_us)
                .query(&mut self.redis)
                .unwrap(),
        );
        let mut reply = Vec::new();
        self.model.execute(command, now_us, &mut reply);
        for (modelled, real) in dripgate_redis::replies(&reply, 1, real.len())
            .unwrap()
            .into_iter()
            .zip(real)
        {
            let Value::BulkString(real) = real else {
                panic!("{context:?}\n{real:?}")
            };
            assert_eq!(modelled, Reply::Bulk(&real), "{context:?}");
        }
        commands.expected.read(&reply).pop().unwrap().unwrap()
    }
}

fn members(reply: Value) -> Vec<Value> {
    if let Value::Array(members) = reply {
        members
    } else {
        vec![reply]
    }
}

fn counter_command(
    counters: &[(&str, &[(Rule, Step)])],
    holder: u64,
    deadline_us: u64,
) -> Commands {
    let change = |(key, steps): &(&str, &[_])| Change {
        key: key.to_string(),
        steps: steps.to_vec(),
    };
    let route = if counters.len() > 1 {
        Route::Server { routing_key: 0 }
    } else {
        Route::Cluster
    };
    let changes = counters.iter().map(change).collect();
    Encoder::new("n", [0; 16]).encode(&Request::Batch(Batch {
        route,
        holder: Holder(holder),
        deadline: StoreTime::from_micros(deadline_us),
        needs_script: true,
        changes,
    }))
}

/// Sends the changes to real Redis as one command, and says of each that it is "done", or why not.
fn outcomes(redis: &mut redis::Connection, counters: &[(&str, &[(Rule, Step)])]) -> Vec<String> {
    let command = counter_command(counters, 1, 1 << 52);
    let reply = redis
        .req_command(redis::Cmd::new().arg(&store::commands(&command.bytes)[0]))
        .unwrap();
    let outcome = |reply: &Value| match reply {
        Value::ServerError(error) => match read_error(error.to_string().as_bytes()) {
            Failure::NotRun(cause) => cause.split(" (").next().unwrap().to_string(),
            other => panic!("{other:?}"),
        },
        _ => "done".into(),
    };
    members(reply).iter().map(outcome).collect()
}

fn any_period(rng: &mut Rng, algorithm: Algorithm) -> Period {
    match rng.usize(..7) {
        6 if algorithm == Algorithm::FixedWindow => Period::CalendarMonth,
        at => {
            let lengths_us = [
                1_000,
                7_000,
                SECOND_US,
                900 * SECOND_US,
                7 * DAY_US,
                365 * DAY_US,
            ];
            Period::Every(Duration::from_micros(lengths_us[at % 6]))
        }
    }
}

fn any_rule(rng: &mut Rng, algorithm: Algorithm, period: Period) -> Rule {
    let counts = if algorithm.is_set() {
        &[1, 5, 300][..]
    } else {
        &[1, 7, 300, 10_000_000, 999_999_999_989]
    };
    let duration = period.length() * rng.u64(..3);
    let ban = (!duration.is_zero()).then(|| Ban {
        duration,
        trigger: if rng.bool() {
            BanTrigger::Refusal
        } else {
            BanTrigger::Strikes
        },
    });
    let mut rule = Rule {
        ban,
        ..Rule::new(algorithm, counts[rng.usize(..counts.len())], period)
    };
    if algorithm.is_bucket() {
        rule.period = any_period(rng, algorithm);
        (rule.capacity, rule.queue) = (rng.u64(1..=rule.count), rng.u64(..3));
    }
    rule
}

fn any_step(rng: &mut Rng, rule: &Rule, charge: ChargeId) -> Step {
    let units = rng.u64(1..=rule.capacity.div_ceil(3));
    match rng.u8(..15) {
        0 => Step::Lease { units },
        1 | 2 => Step::Refund { units, charge },
        3 => Step::ReturnLease { units, charge },
        4 => Step::Overdraw {
            units: units * rng.u64(..9),
        },
        5 => Step::Record { units },
        6 => Step::Strike { units, cost: units },
        9 => Step::Backdate {
            units: units * rng.u64(..4),
            charge: ChargeId(charge.0.max(counter_time(1))),
            may_overdraw: rng.bool(),
        },
        7 => Step::Ban(rule.ban.map_or(Duration::ZERO, |ban| ban.duration / 2)),
        8 => Step::SetSlots {
            units: units - 1,
            holder: Holder(rng.u64(1..4)),
        },
        _ => Step::Take { units },
    }
}

#[test]
fn every_store_carries_out_every_step_alike() {
    let mut stores = Stores::new();
    let policy = policy("limits: {name: a, rate: 1/s}");
    for seed in 0..300 {
        let (mut rng, algorithm, key) = (
            Rng::with_seed(seed),
            store::KINDS[seed as usize % store::KINDS.len()],
            seed.to_string(),
        );
        let (vm, period) = (MemoryVm::new(seed), any_period(&mut rng, algorithm));
        let table: &dyn Counters = &Table::new(vm.vm(), &policy, "");
        let mut rule = any_rule(&mut rng, algorithm, period);
        let mut charges = vec![ChargeId::default()];
        let (id, mut now_us, mut history) =
            (table.id(0, 0), START_US + rng.u64(..DAY_US), Vec::new());
        // On some seeds the clock also steps back, which the table's clocks never do.
        let steps_back = seed % 3 == 0;
        for _ in 0..40 {
            now_us += rng.u64(..rule.period.length().as_micros())
                / [1, 10, 1_000, u64::MAX][rng.usize(..4)];
            now_us -= if steps_back && rng.u8(..8) == 0 {
                rng.u64(..rule.period.length().as_micros().min(DAY_US))
            } else {
                0
            };
            vm.clock.set(Instant::from_micros(now_us));
            if rng.u8(..8) == 0 {
                rule = any_rule(&mut rng, algorithm, period);
            }
            let (holder, charge) = (
                rng.u64(1..4),
                charges[charges.len().saturating_sub(rng.usize(1..4))],
            );
            let steps: Vec<_> = (0..rng.u8(1..4))
                .map(|_| (rule, any_step(&mut rng, &rule, charge)))
                .collect();
            history.push((now_us, steps.clone()));
            // On a steady clock it often follows a counter of any kind in a multi-key command.
            let other_algorithm = store::KINDS[rng.usize(..store::KINDS.len())];
            let other_key = format!("{seed} {other_algorithm:?}");
            let other_rule = any_rule(&mut rng, other_algorithm, Period::Every(Duration::DAY));
            let counters = [
                (&other_key[..], &[(other_rule, Step::Take { units: 1 })][..]),
                (&key, &steps),
            ];
            let answer = stores.execute(
                &counter_command(
                    &counters[usize::from(steps_back || rng.bool())..],
                    holder,
                    now_us + rng.u64(..DAY_US),
                ),
                now_us,
                &(seed, history.iter().rev().nth(1)),
            );

            let Answer::Applied { before, .. } = answer else {
                panic!("seed {seed}: {answer:?}")
            };
            let now = counter_time(now_us);
            let mut remote = before.unwrap_or_else(|| Counter::new(&rule, now));
            let granted: Vec<u64> = steps
                .iter()
                .map(|(rule, step)| remote.apply(*step, rule, Holder(holder), now))
                .collect();
            charges.push(remote.charge_id(&rule, now));
            let local = table.update(id, &rule, |counter, now| {
                (
                    steps
                        .iter()
                        .map(|(rule, step)| counter.apply(*step, rule, Holder(holder), now))
                        .collect(),
                    counter.remaining(&rule, now),
                )
            });
            assert!(
                steps_back || local == (granted, remote.remaining(&rule, now)),
                "seed {seed}: {history:?}"
            );
        }
    }
}

#[test]
fn a_write_does_nothing_after_its_deadline() {
    let (mut stores, rule) = (
        Stores::new(),
        Rule::new(Algorithm::TokenBucket, 5, Period::Every(Duration::DAY)),
    );
    let command = counter_command(&[("k", &[(rule, Step::Take { units: 1 })])], 1, START_US);
    let answers =
        [START_US + 1, START_US, START_US].map(|now_us| stores.execute(&command, now_us, &now_us));
    assert!(matches!(
        answers,
        [
            Answer::TooLate { .. },
            Answer::Applied { before: None, .. },
            Answer::Applied {
                before: Some(_),
                ..
            }
        ]
    ));
}

#[test]
fn a_heartbeat_counts_the_proxies_that_are_alive() {
    let mut stores = Stores::new();
    let counts = [(1, 0), (2, 1), (4, 2), (2, 4), (3, 5), (3, 9)].map(|(proxy, second)| {
        let route = if second % 2 == 0 {
            Route::Server { routing_key: 7 }
        } else {
            Route::Cluster
        };
        // Proxy 4 is a scout, which only looks.
        let heartbeat = Heartbeat {
            route,
            copy: 0,
            proxy,
            life: (proxy != 4).then_some(Duration::from_secs(5)),
        };
        let commands = Encoder::new("n", [0; 16]).encode(&Request::Heartbeat(heartbeat));
        match stores.execute(&commands, START_US + second * SECOND_US, &second) {
            Answer::Members {
                count,
                is_full: false,
                ..
            } => count,
            other => panic!("{other:?}"),
        }
    });
    assert_eq!(counts, [1, 2, 2, 2, 2, 1]);
}

#[test]
fn a_key_with_something_else_in_it_is_left_alone_and_spoils_no_other() {
    let (mut stores, rule) = (
        Stores::new(),
        Rule::new(Algorithm::TokenBucket, 5, Period::Every(Duration::DAY)),
    );
    redis::cmd("SET")
        .arg(&["k", "not a counter of ours"])
        .exec(&mut stores.redis)
        .unwrap();
    redis::cmd("LPUSH")
        .arg(&["list", "x"])
        .exec(&mut stores.redis)
        .unwrap();
    let take = [(rule, Step::Take { units: 1 })];
    let counters = ["first", "k", "list", "last"].map(|key| (key, &take[..]));
    assert_eq!(
        outcomes(&mut stores.redis, &counters),
        ["done", "script failed", "foreign key", "done"]
    );
    assert_eq!(
        redis::cmd("EXISTS")
            .arg(&["first", "last"])
            .query::<u64>(&mut stores.redis)
            .unwrap(),
        2
    );
    assert_eq!(
        redis::cmd("GET")
            .arg("k")
            .query::<String>(&mut stores.redis)
            .unwrap(),
        "not a counter of ours"
    );
}

#[test]
fn a_full_redis_changes_the_counters_that_it_has_and_takes_no_new_one() {
    let (server, rule) = (
        Redis::start(),
        Rule::new(Algorithm::Concurrency, 5, Period::Every(Duration::DAY)),
    );
    let (take, free) = (
        [(rule, Step::Take { units: 1 })],
        [(
            rule,
            Step::SetSlots {
                units: 0,
                holder: Holder(1),
            },
        )],
    );
    let mut redis = server.connect();
    assert_eq!(
        outcomes(
            &mut redis,
            &[("dripgate:n:a:kept", &take), ("freed", &take)]
        ),
        ["done"; 2]
    );
    server.query::<()>("CONFIG SET maxmemory 1");
    for first in [("freed", &free[..]), ("dripgate:n:a:kept", &take)] {
        let counters = [
            first,
            ("new", &take),
            ("dripgate:n:a:kept", &take),
            ("newer", &take),
        ];
        assert_eq!(
            outcomes(&mut redis, &counters),
            ["done", "no memory", "done", "no memory"]
        );
    }
    assert_eq!((server.spent("a"), server.query::<u64>("DBSIZE")), (4, 1));
}

/// Format 1, as docs/formats.md gives it, and the name under which a release stored it.
#[test]
fn what_a_release_stored_still_opens() {
    let (now, day) = (START_US as f64, DAY_US as f64);
    let stored: [&[f64]; 3] = [
        &[1.0, now + day * 0.6, 0.0, 5.0, day, now, 5.0, 0.0, 0.0, 0.0],
        &[2.0, now + day, day, 3.0, 0.0, 5.0, 0.0, 0.0, 0.0],
        &[
            4.0,
            5.0,
            1.0,
            now + day,
            0.0,
            3.0,
            now + 1.0,
            1.0,
            5.0,
            1.0,
            now + day,
            0.0,
            1.0,
        ],
    ];
    for numbers in stored {
        let bytes: Vec<u8> = [1]
            .into_iter()
            .chain(numbers.iter().flat_map(|number| number.to_le_bytes()))
            .collect();
        let counter = decode_counter(&bytes).unwrap();
        assert_eq!(
            (
                counter.spent(counter_time(START_US)),
                encode_counter(&counter)
            ),
            (3, bytes)
        );
    }
    let policy = policy(
        "limits: {name: a, key: [header.k, jwt.org.id], rate: 5/day, algorithm: fixed_window}",
    );
    assert_eq!(
        counter_key("n", &policy.limits[0], 0xab),
        "dripgate:n:a:861014dd6b2c3e58:000000000000000000000000000000ab"
    );
}
