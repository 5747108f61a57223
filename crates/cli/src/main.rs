//! The `dripgate` command. Whatever it says of a config, it learns by running the limiter's own code.

mod check;
mod config_file;
mod connection;
mod explain;
mod init;
mod needs;
mod plugin;
mod replay;
mod request;
mod usage;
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
    /// Print the JSON Schema of a config, for editors
    Schema,
    /// Say which limits apply to a request, and why the others do not
    Explain(explain::Arguments),
    /// Run an access log through the limits, in the log's own time
    Replay(replay::Arguments),
    /// Write a ready set-up around a config
    Init(init::Arguments),
    /// Show one client's fleet counters and bans
    Usage(usage::Arguments),
    /// Clear one client's fleet counters and bans
    Reset(usage::Arguments),
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let result = match Command::parse() {
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Schema => {
            writeln!(out, "{:#}", dripgate_config::json_schema()).map_err(Into::into)
        }
        Command::Explain(arguments) => explain::run(&arguments, out),
        Command::Replay(arguments) => replay::run(&arguments, out),
        Command::Init(arguments) => init::run(&arguments, out),
        Command::Usage(arguments) => usage::run(&arguments, usage::Mode::Show, out),
        Command::Reset(arguments) => usage::run(&arguments, usage::Mode::Reset, out),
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
