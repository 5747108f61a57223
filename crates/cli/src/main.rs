//! The `dripgate` command. Whatever it says of a config, it learns by running the limiter's own code.

mod check;
mod config_file;
mod connection;
mod explain;
mod hash;
mod init;
mod needs;
mod operate;
mod plugin;
mod replay;
mod request;
mod test;
mod walk;
mod yaml;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// A replay spends much of its time waiting for memory, and this allocator uses huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Checks Dripgate configs, and shows what they will do before they go live.
#[derive(Parser)]
#[command(name = "dripgate", version)]
enum Command {
    /// Validate configs, bare or inside Envoy, Istio or Envoy Gateway files
    Check(check::Arguments),
    /// Print the JSON Schema of a config or of its tests, for editors
    Schema {
        #[arg(default_value = "config")]
        of: SchemaKind,
    },
    /// Run timed requests through a config, and check what they get
    Test(test::Arguments),
    /// Turn each line of standard input into a sha256: value for a match
    Hash,
    /// Say which limits apply to a request, and why the others do not
    Explain(explain::Arguments),
    /// Run an access log through the limits, in the log's own time
    Replay(replay::Arguments),
    /// Write a ready set-up around a config
    Init(init::Arguments),
    /// Show the heaviest and the most refused clients, now
    Top(operate::TopArguments),
    /// Show what one client has spent, and its ban, block or grant
    Usage(operate::ClientArguments),
    /// Clear all of that
    Reset(operate::ClientArguments),
    /// List bans, blocks and grants
    Bans(operate::BansArguments),
    /// Refuse one client for a while
    Block(operate::BlockArguments),
    /// Give one client another rate for a while
    Grant(operate::GrantArguments),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaKind {
    Config,
    Tests,
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let result = match Command::parse() {
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Schema { of } => {
            let schema = match of {
                SchemaKind::Config => dripgate_config::json_schema(),
                SchemaKind::Tests => schemars::schema_for!(test::TestFile).to_value(),
            };
            writeln!(out, "{schema:#}").map_err(Into::into)
        }
        Command::Test(arguments) => test::run(&arguments, out),
        Command::Hash => hash::run(out),
        Command::Explain(arguments) => explain::run(&arguments, out),
        Command::Replay(arguments) => replay::run(&arguments, out),
        Command::Init(arguments) => init::run(&arguments, out),
        Command::Top(arguments) => operate::top(&arguments, out),
        Command::Usage(arguments) => operate::usage(&arguments, out),
        Command::Reset(arguments) => operate::reset(&arguments, out),
        Command::Bans(arguments) => operate::bans(&arguments, out),
        Command::Block(arguments) => operate::block(&arguments, out),
        Command::Grant(arguments) => operate::grant(&arguments, out),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // Whoever reads the output, such as `head`, has seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let is_unsafe = |char: char| char.is_control() && char != '\n';
    eprintln!("{}", format!("{error:#}").replace(is_unsafe, "\u{fffd}"));
    ExitCode::FAILURE
}
