//! `partix state TOPIC GROUP key KEY`

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use super::Subject;
use crate::api::progress::Fields;
use crate::api::record::Record;
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, count, shorten, time};

/// Of the state, and of a value or an error in a table. JSON has them whole.
const STATE_CHARS: usize = 2_000;
const CELL_CHARS: usize = 80;

/// A longer key goes in a body, since servers and proxies limit a URL.
const LONGEST_IN_URL: usize = 500;

/// The part of the reply that comes first.
#[derive(Deserialize)]
struct Stored {
    held: Vec<Held>,
}

#[derive(Deserialize)]
struct Held {
    partition: u32,
    state: Option<Record>,
    timers: Vec<Timer>,
}

#[derive(Deserialize)]
struct Timer {
    name: String,
    due: u64,
    overdue: bool,
}

#[derive(Deserialize)]
struct Traces {
    inputs: Vec<Input>,
    holdups: Vec<Holdup>,
    incomplete: Option<String>,
}

#[derive(Deserialize)]
struct Input {
    topic: String,
    records: Vec<InputRecord>,
    searched: u64,
    all_searched: bool,
    dead_letters: Vec<Letter>,
    all_letters_searched: bool,
}

#[derive(Deserialize)]
struct InputRecord {
    committed: bool,
    #[serde(default)]
    dead_letter: bool,
    #[serde(flatten)]
    record: Record,
}

#[derive(Deserialize)]
struct Letter {
    id: String,
    attempts: u32,
    error: String,
    /// Set if it is not a record that failed.
    timer: Option<String>,
    #[serde(flatten)]
    record: Record,
}

#[derive(Deserialize)]
struct Holdup {
    topic: String,
    partition: u32,
    state: String,
    reason: Option<String>,
}

pub fn run(subject: &Subject, key: &[u8], output: &mut Output) -> Result<()> {
    let route = subject.route("state").join("key");
    let (name, written) = match str::from_utf8(key) {
        Ok(text) => ("key", text.into()),
        Err(_) => ("key_base64", BASE64_STANDARD.encode(key)),
    };
    let (route, question) = match written.len() > LONGEST_IN_URL {
        true => (route, Some(json!({ name: written }))),
        false => (route.with(name, written), None),
    };
    // The search of the inputs may be long, and whoever cancels it has the state by then.
    let mut is_state_due = !output.is_json;
    let reply = subject.get(route, question.as_ref(), |so_far: &Fields| {
        if is_state_due && so_far.get("held").is_some_and(|held| held.get(0).is_some()) {
            is_state_due = false;
            print_stored(&subject.api.typed(so_far)?, output)?;
        }
        output.flush()
    })?;

    let traces: Traces = subject.api.typed(&reply)?;
    if output.is_json {
        output.json(&reply)?;
    } else {
        if is_state_due {
            output.sentence("It has no state and no timers.")?;
            output.sentence("")?;
        }
        print_records(&traces.inputs, output)?;
        print_letters(&traces.inputs, output)?;
        print_holdups(&traces.holdups, output)?;
    }
    match traces.incomplete {
        Some(why) => bail!("this may not be all: {why}"),
        None => Ok(()),
    }
}

fn print_stored(Stored { held }: &Stored, output: &mut Output) -> Result<()> {
    if held.len() > 1 {
        output.sentence(format_args!(
            "Publishers have put this key in {} partitions, and each has its own state for it.",
            held.len()
        ))?;
        output.sentence("")?;
    }
    for Held { partition, state, timers } in held {
        match state {
            Some(state) => {
                output.sentence(format_args!("State in partition {partition}:"))?;
                let value = state.shown_value();
                let shown = shorten(&value, STATE_CHARS);
                output.sentence(&shown)?;
                if shown != value {
                    output.sentence("That is only its start; --json prints all of it.")?;
                }
            }
            None => output.sentence(format_args!("It has no state in partition {partition}."))?,
        }
        output.sentence("")?;
        let mut table = Table::new([Text("TIMER"), Text("DUE"), Text("OVERDUE")]);
        for timer in timers {
            table.push([timer.name.clone(), time(Some(timer.due)), yes_or_no(timer.overdue)]);
        }
        table_or(&mut table, "It has no timers.", output)?;
        output.sentence("")?;
    }
    Ok(())
}

fn print_records(inputs: &[Input], output: &mut Output) -> Result<()> {
    let mut table =
        Table::new([Text("INPUT"), Text("RECORD"), Text("TIME"), Text("COMMITTED"), Text("VALUE")]);
    for input in inputs {
        for InputRecord { committed, dead_letter, record } in &input.records {
            table.push([
                input.topic.clone(),
                format!("p{}:{}", record.partition.unwrap_or(0), record.offset.unwrap_or(0)),
                time(record.timestamp),
                yes_or_no(*committed) + if *dead_letter { ", dead letter" } else { "" },
                shorten(&record.shown_value(), CELL_CHARS),
            ]);
        }
    }
    output.table(&mut table)?;
    for Input { topic, records, searched, all_searched, .. } in inputs {
        let sentence = match (records.is_empty(), all_searched) {
            (true, true) => format!("Topic {topic:?} holds no record with this key."),
            (true, false) => format!(
                "Topic {topic:?} has no record with this key in its latest {}.",
                count(*searched, "record")
            ),
            (false, false) => {
                format!("Topic {topic:?} may hold older ones, for `partix tail --key`.")
            }
            (false, true) => continue,
        };
        output.sentence(sentence)?;
    }
    output.sentence("")
}

fn print_letters(inputs: &[Input], output: &mut Output) -> Result<()> {
    let mut table = Table::new([
        Text("INPUT"),
        Text("DEAD LETTER"),
        Text("TIME"),
        Number("ATTEMPTS"),
        Text("ERROR"),
        Text("VALUE"),
    ]);
    for input in inputs {
        for letter in &input.dead_letters {
            let timer = letter.timer.as_ref().map(|name| format!("(timer {name})"));
            table.push([
                input.topic.clone(),
                letter.id.clone(),
                time(letter.record.timestamp),
                letter.attempts.to_string(),
                shorten(&letter.error, CELL_CHARS),
                shorten(&timer.unwrap_or_else(|| letter.record.shown_value()), CELL_CHARS),
            ]);
        }
    }
    table_or(&mut table, "No dead letter of it was found.", output)?;
    for Input { topic, .. } in inputs.iter().filter(|it| !it.all_letters_searched) {
        output.sentence(format_args!(
            "Not all the letters of topic {topic:?} were searched; `partix dead-letters` lists them."
        ))?;
    }
    output.sentence("")
}

fn print_holdups(holdups: &[Holdup], output: &mut Output) -> Result<()> {
    let mut table =
        Table::new([Text("HELD UP IN"), Number("PARTITION"), Text("STATE"), Text("REASON")]);
    for it in holdups {
        let reason = it.reason.clone().unwrap_or_default();
        table.push([it.topic.clone(), it.partition.to_string(), it.state.clone(), reason]);
    }
    table_or(&mut table, "Nothing is known to hold it up.", output)
}

fn table_or<const N: usize>(table: &mut Table<N>, none: &str, output: &mut Output) -> Result<()> {
    if table.is_empty() { output.sentence(none) } else { output.table(table) }
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.into()
}
