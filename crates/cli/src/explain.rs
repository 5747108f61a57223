//! `dripgate explain` says what each limit makes of one request.

use std::io::Write;

use anyhow::Result;
use dripgate_core::policy::{Applies, Limit, Match, Policy, Skip};
use dripgate_core::request::{
    Attribute, AttributeId, KeyError, MAX_KEYS_PER_REQUEST, Reader, Reading,
};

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
    let lines = arguments
        .request
        .with_reader(&policy, |reader| explain(&policy, reader))?;
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

fn explain(policy: &Policy, reader: &Reader) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(exempt) = &policy.exempt {
        if exempt.fits(reader, Reading::Strict) {
            return vec!["The request is exempt: no limit counts it.".into()];
        }
        if exempt.fits(reader, Reading::Generous) {
            let line = "Not exempt: it would be, but only as sent, \
                        in normal form and in every repeated value.";
            lines.push(line.into());
        }
    }
    for limit in &policy.limits {
        let text = match Match::new(limit, reader) {
            Match::Applies(applies) => describe(policy, limit, &applies),
            Match::Skipped(skip) => format!("does not apply: {}", why_skipped(skip, limit, reader)),
            Match::NeedsBody => "needs the request's body; give it with -d".into(),
            Match::Rejected(error) => {
                format!("rejects it with 400: {}", why_rejected(error, reader))
            }
        };
        let mode = if limit.is_shadow { " (shadow)" } else { "" };
        lines.push(format!("{}{mode}: {text}", limit.name));
    }
    if reader.missed_address() {
        lines.push("The client's address is unknown; give it with --ip.".into());
    }
    lines
}

fn why_skipped(skip: Skip, limit: &Limit, reader: &Reader) -> String {
    match skip {
        Skip::NoMatch => misfits(limit, reader),
        Skip::Unless => "its `unless` fits".into(),
        Skip::Unlimited {
            overridden_by: Some(index),
        } => format!("unlimited by overrides[{index}]"),
        Skip::Unlimited {
            overridden_by: None,
        } => "unlimited".into(),
        Skip::MissingKey(attribute) => lacks(attribute, reader),
    }
}

fn why_rejected(error: KeyError, reader: &Reader) -> String {
    match error {
        KeyError::Missing(attribute) => lacks(attribute, reader),
        KeyError::Body(fault) => format!("its body {fault}"),
        KeyError::TooMany => format!("it has more than {MAX_KEYS_PER_REQUEST} different keys"),
    }
}

fn lacks(attribute: AttributeId, reader: &Reader) -> String {
    format!("the request has no {}", reader.attributes.list[attribute])
}

fn describe(policy: &Policy, limit: &Limit, applies: &Applies) -> String {
    let Applies { rule, cost, .. } = *applies;
    let scope = if limit.is_fleet() { "fleet" } else { "local" };
    let mut text = format!(
        "applies\n  rate      {rule}, {}, {scope}",
        limit.algorithm.name()
    );
    if rule.algorithm.is_bucket() {
        text += &format!(", burst {}, queue {}", rule.capacity, rule.queue);
    }
    text += &format!("\n  cost      {cost}");
    if applies.weights.is_some() {
        text += ", reserved until the reply reports its tokens";
    }
    if cost > rule.capacity {
        text += ", which never fits";
    }
    if let Some(index) = applies.overridden_by {
        text += &format!("\n  override  overrides[{index}]");
    }
    if let Some(attribute) = applies.unreadable {
        let attribute = &policy.attributes.list[attribute];
        text += &format!(
            "\n  warning   the number in {attribute} cannot be used, so its default stands"
        );
    }
    for key in &applies.keys {
        let digest = key.digest(&policy.digest_key);
        text += &format!("\n  key       {key}\n  digest    {digest:032x}");
    }
    text
}

/// For each clause of the limit's match, names the first attribute that does not fit, and what it is.
fn misfits(limit: &Limit, reader: &Reader) -> String {
    let mut attributes = Vec::new();
    for clause in limit.matcher.iter().flat_map(|matcher| &matcher.clauses) {
        if let Some(failed) = clause
            .iter()
            .find(|condition| !condition.fits(reader, Reading::Generous))
        {
            attributes.push(failed.attribute);
        }
    }
    attributes.sort_unstable();
    attributes.dedup();
    let reasons: Vec<String> = attributes
        .into_iter()
        .map(|id| misfit(id, reader))
        .collect();
    reasons.join("; ")
}

fn misfit(id: AttributeId, reader: &Reader) -> String {
    let attribute = &reader.attributes.list[id];
    let mut values: Vec<String> = reader
        .texts(id)
        .map(|text| text.escape_ascii().to_string())
        .collect();
    if *attribute == Attribute::Ip
        && let Some(address) = reader.address()
    {
        values.push(address.to_string());
    }
    if values.is_empty() {
        return lacks(id, reader);
    }
    format!("{attribute} {} does not fit its `match`", values.join(", "))
}
