//! A handler gets one record for each idempotency key.

use std::future::ready;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::{join_all, try_join_all};
use partix::{
    Broker, CaughtUp, Commit, Consume, DeadLetter, Delivery, DescribeBroker, Error, Limits,
    MessageId, Nack, NewRecord, Poll, Position, Producer, Publish, PublishBatch, RecordStream,
    Redrive, StreamItem,
};

use super::{Fixture, a_minute_ago, ask, stop};
use crate::common::{Journal, in_time, text, values};

impl Fixture {
    /// What a consumer is handed from the group's commit to the end.
    async fn handled(&self) -> Result<Vec<String>, Error> {
        let seen = Journal::new();
        let journal = seen.clone();
        let handler = move |delivery: Delivery| {
            journal.push(text(delivery.value()));
            ready(Ok(()))
        };
        let consumer = self.consumer().start(handler).await?;
        ask(&consumer, CaughtUp).await?;
        stop(&consumer).await.map(|()| seen.entries())
    }

    async fn publish_once(&self, value: &str) -> Result<(), Error> {
        ask(&self.broker, Publish::new(&self.topic, value).idempotency_key(value)).await.map(drop)
    }
}

fn is_reused<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::KeyReused { .. }))
}

#[actix::test]
async fn another_key_or_value_under_a_used_key_is_refused_in_any_partition() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    let request = |key, value| Publish::new(&it.topic, value).key(key).idempotency_key("req-7");
    let first = ask(&it.broker, request("ada", "950")).await?;
    let others = ["eve", "bo", "cy", "di", "ed", "flo"].map(|key| request(key, "950"));
    for other in others.into_iter().chain([request("ada", "5"), request("ada9", "50")]) {
        let refusal = ask(&it.broker, other).await.unwrap_err();
        assert!(refusal.to_string().contains("key \"req-7\" was used"), "{refusal}");
        assert!(!refusal.is_transient());
    }
    let retry = request("ada", "950").header("attempt", "2").timestamp(a_minute_ago());
    let repeat = ask(&it.broker, retry).await?;
    assert_eq!([first.is_repeat(), repeat.is_repeat()], [false, true]);
    assert_eq!(it.handled().await?, ["950"]);
    Ok(())
}

#[actix::test]
async fn a_tombstone_or_a_missing_key_is_another_request_than_an_empty_one() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let empty = || Publish::new(&it.topic, "");
    let send = async |publish: Publish| ask(&it.broker, publish.idempotency_key("req")).await;
    send(empty().key("")).await?;
    assert!(is_reused(&send(Publish::tombstone(&it.topic, "")).await));
    assert!(is_reused(&send(empty()).await));
    Ok(())
}

#[actix::test]
async fn a_batch_with_a_reused_key_stores_and_remembers_nothing() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    let send = async |records: [(&'static str, &str); 2]| {
        let record = |(value, key)| NewRecord::new(value).key(value).idempotency_key(key);
        ask(&it.broker, PublishBatch::new(&it.topic, records.map(record))).await
    };
    assert!(is_reused(&send([("a", "1"), ("b", "1")]).await));
    let ids = send([("c", "1"), ("c", "1")]).await?;
    assert_eq!(Vec::from_iter(ids.iter().map(MessageId::is_repeat)), [false, true]);
    assert!(is_reused(&send([("d", "2"), ("e", "1")]).await));
    send([("f", "2"), ("c", "1")]).await?;
    let mut handled = it.handled().await?;
    handled.sort();
    assert_eq!(handled, ["c", "f"]);
    Ok(())
}

#[actix::test]
async fn of_racing_publishes_only_those_that_reuse_a_key_fail() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let sent = [("a", "1"), ("b", "1"), ("c", "2"), ("a", "1")];
    let publish =
        |(value, key)| ask(&it.broker, Publish::new(&it.topic, value).idempotency_key(key));
    let outcomes = join_all(sent.map(publish)).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(is_reused)), [false, true, false, false]);
    assert_eq!(it.handled().await?, ["a", "c"]);
    Ok(())
}

