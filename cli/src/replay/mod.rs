//! `dripgate replay`: lines become records, records are put in order, and the limiter decides them.

mod bucket;
mod clients;
mod gaps;
mod lines;
mod log;
mod order;
mod page;
mod player;
mod report;
mod request;
mod sample;
mod table;
mod timeline;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::config_file::ConfigArguments;
use log::fields::Fields;
use log::{Parser, Record, Skip, Unwrapper};
use order::Order;
use player::Player;
use report::{LeftOut, Report};
use sample::{Sample, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// An access log as text or JSON lines, plain or gzipped; - for a pipe
    log: PathBuf,
    /// Where the log has an attribute, such as jwt.sub=user
    #[arg(long = "field", value_name = "ATTRIBUTE=FIELD")]
    fields: Vec<String>,
    /// The Envoy that wrote the log has use_remote_address on. Matters where the log lacks the peer's address
    #[arg(long)]
    use_remote_address: bool,
    /// The log is an Istio sidecar's, so leave out its outbound requests. An inbound request near its start shows that too
    #[arg(long)]
    sidecar: bool,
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
    let is_input = |page: &PathBuf| {
        [&arguments.log, &arguments.config.config]
            .iter()
            .any(|input| input.canonicalize().is_ok_and(|input| page.canonicalize().is_ok_and(|page| page == input)))
    };
    ensure!(!arguments.html.as_ref().is_some_and(is_input), "--html names one of the inputs, which it would overwrite");
    let report = replay(arguments)?;
    let (name, notes) = (&report.log, report.notes.join(" "));
    ensure!(
        report.requests > 0,
        "{name}: found no request to replay. {}",
        report.left_out.notes().collect::<Vec<_>>().join(" ")
    );
    ensure!(!report.limits.is_empty(), "{name}: no limit can be replayed. {notes}");
    if let Some(path) = &arguments.html {
        std::fs::write(path, page::render(&report)).with_context(|| path.display().to_string())?;
    }
    Ok(writeln!(
        out,
        "{}",
        if arguments.json { serde_json::to_string_pretty(&report)? } else { table::render(&report) }
    )?)
}

fn replay(arguments: &Arguments) -> Result<Report> {
    let (name, (policy, _)) = (arguments.log.display().to_string(), arguments.config.load()?);
    let fields = Fields::new(&policy, &arguments.fields)?;
    let (mut unwrapper, mut parser, mut left_out) = (Unwrapper::default(), Parser::new(&fields), LeftOut::default());
    let mut feed = Feed {
        sample: Some(Sample::default()),
        selection: Selection::new(arguments.sidecar),
        order: Order::new(arguments.reorder),
        player: Player::new(policy, &fields, arguments.use_remote_address),
    };
    lines::for_each(&arguments.log, |number, line| match line {
        Ok(line) => unwrapper.unwrap(line, |line| match line.and_then(|line| parser.parse(line)) {
            Ok(record) => feed.push(record),
            Err(Skip::NoRequest) => left_out.no_requests += 1,
            Err(Skip::Unreadable(problem)) => left_out.unreadable.add(number, problem),
        }),
        Err(problem) => left_out.unreadable.add(number, problem),
    })
    .with_context(|| name.clone())?;
    feed.release_sample();

    let Feed { selection, order, mut player, .. } = feed;
    ensure!(
        !selection.was_misled,
        "{name}: this is a sidecar's log, but starts with only outbound requests; add --sidecar"
    );
    order.finish(|record| player.play(record));
    left_out.no_requests += selection.no_requests;
    left_out.outbound = selection.outbound;
    Ok(player.report(name, left_out, parser.has_whole_seconds(), arguments.top))
}

/// The way from the parser to the player.
struct Feed<'f> {
    sample: Option<Sample>,
    selection: Selection,
    order: Order,
    player: Player<'f>,
}

impl Feed<'_> {
    fn push(&mut self, record: Record) {
        self.selection.learn(&record);
        if let Some(sample) = &mut self.sample {
            sample.add(record);
            if sample.is_full() {
                self.release_sample();
            }
        } else if self.selection.keeps(&record) {
            self.order.push(record, |record| self.player.play(record));
        }
    }

    fn release_sample(&mut self) {
        let mut records = self.sample.take().unwrap_or_default().records;
        records.retain(|record| self.selection.keeps(record));
        for record in &records {
            self.player.preview(record);
        }
        for record in records {
            self.order.push(record, |record| self.player.play(record));
        }
    }
}
