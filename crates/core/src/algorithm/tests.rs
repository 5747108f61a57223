use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::time::{CounterTime, Duration};

const MILLISECOND_US: u64 = Duration::MILLISECOND.as_micros();
const SECOND_US: u64 = Duration::SECOND.as_micros();
const MINUTE_US: u64 = Duration::MINUTE.as_micros();
const DAY_US: u64 = Duration::DAY.as_micros();
/// This is midnight UTC on Friday 1 January 2027.
const START_US: u64 = 1_798_761_600 * SECOND_US;

const HOLDER: Holder = Holder(1);

fn time(us: u64) -> CounterTime {
    CounterTime::from_micros(us)
}

fn every(us: u64) -> Period {
    Period::Every(Duration::from_micros(us))
}

struct Client {
    rule: Rule,
    counter: Counter,
}

impl Client {
    fn new(algorithm: Algorithm, count: u64, period_us: u64) -> Self {
        Self::under(Rule::new(algorithm, count, every(period_us)))
    }

    fn under(rule: Rule) -> Self {
        Self {
            counter: Counter::new(&rule, time(START_US)),
            rule,
        }
    }

    fn take(&mut self, cost: u64, at_us: u64) -> Result<Admitted, Refused> {
        self.counter
            .take(cost, &self.rule, HOLDER, time(START_US + at_us))
    }

    fn passes(&mut self, requests: u64, at_us: u64) -> usize {
        (0..requests)
            .filter(|_| self.take(1, at_us).is_ok())
            .count()
    }

    fn retry_us(&mut self, at_us: u64) -> u64 {
        match self.take(1, at_us) {
            Err(refused) => refused.retry_after.as_micros(),
            admitted => panic!("{admitted:?}"),
        }
    }

    fn apply(&mut self, step: Step, at_us: u64) {
        self.counter
            .apply(step, &self.rule, HOLDER, time(START_US + at_us));
    }

    fn set_count(&mut self, count: u64) {
        self.rule = Rule {
            count,
            capacity: count,
            ..self.rule
        };
    }
}

const RATES: [Algorithm; 4] = [
    Algorithm::TokenBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingCounter,
];

#[test]
fn a_burst_on_each_side_of_a_windows_edge() {
    let passed = RATES.map(|algorithm| {
        let mut client = Client::new(algorithm, 100, MINUTE_US);
        client.passes(100, 59 * SECOND_US) + client.passes(100, MINUTE_US)
    });
    assert_eq!(passed, [101, 200, 100, 100]);
}

#[test]
fn a_sliding_counter_weighs_the_previous_window_by_what_is_in_view() {
    let mut client = Client::new(Algorithm::SlidingCounter, 100, MINUTE_US);
    assert_eq!(client.passes(80, 0), 80);
    assert_eq!(client.passes(100, 75 * SECOND_US), 40);
}

#[test]
fn an_idle_bucket_refills_by_its_rate_and_no_more() {
    let mut client = Client::new(Algorithm::TokenBucket, 100, DAY_US);
    assert_eq!(client.passes(200, 0), 100);
    assert_eq!(client.passes(200, 60 * MINUTE_US), 4);
}

#[test]
fn buckets_do_not_drift_at_either_extreme() {
    let mut yearly = Client::new(Algorithm::TokenBucket, 1, 365 * DAY_US);
    assert_eq!(
        (
            yearly.passes(2, 0),
            yearly.retry_us(365 * DAY_US - 1),
            yearly.passes(2, 365 * DAY_US)
        ),
        (1, 1, 1)
    );

    let mut fast = Client::new(Algorithm::TokenBucket, 9_999_991, SECOND_US);
    assert!(fast.take(9_999_991, 0).is_ok());
    let passed: usize = (1..=100_000).map(|at_us| fast.passes(11, at_us)).sum();
    assert_eq!(passed, 999_999);
}

#[test]
fn weeks_start_on_monday_and_months_follow_the_calendar() {
    assert_eq!(
        every(7 * DAY_US).window(time(START_US)),
        (time(START_US - 4 * DAY_US), time(START_US + 3 * DAY_US))
    );
    let mut client = Client::under(Rule::new(Algorithm::FixedWindow, 1, Period::CalendarMonth));
    assert_eq!((client.passes(2, 0), client.retry_us(0)), (1, 31 * DAY_US));
    assert_eq!(
        (client.passes(2, 31 * DAY_US), client.retry_us(31 * DAY_US)),
        (1, 28 * DAY_US)
    );
    let leap_february_us = START_US + (365 + 31) * DAY_US;
    assert_eq!(
        Period::CalendarMonth.window(time(leap_february_us + DAY_US)),
        (time(leap_february_us), time(leap_february_us + 29 * DAY_US))
    );
}

#[test]
fn spent_units_stay_spent_under_new_numbers() {
    for algorithm in RATES {
        let mut client = Client::new(algorithm, 5, DAY_US);
        assert_eq!(client.passes(9, 0), 5);
        client.set_count(8);
        assert_eq!(client.passes(9, 1), 3, "{algorithm:?}");
    }
}

#[test]
fn a_lower_capacity_caps_the_wait_and_switching_back_mints_nothing() {
    let mut client = Client::new(Algorithm::TokenBucket, 100, MINUTE_US);
    assert_eq!(client.passes(100, 0), 100);
    client.set_count(5);
    assert_eq!(client.retry_us(0), 12 * SECOND_US);
    client.set_count(100);
    assert_eq!(client.passes(100, 0), 0);
}

