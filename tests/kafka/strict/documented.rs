//! Holds the table of rights in docs/kafka.md to the truth. For each row, a user with just those
//! rights can do what it names, and one who lacks any of them is told of a missing right.

use std::future::ready;
use std::process::Command;

use actix::Addr;
use futures::{StreamExt, TryStreamExt, stream};
use partix::{
    Broker, Commit, Committed, Consume, Consumer, CreateTopic, DeleteGroup, DeleteTopic, Delivery,
    DescribeGroup, DescribeTopic, Error, Fetch, Lag, ListDeadLetters, ListGroups, ListTopics,
    Locate, Poll, Position, Publish, PurgeDeadLetters, RecordStream, Redrive, RegisterGroup, Seek,
    Stop, Table,
};

use super::{log_in, servers};
use crate::backend::{setting, unique};
use crate::common::{PATIENCE, in_time};
use crate::support::{caught_up, connect, next_value, record, until};

const MANUAL: &str = include_str!("../../../docs/kafka.md");

/// A right, and what it is on, in the manual's words.
type Grant = (&'static str, &'static str);

struct Case {
    task: &'static str,
    grants: Vec<Grant>,
    withheld: Option<Grant>,
    topic: String,
    group: String,
}

fn cases() -> Vec<Case> {
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| To | On the topic")).skip(2);
    let mut cases = Vec::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let [_, task, on_topic, on_group, elsewhere, _] = cells[..] else { panic!("{row}") };
        let each = |rights: &'static str, on| {
            rights.split([',', ' ']).filter(|it| !["", "and"].contains(it)).map(move |it| (it, on))
        };
        let mut grants = Vec::from_iter(each(on_topic, "topic").chain(each(on_group, "group")));
        for (rights, on) in elsewhere.split("; ").filter_map(|it| it.split_once(" on the ")) {
            grants.extend(each(rights, on));
        }
        for withheld in [None].into_iter().chain(grants.iter().copied().map(Some)) {
            let grants = grants.iter().copied().filter(|&it| Some(it) != withheld).collect();
            let (topic, group) = (unique("documented"), unique("group"));
            cases.push(Case { task, grants, withheld, topic, group });
        }
    }
    cases
}

impl Case {
    fn named(&self, what: &str) -> String {
        let Self { topic, group, .. } = self;
        match what {
            "topic" => topic.clone(),
            "cursors" => format!("{topic}.partix-cursors"),
            "letters" => format!("{topic}.{group}.dlq"),
            "letters' cursors" => format!("{topic}.{group}.dlq.partix-cursors"),
            "outputs" => format!("{topic}-out"),
            other => panic!("the test does not know the {other}"),
        }
    }

