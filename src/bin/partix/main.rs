//! The `partix` command.

mod http;
mod kafka;
mod listen;
mod logging;
mod read;
mod serve;
#[path = "../../serve/web/signals.rs"]
mod signals;
mod stdin;

use clap::{Parser, Subcommand};

/// A partitioned log: serve one, or read one over the line protocol
#[derive(Parser)]
#[command(name = "partix", version, after_help = "RUST_LOG sets what is logged to standard error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Read(read::ReadArguments),
    Serve(serve::ServeArguments),
}

fn main() {
    let cli = Cli::parse();
    logging::start();
    let system = actix::System::new();
    let is_ok = match cli.command {
        Command::Read(options) => system.block_on(read::run(options)),
        Command::Serve(options) => {
            system.block_on(serve::run(options)).inspect_err(logging::fatal).unwrap_or(false)
        }
    };
    // Returning would wait for any thread that is blocked on standard input or output.
    std::process::exit(i32::from(!is_ok));
}