#[actix::test]
async fn a_reused_key_fails_only_its_own_record_of_a_producers_batch() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    it.publish_once("a").await?;
    let producer = Producer::open(&it.broker, &it.topic).await?;
    let sent = [("b", "b"), ("other", "a"), ("c", "c"), ("other", "c"), ("d", "d")];
    let send = |(value, key)| producer.send(NewRecord::new(value).idempotency_key(key));
    let outcomes = join_all(sent.map(send)).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(is_reused)), [false, true, false, true, false]);
    assert_eq!(Vec::from_iter(outcomes.iter().flatten().map(MessageId::offset)), [1, 2, 3]);
    assert_eq!(it.handled().await?, ["a", "b", "c", "d"]);
    Ok(())
}

#[actix::test]
async fn outputs_that_copy_their_inputs_key_as_a_header_may_differ_between_partitions()
-> Result<(), Error> {
    let it = Fixture::new(2).await?;
    let output = |value, partition| {
        let output = Publish::new(&it.topic, value).partition(partition);
        ask(&it.broker, output.header("partix.idempotency-key", "req-7"))
    };
    output("debit", 0).await?;
    output("credit", 1).await?;
    assert!(output("credit", 1).await?.is_repeat());
    assert!(is_reused(&output("credit", 0).await));
    assert_eq!(it.handled().await?.len(), 2);
    Ok(())
}

#[actix::test]
async fn a_transforms_output_that_reuses_a_key_makes_a_dead_letter() -> Result<(), Error> {
    let it = Fixture::filled(1, 3).await?;
    let target = it.target().await?;
    let topic = target.clone();
    let transform = move |input: Delivery| {
        let key = if input.offset() < 2 { "shared" } else { "own" };
        ready(Ok([Publish::new(&topic, input.value()).idempotency_key(key)]))
    };
    ask(&it.consumer().start_transform(transform).await?, CaughtUp).await?;
    let outputs = it.records_in(&target).await?;
    assert_eq!(Vec::from_iter(outputs.iter().map(|it| text(it.value()))), ["m0", "m2"]);
    let letters = it.records_in(&format!("{}.{}.dlq", it.topic, it.group)).await?;
    let letters = Vec::from_iter(letters.iter().filter_map(DeadLetter::of));
    assert_eq!(Vec::from_iter(letters.iter().map(|it| it.origin.offset())), [1]);
    assert!(letters[0].error.contains("key \"shared\" was used"), "{}", letters[0].error);
    Ok(())
}

#[actix::test]
async fn racing_retries_by_every_way_in_are_one_record() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    let record = || NewRecord::new("a").idempotency_key("replaced").idempotency_key("a");
    try_join_all((0..8).map(|_| it.publish_once("a"))).await?;
    let ids = ask(
        &it.broker,
        PublishBatch::new(&it.topic, [record(), NewRecord::new("plain"), record()]),
    )
    .await?;
    let sent = Producer::open(&it.broker, &it.topic).await?.send(record()).await?;
    assert_eq!([ids[2].partition(), sent.partition()], [ids[0].partition(); 2]);

    let mut handled = it.handled().await?;
    handled.sort();
    assert_eq!(handled, ["a", "plain"]);
    Ok(())
}

#[actix::test]
async fn the_readers_broker_has_the_count_of_repeats() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    try_join_all((0..8).map(|_| it.publish_once("a"))).await?;
    assert_eq!(it.handled().await?, ["a"]);
    assert_eq!(ask(&it.broker, DescribeBroker).await?.repeats, 7);
    Ok(())
}

