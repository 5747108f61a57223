//! Builds of the module beside each other, on the other parts' traffic: for judging a change.
//!
//! `MODULES` lists them, and is by default the first release and the present build. `ROWS` picks the rows whose
//! names contain it.

use std::path::{Path, PathBuf};

use dripgate_tests::envoy::Setup;
use dripgate_tests::in_repo;
use dripgate_tests::redis::Redis;

use crate::compare::{compare, keys};
use crate::contenders::{
    AMPLE, Contender, Nginx, ONE_LIMIT, PROOF, THREE_KEYS, THREE_LIMITS, dripgate,
};
use crate::load::Load;
use crate::{features, fleet, median, print_heading, setting};

struct Builds {
    nginx: Nginx,
    paths: Vec<PathBuf>,
    wanted: String,
}

impl Builds {
    fn row(
        &self,
        name: &str,
        start: impl Fn(&Path) -> Contender,
        mut write: impl FnMut(&mut Vec<u8>),
    ) {
        if !name.contains(&self.wanted) {
            return;
        }
        // Two processes of one build can differ by several percent, so each build is started several times.
        let (mut rates, mut ratios) = (Vec::new(), vec![Vec::new(); self.paths.len() - 1]);
        for _ in 0..setting("STARTS", 5) {
            let mut contenders: Vec<_> = self.paths.iter().map(|path| start(path)).collect();
            let measurements = compare(&self.nginx, &mut contenders, &mut write);
            rates.push(measurements[0].rate());
            for (ratios, other) in ratios.iter_mut().zip(&measurements[1..]) {
                ratios.push(other.against(&measurements[0]));
            }
        }
        let ratios: Vec<_> = ratios
            .into_iter()
            .map(|ratios| format!("{:.3}", median(ratios)))
            .collect();
        println!("| {name} | {:.0} | {} |", median(rates), ratios.join(", "));
    }

    fn local(&self, name: &str, setup: &Setup, workers: usize, write: impl FnMut(&mut Vec<u8>)) {
        self.row(
            name,
            |path| self.nginx.behind("", setup.clone().module(path), workers),
            write,
        );
    }
}

pub fn compare_builds() {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let mut paths: Vec<PathBuf> = variable("MODULES")
        .split_whitespace()
        .map(PathBuf::from)
        .collect();
    if paths.is_empty() {
        paths = [".tools/first-release/dripgate.wasm", "dist/dripgate.wasm"]
            .map(in_repo)
            .into();
    }
    let builds = Builds {
        nginx: Nginx::start(),
        paths,
        wanted: variable("ROWS"),
    };
    print_heading(
        "Modules",
        &[
            "Traffic",
            "Requests/s of the first",
            "The others against the first",
        ],
    );
    local_rows(&builds);
    fleet_rows(&builds);
}

fn local_rows(builds: &Builds) {
    for (label, limits) in [
        ("1 limit", ONE_LIMIT),
        ("3 limits", THREE_LIMITS),
        ("3 limits on 3 keys", THREE_KEYS),
    ] {
        let setup = dripgate(limits, AMPLE);
        builds.local(&format!("local, {label}, 1 key"), &setup, 1, keys(1));
        builds.local(
            &format!("local, {label}, 1000 keys"),
            &setup,
            1,
            keys(1_000),
        );
        builds.local(
            &format!("local, {label}, two workers"),
            &setup,
            2,
            keys(1_000),
        );
        let filled = |path: &Path| {
            let mut contender = builds.nginx.behind("", setup.clone().module(path), 1);
            contender.send("/direct", 0..1_000_000);
            contender
        };
        builds.row(
            &format!("local, {label}, 1000000 keys"),
            filled,
            keys(1_000_000),
        );
        builds.local(
            &format!("local, {label}, refused"),
            &dripgate(limits, PROOF),
            1,
            keys(1_000),
        );
    }
    for (label, fields) in features::ALGORITHMS.iter().chain(&features::OTHERS) {
        builds.local(
            &format!("feature, {label}"),
            &Setup::local(&features::config_with(fields)),
            1,
            keys(1_000),
        );
    }
    for (label, config) in features::large_configs() {
        builds.local(
            &format!("scale, {label}"),
            &Setup::local(&config),
            1,
            features::write_request_at_scale,
        );
    }
}

fn fleet_rows(builds: &Builds) {
    for (traffic, key_count, count, connections) in fleet::SCENARIOS {
        let start = |path: &Path| {
            let contender = fleet::dripgate(&builds.nginx, count, |setup| setup.module(path));
            Contender {
                load: Load::connect(contender.envoy.port, connections),
                ..contender
            }
        };
        builds.row(&format!("fleet, {traffic}"), start, keys(key_count));
    }
    for (label, fields) in features::ALGORITHMS {
        let start = |path: &Path| {
            let redis = Redis::start();
            let contender = builds.nginx.behind(
                "",
                Setup::fleet(&features::config_with(fields), &redis).module(path),
                1,
            );
            Contender {
                redis: Some(redis),
                ..contender
            }
        };
        builds.row(&format!("fleet feature, {label}"), start, keys(100_000));
    }
}
