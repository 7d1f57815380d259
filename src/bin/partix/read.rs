//! `partix read`

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use partix::{Delivery, LineReader, Nack, Retry, Stop};
use tokio::io::{AsyncWriteExt, Stdout};
use tokio::sync::Mutex;

use crate::output::escape;
use crate::record_command::{self, died_of_closed_output};
use crate::{logging, signals};

/// How long the record in hand may take after a signal.
const STOP_TIME: Duration = Duration::from_secs(5);

/// Read a log over the line protocol, committing each record once it is dealt with
///
/// Prints each payload and a newline, or runs COMMAND for it. Exits 0 when it has caught up, was
/// revoked or was told to stop. The last line on standard error is `fetched=N committed=M`.
#[derive(clap::Args)]
pub struct ReadArguments {
    /// The line server, as HOST:PORT
    #[arg(value_name = "ADDR", value_parser = host_and_port)]
    address: String,
    /// Read partitions 0 to N-1 [default: all, or one if the server cannot say how many it has]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// Wait for more records at the end of the log
    #[arg(long)]
    follow: bool,
    /// Run COMMAND at most this often for one record, and then fail
    #[arg(long, value_name = "N", default_value_t = 5)]
    attempts: u32,
    /// Kill a COMMAND that runs longer than this, and all that it started. That spends an attempt
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u64,
    /// Run once for each record, through no shell, with the payload on standard input and
    /// PARTIX_PARTITION and PARTIX_OFFSET set. PARTIX_GAP counts any offsets that are gone just
    /// before it, and PARTIX_TOMBSTONE marks a deletion. Exit 0 is the acknowledgement
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The reader would dial a malformed address for ever.
fn host_and_port(address: &str) -> Result<String, &'static str> {
    match address.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(address.into())
        }
        _ => Err("it must be HOST:PORT, such as 127.0.0.1:7070"),
    }
}

struct Sink {
    command: Vec<OsString>,
    /// Locked for a whole line, since partitions are read side by side.
    stdout: Mutex<Stdout>,
    is_terminal: bool,
    is_pipe_closed: Cell<bool>,
}

/// Returns whether it succeeded.
pub async fn run(options: ReadArguments) -> bool {
    let mut reader = None;
    let result = read(options, &mut reader).await;
    logging::mute();
    let is_ok = result.inspect_err(logging::fatal).is_ok();
    let (fetched, committed) =
        reader.map_or((0, 0), |reader| (reader.fetched(), reader.committed()));
    logging::say(format_args!("fetched={fetched} committed={committed}"));
    is_ok
}

async fn read(options: ReadArguments, started: &mut Option<LineReader>) -> Result<()> {
    let stop_requested = signals::stop_requested()?;
    // Whoever reads the output may take as long as they like, as with any filter.
    let timeout = if options.command.is_empty() {
        Duration::MAX
    } else {
        Duration::from_secs(options.timeout)
    };
    let builder = match options.partitions {
        Some(partitions) => LineReader::tcp(options.address, partitions),
        None => LineReader::tcp(options.address, 1).all_partitions(),
    };
    let builder = builder.timeout(timeout).retry(Retry::attempts(options.attempts));
    let builder = if options.follow { builder.follow() } else { builder };

    let sink = Rc::new(Sink {
        command: options.command,
        stdout: Mutex::new(tokio::io::stdout()),
        is_terminal: std::io::stdout().is_terminal(),
        is_pipe_closed: Cell::new(false),
    });
    let shared = sink.clone();
    let reader =
        started.insert(builder.start(move |delivery| shared.clone().take(delivery)).await?);
    let ended = tokio::select! {
        ending = reader.ended() => ending.map(drop),
        () = stop_requested => reader.consumer().send(Stop::within(STOP_TIME)).await?,
    };
    if sink.is_pipe_closed.get() { Ok(()) } else { Ok(ended?) }
}

impl Sink {
    async fn take(self: Rc<Self>, delivery: Delivery) -> Result<(), Nack> {
        match self.command.split_first() {
            Some((program, arguments)) => {
                match record_command::run(program, arguments, &delivery).await? {
                    status if status.success() => Ok(()),
                    status if died_of_closed_output(status) => Err(self.pipe_closed()),
                    status => Err(Nack::retry(format!("{program:?} ended with {status}"))),
                }
            }
            None if self.is_terminal => self.print(escape::text(delivery.value()).as_bytes()).await,
            None => self.print(delivery.value()).await,
        }
    }

    async fn print(&self, payload: &[u8]) -> Result<(), Nack> {
        let mut stdout = self.stdout.lock().await;
        let written = async {
            stdout.write_all(&[payload, b"\n"].concat()).await?;
            stdout.flush().await
        };
        // Never retried: part of the line may be out already.
        written.await.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => self.pipe_closed(),
            _ => Nack::reject(format!("cannot write to standard output: {error}")),
        })
    }

    fn pipe_closed(&self) -> Nack {
        self.is_pipe_closed.set(true);
        logging::mute();
        Nack::reject("standard output is closed")
    }
}