#[actix::test]
async fn a_repeat_of_what_an_earlier_consumer_committed_is_not_handled() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let backdated = || {
        Publish::new(&it.topic, "old")
            .idempotency_key("old")
            .timestamp(a_minute_ago() - Duration::from_secs(3600))
    };
    ask(&it.broker, backdated()).await?;
    it.publish_once("a").await?;
    assert_eq!(it.handled().await?, ["old", "a"]);
    it.publish_once("b").await?;
    it.publish_once("a").await?;
    ask(&it.broker, backdated()).await?;
    assert_eq!(it.handled().await?, ["b"]);
    assert_eq!(it.committed().await?, it.ends().await?);
    Ok(())
}

#[actix::test]
async fn the_same_key_in_another_partition_is_no_repeat() -> Result<(), Error> {
    let it = Fixture::new(2).await?;
    for partition in [0, 1, 0] {
        ask(&it.broker, Publish::new(&it.topic, "a").idempotency_key("k").partition(partition))
            .await?;
    }
    assert_eq!(it.handled().await?, ["a", "a"]);
    Ok(())
}

#[actix::test]
async fn a_dead_letter_keeps_its_key_and_is_never_a_repeat() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    it.publish_once("a").await?;
    let consumer = it.consumer().start(|_: Delivery| ready(Err(Nack::reject("no")))).await?;
    ask(&consumer, CaughtUp).await?;
    for _ in 0..2 {
        assert_eq!(ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?.failed_again, 1);
    }
    let letters = it.letters().await?;
    let keys = Vec::from_iter(letters.iter().map(|letter| letter.header("partix.idempotency-key")));
    assert_eq!(keys, [Some(&b"a"[..]); 3]);
    let watcher = Fixture {
        topic: format!("{}.{}.dlq", it.topic, it.group),
        group: format!("{}-watch", it.group),
        ..it
    };
    assert_eq!(watcher.handled().await?, ["a"; 3]);
    Ok(())
}

#[actix::test]
async fn an_empty_or_oversized_key_and_a_window_of_zero_are_refused() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let producer = Producer::open(&it.broker, &it.topic).await?;
    for key in [String::new(), "k".repeat(256)] {
        let record = || NewRecord::new("v").idempotency_key(&key);
        let errors = [
            ask(&it.broker, Publish::new(&it.topic, "v").idempotency_key(&key)).await.unwrap_err(),
            ask(&it.broker, PublishBatch::new(&it.topic, [NewRecord::new("v"), record()]))
                .await
                .unwrap_err(),
            producer.enqueue(record()).await.unwrap_err(),
        ];
        let cause =
            format!("idempotency key's size in bytes is {}, but must be from 1 to 255", key.len());
        assert!(errors.iter().all(|error| error.to_string().contains(&cause)), "{errors:?}");
    }
    assert_eq!(it.ends().await?, [0]);
    let started =
        Broker::builder().limits(Limits::default().idempotency_window(Duration::ZERO)).start();
    assert!(matches!(started, Err(Error::Invalid { input: "idempotency window", .. })));
    Ok(())
}

#[actix::test]
async fn poll_consume_and_a_stream_give_no_repeat() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    for value in ["a", "a", "b", "a", "c", "b"] {
        it.publish_once(value).await?;
    }
    let polled = ask(&it.broker, Poll::new(&it.topic, &it.group, 0, 10)).await?;
    assert_eq!(values(&polled), ["a", "b", "c"]);
    assert_eq!(polled.next_offset(), it.ends().await?[0]);

    ask(&it.broker, Commit::new(&it.topic, &it.group, 0, 1)).await?;
    for expected in [&["b"][..], &["c"], &[]] {
        let consumed = ask(&it.broker, Consume::new(&it.topic, &it.group, 0, 1)).await?;
        assert_eq!(values(&consumed), expected);
    }
    assert_eq!(it.committed().await?, it.ends().await?);

    let mut stream = RecordStream::open(&it.broker, &it.topic, Position::Latest).await?;
    it.publish_once("c").await?;
    it.publish_once("d").await?;
    let item = in_time(stream.try_next()).await?;
    assert!(matches!(item, Some(StreamItem::Record(record)) if record.value() == b"d"));
    Ok(())
}
