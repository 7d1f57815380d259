//! `partix state TOPIC GROUP`

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde::Deserialize;

use super::Subject;
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, count, or_dash, time};

/// A figure is `None` where it could not be counted.
#[derive(Deserialize)]
pub struct Summary {
    pub inputs: Vec<String>,
    pub state_topic: String,
    pub log: String,
    keys: Option<u64>,
    bytes: Option<u64>,
    timers: Option<u64>,
    overdue_timers: Option<u64>,
    partitions: Vec<Partition>,
    /// Why the figures may be too low.
    pub incomplete: Option<String>,
}

#[derive(Deserialize)]
struct Partition {
    partition: u32,
    owner: Option<String>,
    keys: Option<u64>,
    bytes: Option<u64>,
    timers: Option<u64>,
    overdue_timers: Option<u64>,
    next_timer: Option<u64>,
    restore: Option<Restore>,
}

#[derive(Deserialize)]
struct Restore {
    read: u64,
    all: u64,
}

pub fn run(subject: &Subject, output: &mut Output) -> Result<()> {
    let reply = subject.get(subject.route("state"), None, |_| Ok(()))?;
    let summary: Summary = subject.api.typed(&reply)?;
    if !output.is_json {
        output.table(&mut summary.table())?;
    }
    let sentence = format!(
        "Group {:?} keeps {} in topic {:?}, with {} overdue. It reads {}.",
        subject.group,
        summary.contents(),
        summary.state_topic,
        or_dash(summary.overdue_timers),
        quoted(&summary.inputs),
    );
    output.result(&reply, sentence)?;
    // A script must not take part of the count for the whole.
    match summary.incomplete {
        Some(why) => bail!("the figures may be too low: {why}"),
        None => Ok(()),
    }
}

impl Summary {
    /// `3 keys and 1 timer (120 B)`
    pub fn contents(&self) -> String {
        let counted = |number: Option<u64>, noun| {
            number.map_or_else(|| format!("uncounted {noun}s"), |number| count(number, noun))
        };
        let (keys, timers) = (counted(self.keys, "key"), counted(self.timers, "timer"));
        format!("{keys} and {timers} ({})", or_dash(self.bytes.map(ByteSize)))
    }

    pub fn table(&self) -> Table<8> {
        let mut table = Table::new([
            Number("PARTITION"),
            Number("KEYS"),
            Number("SIZE"),
            Number("TIMERS"),
            Number("OVERDUE"),
            Text("NEXT TIMER"),
            Text("RESTORE"),
            Text("OWNER"),
        ]);
        for it in &self.partitions {
            table.push([
                it.partition.to_string(),
                or_dash(it.keys),
                or_dash(it.bytes.map(ByteSize)),
                or_dash(it.timers),
                or_dash(it.overdue_timers),
                time(it.next_timer),
                or_dash(it.restore.as_ref().map(Restore::shown)),
                or_dash(it.owner.as_ref()),
            ]);
        }
        table
    }
}

impl Restore {
    fn shown(&self) -> String {
        let percent = self.read.saturating_mul(100).checked_div(self.all).unwrap_or(0);
        format!("{percent}% of {}", self.all)
    }
}

/// `"orders", "payments"`
pub fn quoted(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(", ")
}
