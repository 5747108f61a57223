//! `dripgate replay`: lines become records, records are put in order, and the limiter decides them.

mod bucket;
mod clients;
mod exchange;
mod gaps;
mod lines;
mod log;
mod need;
mod order;
mod page;
mod player;
mod plot;
mod reading;
mod report;
mod sample;
mod table;
mod timeline;

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::config_file::ConfigArguments;
use log::Record;
use log::fields::Fields;
use order::Order;
use player::Player;
pub use player::without_fleet;
use reading::Reading;
use report::Report;
use sample::{Sample, Selection};

/// The thread that reads may run this far ahead of the one that plays, which works in bursts.
const BATCHES_AHEAD: usize = 32;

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
    /// Show keys whole, although they may be credentials
    #[arg(long)]
    show_keys: bool,
    /// Exit with 1 if more than this share of the requests is refused
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_refused: Option<f64>,
    /// Also write one self-contained page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn percent(text: &str) -> Result<f64> {
    let number = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|number| (0.0..=100.0).contains(number));
    number.context("write a number from 0 to 100")
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    if let Some(Ok(page)) = arguments.html.as_ref().map(|page| page.canonicalize()) {
        for input in [&arguments.log, &arguments.config.config] {
            let is_page = input.canonicalize().is_ok_and(|input| input == page);
            ensure!(
                !is_page,
                "--html names one of the inputs, which it would overwrite"
            );
        }
    }
    let report = replay(arguments)?;
    let name = &report.log;
    let notes = report.notes.join(" ");
    ensure!(
        report.requests > 0,
        "{name}: found no request to replay. {}",
        report.left_out.notes().join(" ")
    );
    ensure!(
        !report.limits.is_empty(),
        "{name}: no limit can be replayed. {notes}"
    );
    if let Some(path) = &arguments.html {
        std::fs::write(path, page::render(&report)).with_context(|| path.display().to_string())?;
    }
    let text = if arguments.json {
        serde_json::to_string_pretty(&report)?
    } else {
        table::render(&report)
    };
    writeln!(out, "{text}")?;
    let Some(most) = arguments.max_refused else {
        return Ok(());
    };
    // A limit with no figures might have refused any number.
    ensure!(
        report.not_replayed.is_empty(),
        "--max-refused cannot be judged, since not every limit was replayed"
    );
    let share = 100.0 * report.refused as f64 / report.requests as f64;
    ensure!(
        share <= most,
        "{share:.2}% of the requests were refused, which is more than {most}%"
    );
    Ok(())
}

fn replay(arguments: &Arguments) -> Result<Report> {
    let name = arguments.log.display().to_string();
    let (policy, _) = arguments.config.load()?;
    let policy = without_fleet(policy);
    let fields = Fields::new(&policy, &arguments.fields)?;
    let mut feed = Feed {
        sample: Some(Sample::default()),
        selection: Selection::new(arguments.sidecar),
        order: Order::new(arguments.reorder),
        player: Player::new(
            &policy,
            &fields,
            arguments.use_remote_address,
            arguments.show_keys,
        ),
    };
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    let Reading {
        mut left_out,
        has_whole_seconds,
    } = thread::scope(|scope| {
        let reader = scope.spawn(|| reading::read(&arguments.log, &fields, sender));
        for record in batches.into_iter().flatten() {
            feed.push(record);
        }
        reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
    .with_context(|| name.clone())?;
    feed.release_sample();

    let Feed {
        selection,
        order,
        mut player,
        ..
    } = feed;
    ensure!(
        !selection.was_misled,
        "{name}: this is a sidecar's log, but starts with only outbound requests; add --sidecar"
    );
    order.finish(|record| player.play(record));
    left_out.no_requests += selection.no_requests;
    left_out.outbound = selection.outbound;
    let mut report = player.report(name, left_out, has_whole_seconds, arguments.top);
    if let Some(name) = crate::needs::unset_store_secret(&policy) {
        report.notes.push(format!(
            "{name} is not set, so these digests are not the proxies' own."
        ));
    }
    Ok(report)
}

/// This is the way from the parser to the player.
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
