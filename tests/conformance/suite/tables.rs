//! Tables, and what a compacted topic accepts.

use std::future::ready;

use actix::Addr;
use partix::{
    Batch, Broker, CaughtUp, Codec, Consumer, CreateTopic, DeleteTopic, Delivery, DescribeConsumer,
    DescribeTopic, Error, Fetch, Lag, NewRecord, Producer, Publish, PublishBatch, Table, Topic,
};

use super::ask;
use crate::backend::{broker, unique};
use crate::common::{Journal, in_time};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

struct Decimal;

impl Codec<i64> for Decimal {
    fn encode(&self, value: &i64, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend(value.to_string().bytes());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<i64, BoxError> {
        Ok(std::str::from_utf8(bytes)?.parse()?)
    }
}

async fn numbers(
    partitions: u32,
    set_up: fn(CreateTopic) -> CreateTopic,
) -> Result<(Addr<Broker>, Topic<i64>), Error> {
    let (broker, topic) = (broker().await, Topic::new(unique("topic"), partitions, Decimal));
    ask(&broker, set_up(CreateTopic::from(&topic))).await?;
    Ok((broker, topic))
}

async fn sums(broker: &Addr<Broker>, topic: &Topic<i64>) -> Result<Table<i64>, Error> {
    in_time(Table::fold(broker, topic, |sum: &mut i64, number| *sum += number)).await
}

#[actix::test]
async fn latest_opens_with_all_there_is_follows_on_and_drops_a_key_at_its_tombstone()
-> Result<(), Error> {
    let (broker, topic) = numbers(3, CreateTopic::compact).await?;
    let records = (0..3_000).map(|n| NewRecord::new(n).key((n % 10).to_string()));
    ask(&broker, PublishBatch::new(&topic, records)).await?;
    let mut table = in_time(Table::latest(&broker, &topic)).await?;
    assert_eq!((table.len()?, table.get("7")?, table.get("none")?), (10, Some(2_997), None));

    ask(&broker, Publish::tombstone(&topic, "7")).await?;
    in_time(table.changed()).await?;
    assert_eq!(table.get("7")?, None);
    Producer::open(&broker, &topic).await?.send(NewRecord::tombstone("8")).await?;
    in_time(table.sync()).await?;
    let elsewhere = table.clone();
    let snapshot = std::thread::spawn(move || elsewhere.snapshot()).join().unwrap()?;
    assert_eq!((snapshot.len(), snapshot[&b"9"[..]]), (8, 2_999));
    Ok(())
}

#[actix::test]
async fn a_fold_counts_a_repeated_request_once_and_begins_anew_after_a_tombstone()
-> Result<(), Error> {
    let (broker, topic) = numbers(2, CreateTopic::keep_forever).await?;
    let pay = |request, cents| Publish::new(&topic, cents).key("ada").idempotency_key(request);
    let early = sums(&broker, &topic).await?;
    for (request, cents) in [("r1", 5), ("r2", 20), ("r1", 5)] {
        ask(&broker, pay(request, cents)).await?;
    }
    in_time(early.sync()).await?;
    assert_eq!((early.get("ada")?, sums(&broker, &topic).await?.get("ada")?), (Some(25), Some(25)));
    ask(&broker, Publish::tombstone(&topic, "ada")).await?;
    ask(&broker, pay("r3", 1)).await?;
    in_time(early.sync()).await?;
    assert_eq!(early.get("ada")?, Some(1));
    Ok(())
}

#[actix::test]
async fn a_record_that_cannot_be_used_fails_the_table_by_name_unless_it_is_to_be_skipped()
-> Result<(), Error> {
    for (key, value, cause) in
        [(Some("k"), "x", "record p0:1: invalid digit"), (None, "1", "record p0:1 of topic")]
    {
        let (broker, topic) = numbers(1, CreateTopic::keep_forever).await?;
        ask(&broker, Publish::new(&topic, 1).key("k")).await?;
        let mut open = sums(&broker, &topic).await?;
        ask(&broker, key.into_iter().fold(Publish::new(topic.name(), value), Publish::key)).await?;
        let error = in_time(open.changed()).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!((open.get("k"), open.sync().await), (Err(error.clone()), Err(error.clone())));
        assert_eq!(sums(&broker, &topic).await.unwrap_err(), error);

        let lenient = in_time(Table::builder(&broker, &topic).skip_bad_records().latest()).await?;
        assert_eq!((lenient.get("k")?, lenient.skipped()), (Some(1), 1));
    }
    Ok(())
}

fn cause(failure: Result<(), Error>) -> Error {
    let Err(Error::TableFailed { cause, .. }) = failure else { panic!("{failure:?}") };
    *cause
}

#[actix::test]
async fn a_table_fails_with_its_fold_or_its_topic() -> Result<(), Error> {
    let (broker, topic) = numbers(1, CreateTopic::keep_forever).await?;
    let mut bytes = in_time(Table::builder(&broker, topic.name()).latest_bytes()).await?;
    let mut dividing = in_time(Table::fold(&broker, &topic, |it: &mut i64, by| *it /= by)).await?;
    ask(&broker, Publish::new(&topic, 0).key("k")).await?;
    assert!(matches!(cause(in_time(dividing.changed()).await), Error::Panicked { .. }));
    in_time(bytes.changed()).await?;
    assert_eq!(bytes.get("k")?, Some(b"0".to_vec()));

    ask(&broker, DeleteTopic::new(&topic)).await?;
    assert!(matches!(cause(in_time(bytes.changed()).await), Error::UnknownTopic { .. }));
    assert!(bytes.get("k").is_err());
    Ok(())
}

#[actix::test]
async fn a_compacted_topic_refuses_a_fold_and_a_record_with_no_key() -> Result<(), Error> {
    let (broker, topic) = numbers(1, CreateTopic::compact).await?;
    let batch = PublishBatch::new(&topic, [NewRecord::new(1).key("k"), NewRecord::new(2)]);
    let errors = [
        ask(&broker, batch).await.unwrap_err(),
        Producer::open(&broker, &topic).await?.enqueue(1).await.unwrap_err(),
        sums(&broker, &topic).await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("is compacted")), "{errors:?}");
    let info = ask(&broker, DescribeTopic::new(&topic)).await?;
    assert_eq!((info.partitions[0].end, info.is_compacted, info.max_age), (0, Some(true), None));
    Ok(())
}

