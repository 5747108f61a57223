//! `dripgate replay`: lines become records, records are put in order, and the limiter decides them.

mod clients;
mod fields;
mod formats;
mod lines;
mod order;
mod page;
mod player;
mod report;
mod request;
mod table;
mod timeline;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::config_file::ConfigArguments;
use fields::Fields;
use formats::Parser;
use order::Order;
use player::Player;
use report::Unreadable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// Envoy's or Istio's default text, JSON lines, or nginx or Apache combined; plain or gzipped; - for a pipe
    log: PathBuf,
    /// Where the log has an attribute, such as jwt.sub=user
    #[arg(long = "field", value_name = "ATTRIBUTE=FIELD")]
    fields: Vec<String>,
    /// The Envoy that wrote the log has use_remote_address on. Matters where the log lacks the peer's address
    #[arg(long)]
    use_remote_address: bool,
    /// How far out of order lines may be, in seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    reorder: u32,
    /// How many of the most refused clients to list
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let name = arguments.log.display().to_string();
    let is_input = |page: &PathBuf| {
        [&arguments.log, &arguments.config.config]
            .iter()
            .any(|input| input.canonicalize().is_ok_and(|input| page.canonicalize().is_ok_and(|page| page == input)))
    };
    ensure!(!arguments.html.as_ref().is_some_and(is_input), "--html names one of the inputs, which it would overwrite");
    let (policy, _) = arguments.config.load()?;
    let fields = Fields::new(&policy, &arguments.fields)?;
    let (mut parser, mut order, mut unreadable) =
        (Parser::new(&fields), Order::new(arguments.reorder), Unreadable::default());
    let mut player = Player::new(policy, &fields, arguments.use_remote_address);
    lines::for_each(&arguments.log, |number, line| match line.and_then(|line| parser.parse(line)) {
        Ok(record) => order.push(record, |record| player.play(record)),
        Err(problem) => unreadable.add(number, problem),
    })
    .with_context(|| name.clone())?;
    order.finish(|record| player.play(record));

    let report = player.report(name, unreadable, parser.has_whole_seconds, arguments.top);
    ensure!(
        report.requests > 0,
        "{}: found no request to replay. {}",
        report.log,
        report.unreadable.summary().unwrap_or_default()
    );
    if let Some(path) = &arguments.html {
        std::fs::write(path, page::render(&report)).with_context(|| path.display().to_string())?;
    }
    Ok(writeln!(
        out,
        "{}",
        if arguments.json { serde_json::to_string_pretty(&report)? } else { table::render(&report) }
    )?)
}
