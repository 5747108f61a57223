//! `usage`, `reset`, `block` and `grant`, which concern one client.

use std::io::Write;

use anyhow::{Result, ensure};
use dripgate_core::operator::{Action, Command};
use dripgate_core::policy::{Limit, Policy, parse_duration};
use dripgate_core::request::{self, Attribute, MissingKey, Reader};
use dripgate_core::time::Duration;
use serde_json::{Value, json};

use super::{Target, TargetArguments, Way, printable};
use crate::needs::unset_store_secret;
use crate::request::RequestArguments;

#[derive(clap::Args)]
pub struct ClientArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Only this limit. A counter that several clients share is included only then
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// The client, by the key's digest in an access log or in `top`, in place of a request
    #[arg(long, value_parser = |text: &str| u128::from_str_radix(text, 16))]
    #[arg(conflicts_with_all = ["headers", "cookies", "ip", "attributes", "url", "body"])]
    digest: Option<u128>,
    #[command(flatten)]
    request: RequestArguments,
}

#[derive(clap::Args)]
pub struct BlockArguments {
    #[command(flatten)]
    client: ClientArguments,
    /// How long it lasts, such as 1h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Duration,
}

#[derive(clap::Args)]
pub struct GrantArguments {
    #[command(flatten)]
    lasting: BlockArguments,
    /// The client's rate meanwhile, such as 5000/hour. For concurrency, the count alone
    #[arg(long)]
    rate: String,
}

pub fn usage(arguments: &ClientArguments, out: &mut dyn Write) -> Result<()> {
    run(arguments, &Action::Usage, out)
}

pub fn reset(arguments: &ClientArguments, out: &mut dyn Write) -> Result<()> {
    run(arguments, &Action::Reset, out)
}

pub fn block(
    BlockArguments { client, duration }: &BlockArguments,
    out: &mut dyn Write,
) -> Result<()> {
    run(
        client,
        &Action::Block {
            duration: *duration,
        },
        out,
    )
}

pub fn grant(GrantArguments { lasting, rate }: &GrantArguments, out: &mut dyn Write) -> Result<()> {
    run(
        &lasting.client,
        &Action::Grant {
            rate: rate.clone(),
            duration: lasting.duration,
        },
        out,
    )
}

fn run(arguments: &ClientArguments, action: &Action, out: &mut dyn Write) -> Result<()> {
    let adjusts = matches!(action, Action::Block { .. } | Action::Grant { .. });
    let mut target = Target::open(&arguments.target, adjusts)?;
    let clients = clients(arguments, &target, adjusts)?;
    let is_one_limit = clients.iter().all(|(limit, _)| *limit == clients[0].0);
    ensure!(
        is_one_limit || !matches!(action, Action::Grant { .. }),
        "several limits could know this client, and a rate suits only one; choose it with --limit"
    );
    let mut standings = Vec::new();
    for (limit, digest) in clients {
        let command = Command::Client {
            limit,
            digest,
            action: action.clone(),
        };
        let standing = target.run(command, arguments.digest.is_none())?;
        // What has been changed is said at once, since a later command may fail.
        if !arguments.target.json {
            writeln!(
                out,
                "{}",
                describe(&standing, matches!(action, Action::Reset))
            )?;
        }
        standings.push(standing);
    }
    if arguments.target.json {
        writeln!(out, "{:#}", json!({"limits": standings}))?;
    }
    Ok(())
}