/// Key "k" is set and then deleted.
async fn deleted() -> Result<(Addr<Broker>, Topic<i64>), Error> {
    let (broker, topic) = numbers(1, CreateTopic::compact).await?;
    ask(&broker, Publish::new(&topic, 1).key("k")).await?;
    ask(&broker, Publish::tombstone(&topic, "k")).await?;
    Ok((broker, topic))
}

#[actix::test]
async fn a_typed_consumer_that_cannot_take_a_deletion_ends_before_it() -> Result<(), Error> {
    let (broker, topic) = deleted().await?;
    let builder = || Consumer::builder(&broker, &topic, unique("group"));
    for consumer in [
        in_time(builder().start(|_| ready(Ok(())))).await?,
        in_time(builder().start_batched(2, |_| ready(Ok(())))).await?,
    ] {
        let error = ask(&consumer, CaughtUp).await.unwrap_err().to_string();
        assert!(error.contains("p0:1") && error.contains("with_deletions"), "{error}");
        let info = ask(&consumer, DescribeConsumer).await?;
        assert!(info.dead_letters == 0 && ask(&broker, Lag::new(&topic, info.group)).await? > 0);
    }
    Ok(())
}

#[actix::test]
async fn a_typed_consumer_can_be_given_deletions() -> Result<(), Error> {
    let ((broker, topic), seen) = (deleted().await?, Journal::new());
    let builder = || Consumer::builder(&broker, &topic, unique("group")).with_deletions();
    let journal = seen.clone();
    let each = move |delivery: Delivery<Option<i64>>| {
        journal.push(vec![delivery.into_payload()]);
        ready(Ok(()))
    };
    ask(&in_time(builder().start(each)).await?, CaughtUp).await?;
    let journal = seen.clone();
    let together = move |batch: Batch<Option<i64>>| {
        journal.push(batch.payloads().to_vec());
        ready(Ok(()))
    };
    ask(&in_time(builder().start_batched(2, together)).await?, CaughtUp).await?;
    assert_eq!(seen.entries().concat(), [Some(1), None, Some(1), None]);
    Ok(())
}

