//! `dripgate explain`.

use std::io::Write;

use anyhow::Result;
use dripgate::claim::{self, Applies, Finding, Skip};
use dripgate::config::{Limit, Policy};
use dripgate::request::{AttributeId, KeyError, MAX_KEYS_PER_REQUEST, Matcher, Reader, Reading};

use crate::config_file::ConfigArguments;
use crate::request::RequestArguments;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    #[command(flatten)]
    request: RequestArguments,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (policy, _) = arguments.config.load()?;
    let lines = arguments.request.with_reader(&policy, |reader| explain(&policy, reader))?;
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

fn explain(policy: &Policy, reader: &Reader) -> Vec<String> {
    let mut lines = Vec::new();
    match policy
        .exempt
        .as_ref()
        .map(|exempt| [Reading::Strict, Reading::Generous].map(|reading| exempt.fits(reader, reading)))
    {
        Some([true, _]) => return vec!["The request is exempt: no limit counts it.".into()],
        Some([false, true]) => {
            lines.push("Not exempt: it would be, but only as sent, in normal form and in every repeated value.".into())
        }
        _ => {}
    }
    for limit in &policy.limits {
        let name = |attribute: AttributeId| &policy.attributes.list[attribute];
        let verdict = match claim::consider(limit, reader) {
            Finding::Applies(applies) => describe(policy, limit, &applies),
            Finding::Skipped(Skip::NoMatch) => format!(
                "does not apply: {}",
                limit.matcher.as_ref().map(|matcher| misfits(matcher, reader)).unwrap_or_default()
            ),
            Finding::Skipped(Skip::Unless) => "does not apply: its `unless` fits".into(),
            Finding::Skipped(Skip::Unlimited { overridden_by: Some(at) }) => {
                format!("does not apply: unlimited by overrides[{at}]")
            }
            Finding::Skipped(Skip::Unlimited { .. }) => "does not apply: unlimited".into(),
            Finding::Skipped(Skip::MissingKey(attribute)) => {
                format!("does not apply: the request has no {}", name(attribute))
            }
            Finding::Rejected(KeyError::Missing(attribute)) => {
                format!("rejects it with 400: the request has no {}", name(attribute))
            }
            Finding::Rejected(KeyError::TooMany) => {
                format!("rejects it with 400: it has more than {MAX_KEYS_PER_REQUEST} different keys")
            }
        };
        lines.push(format!("{}{}: {verdict}", limit.name, if limit.shadow { " (shadow)" } else { "" }));
    }
    if reader.missed_address() {
        lines.push("The client's address is unknown; give it with --ip.".into());
    }
    lines
}

fn describe(policy: &Policy, limit: &Limit, applies: &Applies) -> String {
    let (rule, cost) = (applies.rule, applies.cost);
    let mut text = format!(
        "applies\n  rate      {rule}, {}, {}",
        limit.algorithm_name(),
        if limit.is_fleet() { "fleet" } else { "local" }
    );
    if rule.algorithm.is_bucket() {
        text += &format!(", burst {}, queue {}", rule.capacity, rule.queue);
    }
    text += &format!("\n  cost      {cost}{}", if cost > rule.capacity { ", which never fits" } else { "" });
    if let Some(at) = applies.overridden_by {
        text += &format!("\n  override  overrides[{at}]");
    }
    if let Some(attribute) = applies.unreadable {
        text += &format!(
            "\n  warning   the number in {} cannot be used, so its default stands",
            policy.attributes.list[attribute]
        );
    }
    for key in &applies.keys {
        text += &format!("\n  key       {key}\n  digest    {:032x}", key.digest(&policy.digest_key));
    }
    text
}

/// For each clause of a match, the first attribute that does not fit, and what it is.
fn misfits(matcher: &Matcher, reader: &Reader) -> String {
    let failed = matcher
        .clauses
        .iter()
        .filter_map(|clause| clause.iter().find(|condition| !condition.fits(reader, Reading::Generous)));
    let mut attributes: Vec<AttributeId> = failed.map(|condition| condition.attribute).collect();
    attributes.sort_unstable();
    attributes.dedup();
    let describe = |id: AttributeId| {
        let attribute = &reader.attributes.list[id];
        let address = (*attribute == dripgate::request::Attribute::Ip).then(|| reader.address()).flatten();
        let values: Vec<String> = reader
            .texts(id)
            .map(|text| text.escape_ascii().to_string())
            .chain(address.map(|ip| ip.to_string()))
            .collect();
        if values.is_empty() {
            format!("the request has no {attribute}")
        } else {
            format!("{attribute} {} does not fit its `match`", values.join(", "))
        }
    };
    attributes.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}
