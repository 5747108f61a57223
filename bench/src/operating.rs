//! What it costs to have `operator` set, with a thousand grants in force.

use dripgate_tests::envoy::Setup;
use dripgate_tests::redis::Redis;

use crate::compare::{compare_admitted, keys};
use crate::contenders::{Contender, Nginx};
use crate::{median, print_heading, setting};

const TOKEN: &str = "a-token-for-the-benchmark-0123456789";
const LIMIT: &str = "limits: {name: a, key: header.x-api-key, rate: 100/day, burst: 3000000}";

fn start(nginx: &Nginx, is_fleet: bool, is_operated: bool) -> Contender {
    let redis = is_fleet.then(Redis::start);
    let mut setup = redis
        .as_ref()
        .map_or(Setup::local(LIMIT), |redis| Setup::fleet(LIMIT, redis));
    if is_operated {
        setup = setup.fields(&format!("operator: {{token: {TOKEN}}}"));
    }
    let contender = nginx.behind("", setup, 1);
    if is_operated {
        let mut connection = contender.envoy.connect();
        for digest in 0..1_000 {
            let target = format!("/_dripgate/grant?limit=a&digest={digest}&rate=5/s&for=1h");
            assert_eq!(
                connection
                    .send(&format!("POST {target} | authorization: Bearer {TOKEN}"))
                    .status(),
                200
            );
        }
    }
    Contender { redis, ..contender }
}

pub fn overhead() {
    let nginx = Nginx::start();
    print_heading(
        "With an operator and 1,000 grants",
        &["Traffic", "Against none"],
    );
    for (name, is_fleet, key_count) in [
        ("local, 1,000 keys", false, 1_000),
        ("local, 100,000 keys", false, 100_000),
        ("fleet, 100,000 keys", true, 100_000),
    ] {
        let mut ratios = Vec::new();
        for _ in 0..setting("STARTS", 5) {
            let mut both = [false, true].map(|is_operated| start(&nginx, is_fleet, is_operated));
            let measurements = compare_admitted(&nginx, &mut both, keys(key_count));
            ratios.push(measurements[1].against(&measurements[0]));
        }
        println!("| {name} | {:.3} |", median(ratios));
    }
}
