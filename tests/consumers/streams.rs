//! Streams that fall behind, share their turns, or lose their topic.

use std::time::Duration;

use futures::stream::FusedStream;
use futures::{FutureExt, StreamExt};
use partix::{
    Codec, CreateTopic, DeleteTopic, Error, Fetch, Limits, Position, Publish, RecordStream,
    Shutdown, StreamItem, Topic,
};
use tokio::time::{Instant, sleep, timeout};

use crate::common::in_time;
use crate::fixture::*;

async fn open(f: &Fixture) -> RecordStream {
    RecordStream::open(&f.broker, TOPIC, Position::Earliest).await.unwrap()
}

/// The next item, as `p0:3` for a record or `p0:3..7` for a gap.
async fn next(stream: &mut RecordStream) -> String {
    match in_time(stream.next()).await.unwrap().unwrap() {
        StreamItem::Record(record) => record.id().to_string(),
        StreamItem::Gap { partition, offsets, .. } => format!("p{partition}:{offsets:?}"),
        other => panic!("unexpected {other:?}"),
    }
}

async fn stays_quiet(stream: &mut RecordStream, time: Duration) {
    assert!(timeout(time, stream.next()).await.is_err());
}

#[actix::test]
async fn an_idle_stream_outlasts_its_long_polls_and_wakes_at_once() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    let mut stream = open(&f).await;
    stays_quiet(&mut stream, 10 * MINUTE + 5 * SECOND).await;

    let published = Instant::now();
    f.fill(1, 0..1).await;
    assert_eq!(next(&mut stream).await, "p1:0");
    assert_eq!(published.elapsed(), Duration::ZERO);
}

#[actix::test]
async fn a_long_backlog_does_not_keep_another_partition_waiting() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    f.fill(0, 0..5_000).await;
    f.fill(1, 0..5_000).await;
    let mut stream = open(&f).await;
    for _ in 0..1_000 {
        next(&mut stream).await;
        assert!(stream.offsets()[0].abs_diff(stream.offsets()[1]) <= 64, "{stream:?}");
    }
}

#[actix::test]
async fn a_stream_that_is_not_read_holds_little_and_is_told_what_it_missed() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1).budget(10_000).drop_oldest()).await;
    f.fill(0, 0..200).await;
    let (mut stream, began) = (open(&f).await, Instant::now());
    assert_eq!(next(&mut stream).await, "p0:0");
    for _ in 0..20 {
        f.fill(0, 0..100).await;
    }
    assert_eq!(began.elapsed(), Duration::ZERO);

    for offset in 1..64 {
        assert_eq!(next(&mut stream).await, format!("p0:{offset}"));
    }
    let earliest = f.log(TOPIC).await[0].offset();
    assert_eq!(next(&mut stream).await, format!("p0:64..{earliest}"));
    assert_eq!(stream.offsets(), [earliest]);
    assert_eq!(next(&mut stream).await, format!("p0:{earliest}"));
}

#[actix::test]
async fn resuming_at_an_evicted_offset_begins_with_the_gap() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1).max_age(MINUTE)).await;
    f.fill(0, 0..10).await;
    sleep(2 * MINUTE).await;
    let mut stream = RecordStream::resume(&f.broker, TOPIC, vec![3]).await.unwrap();
    assert_eq!(stream.offsets(), [3]);
    assert_eq!(next(&mut stream).await, "p0:3..10");
}

#[actix::test]
async fn a_deleted_topic_ends_the_stream_after_one_error() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 3)).await;
    let mut stream = open(&f).await;
    stays_quiet(&mut stream, SECOND).await;
    ask(&f.broker, DeleteTopic::new(TOPIC)).await.unwrap();

    assert!(matches!(in_time(stream.next()).await, Some(Err(Error::UnknownTopic { .. }))));
    assert!(stream.is_terminated() && stream.next().await.is_none());
    let reopened = RecordStream::open(&f.broker, TOPIC, Position::Latest).await;
    assert!(matches!(reopened, Err(Error::UnknownTopic { .. })));
}

#[actix::test]
async fn a_shutdown_ends_the_stream_with_closed() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    let mut stream = open(&f).await;
    stays_quiet(&mut stream, SECOND).await;
    let shutdown = ask(&f.broker, Shutdown::within(SECOND));
    let (report, items) = futures::join!(shutdown, in_time(stream.collect::<Vec<_>>()));
    assert!(report.is_ok() && matches!(items[..], [Err(Error::Closed)]), "{items:?}");
}

#[actix::test]
async fn a_busy_broker_is_asked_again() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    let wait = || f.broker.send(Fetch::new(TOPIC, 0, 0, 1).wait(10 * MINUTE));
    let _crowd = Vec::from_iter((0..10_000).map(|_| wait()));
    assert!(matches!(wait().await, Ok(Err(Error::Busy { .. }))));
    let mut stream = open(&f).await;
    stays_quiet(&mut stream, MINUTE).await;

    f.fill(0, 0..1).await;
    assert_eq!(next(&mut stream).await, "p0:0");
}

#[actix::test]
async fn a_stream_keeps_within_the_smallest_read_limits() {
    let limits = Limits::default().read_records(1).read_wait(Duration::ZERO);
    let f = Fixture::with_limits(limits, CreateTopic::new(TOPIC, 1)).await;
    let mut stream = open(&f).await;
    stays_quiet(&mut stream, SECOND).await;
    f.fill(0, 0..2).await;
    assert_eq!([next(&mut stream).await, next(&mut stream).await], ["p0:0", "p0:1"]);
}

struct OneByte;

impl Codec<u8> for OneByte {
    fn encode(&self, value: &u8, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.push(*value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<u8, BoxError> {
        Ok(u8::from_be_bytes(bytes.try_into()?))
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[actix::test]
async fn a_typed_stream_runs_in_a_send_task_and_outlives_a_value_that_does_not_decode() {
    let topic = Topic::new(TOPIC, 1, OneByte);
    let f = Fixture::new(CreateTopic::from(&topic)).await;
    ask(&f.broker, Publish::new(TOPIC, "too long")).await.unwrap();
    ask(&f.broker, Publish::new(&topic, 7)).await.unwrap();

    let read = async move {
        let mut stream = RecordStream::open(&f.broker, &topic, Position::Earliest).await.unwrap();
        let mut decoded = Vec::new();
        while decoded.len() < 2
            && let Some(Ok(StreamItem::Record(record))) = stream.next().await
        {
            decoded.push(stream.decode(&record));
        }
        decoded
    };
    assert!(matches!(in_time(read.boxed()).await[..], [Err(Error::Codec { .. }), Ok(7)]));
}

#[actix::test]
async fn a_stream_that_is_behind_does_not_go_on_in_a_later_topic_of_the_same_name() {
    let f = Fixture::filled(1).await;
    let mut stream = RecordStream::open(&f.broker, TOPIC, Position::Earliest).await.unwrap();
    assert!(matches!(stream.next().await, Some(Ok(StreamItem::Record(_)))));
    ask(&f.broker, partix::DeleteTopic::new(TOPIC)).await.unwrap();
    ask(&f.broker, partix::CreateTopic::new(TOPIC, 1)).await.unwrap();
    ask(&f.broker, partix::PublishBatch::new(TOPIC, ["new0", "new1"])).await.unwrap();
    assert!(matches!(stream.next().await, Some(Err(partix::Error::UnknownTopic { .. }))));
}
