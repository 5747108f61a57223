//! `dripgate explain` says what each limit makes of one request.

use std::io::Write;

use anyhow::Result;
use dripgate_core::policy::{Applies, Limit, Match, Policy, Skip};
use dripgate_core::request::{
    Attribute, AttributeId, Key, KeyError, MAX_KEYS_PER_REQUEST, Reader, Reading,
};
use serde::Serialize;

use crate::config_file::ConfigArguments;
use crate::needs::unset_store_secret;
use crate::request::RequestArguments;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    #[command(flatten)]
    request: RequestArguments,
    /// Show keys whole, although they may be credentials
    #[arg(long)]
    show_keys: bool,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Explanation {
    exempt: bool,
    limits: Vec<LimitExplanation>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct LimitExplanation {
    name: String,
    shadow: bool,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
enum Outcome {
    Applies(Numbers),
    Skipped { reason: String },
    Rejected { reason: String },
}

#[derive(Serialize)]
struct Numbers {
    rate: String,
    algorithm: &'static str,
    scope: &'static str,
    capacity: u64,
    /// Only a bucket has this.
    queue: Option<u64>,
    cost: u64,
    counts_tokens: bool,
    r#override: Option<usize>,
    /// This attribute's number could not be used.
    unreadable: Option<String>,
    keys: Vec<ShownKey>,
}

#[derive(Serialize)]
struct ShownKey {
    key: String,
    /// This is unknown without the store's secret.
    digest: Option<String>,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (policy, _) = arguments.config.load()?;
    let explanation = arguments.request.with_reader(&policy, |reader| {
        explain(&policy, reader, arguments.show_keys)
    })?;
    let text = if arguments.json {
        serde_json::to_string_pretty(&explanation)?
    } else {
        render(&explanation)
    };
    Ok(writeln!(out, "{text}")?)
}

fn explain(policy: &Policy, reader: &Reader, shows_keys: bool) -> Explanation {
    let is_exempt = |reading| {
        policy
            .exempt
            .as_ref()
            .is_some_and(|exempt| exempt.fits(reader, reading))
    };
    let mut explanation = Explanation {
        exempt: is_exempt(Reading::Strict),
        limits: Vec::new(),
        notes: Vec::new(),
    };
    if explanation.exempt {
        explanation
            .notes
            .push("The request is exempt: no limit counts it.".into());
        return explanation;
    }
    for limit in &policy.limits {
        let outcome = match Match::new(limit, reader) {
            Match::Applies(applies) => {
                Outcome::Applies(numbers(policy, limit, &applies, shows_keys))
            }
            Match::Skipped(skip) => Outcome::Skipped {
                reason: why_skipped(skip, limit, reader, shows_keys),
            },
            Match::NeedsBody => Outcome::Skipped {
                reason: "it needs the request's body; give it with -d".into(),
            },
            Match::Rejected(error) => Outcome::Rejected {
                reason: why_rejected(error, reader),
            },
        };
        explanation.limits.push(LimitExplanation {
            name: limit.name.clone(),
            shadow: limit.is_shadow,
            outcome,
        });
    }
    let notes = &mut explanation.notes;
    if is_exempt(Reading::Generous) {
        notes.push("Not exempt: it would be, but only as sent, in normal form and in every repeated value.".into());
    }
    if reader.missed_address() {
        notes.push("The client's address is unknown; give it with --ip.".into());
    }
    notes.extend(unset_store_secret(policy).map(|name| format!("Set {name} to see digests.")));
    explanation
}

fn render(explanation: &Explanation) -> String {
    let mut lines = Vec::new();
    for limit in &explanation.limits {
        let text = match &limit.outcome {
            Outcome::Applies(numbers) => render_numbers(numbers),
            Outcome::Skipped { reason } => format!("does not apply: {reason}"),
            Outcome::Rejected { reason } => format!("rejects it with 400: {reason}"),
        };
        lines.push(format!(
            "{}{}: {text}",
            limit.name,
            if limit.shadow { " (shadow)" } else { "" }
        ));
    }
    [lines, explanation.notes.clone()].concat().join("\n")
}

fn why_skipped(skip: Skip, limit: &Limit, reader: &Reader, shows_keys: bool) -> String {
    match skip {
        Skip::NoMatch => misfits(limit, reader, shows_keys),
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

fn numbers(policy: &Policy, limit: &Limit, applies: &Applies, shows_keys: bool) -> Numbers {
    let show = |key: &Key| ShownKey {
        key: key.show(&limit.key, &policy.attributes, shows_keys),
        digest: unset_store_secret(policy)
            .is_none()
            .then(|| format!("{:032x}", key.digest(&policy.digest_key))),
    };
    Numbers {
        rate: applies.rule.to_string(),
        algorithm: limit.algorithm.name(),
        scope: if limit.is_fleet() { "fleet" } else { "local" },
        capacity: applies.rule.capacity,
        queue: limit.algorithm.is_bucket().then_some(applies.rule.queue),
        cost: applies.cost,
        counts_tokens: applies.weights.is_some(),
        r#override: applies.overridden_by,
        unreadable: applies
            .unreadable
            .map(|attribute| policy.attributes.list[attribute].to_string()),
        keys: applies.keys.iter().map(show).collect(),
    }
}

fn render_numbers(numbers: &Numbers) -> String {
    let Numbers {
        rate,
        algorithm,
        scope,
        capacity,
        cost,
        ..
    } = numbers;
    let mut text = format!("applies\n  rate      {rate}, {algorithm}, {scope}");
    if let Some(queue) = numbers.queue {
        text += &format!(", burst {capacity}, queue {queue}");
    }
    text += &format!("\n  cost      {cost}");
    if numbers.counts_tokens {
        text += ", reserved until the reply reports its tokens";
    }
    if cost > capacity {
        text += ", which never fits";
    }
    if let Some(index) = numbers.r#override {
        text += &format!("\n  override  overrides[{index}]");
    }
    if let Some(attribute) = &numbers.unreadable {
        text += &format!(
            "\n  warning   the number in {attribute} cannot be used, so its default stands"
        );
    }
    for ShownKey { key, digest } in &numbers.keys {
        text += &format!("\n  key       {key}");
        if let Some(digest) = digest {
            text += &format!("\n  digest    {digest}");
        }
    }
    text
}

/// For each clause of the limit's match, names the first attribute that does not fit, and what it is.
fn misfits(limit: &Limit, reader: &Reader, shows_keys: bool) -> String {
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
        .map(|id| misfit(id, reader, shows_keys))
        .collect();
    reasons.join("; ")
}

fn misfit(id: AttributeId, reader: &Reader, shows_keys: bool) -> String {
    let attribute = &reader.attributes.list[id];
    let mut values: Vec<String> = reader
        .texts(id)
        .map(|text| attribute.show(text, shows_keys))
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
