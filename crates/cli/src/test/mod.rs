//! `dripgate test` runs timed requests through a config, and compares what they get with what a file expects.

mod file;
mod proxy;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dripgate_config::{Field, Segment};
use dripgate_core::policy::{Policy, parse_duration};
pub use file::TestFile;
use file::{Step, Test, text};
use proxy::{Outcome, Proxy};
use serde_json::json;

use crate::config_file::ConfigArguments;
use crate::replay::without_fleet;
use crate::request::RequestArguments;
use crate::yaml::YamlFile;

const MAX_TIMES: u32 = 1_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// The tests, in YAML or JSON. `dripgate schema tests` prints their schema
    tests: PathBuf,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let policy = without_fleet(arguments.config.load()?.0);
    let yaml = YamlFile::read(&arguments.tests)?;
    let mut results = Vec::new();
    for (document, value) in yaml
        .documents
        .iter()
        .enumerate()
        .filter(|(_, value)| !value.is_null())
    {
        let place = |field: &Field| format!("{}:{}", yaml.name, yaml.line(document, field));
        let file: TestFile = serde_path_to_error::deserialize(value).map_err(|error| {
            let segments = error.path().iter().filter_map(|segment| match segment {
                serde_path_to_error::Segment::Seq { index } => Some(Segment::Index(*index)),
                serde_path_to_error::Segment::Map { key } => Some(Segment::Key(key.clone())),
                _ => None,
            });
            anyhow!("{}: {error}", place(&Field(segments.collect())))
        })?;
        for (index, test) in file.tests.iter().enumerate() {
            let field = Field::ROOT.key("tests").index(index);
            ensure!(
                !test.steps.is_empty(),
                "{}: the test has no steps",
                place(&field)
            );
            let miss = run_test(test, &policy, &|step| {
                place(&field.key("steps").index(step))
            })?;
            results.push((test.name.clone(), miss));
        }
    }
    ensure!(!results.is_empty(), "{}: has no tests", yaml.name);
    if arguments.json {
        let tests: Vec<_> = results
            .iter()
            .map(|(name, miss)| json!({"name": name, "passed": miss.is_none(), "miss": miss}))
            .collect();
        writeln!(out, "{:#}", json!({"tests": tests}))?;
    } else {
        for (name, miss) in &results {
            match miss {
                None => writeln!(out, "ok    {}", name.escape_debug())?,
                Some(miss) => writeln!(out, "MISS  {}\n      {miss}", name.escape_debug())?,
            }
        }
    }
    let missed = results.iter().filter(|(_, miss)| miss.is_some()).count();
    ensure!(missed == 0, "{missed} of {} tests missed", results.len());
    Ok(())
}

/// Returns the first miss, with its place in the file.
fn run_test(
    test: &Test,
    policy: &Arc<Policy>,
    place: &dyn Fn(usize) -> String,
) -> Result<Option<String>> {
    let mut proxy = Proxy::new(policy.clone());
    for (index, step) in test.steps.iter().enumerate() {
        let has_held = test.steps[..index].iter().any(|earlier| earlier.hold);
        if let Some(miss) = run_step(step, &mut proxy, has_held).with_context(|| place(index))? {
            return Ok(Some(format!("{}: {miss}", place(index))));
        }
    }
    Ok(None)
}

fn run_step(step: &Step, proxy: &mut Proxy, has_held: bool) -> Result<Option<String>> {
    if let Some(wait) = &step.wait {
        proxy.wait(
            parse_duration(wait).map_err(|problem| anyhow!("wait: {problem}"))?,
            has_held,
        );
    }
    let times = step.times.unwrap_or(1);
    ensure!(
        (1..=MAX_TIMES).contains(&times),
        "times: write a number from 1 to {MAX_TIMES}"
    );
    let request = request(step);
    for number in 1..=times {
        if let Some(miss) = miss(step, &proxy.send(&request, step)?, number == times) {
            return Ok(Some(format!("request {number} of {times} {miss}")));
        }
    }
    Ok(None)
}

fn request(step: &Step) -> RequestArguments {
    let line = step.request.as_deref().unwrap_or("/").trim();
    let (method, url) = line.split_once(' ').map_or((None, line), |(method, url)| {
        (Some(method.to_uppercase()), url.trim())
    });
    RequestArguments {
        url: url.into(),
        method,
        body: step.body.as_ref().map(text),
        headers: step
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}", text(value)))
            .collect(),
        cookies: Vec::new(),
        ip: step.ip,
        attributes: step
            .attributes
            .iter()
            .map(|(name, value)| format!("{name}={}", text(value)))
            .collect(),
    }
}

fn miss(step: &Step, outcome: &Outcome, is_last: bool) -> Option<String> {
    let by = outcome
        .refused_by
        .as_ref()
        .map_or(String::new(), |name| format!(" from the limit {name}"));
    if outcome.status != step.expect {
        return Some(format!("got {}{by}, not {}", outcome.status, step.expect));
    }
    if let Some(name) = step
        .refused_by
        .as_ref()
        .filter(|_| step.refused_by != outcome.refused_by)
    {
        return Some(format!(
            "got {}{by}, and was not refused by {}",
            outcome.status,
            name.escape_debug()
        ));
    }
    for (name, expected) in step.expect_headers.iter().filter(|_| is_last) {
        let found = outcome
            .headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name));
        match (found, text(expected)) {
            (Some((_, value)), expected) if *value == expected => {}
            (Some((_, value)), expected) => {
                return Some(format!("got {name:?} as {value:?}, not {expected:?}"));
            }
            (None, _) => return Some(format!("got no header {name:?}")),
        }
    }
    None
}
