//! A group's commits, where other processes and clients have a hand in them.

use futures::future::try_join_all;
use partix::{
    Commit, Committed, Consume, Consumer, DescribeGroup, Error, Lag, Poll, Position, Publish,
    PublishBatch, Stop,
};
use rdkafka::producer::Producer as _;

use crate::backend::{broker, servers, topic, unique};
use crate::common::{PATIENCE, values};
use crate::others::Other;
use crate::support::{caught_up, record};

#[actix::test]
async fn latest_is_for_a_new_group_and_not_for_a_new_partition() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let start = || record(Consumer::builder(&broker, &topic, &group).start_from(Position::Latest));
    broker.send(Publish::new(&topic, "before the group")).await??;
    start().await?.0.send(Stop::within(PATIENCE)).await??;
    Other::at(servers()).add_partitions(&topic, 2).await;
    broker.send(Publish::new(&topic, "in the new one").partition(1)).await??;
    let (consumer, seen) = start().await?;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["in the new one"]);
    Ok(())
}

#[actix::test]
async fn while_a_transaction_holds_a_groups_offsets_its_last_finished_commit_is_shown()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.send(PublishBatch::new(&topic, ["a", "b", "c"])).await??;
    broker.send(Commit::new(&topic, &group, 0, 1)).await??;
    let open = Other::at(servers()).commit_in_open_transaction(&topic, &group, 3);
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 2);
    assert_eq!(broker.send(Committed::new(&topic, &group, 0)).await??, 1);
    assert_eq!(broker.send(DescribeGroup::new(&topic, &group)).await??.partitions[0].committed, 1);
    assert_eq!(values(&broker.send(Poll::new(&topic, &group, 0, 9)).await??), ["b", "c"]);
    open.commit_transaction(PATIENCE).unwrap();
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 0);
    Ok(())
}

#[actix::test]
async fn processes_that_consume_for_one_group_at_once_get_each_record_once() -> Result<(), Error> {
    let ((first, topic), group) = (topic(1).await, unique("group"));
    let all = Vec::from_iter((0..60).map(|n| format!("{n:02}")));
    first.send(PublishBatch::new(&topic, all.clone())).await??;
    let drain = async |size| {
        let (broker, mut got) = (broker().await, Vec::new());
        loop {
            let records = broker.send(Consume::new(&topic, &group, 0, size)).await??;
            if records.is_empty() {
                return Ok::<_, Error>(got);
            }
            got.extend(values(&records));
        }
    };
    let mut got = try_join_all([1, 2, 3].map(drain)).await?.concat();
    got.sort();
    assert_eq!(got, all);
    Ok(())
}

#[actix::test]
async fn letters_of_a_topic_that_another_tool_has_replaced_do_not_reach_the_new_ones_handler()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let (old, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    broker.send(Publish::new(&topic, "bad, and old")).await??;
    caught_up(&old).await?;
    old.send(Stop::within(PATIENCE)).await??;
    Other::at(servers()).delete(&topic).await;
    Other::at(servers()).create(&topic, &[]).await;

    let (_new, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    let refused = broker.send(partix::Redrive::new(&topic, &group)).await?.unwrap_err();
    assert!(refused.to_string().contains("p0:0 came from another topic"), "{refused}");
    assert_eq!(broker.send(partix::PurgeDeadLetters::new(&topic, &group)).await??, 1);
    assert!(seen.entries().is_empty());
    Ok(())
}

/// Its first copies are made about a second after it starts, among its transactions.
#[actix::test]
async fn a_transforms_copies_never_go_back() -> Result<(), Error> {
    let ((broker, input), (_, output), group) = (topic(1).await, topic(1).await, unique("group"));
    let every_other = move |it: partix::Delivery| {
        std::future::ready(Ok(it.offset().is_multiple_of(2).then(|| Publish::new(&output, "a"))))
    };
    let consumer = Consumer::builder(&broker, &input, &group).start_transform(every_other).await?;
    for _ in 0..100 {
        broker.send(Publish::new(&input, "a")).await??;
        caught_up(&consumer).await?;
    }
    consumer.send(Stop::within(PATIENCE)).await??;
    let copies =
        broker.send(partix::Fetch::new(format!("{input}.partix-cursors"), 0, 0, 999)).await??;
    let offset = |value: &String| value.split_once(' ')?.0.parse::<u64>().ok();
    let offsets = Vec::from_iter(values(&copies).iter().filter_map(offset));
    assert!(offsets.is_sorted() && offsets.last() == Some(&100), "{offsets:?}");
    Ok(())
}
