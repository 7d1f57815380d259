//! Each bound from both sides, and inputs at the ends of their types.

mod common;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use actix::Addr;
use common::{in_time, values};
use futures::future::try_join3;
use partix::{
    Broker, CaughtUp, Commit, Committed, Consume, Consumer, CreateTopic, Delivery, DescribeBroker,
    DescribeTopic, Error, Fetch, Limits, ListGroups, ListTopics, Locate, Poll, Position, Producer,
    Publish, PublishBatch, RegisterGroup, Retry, Seek, Shutdown, Stop,
};

const MIB: usize = 1 << 20;

/// Characters of one, two, three and four bytes.
const SCRIPTS: [&str; 4] = ["a", "я", "語", "🦀"];

/// A broker with the topic `t`, of one partition.
async fn start(limits: Limits) -> Result<Addr<Broker>, Error> {
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("t", 1)).await??;
    Ok(broker)
}

async fn stored(broker: &Addr<Broker>) -> Result<u64, Error> {
    Ok(broker.send(DescribeTopic::new("t")).await??.partitions[0].end)
}

async fn restarts(broker: &Addr<Broker>) -> Result<u64, Error> {
    Ok(broker.send(DescribeBroker).await??.restarts)
}

/// The error must name the input, the value and the range, in its fields and in its text.
#[track_caller]
fn assert_outside<T: Debug>(
    reply: Result<T, Error>,
    name: &str,
    value: usize,
    range: RangeInclusive<usize>,
) {
    let error = reply.unwrap_err();
    let Error::OutOfBounds { input, given, min, max, .. } = error else { panic!("{error}") };
    assert!(input.contains(name), "{error}");
    assert_eq!((given as usize, min as usize..=max as usize), (value, range));
    assert_eq!(error.to_string(), format!("{input} is {given}, but must be from {min} to {max}"));
}

#[track_caller]
fn assert_invalid<T: Debug>(reply: Result<T, Error>, name: &str) {
    assert!(matches!(reply, Err(Error::Invalid { input, .. }) if input == name), "{reply:?}");
}

#[actix::test]
async fn a_topic_has_1_to_100_partitions_unless_raised() -> Result<(), Error> {
    for (limits, most) in [(Limits::default(), 100), (Limits::default().partitions(300), 300)] {
        let broker = start(limits).await?;
        for count in [0, most + 1, u32::MAX] {
            let reply = broker.send(CreateTopic::new("wide", count)).await?;
            assert_outside(reply, "partition count", count as usize, 1..=most as usize);
        }
        assert_eq!(broker.send(ListTopics).await??, ["t"]);

        assert!(broker.send(CreateTopic::new("wide", most)).await??);
        let id = broker.send(Publish::new("wide", "v").partition(most - 1)).await??;
        assert_eq!(id.partition(), most - 1);
    }
    Ok(())
}

#[actix::test]
async fn a_topic_name_has_1_to_100_characters_of_any_script_unless_raised() -> Result<(), Error> {
    for (limits, most) in [(Limits::default(), 100), (Limits::default().name_chars(300), 300)] {
        let broker = start(limits).await?;
        for letter in SCRIPTS {
            for length in [0, most + 1] {
                let reply = broker.send(CreateTopic::new(letter.repeat(length), 1)).await?;
                assert_outside(reply, "topic name", length, 1..=most);
            }
        }
        assert_eq!(broker.send(ListTopics).await??, ["t"]);

        for name in SCRIPTS.iter().flat_map(|letter| [letter.to_string(), letter.repeat(most)]) {
            assert!(broker.send(CreateTopic::new(&name, 1)).await??);
            broker.send(Publish::new(&name, &name)).await??;
            assert_eq!(values(&broker.send(Consume::new(&name, "g", 0, 9)).await??), [name]);
        }
    }
    Ok(())
}

