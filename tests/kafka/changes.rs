//! Readers notice what others do to their topic.

use std::time::Duration;

use futures::FutureExt;
use partix::{
    Committed, Consumer, CreateTopic, DeleteTopic, Delivery, DescribeConsumer, Error, Fetch, Lag,
    Poll, Position, Publish, PublishBatch, RecordStream, RegisterGroup, Stop,
};

use crate::backend::{broker, servers, topic, unique};
use crate::common::{Journal, PATIENCE, in_time, values};
use crate::others::Other;
use crate::proxy::{OFFSET_COMMIT, Proxy, Way};
use crate::support::{caught_up, connect, failure_of, next_value, record, serve, until};

async fn recreate(topic: &str) -> Result<(), Error> {
    let there = broker().await;
    there.send(DeleteTopic::new(topic)).await??;
    there.send(CreateTopic::new(topic, 1)).await??;
    there.send(PublishBatch::new(topic, ["new"; 5])).await?.map(drop)
}

#[actix::test]
async fn a_read_gives_nothing_of_a_topic_that_another_process_has_replaced() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.send(PublishBatch::new(&topic, ["old"; 3])).await??;
    assert_eq!(values(&broker.send(Fetch::new(&topic, 0, 0, 1)).await??), ["old"]);
    recreate(&topic).await?;
    assert_eq!(values(&broker.send(Poll::new(&topic, group, 0, 10)).await??), ["new"; 5]);
    Ok(())
}

#[actix::test]
async fn readers_that_never_saw_their_topic_gone_end_and_do_not_go_on_at_the_old_offsets()
-> Result<(), Error> {
    let ((direct, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let broker = connect(&proxy.address).await;
    direct.send(PublishBatch::new(&topic, ["old"; 3])).await??;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    let mut stream = RecordStream::open(&broker, &topic, Position::Latest).await?;
    caught_up(&consumer).await?;
    let (http, events) = (serve(&direct), format!("/topics/{topic}/events?from=earliest"));
    let id = http.get(&events).await.message().await.id;

    proxy.set_cut(true);
    recreate(&topic).await?;
    proxy.set_cut(false);
    for error in [failure_of(&consumer).await, next_value(&mut stream).await.unwrap_err()] {
        assert!(matches!(error, Error::UnknownTopic { is_replaced: true, .. }), "{error}");
    }
    assert_eq!(seen.entries(), ["old"; 3]);
    let reset = http.with("Last-Event-ID", &id).get(&events).await.message().await;
    assert_eq!(reset.name, "reset");
    // The ids of the first release name no topic, and go on working.
    let resumed = http.with("Last-Event-ID", "durable:4").get(&events).await.message().await;
    assert_eq!(resumed.data["offset"], 4);
    Ok(())
}

#[actix::test]
async fn a_commit_for_the_old_topic_that_lands_in_the_new_one_skips_nothing() -> Result<(), Error> {
    let ((direct, topic), group) = (topic(1).await, unique("group"));
    let proxy = Proxy::start(servers()).await;
    let (old, _) =
        record(Consumer::builder(&connect(&proxy.address).await, &topic, &group)).await?;
    let commit = proxy.hold(Way::Request, OFFSET_COMMIT, &*group);
    direct.send(PublishBatch::new(&topic, ["old"; 3])).await??;
    commit.reached().await;
    recreate(&topic).await?;
    commit.release();
    failure_of(&old).await;

    let (new, seen) = record(Consumer::builder(&direct, &topic, &group)).await?;
    caught_up(&new).await?;
    assert_eq!(seen.entries(), ["new"; 5]);
    Ok(())
}

#[actix::test]
async fn every_reader_takes_up_an_added_partition() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    let mut stream = RecordStream::open(&broker, &topic, Position::Latest).await?;
    Other::at(servers()).add_partitions(&topic, 2).await;
    crate::backend::broker().await.send(Publish::new(&topic, "added").partition(1)).await??;

    assert_eq!(broker.send(Lag::new(&topic, unique("group"))).await??, 1);
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["added"]);
    assert_eq!((next_value(&mut stream).await?, stream.offsets()), ("added".into(), &[0, 1][..]));
    Ok(())
}

#[actix::test]
async fn records_deleted_ahead_of_a_reader_are_a_gap_although_it_had_fetched_them()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.send(PublishBatch::new(&topic, (0..10).map(|n| n.to_string()))).await??;
    let mut stream = RecordStream::open(&broker, &topic, Position::Earliest).await?;
    broker.send(Poll::new(&topic, &group, 0, 1)).await??;
    Other::at(servers()).delete_records(&topic, 8).await;

    let polled = broker.send(Poll::new(&topic, &group, 0, 1)).await??;
    assert_eq!((polled.gap(), values(&polled)), (Some(0..8), vec!["8".into()]));
    assert_eq!(next_value(&mut stream).await?, "Gap { partition: 0, offsets: 0..8 }");
    assert_eq!(next_value(&mut stream).await?, "8");
    Ok(())
}