/// Returns the limit's index and the digest of each counter that the arguments name.
fn clients(
    arguments: &ClientArguments,
    Target { policy, way }: &Target,
    adjusts: bool,
) -> Result<Vec<(usize, u128)>> {
    let is_wanted = |(_, limit): &(usize, &Limit)| {
        (limit.is_fleet() || matches!(way, Way::Proxy(_)))
            && arguments
                .limit
                .as_ref()
                .is_none_or(|name| *name == limit.name)
    };
    let limits: Vec<_> = policy.limits.iter().enumerate().filter(is_wanted).collect();
    ensure!(
        !limits.is_empty(),
        "the config has no such limit within reach; a local one needs --proxy"
    );
    if let (Some(name), None) = (unset_store_secret(policy), arguments.digest) {
        anyhow::bail!(
            "set {name} to the fleet's store.secret, without which no client's digest can be worked out; or use --digest"
        );
    }
    let mut clients = Vec::new();
    arguments.request.with_reader(policy, |reader| {
        for (index, limit) in limits {
            if adjusts && let Some(reason) = why_left_alone(arguments, policy, limit, reader) {
                eprintln!("{} is left as it is, since {reason}", limit.name);
                continue;
            }
            clients.extend(
                digests(arguments, policy, limit, reader)
                    .into_iter()
                    .map(|digest| (index, digest)),
            );
        }
    })?;
    ensure!(
        !clients.is_empty(),
        "that names no client of those limits; give its key with -H, -b, -d, --ip, --attribute \
         or --digest, or a shared counter with --limit"
    );
    Ok(clients)
}

/// A block or a grant that would miss its client must not pass for done.
fn why_left_alone(
    arguments: &ClientArguments,
    policy: &Policy,
    limit: &Limit,
    reader: &Reader,
) -> Option<String> {
    if limit.is_shadow {
        return Some("it is in shadow mode".into());
    }
    let attributes = &policy.attributes.list;
    let is_given = |id: &usize| {
        reader.texts(*id).next().is_some()
            || (attributes[*id] == Attribute::Ip && reader.address().is_some())
    };
    let (targets, others): (Vec<usize>, Vec<usize>) = limit
        .key
        .iter()
        .partition(|id| attributes[**id].is_target());
    if !others.iter().any(is_given) {
        return None;
    }
    if let Some(missing) = others.iter().find(|id| !is_given(id)) {
        return Some(format!("its key also needs {}", attributes[*missing]));
    }
    let target = targets.first().filter(|_| arguments.limit.is_none())?;
    Some(format!(
        "it has a counter for each {}; give that, and name the limit with --limit",
        attributes[*target]
    ))
}

/// Returns the client's digests under this limit, whether or not the request would meet its `match`.
fn digests(
    arguments: &ClientArguments,
    policy: &Policy,
    limit: &Limit,
    reader: &Reader,
) -> Vec<u128> {
    if let Some(digest) = arguments.digest {
        // The request is empty, so these are the keys of the counter that clients share.
        let shared = request::keys(reader, &limit.key, MissingKey::Shared).unwrap_or_default();
        let is_shared = shared
            .iter()
            .any(|key| key.digest(&policy.digest_key) == digest);
        return if is_shared && arguments.limit.is_none() {
            Vec::new()
        } else {
            vec![digest]
        };
    }
    let missing = if limit.missing_key == MissingKey::Ip {
        MissingKey::Ip
    } else {
        MissingKey::Shared
    };
    let names_client = limit
        .key
        .iter()
        .any(|part| !policy.attributes.list[*part].is_target());
    let keys = request::keys(reader, &limit.key, missing).unwrap_or_default();
    let wanted = keys
        .iter()
        .filter(|key| arguments.limit.is_some() || (names_client && !key.is_shared));
    wanted.map(|key| key.digest(&policy.digest_key)).collect()
}

fn describe(standing: &Value, was_reset: bool) -> String {
    let mut parts = Vec::new();
    if let Some(capacity) = standing.get("capacity") {
        parts.push(format!(
            "{} of {capacity} spent, whole again in {} s",
            standing["spent"], standing["reset"]
        ));
    }
    for (field, word) in [("banned_for", "banned"), ("blocked_for", "blocked")] {
        parts.extend(
            standing
                .get(field)
                .map(|seconds| format!("{word} for {seconds} s more")),
        );
    }
    if let Some(grant) = standing.get("grant") {
        parts.push(format!(
            "granted {} for {} s more",
            printable(&grant["rate"]),
            grant["for"]
        ));
    }
    let text = match (parts.is_empty(), was_reset) {
        (true, _) => "nothing spent".into(),
        (false, true) => format!("cleared: {}", parts.join(", ")),
        (false, false) => parts.join(", "),
    };
    format!(
        "{} {}: {text}",
        printable(&standing["limit"]),
        printable(&standing["digest"])
    )
}