#[actix::test]
async fn a_group_name_has_1_to_255_characters_unless_raised() -> Result<(), Error> {
    for (limits, most) in [(Limits::default(), 255), (Limits::default().name_chars(300), 300)] {
        let broker = start(limits).await?;
        for length in [0, most + 1] {
            let name = "語".repeat(length);
            let reply = broker.send(RegisterGroup::new("t", &name)).await?;
            assert_outside(reply, "group name", length, 1..=most);
            let consumer = Consumer::builder(&broker, "t", &name);
            let started = consumer.start(|_: Delivery| async { Ok(()) }).await;
            assert_outside(started, "group name", length, 1..=most);
        }
        assert!(broker.send(ListGroups::new("t")).await??.is_empty());

        for length in [1, most] {
            assert!(broker.send(RegisterGroup::new("t", "語".repeat(length))).await??);
        }
    }
    Ok(())
}

#[actix::test]
async fn a_control_character_in_a_name_is_refused_and_shown_escaped() -> Result<(), Error> {
    let broker = start(Limits::default()).await?;
    for control in ['\0', '\t', '\n', '\u{1f}', '\u{7f}', '\u{9f}'] {
        let name = format!("a{control}b");
        let reply = broker.send(CreateTopic::new(&name, 1)).await?;
        let text = reply.clone().unwrap_err().to_string();
        assert!(text.contains(&format!("{name:?}")) && !text.contains(control), "{text}");
        assert_invalid(reply, "topic name");
        assert_invalid(broker.send(RegisterGroup::new("t", &name)).await?, "group name");
    }
    assert_eq!(broker.send(ListTopics).await??, ["t"]);
    assert!(broker.send(ListGroups::new("t")).await??.is_empty());

    for neighbour in [' ', '~', '\u{a0}'] {
        assert!(broker.send(CreateTopic::new(format!("a{neighbour}b"), 1)).await??);
    }
    Ok(())
}

#[actix::test]
async fn a_consumer_refuses_a_group_name_with_a_control_character() -> Result<(), Error> {
    let broker = start(Limits::default()).await?;
    let started = Consumer::builder(&broker, "t", "a\nb").start(|_: Delivery| async { Ok(()) });
    assert_invalid(started.await, "group name");
    assert!(broker.send(ListGroups::new("t")).await??.is_empty());
    Ok(())
}

#[actix::test]
async fn a_read_takes_1_to_10_000_records_unless_raised() -> Result<(), Error> {
    let raised = Limits::default().read_records(20_000);
    for (limits, most) in [(Limits::default(), 10_000), (raised, 20_000)] {
        let broker = start(limits).await?;
        broker.send(PublishBatch::new("t", vec!["v"; most + 2])).await??;
        let read = async |max| {
            Ok::<_, Error>([
                broker.send(Fetch::new("t", 0, 0, max)).await?,
                broker.send(Poll::new("t", "g", 0, max)).await?,
                broker.send(Consume::new("t", "g", 0, max)).await?,
            ])
        };
        for max in [0, most + 1, usize::MAX] {
            for reply in read(max).await? {
                assert_outside(reply, "max", max, 1..=most);
            }
        }
        assert!(broker.send(ListGroups::new("t")).await??.is_empty());

        for max in [1, most] {
            for reply in read(max).await? {
                assert_eq!(reply?.len(), max);
            }
        }
    }
    Ok(())
}

/// Publishes `value` by each of the three ways in. The batch has a good record before it.
async fn publish_each_way(
    broker: &Addr<Broker>,
    value: &str,
) -> Result<[Result<(), Error>; 3], Error> {
    Ok([
        broker.send(Publish::new("t", value)).await?.map(drop),
        broker.send(PublishBatch::new("t", ["good", value])).await?.map(drop),
        in_time(Producer::open(broker, "t").await?.send(value)).await.map(drop),
    ])
}

async fn assert_accepted(broker: &Addr<Broker>, value: &str) -> Result<(), Error> {
    let from = stored(broker).await?;
    assert_eq!(publish_each_way(broker, value).await?, [Ok(()), Ok(()), Ok(())]);
    let read = values(&broker.send(Fetch::new("t", 0, from, 9)).await??);
    assert!(read == [value, "good", value, value], "a value of {} bytes changed", value.len());
    Ok(())
}

