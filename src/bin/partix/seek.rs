//! `partix seek`

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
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
    replayed: u64,
    skipped: u64,
    partitions: Vec<Move>,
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
        _ => error,
    };
    let asked = route.clone().with("to", to).with_any("partition", partition);
    let preview: Preview = api.get(&asked).map_err(explain)?;

    let needs_consent = !dry_run && preview.skipped > 0;
    if !output.is_json || (needs_consent && !confirmation.yes) {
        output.preview(&mut table(&preview))?;
    }
    let (replayed, skipped) = (count(preview.replayed, "record"), count(preview.skipped, "record"));
    if needs_consent {
        let action = format!("make group {group:?} skip {skipped} of topic {topic:?} unread");
        confirmation.ask(output, &action)?;
    }
    if !dry_run {
        // The offsets that were shown, since "latest" or an age means others by now.
        let shown = json!({ "log": preview.log, "partitions": preview.partitions });
        api.send(Method::POST, &route, &shown).map_err(|it| explain(in_doubt("seek", it)))?;
    }
    let sentence = match dry_run {
        true => format!(
            "Group {group:?} would replay {replayed} and skip {skipped}. Nothing was changed."
        ),
        false => format!("Moved group {group:?}: it replays {replayed} and skips {skipped}."),
    };
    let mut object = json!(preview);
    object["applied"] = (!dry_run).into();
    output.result(&object, sentence)
}

fn table(preview: &Preview) -> Table<5> {
    let mut table = Table::new(["PARTITION", "FROM", "TO", "REPLAYED", "SKIPPED"].map(Number));
    for it in &preview.partitions {
        let cells = [it.partition.into(), it.from, it.to, it.replayed, it.skipped];
        table.push(cells.map(|number| number.to_string()));
    }
    table
}
