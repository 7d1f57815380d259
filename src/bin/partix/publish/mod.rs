//! `partix publish`. One thread reads the input while this one sends what it has read so far.

mod field;
mod format;
mod lines;
mod queue;
mod sender;

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;

use self::format::LineFormat;
use self::lines::Lines;
use self::queue::Queue;
use self::sender::Sender;
use crate::api::Api;
use crate::output::{Output, count};
use crate::{logging, values};

#[derive(clap::Args)]
#[command(
    after_help = "With --json, each line is a whole record, as `partix tail --json` prints it."
)]
pub struct PublishArguments {
    #[arg(value_parser = values::name)]
    topic: String,
    /// A record a line. In a .jsonl, .ndjson or .json file, each must be JSON [default: standard
    /// input]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The key of every record
    #[arg(long, short, allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Take each key from this field of its JSON line, such as id or customer.id
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    key_field: Option<String>,
    /// Add this header to every record; may be given several times
    #[arg(long, short = 'H', value_name = "NAME=VALUE", value_parser = values::name_and_value)]
    header: Vec<(String, String)>,
    /// Put every record in this partition [default: its key's, or else each in turn]
    #[arg(long, short, value_name = "N")]
    partition: Option<u32>,
    /// With --json, place records by their keys, and not in the partitions that they name
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,
    /// Give up when the topic stays full for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    wait: Duration,
}

pub fn run(arguments: PublishArguments, api: &Api, output: &mut Output) -> Result<()> {
    ensure!(
        !output.is_json || arguments.key_field.is_none(),
        "--key-field is not for --json, where each line has its own \"key\""
    );
    arguments.key_field.as_deref().map(field::check_depth).transpose()?;
    let file = arguments.file.as_deref().filter(|path| *path != Path::new("-"));
    let (input, length) = open(file)?;
    let topic = api.topic(&arguments.topic)?;
    let progress = progress_bar(length, file.is_none() && stdin().is_terminal())?;

    let format = LineFormat::new(&arguments, file, output.is_json, api, topic);
    let lines = Lines::new(progress.wrap_read(input), format.is_json());
    let queue = Arc::new(Queue::default());
    let filled = queue.clone();
    // Never joined, since after a failure it may be waiting for input.
    std::thread::spawn(move || filled.close(read(lines, format, &filled)));

    let mut sender = Sender::new(api, &arguments.topic, arguments.wait, &progress);
    let sent = sender.send_all(&queue);
    progress.finish_and_clear();
    let records = count(sender.published, "record");
    let verb = if sender.published == 1 { "was" } else { "were" };
    let (mut result, mut repeats) = (json!({ "published": sender.published }), String::new());
    if sender.repeats > 0 {
        result["repeats"] = sender.repeats.into();
        repeats = format!(", not counting {}", count(sender.repeats, "repeat"));
    }
    sent.map_err(|error| anyhow!("{error:#}; {records} before it {verb} published{repeats}"))?;
    output.result(
        &result,
        format_args!("Published {records} to topic {:?}{repeats}.", arguments.topic),
    )
}

/// Also gives the length, if that is known.
fn open(file: Option<&Path>) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    let Some(path) = file else { return Ok((Box::new(stdin()), None)) };
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "{path:?} is a directory");
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}

/// It is drawn only if standard error is a terminal, and not over what the user types there.
fn progress_bar(length: Option<u64>, is_typed: bool) -> Result<ProgressBar> {
    if is_typed {
        logging::say("Type a record a line, and end with Ctrl-D.");
        return Ok(ProgressBar::hidden());
    }
    let template = match length {
        Some(_) => "{wide_bar} {bytes}/{total_bytes}, {msg}, {eta} left",
        None => "{spinner} {bytes}, {msg}",
    };
    let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr());
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_message("0 records"))
}

fn read(mut lines: Lines<impl Read>, mut format: LineFormat, queue: &Queue) -> Result<()> {
    while let Some((number, line)) = lines.next()? {
        let record = format.record(line).map_err(|fault| anyhow!("line {number} {fault}"))?;
        queue.push(number, serde_json::to_vec(&record)?);
    }
    Ok(())
}