#[actix::test]
async fn a_value_has_0_to_1_mib_unless_raised() -> Result<(), Error> {
    let raised = Limits::default().value_bytes(8 * MIB);
    for (limits, most) in [(Limits::default(), MIB), (raised, 8 * MIB)] {
        let broker = start(limits).await?;
        for reply in publish_each_way(&broker, &"v".repeat(most + 1)).await? {
            assert_outside(reply, "value", most + 1, 0..=most);
        }
        assert_eq!(stored(&broker).await?, 0);

        for value in [String::new(), "v".into(), "🦀".repeat(10_000), "v".repeat(most)] {
            assert_accepted(&broker, &value).await?;
        }
    }
    Ok(())
}

#[actix::test]
async fn a_strict_value_has_1_to_10_000_characters_unless_raised() -> Result<(), Error> {
    let raised = Limits::strict().value_chars(20_000);
    for (limits, most) in [(Limits::strict(), 10_000), (raised, 20_000)] {
        let broker = start(limits).await?;
        for letter in SCRIPTS {
            for length in [0, most + 1] {
                for reply in publish_each_way(&broker, &letter.repeat(length)).await? {
                    assert_outside(reply, "value", length, 1..=most);
                }
            }
        }
        assert_outside(broker.send(Publish::tombstone("t", "k")).await?, "value", 0, 1..=most);
        let not_utf8 = Publish::new("t", vec![0xff; most + 1]);
        assert_outside(broker.send(not_utf8).await?, "value", most + 1, 1..=most);
        assert_eq!(stored(&broker).await?, 0);

        for letter in SCRIPTS {
            assert_accepted(&broker, letter).await?;
            assert_accepted(&broker, &letter.repeat(most)).await?;
        }
    }
    Ok(())
}

#[actix::test]
async fn a_key_and_the_headers_have_64_kib_each_unless_raised() -> Result<(), Error> {
    let raised = Limits::default().key_bytes(MIB).header_bytes(MIB);
    for (limits, most) in [(Limits::default(), 64 << 10), (raised, MIB)] {
        let broker = start(limits).await?;
        let with_key = |size| broker.send(Publish::new("t", "v").key(vec![0; size]));
        // A header counts its name, its value and 8 bytes more.
        let with_header = |size| broker.send(Publish::new("t", "v").header("h", vec![0; size - 9]));
        assert_outside(with_key(most + 1).await?, "key", most + 1, 0..=most);
        assert_outside(with_header(most + 1).await?, "headers", most + 1, 0..=most);

        assert_eq!([with_key(most).await??.offset(), with_header(most).await??.offset()], [0, 1]);
    }
    Ok(())
}

#[actix::test]
async fn a_read_waits_up_to_an_hour_unless_raised() -> Result<(), Error> {
    let raised = Limits::default().read_wait(Duration::from_secs(7_200));
    for (limits, most) in [(Limits::default(), 3_600_000), (raised, 7_200_000)] {
        let broker = start(limits).await?;
        broker.send(Publish::new("t", "v")).await??;
        let poll = |wait| broker.send(Poll::new("t", "g", 0, 1).wait(wait));
        let longest = Duration::from_millis(most as u64);
        assert_outside(poll(longest + Duration::from_millis(1)).await?, "wait", most + 1, 0..=most);
        assert_outside(poll(Duration::MAX).await?, "wait", usize::MAX, 0..=most);

        assert_eq!(poll(longest).await??.len(), 1);
    }
    Ok(())
}

#[actix::test]
async fn the_largest_partition_and_offset_are_errors_not_panics() -> Result<(), Error> {
    let broker = start(Limits::default()).await?;
    broker.send(Publish::new("t", "v")).await??;
    broker.send(RegisterGroup::new("t", "known")).await??;
    let last = Position::Offset(u64::MAX);
    for reply in [
        broker.send(Commit::new("t", "g", 0, u64::MAX)).await?,
        broker.send(Seek::new("t", "known", last)).await?.map(drop),
        broker.send(Locate::new("t", last)).await?.map(drop),
        broker.send(Fetch::new("t", 0, u64::MAX, 10_000)).await?.map(drop),
    ] {
        assert!(
            matches!(reply, Err(Error::OffsetOutOfRange { offset: u64::MAX, .. })),
            "{reply:?}"
        );
    }
    for reply in [
        broker.send(Commit::new("t", "g", u32::MAX, u64::MAX)).await?,
        broker.send(Seek::new("t", "known", last).partition(u32::MAX)).await?.map(drop),
        broker.send(Committed::new("t", "g", u32::MAX)).await?.map(drop),
        broker.send(PublishBatch::new("t", ["v"]).partition(u32::MAX)).await?.map(drop),
    ] {
        let is_right = matches!(reply, Err(Error::UnknownPartition { partition: u32::MAX, .. }));
        assert!(is_right, "{reply:?}");
    }
    assert_eq!(broker.send(ListGroups::new("t")).await??, ["known"]);
    assert_eq!((stored(&broker).await?, restarts(&broker).await?), (1, 0));
    Ok(())
}