#[test]
fn a_clock_that_steps_back_grants_nothing() {
    for algorithm in RATES {
        let mut client = Client::new(algorithm, 3, MINUTE_US);
        assert_eq!(client.passes(3, 10 * MINUTE_US), 3);
        assert_eq!(
            client.passes(3, 0) + client.passes(3, 10 * MINUTE_US),
            0,
            "{algorithm:?}"
        );
    }
}

#[test]
fn a_debt_is_repaid_first() {
    for algorithm in RATES {
        let mut client = Client::new(algorithm, 10, MINUTE_US);
        client.apply(Step::Overdraw { units: 35 }, 0);
        assert_eq!(client.passes(1, 2 * MINUTE_US), 0, "{algorithm:?}");
        assert_eq!(client.passes(20, 5 * MINUTE_US), 10, "{algorithm:?}");
    }
}

#[test]
fn a_refund_that_comes_after_its_charge_ran_out_adds_nothing() {
    for algorithm in RATES {
        let mut client = Client::new(algorithm, 10, MINUTE_US);
        let charge = client.take(4, 0).unwrap().charge;
        assert_eq!(client.passes(20, 3 * MINUTE_US), 10);
        client.apply(Step::Refund { units: 4, charge }, 3 * MINUTE_US);
        assert_eq!(client.passes(1, 3 * MINUTE_US), 0, "{algorithm:?}");
    }
}

#[test]
fn a_queue_gives_turns_at_the_rate() {
    let rule = Rule {
        capacity: 1,
        queue: 3,
        ..Rule::new(Algorithm::LeakyBucket, 2, every(SECOND_US))
    };
    let mut client = Client::under(rule);
    let delays_ms = [(); 5].map(|()| Some(client.take(1, 0).ok()?.delay.as_millis()));
    assert_eq!(
        delays_ms,
        [Some(0), Some(500), Some(1_000), Some(1_500), None]
    );
}

/// Decides from the whole history of admissions, straight from each algorithm's definition.
fn naive_fits(rule: &Rule, history: &[(u64, u64)], cost: u64, now_us: u64) -> bool {
    let period_us = rule.period.length().as_micros();
    let between = |from_us: u64, to_us: u64| -> u64 {
        history
            .iter()
            .filter(|(at_us, _)| (from_us..to_us).contains(at_us))
            .map(|(_, cost)| cost)
            .sum()
    };
    let window_us = now_us - now_us % period_us;
    match rule.algorithm {
        Algorithm::FixedWindow => between(window_us, u64::MAX) + cost <= rule.count,
        Algorithm::SlidingLog => between(now_us - period_us + 1, u64::MAX) + cost <= rule.count,
        Algorithm::SlidingCounter => {
            let weighted =
                between(window_us - period_us, window_us) * (window_us + period_us - now_us);
            weighted + (between(window_us, u64::MAX) + cost) * period_us <= rule.count * period_us
        }
        // No span of time may hold more than the burst, the queue and what the rate adds in it.
        _ => history.iter().all(|(at_us, _)| {
            (between(*at_us, u64::MAX) + cost) * period_us
                <= (rule.capacity + rule.queue * cost) * period_us + (now_us - at_us) * rule.count
        }),
    }
}

/// Each request comes so many thousandths of a period after the last, with such a cost.
fn compare_with_definition(rule: Rule, requests: Vec<(u64, u64)>) {
    let mut counter = Counter::new(&rule, time(START_US));
    let mut history = Vec::new();
    let mut now_us = START_US;
    for (thousandths, cost) in requests {
        now_us += thousandths * rule.period.length().as_millis();
        let result = counter.take(cost, &rule, HOLDER, time(now_us));
        assert_eq!(result.is_ok(), naive_fits(&rule, &history, cost, now_us));
        match result {
            Err(Refused { retry_after, .. }) => {
                let retry_at_us = now_us + retry_after.as_micros();
                assert!(!naive_fits(&rule, &history, cost, retry_at_us - 1));
                assert!(naive_fits(&rule, &history, cost, retry_at_us));
                assert!(
                    counter
                        .clone()
                        .take(cost, &rule, HOLDER, time(retry_at_us))
                        .is_ok()
                );
            }
            Ok(Admitted { remaining, .. }) => {
                history.push((now_us, cost));
                let unqueued = Rule { queue: 0, ..rule };
                let fits = |cost, at_us| naive_fits(&unqueued, &history, cost, at_us);
                let reset_at_us = now_us + remaining.reset.as_micros();
                assert!(remaining.units == 0 || fits(remaining.units, now_us));
                assert!(!fits(remaining.units + 1, now_us));
                assert!(!fits(rule.capacity, reset_at_us - 1));
                assert!(fits(rule.capacity, reset_at_us));
                assert_eq!(counter.time_to_live(time(now_us)), remaining.reset);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_algorithm_agrees_with_its_definition(
        algorithm in prop::sample::select(&RATES[..]),
        (count, burst, queue) in (3..40u64, 3..40u64, 0..3u64),
        period_ms in prop::sample::select(&[1u64, 7, 1_000, 3_600_000][..]),
        requests in prop::collection::vec(
            (prop_oneof![4 => 0..30u64, 1 => 0..2_500u64], 1..=3u64),
            1..120,
        ),
    ) {
        let mut rule = Rule::new(algorithm, count, every(period_ms * MILLISECOND_US));
        if algorithm.is_bucket() {
            (rule.capacity, rule.queue) = (burst, queue);
        }
        compare_with_definition(rule, requests);
    }
}

#[test]
fn every_algorithms_kind_of_meter_can_be_loaded() {
    for (name, algorithm) in Algorithm::NAMES {
        assert!(
            MeterKind::ALL.contains(&MeterKind::of(*algorithm)),
            "{name}"
        );
    }
}