    /// Of these two, only the first may describe the cluster. Neither has a right on these names.
    fn user(&self) -> &'static str {
        if self.grants.contains(&("Describe", "cluster")) { "lister" } else { "narrow" }
    }

    /// As arguments of Rights.java.
    fn rules(&self) -> Vec<String> {
        let rule = |&(right, on): &Grant| {
            let (kind, name) = match on {
                "cluster" => return None,
                "group" => ("GROUP", self.group.clone()),
                "transactional ids" => ("TRANSACTIONAL_ID", format!("partix-{}-*", self.group)),
                topic => ("TOPIC", self.named(topic)),
            };
            let right = right.replace("Configs", "_Configs").to_uppercase();
            Some(format!("{} {kind} {name} {right}", self.user()))
        };
        self.grants.iter().filter_map(rule).collect()
    }

    /// Makes the topics beforehand, as the manual says, with a record and a dead letter.
    async fn set_up(&self, admin: &Addr<Broker>) -> Result<(), Error> {
        let Self { task, topic, group, .. } = self;
        if *task == "`CreateTopic`" {
            return Ok(());
        }
        admin.send(CreateTopic::new(topic, 1)).await??;
        let value = if *task == "store dead letters" { "bad" } else { "a" };
        admin.send(Publish::new(topic, value).key("k")).await??;
        if task.contains("transform") {
            admin.send(CreateTopic::new(self.named("outputs"), 1)).await??;
        }
        if self.withheld.iter().chain(&self.grants).any(|(_, on)| *on == "group") {
            admin.send(RegisterGroup::new(topic, group)).await??;
        }
        if self.withheld.iter().chain(&self.grants).any(|(_, on)| *on == "letters") {
            let letters = self.named("letters");
            admin.send(CreateTopic::new(&letters, 1)).await??;
            admin.send(CreateTopic::new(self.named("letters' cursors"), 1).compact()).await??;
            let about = [("topic", &**topic), ("group", group), ("error", "no")];
            let numbers = ["partition", "offset", "attempts"].map(|name| (name, "0"));
            let add = |letter: Publish, (name, value): (&str, &str)| {
                letter.header(format!("partix.{name}"), value)
            };
            admin
                .send(about.into_iter().chain(numbers).fold(Publish::new(letters, "a"), add))
                .await??;
        }
        Ok(())
    }

    async fn perform(&self, broker: &Addr<Broker>) -> anyhow::Result<()> {
        let Self { task, topic, group, .. } = self;
        let builder = || Consumer::builder(broker, topic, group);
        let run = async |consumer: Addr<Consumer>| {
            caught_up(&consumer).await?;
            consumer.send(Stop::within(PATIENCE)).await?
        };
        match *task {
            "publish" => drop(broker.send(Publish::new(topic, "b")).await??),
            "`Fetch`, open a stream, `Table::latest`" => {
                broker.send(Fetch::new(topic, 0, 0, 1)).await??;
                next_value(&mut RecordStream::open(broker, topic, Position::Earliest).await?)
                    .await?;
                Table::builder(broker, topic).latest_bytes().await?;
            }
            "`Table::fold`" => drop(Table::builder(broker, topic).fold_records(|(), _| {}).await?),
            "run a consumer; `Poll`, `Consume`, `Commit`, `Seek`, `RegisterGroup`, `DeleteGroup`" =>
            {
                broker.send(RegisterGroup::new(topic, group)).await??;
                broker.send(Poll::new(topic, group, 0, 1)).await??;
                broker.send(Consume::new(topic, group, 0, 1)).await??;
                broker.send(Commit::new(topic, group, 0, 1)).await??;
                broker.send(Seek::new(topic, group, Position::Earliest)).await??;
                run(record(builder()).await?.0).await?;
                broker.send(DeleteGroup::new(topic, group)).await??;
            }
            "run a transform" => {
                let outputs = self.named("outputs");
                let copy = move |_: Delivery| ready(Ok([Publish::new(&outputs, "a")]));
                run(builder().start_transform(copy).await?).await?;
            }
            "store dead letters" => run(record(builder()).await?.0).await?,
            "`ListDeadLetters`" => {
                let page = broker.send(ListDeadLetters::new(topic, group)).await??;
                assert_eq!(page.letters.len(), 1);
            }
            "`PurgeDeadLetters`" => {
                assert_eq!(broker.send(PurgeDeadLetters::new(topic, group)).await??, 1);
            }
            "`Redrive`" => {
                let (consumer, _) = record(builder()).await?;
                assert_eq!(in_time(broker.send(Redrive::new(topic, group))).await??.handled, 1);
                run(consumer).await?;
            }
            "`DescribeTopic`, `Locate`, `ListTopics`" => {
                broker.send(DescribeTopic::new(topic)).await??;
                broker.send(Locate::new(topic, Position::Latest)).await??;
                assert!(broker.send(ListTopics).await??.contains(topic));
            }
            "`Lag`, `Committed`, `DescribeGroup`, `ListGroups`" => {
                assert_eq!(broker.send(Lag::new(topic, group)).await??, 1);
                broker.send(Committed::new(topic, group, 0)).await??;
                broker.send(DescribeGroup::new(topic, group)).await??;
                assert_eq!(broker.send(ListGroups::new(topic)).await??, [group.as_str()]);
            }
            "see a topic's size" => {
                let bytes = broker.send(DescribeTopic::new(topic)).await??.bytes;
                anyhow::ensure!(bytes.is_some(), "no size without the right");
            }
            "`CreateTopic`" => assert!(broker.send(CreateTopic::new(topic, 1)).await??),
            "`DeleteTopic`" => broker.send(DeleteTopic::new(topic)).await??,
            other => panic!("the test does not know how to {other}"),
        }
        Ok(())
    }
}

#[actix::test]
async fn each_rows_rights_are_enough_and_each_of_them_is_needed() -> Result<(), Error> {
    let (cases, admin, last) = (cases(), connect(servers()).await, unique("documented"));
    assert!(cases.len() > 40);
    stream::iter(&cases).map(Ok).try_for_each_concurrent(4, |case| case.set_up(&admin)).await?;
    let mut grant = Command::new("java");
    grant.args(["-cp", &setting("PARTIX_KAFKA_CLASSPATH"), "Rights", &servers()]);
    grant.args(cases.iter().flat_map(Case::rules)).arg(format!("narrow TOPIC {last} DESCRIBE"));
    let granted = actix_rt::task::spawn_blocking(move || grant.output()).await.unwrap().unwrap();
    assert!(granted.status.success(), "{granted:?}");
    let (narrow, lister) = (log_in("narrow").await, log_in("lister").await);
    let describe = async || narrow.send(DescribeTopic::new(&last)).await.unwrap();
    until(async || matches!(describe().await, Err(Error::UnknownTopic { .. }))).await;

    let judge = async |case: &Case| {
        let done = case.perform(if case.user() == "narrow" { &narrow } else { &lister }).await;
        let is_true = match &done {
            Ok(()) => case.withheld.is_none(),
            Err(error) => case.withheld.is_some() && error.to_string().contains(" right"),
        };
        (!is_true).then(|| format!("{}, without {:?}: {done:?}", case.task, case.withheld))
    };
    let judged: Vec<_> = stream::iter(&cases).map(judge).buffer_unordered(4).collect().await;
    assert_eq!(Vec::from_iter(judged.into_iter().flatten()), [""; 0]);
    Ok(())
}
