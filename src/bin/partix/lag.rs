//! `partix lag`

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::replies::{GroupSummary, Groups};
use crate::api::{Api, Route};
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, or_dash};
use crate::values;

#[derive(clap::Args)]
pub struct LagArguments {
    /// Show each partition of this group [default: a line for each group, most behind first]
    #[arg(value_parser = values::name)]
    group: Option<String>,
    /// Only on this topic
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
    if let (Some(topic), Some(group)) = (topic, group) {
        let found = api.get_if_any(&Route::group(topic, group))?;
        return print_partitions(
            &[found.ok_or_else(|| api.missing_group(Some(topic), group))?],
            output,
        );
    }
    topic.map(|topic| api.topic(topic)).transpose()?;
    let Groups { mut groups, trouble } = api.groups(group)?;
    groups.retain(|summary| topic.is_none_or(|topic| topic == summary.topic));
    match group {
        Some(group) => {
            let routes = Vec::from_iter(groups.iter().map(|it| Route::group(&it.topic, group)));
            let found = api.get_all(&routes)?;
            if found.is_empty() && trouble.is_none() {
                return Err(api.missing_group(None, group));
            }
            print_partitions(&found, output)?;
        }
        None if groups.is_empty() && trouble.is_none() => {
            output.sentence("There are no groups.")?
        }
        None => print_summaries(groups, output)?,
    }
    // A script must not take part of the list for the whole.
    match trouble {
        Some(trouble) => bail!("some groups may be missing: {trouble}"),
        None => Ok(()),
    }
}

fn print_summaries(mut groups: Vec<GroupSummary>, output: &mut Output) -> Result<()> {
    groups.sort_by(|a, b| (b.lag, &a.topic, &a.group).cmp(&(a.lag, &b.topic, &b.group)));
    if output.is_json {
        return groups.iter().try_for_each(|summary| output.json(summary));
    }
    let mut table =
        Table::new([Text("GROUP"), Text("TOPIC"), Number("LAG"), Number("DEAD LETTERS")]);
    for it in groups {
        table.push([it.group, it.topic, or_dash(it.lag), or_dash(it.dead_letters)]);
    }
    output.table(&mut table)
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
    output.table(&mut table)
}
