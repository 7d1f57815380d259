//! `partix topics`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use jiff::SignedDuration;
use serde_json::json;
use ureq::http::{Method, StatusCode};

use crate::api::replies::Topic;
use crate::api::{Api, Route, in_doubt};
use crate::confirm::Confirmation;
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, count, or_dash};
use crate::{logging, values};

#[derive(clap::Args)]
pub struct TopicsArguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the topics, as with no subcommand
    List,
    /// Show a topic's settings, and the offsets of each partition
    Describe {
        #[arg(value_parser = values::name)]
        topic: String,
    },
    /// Create a topic. One that exists is never changed, and must have what is asked for
    Create(CreateArguments),
    /// Delete a topic with its records and groups
    Delete {
        #[arg(value_parser = values::name)]
        topic: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct CreateArguments {
    #[arg(value_parser = values::name)]
    topic: String,
    /// How many partitions it has
    #[arg(long, short, value_name = "N", default_value_t = 1)]
    partitions: u32,
    /// The most that its records may take, such as 64MiB
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    budget: Option<usize>,
    /// When the budget is used up, drop the oldest records, read or not
    #[arg(long)]
    drop_oldest: bool,
    /// Drop records at this age, such as 7d, read or not
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    max_age: Option<Duration>,
    /// Keep only the newest record of each key
    #[arg(long)]
    compact: bool,
    /// Never drop a record
    #[arg(long)]
    keep_forever: bool,
    /// How many copies Kafka keeps. In memory there is one
    #[arg(long, value_name = "N")]
    replication: Option<u32>,
    /// One of Kafka's topic settings; may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::name_and_value)]
    kafka_setting: Vec<(String, String)>,
}

pub fn run(arguments: TopicsArguments, api: &Api, output: &mut Output) -> Result<()> {
    match arguments.action.unwrap_or(Action::List) {
        Action::List => list(api, output),
        Action::Describe { topic } => describe(&api.topic(&topic)?, output),
        Action::Create(arguments) => create(arguments, api, output),
        Action::Delete { topic, confirmation } => delete(&topic, &confirmation, api, output),
    }
}

fn list(api: &Api, output: &mut Output) -> Result<()> {
    let routes = Vec::from_iter(api.topic_names()?.iter().map(|name| Route::topic(name)));
    let topics = api.get_all::<Topic>(&routes)?;
    if output.is_json {
        return topics.iter().try_for_each(|topic| output.json(topic));
    }
    if topics.is_empty() {
        return output.sentence("There are no topics.");
    }
    print_summaries(&topics, output)
}

fn print_summaries(topics: &[Topic], output: &mut Output) -> Result<()> {
    let is_on_disk = topics.iter().any(|topic| topic.storage.as_deref() == Some("disk"));
    let mut table = Table::new([
        Text("TOPIC"),
        Number("PARTITIONS"),
        Number("RECORDS"),
        Number(if is_on_disk { "SIZE ON DISK" } else { "SIZE" }),
        Text("SETTINGS"),
    ]);
    for topic in topics {
        table.push([
            topic.name.clone(),
            topic.partitions.to_string(),
            topic.records().to_string(),
            or_dash(topic.bytes.map(ByteSize)),
            settings(topic),
        ]);
    }
    output.table(&mut table)?;
    if let Some(why) = topics.iter().find_map(|topic| topic.why_no_bytes.as_ref()) {
        output.flush()?;
        logging::warn(why);
    }
    Ok(())
}

fn settings(topic: &Topic) -> String {
    let age = |millis: u64| match millis {
        _ if millis.is_multiple_of(86_400_000) => format!("{}d", millis / 86_400_000),
        _ => format!("{:#}", SignedDuration::from_millis(millis.try_into().unwrap_or(i64::MAX))),
    };
    let settings = [
        topic.budget.map(|bytes| format!("budget {}", ByteSize(bytes))),
        topic.drop_oldest.filter(|&is_on| is_on).map(|_| "drop oldest".into()),
        topic.max_age_ms.map(|millis| format!("max age {}", age(millis))),
        topic.compact.filter(|&is_on| is_on).map(|_| "compact".into()),
        topic.replication.map(|copies| format!("replication {copies}")),
    ];
    Vec::from_iter(settings.into_iter().flatten()).join(", ")
}

fn describe(topic: &Topic, output: &mut Output) -> Result<()> {
    if output.is_json {
        return output.json(topic);
    }
    print_summaries(std::slice::from_ref(topic), output)?;
    output.sentence("")?;
    let mut table = Table::new(["PARTITION", "EARLIEST", "END", "RECORDS"].map(Number));
    for it in &topic.offsets {
        table.push([it.partition.into(), it.earliest, it.end, it.records()].map(|n| n.to_string()));
    }
    output.table(&mut table)
}

fn create(arguments: CreateArguments, api: &Api, output: &mut Output) -> Result<()> {
    let kafka_settings = BTreeMap::from_iter(arguments.kafka_setting);
    let mut body = json!({
        "partitions": arguments.partitions,
        "budget": arguments.budget,
        "drop_oldest": arguments.drop_oldest.then_some(true),
        "max_age_ms": arguments.max_age.map(|age| age.as_millis() as u64),
        "compact": arguments.compact.then_some(true),
        "keep_forever": arguments.keep_forever.then_some(true),
        "replication": arguments.replication,
        "kafka_settings": Some(kafka_settings).filter(|settings| !settings.is_empty()),
    });
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));

    let response = api.send(Method::PUT, &Route::topic(&arguments.topic), &body)?;
    let is_new = response.status() == StatusCode::CREATED;
    let topic: Topic = api.parse(response)?;
    let (name, partitions) = (&topic.name, count(topic.partitions.into(), "partition"));
    let mut sentence = match is_new {
        true => format!("Created topic {name:?} with {partitions}."),
        false => format!("Topic {name:?} already exists with {partitions}, and is unchanged."),
    };
    if arguments.replication > Some(1) && topic.replication.is_none() {
        sentence += " It is in memory, where there is one copy.";
    }
    let mut object = json!(topic);
    object["created"] = is_new.into();
    output.result(&object, sentence)
}

fn delete(name: &str, confirmation: &Confirmation, api: &Api, output: &mut Output) -> Result<()> {
    let shown = api.topic(name)?;
    let records = count(shown.records(), "record");
    confirmation
        .ask(output, &format!("delete topic {name:?} with its {records} and its groups"))?;
    ensure!(
        confirmation.yes || api.topic(name)?.log == shown.log,
        "topic {name:?} has been replaced since the question, so nothing was changed"
    );
    api.delete(&Route::topic(name)).map_err(|error| in_doubt("deletion", error))?;
    output.result(&json!({ "deleted": name }), format_args!("Deleted topic {name:?}."))
}
