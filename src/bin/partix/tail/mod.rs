//! `partix tail`: first the records that the topic holds, and then perhaps those that arrive.

mod follow;
mod history;

use std::ffi::OsString;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use self::history::History;
use crate::api::record::Record;
use crate::api::replies::Topic;
use crate::api::{Api, Route};
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, or_dash, time};
use crate::values::Position;
use crate::{logging, values};

/// Rows are held back up to this much, so that their columns line up.
const HELD_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct TailArguments {
    #[arg(value_parser = values::name)]
    topic: String,
    /// earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 10m
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    #[arg(value_parser = values::position)]
    from: Position,
    /// Only records with this key
    #[arg(long, short, allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Only this partition
    #[arg(long, short, value_name = "N")]
    partition: Option<u32>,
    /// Go on to print records as they arrive
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max: Option<u64>,
}

pub fn run(arguments: TailArguments, api: &Api, output: &mut Output) -> Result<()> {
    // Taken before the ends are, so that the two parts overlap and leave nothing out.
    let live_from =
        arguments.follow.then(|| follow::present_id(api, &arguments.topic)).transpose()?;
    let topic = api.topic(&arguments.topic)?;
    let ranges = ranges(&arguments, &topic, api)?;
    let mut printer = Printer::new(&arguments, output);

    let chosen = (0..).zip(ranges.clone()).filter(|(partition, _)| printer.wants(*partition));
    let mut history = History::new(api, &topic, chosen.collect());
    let printed = history.print(&mut printer);
    printer.flush().and(printed)?;
    match live_from {
        Some(id) if !printer.is_done() => {
            let next = ranges.iter().map(|range| range.start.max(range.end)).collect();
            follow::print(api, &topic.name, id, next, &mut printer).and(printer.flush())
        }
        _ if printer.missed > 0 => {
            bail!("{} offsets were evicted before they were read", printer.missed)
        }
        _ => Ok(()),
    }
}

/// For each partition, the offsets from the position to the present end.
fn ranges(arguments: &TailArguments, topic: &Topic, api: &Api) -> Result<Vec<Range<u64>>> {
    #[derive(Deserialize)]
    struct Located {
        offsets: Vec<u64>,
    }
    let name = &topic.name;
    let chosen =
        topic.offsets.iter().filter(|it| arguments.partition.is_none_or(|p| p == it.partition));
    let Some(last_end) = chosen.map(|bounds| bounds.end).max() else {
        let (partition, last) = (or_dash(arguments.partition), topic.partitions.saturating_sub(1));
        bail!("topic {name:?} has no partition {partition}; it has 0 to {last}");
    };
    let starts: Vec<u64> = match arguments.from {
        Position::Earliest => topic.offsets.iter().map(|bounds| bounds.earliest).collect(),
        Position::Latest => topic.offsets.iter().map(|bounds| bounds.end).collect(),
        // The server would refuse it for the one partition that is shorter.
        Position::Offset(offset) => {
            ensure!(
                offset <= last_end,
                "offset {offset} is past the end of topic {name:?}, at {last_end}"
            );
            vec![offset; topic.offsets.len()]
        }
        time => api.get::<Located>(&Route::topic(name).join("offsets").with("at", time))?.offsets,
    };
    let is_offset = matches!(arguments.from, Position::Offset(_));
    let range = |(start, end): (u64, u64)| if is_offset { start..end } else { start.min(end)..end };
    Ok(starts.into_iter().zip(topic.offsets.iter().map(|bounds| bounds.end)).map(range).collect())
}

struct Printer<'a> {
    arguments: &'a TailArguments,
    output: &'a mut Output,
    table: Table<6>,
    held_bytes: usize,
    printed: u64,
    missed: u64,
}

impl<'a> Printer<'a> {
    fn new(arguments: &'a TailArguments, output: &'a mut Output) -> Self {
        let table = Table::new([
            Number("PARTITION"),
            Number("OFFSET"),
            Text("TIME"),
            Text("KEY"),
            Text("VALUE"),
            Text("HEADERS"),
        ]);
        Self { arguments, output, table, held_bytes: 0, printed: 0, missed: 0 }
    }

    fn wants(&self, partition: u32) -> bool {
        self.arguments.partition.is_none_or(|chosen| chosen == partition)
    }

    fn is_done(&self) -> bool {
        self.output.is_closed() || self.arguments.max == Some(self.printed)
    }

    fn record(&mut self, record: &Record) -> Result<()> {
        let key = self.arguments.key.as_ref().map(|key| key.as_encoded_bytes());
        if key.is_some() && record.key().as_deref() != key {
            return Ok(());
        }
        self.printed += 1;
        if self.output.is_json {
            return self.output.json(record);
        }
        self.table.push([
            or_dash(record.partition),
            or_dash(record.offset),
            time(record.timestamp),
            record.shown_key(),
            record.shown_value(),
            record.shown_headers(),
        ]);
        self.held_bytes += record.size();
        if self.held_bytes > HELD_BYTES { self.flush() } else { Ok(()) }
    }

    fn gap(&mut self, partition: u32, offsets: Range<u64>) -> Result<()> {
        self.missed += offsets.end - offsets.start;
        let (first, last) = (offsets.start, offsets.end - 1);
        self.warn(&format!("offsets {first} to {last} of partition {partition} are no longer held"))
    }

    /// After the records that came before it.
    fn warn(&mut self, warning: &str) -> Result<()> {
        self.flush()?;
        logging::warn(warning);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.held_bytes = 0;
        self.output.table(&mut self.table)?;
        self.output.flush()?;
        self.output.check_pipe();
        Ok(())
    }
}
