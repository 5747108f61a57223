//! `top` and `bans`, which list clients.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use dripgate_core::operator::Command;
use serde_json::Value;

use super::{Target, TargetArguments, printable};

const REDRAW_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct TopArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// How many clients to list for each limit
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100))]
    count: u8,
    /// Print once, even in a terminal
    #[arg(long)]
    once: bool,
}

#[derive(clap::Args)]
pub struct BansArguments {
    #[command(flatten)]
    target: TargetArguments,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn top(arguments: &TopArguments, out: &mut dyn Write) -> Result<()> {
    let mut target = Target::open(&arguments.target, true)?;
    let mut ask = || {
        target.run(
            Command::Top {
                count: arguments.count.into(),
            },
            false,
        )
    };
    let first = ask()?;
    if arguments.target.json {
        return Ok(writeln!(out, "{first:#}")?);
    }
    let mut text = render_top(&first);
    if arguments.once || !std::io::stdout().is_terminal() {
        return Ok(write!(out, "{text}")?);
    }
    loop {
        writeln!(out, "{CLEAR_SCREEN}{text}\nCtrl-C stops it.")?;
        std::thread::sleep(REDRAW_INTERVAL);
        // Whoever watches an incident should not lose the view to one failed call.
        text = ask().map_or_else(
            |error| format!("{}\n", format!("{error:#}").escape_debug()),
            |top| render_top(&top),
        );
    }
}

fn render_top(top: &Value) -> String {
    let mut text = format!("The last {} seconds\n", top["seconds"]);
    for limit in items(&top["limits"]) {
        let (heaviest, refused) = (items(&limit["heaviest"]), items(&limit["most_refused"]));
        let name = format!(
            "{} ({})",
            printable(&limit["name"]),
            printable(&limit["scope"])
        );
        if heaviest.is_empty() && refused.is_empty() {
            text += &format!("\n{name}: no traffic\n");
            continue;
        }
        text += &format!("\n{name:<32}  {:>10}  {:>8}  label\n", "units", "refused");
        // The most refused follow the heaviest, unless they are among them.
        for row in heaviest
            .iter()
            .chain(refused.iter().filter(|row| !heaviest.contains(row)))
        {
            let [units, refusals] =
                [&row["units"], &row["refused"]].map(|count| count.as_u64().unwrap_or(0));
            let line = format!(
                "{}  {units:>10}  {refusals:>8}  {}",
                printable(&row["digest"]),
                printable(&row["label"])
            );
            text += &format!("{}\n", line.trim_end());
        }
    }
    text
}

pub fn bans(arguments: &BansArguments, out: &mut dyn Write) -> Result<()> {
    let bans = Target::open(&arguments.target, true)?.run(Command::Bans, false)?;
    if arguments.target.json {
        return Ok(writeln!(out, "{bans:#}")?);
    }
    if items(&bans["entries"]).is_empty() {
        writeln!(out, "There is no ban, block or grant.")?;
    }
    for entry in items(&bans["entries"]) {
        let [kind, limit, digest, rate, label] =
            ["kind", "limit", "digest", "rate", "label"].map(|name| printable(&entry[name]));
        let line = format!(
            "{kind:<5}  {limit} {digest}  for {} s more  {rate}{label}",
            entry["for"]
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