#[actix::test]
async fn an_open_transaction_of_another_producer_holds_our_record_back_and_that_shows()
-> Result<(), Error> {
    use rdkafka::producer::{BaseRecord, Producer};
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let other = Other::at(servers()).with("transactional.id", &topic).producer();
    other.init_transactions(PATIENCE).and_then(|()| other.begin_transaction()).unwrap();
    other.send(BaseRecord::<(), _>::to(&topic).payload("theirs")).unwrap();
    other.flush(PATIENCE).unwrap();
    assert_eq!(broker.send(Publish::new(&topic, "ours")).await??.offset(), 1);

    let (consumer, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    let mut waiting = Box::pin(consumer.send(partix::CaughtUp));
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 2);
    assert!(broker.send(Fetch::new(&topic, 0, 2, 1)).await??.is_empty());
    assert!(
        broker
            .send(Fetch::new(&topic, 0, 0, 1).wait(Duration::from_millis(300)))
            .await??
            .is_empty()
    );
    assert_eq!((waiting.as_mut().now_or_never(), seen.entries()), (None, vec![]));

    other.commit_transaction(PATIENCE).unwrap();
    in_time(waiting).await??;
    assert_eq!(seen.entries(), ["theirs", "ours"]);

    until(async || broker.send(Committed::new(&topic, &group, 0)).await == Ok(Ok(3))).await;
    let mut stream = RecordStream::open(&broker, &topic, Position::Earliest).await?;
    assert_eq!(
        [next_value(&mut stream).await?, next_value(&mut stream).await?],
        ["theirs", "ours"]
    );
    assert_eq!(stream.offsets(), [3]);
    let mut at_marker = RecordStream::open(&broker, &topic, Position::Offset(2)).await?;
    until(async || {
        next_value(&mut at_marker).now_or_never().is_none() && at_marker.offsets() == [3]
    })
    .await;
    Ok(())
}

#[actix::test]
async fn a_commit_that_another_tool_put_past_the_end_is_not_taken_for_caught_up()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.send(PublishBatch::new(&topic, ["a", "b"])).await??;
    Other::at(servers()).commit(&topic, &group, 1_000, "");
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    caught_up(&consumer).await?;
    assert_eq!(consumer.send(DescribeConsumer).await??.handled, 2);
    Ok(())
}

#[actix::test]
async fn a_group_whose_consumer_has_run_on_an_empty_topic_is_not_new() -> Result<(), Error> {
    let memory = partix::Broker::connect("memory://").await?;
    for broker in [memory, broker().await] {
        let (topic, group) = (unique("topic"), unique("group"));
        broker.send(CreateTopic::new(&topic, 3)).await??;
        let (consumer, _) =
            record(Consumer::builder(&broker, &topic, &group).join_in_background()).await?;
        consumer.send(Stop::within(PATIENCE)).await??;
        assert!(!broker.send(RegisterGroup::new(&topic, &group)).await??);
    }
    Ok(())
}

#[actix::test]
async fn a_publisher_is_never_told_that_a_topic_is_gone_when_a_smaller_one_has_its_name()
-> Result<(), Error> {
    let (broker, topic) = topic(4).await;
    broker.send(PublishBatch::new(&topic, ["old"; 4])).await??;
    recreate(&topic).await?;
    let mut results = Vec::new();
    for _ in 0..4 {
        results.push(in_time(broker.send(Publish::new(&topic, "new"))).await?);
    }
    assert!(
        results.iter().all(|it| it.as_ref().err().is_none_or(Error::is_transient)),
        "{results:?}"
    );
    assert!(results[3].is_ok(), "{results:?}");
    Ok(())
}

#[actix::test]
async fn a_gap_that_no_delivery_has_told_outlasts_its_process() -> Result<(), Error> {
    let ((first, topic), group) = (topic(1).await, unique("group"));
    first.send(RegisterGroup::new(&topic, &group)).await??;
    first.send(PublishBatch::new(&topic, ["lost"; 3])).await??;
    Other::at(servers()).delete_records(&topic, 3).await;
    let (consumer, _) = record(Consumer::builder(&first, &topic, &group)).await?;
    caught_up(&consumer).await?;
    consumer.send(Stop::within(PATIENCE)).await??;

    let (second, told) = (broker().await, Journal::new());
    assert_eq!(second.send(Committed::new(&topic, &group, 0)).await??, 3);
    second.send(PublishBatch::new(&topic, ["kept"; 2])).await??;
    assert_eq!(second.send(Poll::new(&topic, &group, 0, 1)).await??.gap(), Some(0..3));
    let journal = told.clone();
    let handler = move |delivery: Delivery| {
        journal.push(delivery.gap());
        async { Ok(()) }
    };
    let consumer = Consumer::builder(&second, &topic, &group).start(handler).await?;
    caught_up(&consumer).await?;
    consumer.send(Stop::within(PATIENCE)).await??;
    assert_eq!(told.entries(), [Some(0..3), None]);
    assert_eq!(second.send(Poll::new(&topic, &group, 0, 1)).await??.gap(), None);
    Ok(())
}

#[actix::test]
async fn a_group_that_has_polled_one_partition_is_told_what_went_in_another() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    broker.send(Poll::new(&topic, &group, 1, 1)).await??;
    broker.send(PublishBatch::new(&topic, ["v"; 5]).partition(0)).await??;
    Other::at(servers()).delete_records(&topic, 3).await;
    assert_eq!(broker.send(Poll::new(&topic, &group, 0, 1)).await??.gap(), Some(0..3));
    Ok(())
}
