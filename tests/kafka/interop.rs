//! Against Kafka's own Java client, and against logs that only it can make.

use std::future::ready;
use std::process::Command;

use actix::{Actor, Addr};
use futures::StreamExt;
use partix::{
    Broker, CaughtUp, Commit, Committed, Consumer, CreateTopic, Delivery, Error, Fetch, Lag, Nack,
    OutOfRange, Poll, Position, Publish, PublishBatch, Record, RecordStream, StreamItem, WhenEnded,
};

use crate::backend::{servers, setting, topic, unique};
use crate::common::{Gate, Journal, in_time, offsets, text, values};

/// Runs Peer.java, and returns its lines, sorted.
async fn java(arguments: &[&str]) -> Vec<String> {
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &setting("PARTIX_KAFKA_CLASSPATH"),
        "Peer",
        &servers(),
    ]);
    java.args(arguments);
    let output = tokio::task::spawn_blocking(move || java.output().unwrap()).await.unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    let mut lines: Vec<_> = text(&output.stdout).lines().map(String::from).collect();
    lines.sort();
    lines
}

/// The same records as `write` in Peer.java.
async fn sample(broker: &Addr<Broker>, topic: &str) {
    let publish = |n| {
        let record = if n % 10 == 0 {
            Publish::tombstone(topic, format!("key-{n}"))
        } else {
            Publish::new(topic, format!("value-{n}"))
        };
        broker
            .send(record.key(format!("key-{n}")).header("h", format!("first-{n}")).header("h", ""))
    };
    for stored in in_time(futures::future::join_all((0..1000).map(publish))).await {
        stored.unwrap().unwrap();
    }
}

/// As `read` in Peer.java prints them.
async fn lines(broker: &Addr<Broker>, topic: &str, partitions: u32) -> Result<Vec<String>, Error> {
    let line = |record: Record| {
        let value = if record.is_tombstone() { "null".into() } else { text(record.value()) };
        let headers: String =
            record.headers().map(|(name, value)| format!(" {name}={}", text(value))).collect();
        format!("{} {} {value}{headers}", record.partition(), text(record.key().unwrap()))
    };
    let mut lines = Vec::new();
    for partition in 0..partitions {
        lines.extend(
            broker.send(Fetch::new(topic, partition, 0, 1000)).await??.into_iter().map(line),
        );
    }
    lines.sort();
    Ok(lines)
}

#[actix::test]
async fn java_and_both_back_ends_agree_on_keys_headers_tombstones_and_partitions()
-> Result<(), Error> {
    let embedded = Broker::default().start();
    embedded.send(CreateTopic::new("t", 7)).await??;
    sample(&embedded, "t").await;
    let expected = lines(&embedded, "t", 7).await?;
    assert_eq!(expected.len(), 1000);

    let ((broker, ours), (_, theirs)) = (topic(7).await, topic(7).await);
    sample(&broker, &ours).await;
    assert_eq!(java(&["read", &ours, "1000"]).await, expected);
    java(&["write", &theirs]).await;
    assert_eq!(lines(&broker, &theirs, 7).await?, expected);
    Ok(())
}

#[actix::test]
async fn kafkas_admin_client_sees_a_consumers_commits_under_the_groups_own_name()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    broker.send(PublishBatch::new(&topic, ["a", "b", "c"]).partition(1)).await??;
    let consumer =
        Consumer::builder(&broker, &topic, &group).start(|_: Delivery| ready(Ok(()))).await?;
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(java(&["offsets", &group]).await, [format!("{topic} 0 0"), format!("{topic} 1 3")]);
    Ok(())
}

#[actix::test]
async fn all_four_codecs_are_read() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    java(&["compress", &topic]).await;
    let records = broker.send(Fetch::new(&topic, 0, 0, 10)).await??;
    assert_eq!(values(&records), ["gzip", "snappy", "lz4", "zstd"].map(|codec| codec.repeat(100)));
    Ok(())
}

#[actix::test]
async fn a_transactional_log_has_gaps_and_ends_in_a_marker_that_readers_get_past()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    java(&["transact", &topic]).await;
    // The last marker is written after the producer is told that it is done.
    in_time(async { while broker.send(Lag::new(&topic, &group)).await != Ok(Ok(10)) {} }).await;

    let records = broker.send(Fetch::new(&topic, 0, 0, 10)).await??;
    assert_eq!((offsets(&records), records.next_offset()), (vec![0, 4, 6], 10));
    let stream = RecordStream::open(&broker, &topic, Position::Earliest).await?;
    let streamed: Vec<_> = in_time(stream.take(3).collect()).await;
    let is_at = |item: &Result<StreamItem, Error>, offset| matches!(item, Ok(StreamItem::Record(it)) if it.offset() == offset);
    assert!(
        streamed.iter().zip([0, 4, 6]).all(|(item, offset)| is_at(item, offset)),
        "{streamed:?}"
    );

    let (done, gate) = (Journal::new(), Gate::default());
    let (journal, held) = (done.clone(), gate.clone());
    let handler = move |delivery: Delivery| {
        let (journal, held) = (journal.clone(), held.clone());
        async move {
            if delivery.offset() == 4 {
                held.passed().await;
            }
            journal.push(delivery.offset());
            Ok(())
        }
    };
    let consumer = Consumer::builder(&broker, &topic, &group).concurrency(4).start(handler).await?;
    assert_eq!(done.until_len(2).await, [0, 6]);
    assert!(broker.send(Committed::new(&topic, &group, 0)).await?? <= 4);
    gate.open();
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(broker.send(Committed::new(&topic, &group, 0)).await??, 10);
    Ok(())
}

#[actix::test]
async fn an_offset_that_is_out_of_range_is_dealt_with_by_policy() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    broker.send(PublishBatch::new(&topic, ["x"; 20])).await??;
    java(&["truncate", &topic, "10"]).await;
    let start = async |committed, policy| {
        let (group, seen) = (unique("group"), Journal::new());
        broker.send(Commit::new(&topic, &group, 0, committed)).await??;
        let polled = broker.send(Poll::new(&topic, &group, 0, 1)).await??;
        assert_eq!(polled.gap(), (committed < 10).then_some(committed..10));
        let journal = seen.clone();
        let handler = move |delivery: Delivery| {
            journal.push((delivery.offset(), delivery.gap()));
            ready(Ok::<_, Nack>(()))
        };
        let consumer =
            Consumer::builder(&broker, &topic, group).out_of_range(policy).start(handler).await?;
        Ok::<_, Error>((consumer, seen))
    };

    let (_, seen) = start(3, OutOfRange::Earliest).await?;
    assert_eq!(seen.until_len(2).await[..2], [(10, Some(3..10)), (11, None)]);
    let (_, seen) = start(15, OutOfRange::Fail).await?;
    assert_eq!(seen.until_len(1).await[0], (15, None));
    let (consumer, seen) = start(3, OutOfRange::Latest).await?;
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(seen.entries(), []);
    let (consumer, _) = start(3, OutOfRange::Fail).await?;
    let ending = in_time(consumer.send(WhenEnded)).await?;
    assert!(
        matches!(ending, Err(Error::OffsetOutOfRange { offset: 3, earliest: 10, .. })),
        "{ending:?}"
    );
    Ok(())
}
