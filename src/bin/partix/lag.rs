//! `partix lag`

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::replies::{GroupSummary, Groups, Standing};
use crate::api::{Api, Route};
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, or_dash, shorten};
use crate::{logging, values};

/// Of a state with its reason, in the list of all groups.
const STATE_CHARS: usize = 120;

#[derive(clap::Args)]
pub struct LagArguments {
    /// Show each partition of this group [default: a line for each group, most behind first]
    #[arg(value_parser = values::name)]
    group: Option<String>,
    /// Only groups that read this topic, with any other inputs that they have
    #[arg(long, value_parser = values::name)]
    topic: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Group {
    topic: String,
    group: String,
    lag: u64,
    members: Value,
    offsets: Vec<PartitionLag>,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Deserialize, Serialize)]
struct PartitionLag {
    partition: u32,
    committed: Option<u64>,
    end: u64,
    lag: u64,
    missed: Option<u64>,
    owner: Option<String>,
}

pub fn run(arguments: LagArguments, api: &Api, output: &mut Output) -> Result<()> {
    let (topic, group) = (arguments.topic.as_deref(), arguments.group.as_deref());
    topic.map(|topic| api.topic(topic)).transpose()?;
    let Groups { groups, trouble } = api.groups(group)?;
    let mut groups = most_behind_first(groups);
    groups.retain(|inputs| inputs.iter().any(|it| topic.is_none_or(|topic| topic == it.topic)));
    let rows = Vec::from_iter(groups.into_iter().flatten());
    match group {
        Some(group) => {
            let found = describe(group, topic, &rows, api)?;
            if found.is_empty() && (trouble.is_none() || topic.is_some()) {
                return Err(api.missing_group(topic, group));
            }
            print_partitions(&found, output)?;
        }
        None if rows.is_empty() && trouble.is_none() => output.sentence("There are no groups.")?,
        None => print_summaries(rows, output)?,
    }
    match trouble {
        // On a shared cluster the trouble is most often with somebody else's topic.
        Some(trouble) if topic.is_some() && group.is_some() => {
            output.flush()?;
            logging::warn(format_args!("its state and other inputs may be missing: {trouble}"));
            Ok(())
        }
        // A script must not take part of the list for the whole.
        Some(trouble) => bail!("some groups may be missing: {trouble}"),
        None => Ok(()),
    }
}

/// The rows of each group, with that of its first input first.
fn most_behind_first(mut rows: Vec<GroupSummary>) -> Vec<Vec<GroupSummary>> {
    rows.sort_by_cached_key(|it| (it.standing.first_input.is_some(), it.topic.clone()));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let first_input = row.standing.first_input.as_ref().unwrap_or(&row.topic);
        groups.entry((first_input.clone(), row.group.clone())).or_default().push(row);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_cached_key(|inputs| {
        Reverse(inputs.iter().filter_map(|it| it.lag).fold(0, u64::saturating_add))
    });
    groups
}

/// The group in each topic of `rows`, and in `topic` even if the survey has left that out.
fn describe(
    group: &str,
    topic: Option<&str>,
    rows: &[GroupSummary],
    api: &Api,
) -> Result<Vec<Group>> {
    let topics = rows.iter().map(|it| &*it.topic).chain(topic.filter(|_| rows.is_empty()));
    let routes = Vec::from_iter(topics.map(|topic| Route::group(topic, group)));
    let standings = BTreeMap::from_iter(rows.iter().map(|it| (&it.topic, &it.standing)));
    let mut found = api.get_all::<Group>(&routes)?;
    for it in &mut found {
        it.standing = standings.get(&it.topic).copied().cloned().unwrap_or_default();
    }
    Ok(found)
}

fn print_summaries(rows: Vec<GroupSummary>, output: &mut Output) -> Result<()> {
    if output.is_json {
        return rows.iter().try_for_each(|summary| output.json(summary));
    }
    let mut table = Table::new([
        Text("GROUP"),
        Text("TOPIC"),
        Number("LAG"),
        Number("DEAD LETTERS"),
        Text("STATE"),
    ]);
    for it in rows {
        let state = shorten(&shown_state(&it.standing), STATE_CHARS);
        table.push([it.group, it.topic, or_dash(it.lag), or_dash(it.dead_letters), state]);
    }
    output.table(&mut table)
}

/// `restoring: partition 2, 41%`
fn shown_state(standing: &Standing) -> String {
    let state = or_dash(standing.state.as_ref());
    standing.reason.iter().fold(state, |state, reason| format!("{state}: {reason}"))
}

fn print_partitions(groups: &[Group], output: &mut Output) -> Result<()> {
    if output.is_json {
        return groups.iter().try_for_each(|group| output.json(group));
    }
    let mut table = Table::new([
        Text("TOPIC"),
        Number("PARTITION"),
        Number("COMMITTED"),
        Number("END"),
        Number("LAG"),
        Number("MISSED"),
        Text("OWNER"),
    ]);
    for group in groups {
        for it in &group.offsets {
            table.push([
                group.topic.clone(),
                it.partition.to_string(),
                or_dash(it.committed),
                it.end.to_string(),
                it.lag.to_string(),
                or_dash(it.missed),
                or_dash(it.owner.as_ref()),
            ]);
        }
    }
    output.table(&mut table)?;
    output.sentence("")?;
    let mut states = Table::new([Text("TOPIC"), Number("LAG"), Text("STATE")]);
    for it in groups {
        states.push([it.topic.clone(), it.lag.to_string(), shown_state(&it.standing)]);
    }
    output.table(&mut states)
}
