//! The `partix` command. `serve` runs a broker and `read` speaks the line protocol. Every other
//! subcommand is a client of the web scope's routes, through [`api`].

mod api;
mod confirm;
mod dead_letters;
mod http;
#[path = "../../model/json_error.rs"]
mod json_error;
mod kafka;
mod kafka_access;
mod lag;
mod listen;
mod logging;
mod output;
mod publish;
mod read;
mod record_command;
mod seek;
mod serve;
#[path = "../../serve/web/signals.rs"]
mod signals;
mod state;
mod stdin;
mod tail;
mod topics;
mod transactions;
mod values;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::filter::LevelFilter;

use crate::api::Api;
use crate::output::Output;

const AFTER_HELP: &str = "\
PARTIX_URL stands in for --url, and PARTIX_TOKEN holds the bearer token for an http:// URL.
RUST_LOG sets what is logged to standard error.";

/// A partitioned log: serve one, or operate one in a running app or on Kafka
#[derive(Parser)]
#[command(name = "partix", version, after_help = AFTER_HELP)]
struct Cli {
    /// A running app's scope, such as http://127.0.0.1:8080/partix, or a cluster, such as
    /// kafka://127.0.0.1:9092. It may also follow the subcommand
    #[arg(long)]
    url: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List, create and delete topics
    Topics(Remote<topics::TopicsArguments>),
    /// Show how far groups are behind, and what state they are in
    Lag(Remote<lag::LagArguments>),
    /// Publish each line of a file or of standard input as a record
    Publish(Remote<publish::PublishArguments>),
    /// Print the records of all a topic's partitions, committing nothing
    Tail(Remote<tail::TailArguments>),
    /// Move a group to another position, after showing what that replays and skips
    Seek(Remote<seek::SeekArguments>),
    /// List, redrive or purge a group's dead letters
    DeadLetters(Remote<dead_letters::DeadLettersArguments>),
    /// Show a stateful group's keys and timers, look into one key, or start the group from nothing
    State(Remote<state::StateArguments>),
    /// List the open transactions, which hold readers back
    Transactions(Remote<transactions::TransactionsArguments>),
    Serve(serve::ServeArguments),
    Read(read::ReadArguments),
    /// Print a script that completes this command in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Remote<Arguments: clap::Args> {
    #[command(flatten)]
    arguments: Arguments,
    /// A running app's scope, such as http://127.0.0.1:8080/partix, with its token in
    /// PARTIX_TOKEN; or a cluster, such as kafka://127.0.0.1:9092 [default: PARTIX_URL]
    #[arg(long, id = "remote_url", value_name = "URL", global = true)]
    url: Option<String>,
    /// Use JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    /// Give up when the server is silent for this long
    // The server answers every request within a minute.
    #[arg(long, value_name = "TIME", global = true, default_value = "65s")]
    #[arg(value_parser = values::duration)]
    timeout: Duration,
}

type Operation<Arguments> = fn(Arguments, &Api, &mut Output) -> Result<()>;

impl<Arguments: clap::Args> Remote<Arguments> {
    fn run(self, earlier_url: Option<String>, operation: Operation<Arguments>) -> bool {
        // The library's warnings would repeat the one line that reports a failure.
        logging::start(LevelFilter::OFF);
        let url = self.url.or(earlier_url).or_else(|| std::env::var("PARTIX_URL").ok());
        let Some(url) = url.filter(|url| !url.is_empty()) else {
            usage_error("give --url or set PARTIX_URL, such as http://127.0.0.1:8080/partix");
        };
        let mut output = Output::new(self.json);
        let result = Api::with(&url, self.timeout, |api| {
            operation(self.arguments, api, &mut output).and(output.flush())
        });
        result.inspect_err(logging::fatal).is_ok()
    }
}

fn usage_error(message: &str) -> ! {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{message}\n")).exit()
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // Given standard output itself, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "partix", &mut script);
    let mut output = Output::new(false);
    output.write(&script).and(output.flush()).context("cannot print the script")
}

fn main() {
    let Cli { url, command } = Cli::parse();
    let system = || {
        logging::start(LevelFilter::WARN);
        actix::System::new()
    };
    let is_ok = match command {
        Command::Topics(remote) => remote.run(url, topics::run),
        Command::Lag(remote) => remote.run(url, lag::run),
        Command::Publish(remote) => remote.run(url, publish::run),
        Command::Tail(remote) => remote.run(url, tail::run),
        Command::Seek(remote) => remote.run(url, seek::run),
        Command::DeadLetters(remote) => remote.run(url, dead_letters::run),
        Command::State(remote) => remote.run(url, state::run),
        Command::Transactions(remote) => remote.run(url, transactions::run),
        Command::Completions { shell } => {
            print_completions(shell).inspect_err(logging::fatal).is_ok()
        }
        Command::Serve(_) | Command::Read(_) if url.is_some() => {
            usage_error("--url is not for serve, which takes --backend, or for read")
        }
        Command::Serve(options) => {
            let system = system();
            exit(system.block_on(serve::run(options)).inspect_err(logging::fatal).unwrap_or(false))
        }
        Command::Read(options) => {
            let system = system();
            exit(system.block_on(read::run(options)))
        }
    };
    exit(is_ok)
}

/// Dropping an actix system would wait for any thread that is blocked on standard input or output.
fn exit(is_ok: bool) -> ! {
    std::process::exit(i32::from(!is_ok))
}
