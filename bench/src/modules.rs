//! Builds of the module, which `MODULES` lists, beside each other: for judging a change.

use dripgate_tests::envoy::Setup;

use crate::compare::{compare, keys};
use crate::contenders::{AMPLE, Contender, Nginx, ONE_LIMIT, PROOF, THREE_LIMITS, dripgate, native, no_filter};
use crate::{fleet, print_heading};

fn load(setup: &mut Setup, path: &str) {
    setup.plugin()["vm_config"]["code"]["local"]["filename"] = path.into();
}

pub fn compare_builds() {
    let (nginx, paths) = (Nginx::start(), std::env::var("MODULES").expect("MODULES='old.wasm new.wasm'"));
    print_heading("Modules", &["Traffic", "Filter", "Against the first", "CPU µs", "Calls to Redis per request"]);
    let run = |traffic: &str, key_count, first: Contender, build: &dyn Fn(&str) -> Contender| {
        let builds = paths.split(' ').map(|path| Contender { label: path.into(), ..build(path) });
        let mut contenders: Vec<_> = std::iter::once(first).chain(builds).collect();
        let measurements = compare(&nginx, &mut contenders, keys(key_count));
        for (Contender { label, envoy, .. }, measurement) in contenders.iter().zip(&measurements) {
            let calls = envoy.stat("dripgate.store.calls") as f64 / envoy.stat("http.proxy.downstream_rq_total") as f64;
            let (ratio, cpu_us) = (measurement.against(&measurements[0]), measurement.cpu_us_per_request());
            println!("| {traffic} | {label} | {ratio:.3} | {cpu_us:.1} | {calls:.4} |");
        }
    };
    for (traffic, limits, allowance) in
        [("1 limit", ONE_LIMIT, AMPLE), ("3 limits", THREE_LIMITS, AMPLE), ("refused", ONE_LIMIT, PROOF)]
    {
        let build = |path: &str| nginx.behind("", dripgate(limits, allowance).with(|setup| load(setup, path)), 1);
        run(traffic, 1_000, nginx.behind("native", native(limits, allowance), 1), &build);
    }
    for (traffic, key_count) in [("fleet, busy keys", 10), ("fleet, spread keys", 100_000)] {
        let build = |path: &str| fleet::dripgate(&nginx, fleet::AMPLE, |setup| load(setup, path));
        run(traffic, key_count, nginx.behind("no filter", no_filter(), 1), &build);
    }
}