#[actix::test]
async fn a_compacted_topic_refuses_an_idempotency_key() -> Result<(), Error> {
    let (broker, topic) = numbers(1, CreateTopic::compact).await?;
    let record = || NewRecord::new(1).key("k").idempotency_key("req");
    let batch = PublishBatch::new(&topic, [NewRecord::new(1).key("k"), record()]);
    for error in [
        ask(&broker, Publish::new(&topic, 1).key("k").idempotency_key("req")).await.unwrap_err(),
        ask(&broker, batch).await.unwrap_err(),
        Producer::open(&broker, &topic).await?.enqueue(record()).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("a late repeat would replace a newer value"), "{error}");
    }
    assert_eq!(ask(&broker, DescribeTopic::new(&topic)).await?.partitions[0].end, 0);
    Ok(())
}

#[actix::test]
async fn a_key_that_was_copied_as_a_header_means_nothing_in_a_compacted_topic() -> Result<(), Error>
{
    let (broker, topic) = numbers(1, CreateTopic::compact).await?;
    let table = in_time(Table::latest(&broker, &topic)).await?;
    for (value, request) in [(1, "r1"), (2, "r1"), (1, "r1")] {
        let output = Publish::new(&topic, value).key("k");
        ask(&broker, output.header("partix.idempotency-key", request)).await?;
    }
    in_time(table.sync()).await?;
    // Compaction will leave this one.
    assert_eq!(table.get("k")?, Some(1));
    assert_eq!(ask(&broker, Fetch::new(&topic, 0, 0, 10)).await?.len(), 3);
    assert_eq!(ask(&broker, partix::Poll::new(&topic, unique("group"), 0, 10)).await?.len(), 3);
    Ok(())
}

#[actix::test]
async fn a_key_in_two_partitions_fails_a_table_in_whichever_order_it_is_read() -> Result<(), Error>
{
    for steps in [[Some(1), Some(2)], [Some(1), None], [None, Some(2)]] {
        let (broker, topic) = numbers(2, CreateTopic::keep_forever).await?;
        let running = in_time(Table::builder(&broker, &topic).skip_bad_records().latest()).await?;
        for (partition, value) in (0..).zip(steps) {
            in_time(running.sync()).await?;
            let set = |value| Publish::new(&topic, value).key("k");
            let publish = value.map_or_else(|| Publish::tombstone(&topic, "k"), set);
            ask(&broker, publish.partition(partition)).await?;
        }
        for error in [in_time(running.sync()).await, sums(&broker, &topic).await.map(drop)] {
            let error = cause(error).to_string();
            assert!(error.contains(r#"key "k" is in partitions 0 and 1"#), "{error}");
        }
    }
    Ok(())
}

#[actix::test]
async fn a_publisher_may_choose_each_keys_partition_and_a_sum_may_let_keys_move()
-> Result<(), Error> {
    let (broker, topic) = numbers(3, CreateTopic::keep_forever).await?;
    let record = |n: u32| NewRecord::new(1).key((n % 30).to_string()).partition(n % 3);
    ask(&broker, PublishBatch::new(&topic, (0..60).map(record))).await?;
    ask(&broker, Publish::tombstone(&topic, "4").partition(1)).await?;
    let table = sums(&broker, &topic).await?;
    assert_eq!((table.len()?, table.get("5")?), (29, Some(2)));

    ask(&broker, Publish::new(&topic, 1).key("5").partition(0)).await?;
    let lenient = Table::builder(&broker, &topic).allow_moved_keys();
    assert_eq!(in_time(lenient.fold(|sum: &mut i64, n| *sum += n)).await?.get("5")?, Some(3));
    Ok(())
}

#[actix::test]
async fn a_key_that_its_publisher_placed_is_not_taken_for_one_that_has_moved() -> Result<(), Error>
{
    let (broker, topic) = numbers(2, CreateTopic::keep_forever).await?;
    let table = sums(&broker, &topic).await?;
    // More than a table remembers.
    let removals = (0..30_000).map(|key: u32| NewRecord::tombstone(key.to_string()));
    let ids = ask(&broker, PublishBatch::new(&topic, removals)).await?;
    in_time(table.sync()).await?;
    let key = ids.iter().position(|id| id.partition() == 1).unwrap().to_string();
    // Where it would be if the topic had ever had one partition.
    ask(&broker, Publish::new(&topic, 1).key(&key).partition(0)).await?;
    in_time(table.sync()).await?;
    assert_eq!(table.get(&key)?, Some(1));
    Ok(())
}
