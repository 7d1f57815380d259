//! `partix seek`

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use ureq::http::Method;

use crate::api::{Api, Refusal, Route, in_doubt};
use crate::confirm::Confirmation;
use crate::output::Column::Number;
use crate::output::{Output, Table, count};
use crate::values::{self, Position};

#[derive(clap::Args)]
pub struct SeekArguments {
    #[arg(value_parser = values::name)]
    topic: String,
    #[arg(value_parser = values::name)]
    group: String,
    /// earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 10m
    #[arg(long, value_name = "POSITION", value_parser = values::position)]
    to: Position,
    /// Move it in this partition only
    #[arg(long, short, value_name = "N")]
    partition: Option<u32>,
    /// Show what would be replayed and skipped, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Deserialize, Serialize)]
struct Preview {
    log: String,
    #[serde(flatten)]
    moves: Moves,
}

#[derive(Serialize)]
struct Outcome<'a> {
    log: &'a str,
    #[serde(flatten)]
    moves: &'a Moves,
    applied: bool,
}

#[derive(Deserialize, Serialize)]
struct Moves {
    replayed: u64,
    skipped: u64,
    partitions: Vec<Move>,
}

impl Moves {
    /// What is replayed and what is skipped, in words.
    fn counts(&self) -> (String, String) {
        (count(self.replayed, "record"), count(self.skipped, "record"))
    }
}

#[derive(Deserialize, Serialize)]
struct Move {
    partition: u32,
    from: u64,
    to: u64,
    replayed: u64,
    skipped: u64,
}

pub fn run(arguments: SeekArguments, api: &Api, output: &mut Output) -> Result<()> {
    let SeekArguments { topic, group, to, partition, dry_run, confirmation } = arguments;
    let route = Route::group(&topic, &group).join("seek");
    // A 404 may also be for the partition, and then the server's own words are the right ones.
    let explain = |error: anyhow::Error| match Refusal::status_of(&error) {
        Some(404)
            if matches!(
                api.get_if_any::<serde_json::Value>(&Route::group(&topic, &group)),
                Ok(None)
            ) =>
        {
            api.missing_group(Some(&topic), &group)
        }
        Some(422) => anyhow!("{error}, with `partix state {topic} {group} reset`"),
        _ => error,
    };
    let asked = route.clone().with("to", to).with_any("partition", partition);
    let preview: Preview = api.get(&asked).map_err(explain)?;
    let shown = &preview.moves;

    let needs_consent = !dry_run && shown.skipped > 0;
    if !output.is_json || (needs_consent && !confirmation.yes) {
        output.preview(&mut table(shown))?;
    }
    if dry_run {
        let (replayed, skipped) = shown.counts();
        let sentence = format!(
            "Group {group:?} would replay {replayed} and skip {skipped}. Nothing was changed."
        );
        return output
            .result(&Outcome { log: &preview.log, moves: shown, applied: false }, sentence);
    }
    if needs_consent {
        let skipped = shown.counts().1;
        let action = format!("make group {group:?} skip {skipped} of topic {topic:?} unread");
        confirmation.ask(output, &action)?;
    }
    // The offsets that were shown, since "latest" or an age means others by now.
    let sent = api.send(Method::POST, &route, &preview).and_then(|reply| api.parse(reply));
    let done: Moves = sent.map_err(|it| explain(in_doubt("seek", it)))?;
    let (replayed, skipped) = done.counts();
    let mut sentence = format!("Moved group {group:?}: it replays {replayed} and skips {skipped}.");
    if done.counts() != shown.counts() {
        sentence += " The group or its log had moved since the preview.";
    }
    output.result(&Outcome { log: &preview.log, moves: &done, applied: true }, sentence)
}

fn table(moves: &Moves) -> Table<5> {
    let mut table = Table::new(["PARTITION", "FROM", "TO", "REPLAYED", "SKIPPED"].map(Number));
    for it in &moves.partitions {
        let cells = [it.partition.into(), it.from, it.to, it.replayed, it.skipped];
        table.push(cells.map(|number| number.to_string()));
    }
    table
}
