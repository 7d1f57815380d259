//! What a record keeps, and where it goes.

use std::time::{Duration, SystemTime};

use partix::{Error, MessageId, NewRecord, Publish, PublishBatch};

use super::{Fixture, a_minute_ago, ask};
use crate::common::text;

fn printed(ids: &[MessageId]) -> Vec<String> {
    ids.iter().map(MessageId::to_string).collect()
}

#[actix::test]
async fn a_record_keeps_its_key_timestamp_and_repeated_headers_in_order() -> Result<(), Error> {
    let (f, time) = (Fixture::new(1).await?, a_minute_ago() + Duration::from_millis(123));
    let (key, value) = ([0xff, 0], [0, 0xfe]);
    let alone = Publish::new(&f.topic, value).key(key).timestamp(time);
    ask(&f.broker, alone.header("z", "1").header("a", "").header("z", "2")).await?;
    let batched = NewRecord::new(value).key(key).timestamp(time);
    let batched = batched.header("z", "1").header("a", "").header("z", "2");
    ask(&f.broker, PublishBatch::new(&f.topic, [batched])).await?;

    let log = f.log(0).await?;
    assert_eq!(log.len(), 2);
    for record in log {
        let headers: Vec<_> = record.headers().map(|(n, v)| format!("{n}={}", text(v))).collect();
        assert_eq!((record.key(), record.value()), (Some(&key[..]), &value[..]));
        assert_eq!(record.timestamp(), time);
        assert_eq!(headers, ["z=1", "a=", "z=2"]);
        assert_eq!(record.header("z"), Some(&b"2"[..]));
    }
    Ok(())
}

#[actix::test]
async fn a_record_with_no_timestamp_gets_the_present_time() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    // Timestamps are cut to the millisecond.
    let before = SystemTime::now() - Duration::from_millis(1);
    ask(&f.broker, Publish::new(&f.topic, "now")).await?;
    let span = before..=SystemTime::now();

    let stamped = f.log(0).await?[0].timestamp();
    assert!(span.contains(&stamped), "{stamped:?} is outside {span:?}");
    Ok(())
}

#[actix::test]
async fn missing_empty_and_filled_keys_and_values_come_back_distinct() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let mut sent = Vec::new();
    for key in [None, Some(""), Some("key")] {
        for value in [None, Some(""), Some("value")] {
            let mut publish = match (key, value) {
                (_, Some(value)) => Publish::new(&f.topic, value),
                (Some(key), None) => Publish::tombstone(&f.topic, key),
                (None, None) => continue,
            };
            if let Some(key) = key {
                publish = publish.key(key);
            }
            ask(&f.broker, publish).await?;
            sent.push((key.map(str::as_bytes), value.map(str::as_bytes)));
        }
    }

    let log = f.log(0).await?;
    let read = log.iter().map(|r| (r.key(), (!r.is_tombstone()).then(|| r.value())));
    assert_eq!(read.collect::<Vec<_>>(), sent);
    Ok(())
}

#[actix::test]
async fn a_key_picks_the_partition_that_kafkas_java_client_would() -> Result<(), Error> {
    let f = Fixture::new(7).await?;
    for (key, murmur2) in [("21", -973_932_308), ("abc", 479_470_107), ("foobar", -790_332_482)] {
        let expected = (murmur2 & i32::MAX) as u32 % 7;
        let alone = ask(&f.broker, Publish::new(&f.topic, "v").key(key)).await?;
        let batch = PublishBatch::new(&f.topic, [NewRecord::new("v").key(key)]);
        let batched = ask(&f.broker, batch).await?[0];
        assert_eq!([alone.partition(), batched.partition()], [expected; 2], "{key}");

        let other = (expected + 1) % 7;
        let explicit = Publish::new(&f.topic, "v").key(key).partition(other);
        assert_eq!(ask(&f.broker, explicit).await?.partition(), other);
    }
    Ok(())
}

#[actix::test]
async fn records_with_no_key_are_spread_evenly() -> Result<(), Error> {
    let f = Fixture::new(3).await?;
    for _ in 0..12 {
        ask(&f.broker, Publish::new(&f.topic, "alone")).await?;
    }
    assert_eq!(f.ends().await?, [4, 4, 4]);

    ask(&f.broker, PublishBatch::new(&f.topic, ["batched"; 12])).await?;
    assert_eq!(f.ends().await?, [8, 8, 8]);
    Ok(())
}

#[actix::test]
async fn a_batch_for_one_partition_gets_consecutive_ids() -> Result<(), Error> {
    let f = Fixture::filled(2, 1).await?;
    let ids = ask(&f.broker, PublishBatch::new(&f.topic, ["a", "b", "c"]).partition(1)).await?;
    assert_eq!(printed(&ids), ["p1:1", "p1:2", "p1:3"]);

    assert_eq!(ask(&f.broker, PublishBatch::new(&f.topic, [""; 0])).await?, []);
    assert_eq!(f.ends().await?, [1, 4]);
    Ok(())
}

#[actix::test]
async fn a_batch_split_over_partitions_gets_its_ids_in_the_order_given() -> Result<(), Error> {
    let f = Fixture::new(3).await?;
    let to = |partition, value| NewRecord::new(value).partition(partition);
    let records = [to(2, "a"), NewRecord::new("b"), to(0, "c"), to(2, "d"), NewRecord::new("e")];

    let ids = ask(&f.broker, PublishBatch::new(&f.topic, records).partition(1)).await?;
    assert_eq!(printed(&ids), ["p2:0", "p1:0", "p0:0", "p2:1", "p1:1"]);
    for (id, value) in ids.iter().zip(["a", "b", "c", "d", "e"]) {
        assert_eq!(text(f.log(id.partition()).await?[id.offset() as usize].value()), value);
    }
    Ok(())
}