#[actix::test]
async fn a_timestamp_starts_at_1970_but_any_time_can_be_looked_up() -> Result<(), Error> {
    let broker = start(Limits::default()).await?;
    let publish = |time| broker.send(Publish::new("t", "v").timestamp(time));
    let before = UNIX_EPOCH - Duration::from_micros(1);
    // How far a `SystemTime` reaches depends on the platform.
    let ahead = |bits: u32| UNIX_EPOCH.checked_add(Duration::from_secs(u64::MAX >> bits));
    let far: SystemTime = (0..64).find_map(ahead).unwrap();

    assert_invalid(publish(before).await?, "timestamp");
    assert_eq!([publish(UNIX_EPOCH).await??.offset(), publish(far).await??.offset()], [0, 1]);
    let read = broker.send(Fetch::new("t", 0, 0, 9)).await??;
    let times: Vec<_> = read.iter().map(|record| record.timestamp()).collect();
    assert!(times[0] == UNIX_EPOCH && times[1] > SystemTime::now(), "{times:?}");

    broker.send(RegisterGroup::new("t", "g")).await??;
    for (time, offset) in [(far, 1), (before, 0)] {
        broker.send(Seek::new("t", "g", Position::Time(time))).await??;
        assert_eq!(broker.send(Committed::new("t", "g", 0)).await??, offset);
    }
    assert_eq!(restarts(&broker).await?, 0);
    Ok(())
}

#[actix::test]
async fn a_broker_works_with_every_limit_and_duration_at_its_largest() -> Result<(), Error> {
    let (most, ever) = (usize::MAX, Duration::MAX);
    let sizes = Limits::default().value_bytes(most).value_chars(most).key_bytes(most);
    let counts = sizes.header_bytes(most).name_chars(most).read_records(most).topics(most);
    let limits = counts.groups(most).partitions(u32::MAX).topic_budget(most);
    let broker = start(limits.read_wait(ever).full_wait(ever)).await?;
    let widest = broker.send(CreateTopic::new("wide", u32::MAX)).await?;
    assert_outside(widest, "partition count", u32::MAX as usize, 1..=100_000);
    broker.send(CreateTopic::new("big", 1).budget(most).max_age(ever)).await??;

    let (polled, fetched, published) = in_time(try_join3(
        broker.send(Poll::new("big", "g", 0, most).wait(ever)),
        broker.send(Fetch::new("big", 0, 0, most).wait(ever)),
        broker.send(PublishBatch::new("big", ["a", "b"])),
    ))
    .await?;
    assert_eq!([polled?.len(), fetched?.len(), published?.len()], [2; 3]);
    assert_eq!(broker.send(Fetch::new("big", 0, 1, most)).await??.len(), 1);
    assert_eq!(broker.send(Consume::new("big", "c", 0, most)).await??.len(), 2);

    let retry = Retry::attempts(u32::MAX).backoff(ever, ever);
    let builder = Consumer::builder(&broker, "big", "g").timeout(ever).handover(ever).retry(retry);
    let consumer = builder.start(|_: Delivery| async { Ok(()) }).await?;
    in_time(consumer.send(CaughtUp)).await??;
    in_time(consumer.send(Stop::within(ever))).await??;
    assert_eq!(restarts(&broker).await?, 0);
    assert_eq!(in_time(broker.send(Shutdown::within(ever))).await??.backlog, []);
    Ok(())
}
