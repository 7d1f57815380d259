//! The readers of one process share their memory of idempotency keys, within one limit.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use actix::Addr;
use futures::future::try_join_all;
use partix::{
    Broker, Commit, Consume, Consumer, CreateTopic, Error, Limits, LineServer, NewRecord, Poll,
    Publish, PublishBatch, Record, Table,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::backend::{broker, servers, unique};
use crate::common::{Journal, in_time, values};
use crate::others::Other;
use crate::proxy::{FETCH, Proxy, Way, find};
use crate::support::{caught_up, connect, record};

const KEY: &str = "partix.idempotency-key";

async fn lasting_topic(partitions: u32) -> Result<(Addr<Broker>, String), Error> {
    let (broker, topic) = (broker().await, unique("topic"));
    broker.send(CreateTopic::new(&topic, partitions).keep_forever()).await??;
    Ok((broker, topic))
}

/// Another process, with room for this many keys.
async fn with_room(keys: usize) -> Result<Addr<Broker>, Error> {
    let builder = Broker::builder().limits(Limits::default().idempotency_keys(keys));
    builder.connect(format!("kafka://{}", servers())).await
}

/// A request for each number, published this long ago. Its record key is its partition.
fn requests(topic: &str, partition: u32, numbers: Range<u32>, age: Duration) -> PublishBatch {
    let time = (UNIX_EPOCH.elapsed().unwrap() - age).as_millis().to_string();
    let request = |n: u32| {
        // Large enough that a thousand take several fetches.
        let record = NewRecord::new(format!("{n:<2000}")).key(partition.to_string());
        record.header(KEY, n.to_string()).header("partix.idempotency-time", &time)
    };
    PublishBatch::new(topic, numbers.map(request)).partition(partition)
}

async fn counts(broker: &Addr<Broker>, topic: &str) -> Result<Table<usize>, Error> {
    in_time(Table::builder(broker, topic).fold_records(|count: &mut usize, _| *count += 1)).await
}

/// The offsets that `Consume` gives, to the end.
async fn drain(
    broker: &Addr<Broker>,
    topic: &str,
    group: &str,
    of: u32,
) -> Result<Vec<u64>, Error> {
    let mut offsets = Vec::new();
    loop {
        let records = broker.send(Consume::new(topic, group, of, 400)).await??;
        if records.is_empty() {
            return Ok(offsets);
        }
        offsets.extend(records.iter().map(Record::offset));
    }
}

#[actix::test]
async fn a_quiet_partitions_old_keys_leave_room_for_every_kind_of_reader() -> Result<(), Error> {
    let (publisher, topic) = lasting_topic(2).await?;
    publisher.send(requests(&topic, 0, 0..1_000, Duration::from_hours(1))).await??;
    let broker = with_room(1_000).await?;
    let running_table = counts(&broker, &topic).await?;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    caught_up(&consumer).await?;
    for request in ["a", "b", "a"] {
        let publish = Publish::new(&topic, request).key("1").idempotency_key(request);
        publisher.send(publish.partition(1)).await??;
    }
    caught_up(&consumer).await?;
    assert_eq!(seen.entries()[1_000..], ["a", "b"]);
    in_time(running_table.sync()).await?;
    for table in [running_table, counts(&with_room(1_000).await?, &topic).await?] {
        assert_eq!([table.get("0")?, table.get("1")?], [Some(1_000), Some(2)]);
    }
    // The old keys come after the live ones too.
    let (broker, group) = (with_room(1_000).await?, unique("group"));
    for (partition, count) in [(1, 2), (0, 1_000)] {
        assert_eq!(drain(&broker, &topic, &group, partition).await?.len(), count);
    }
    publisher.send(Publish::new(&topic, "b").key("1").idempotency_key("b").partition(1)).await??;
    assert!(drain(&broker, &topic, &group, 1).await?.is_empty());
    Ok(())
}

#[actix::test]
async fn twelve_tables_and_twelve_groups_at_different_places_fit_the_room_of_one()
-> Result<(), Error> {
    let (publisher, topic) = lasting_topic(1).await?;
    for numbers in [0..600, 300..1_000, 0..100] {
        publisher.send(requests(&topic, 0, numbers, Duration::ZERO)).await??;
    }
    let broker = with_room(1_000).await?;
    let group_from = async |start: u64| {
        let group = unique("group");
        broker.send(Commit::new(&topic, &group, 0, start)).await??;
        let expected = (0..600).chain(900..1_300).filter(|&offset| offset >= start);
        assert_eq!(drain(&broker, &topic, &group, 0).await?, Vec::from_iter(expected), "{start}");
        Ok::<_, Error>(())
    };
    try_join_all((0..12).rev().map(|nth| group_from(120 * nth))).await?;

    let broker = with_room(1_000).await?;
    let mut tables = try_join_all((0..6).map(|_| counts(&broker, &topic))).await?;
    for _ in 0..6 {
        tables.push(counts(&broker, &topic).await?);
    }
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    publisher.send(requests(&topic, 0, 0..1_000, Duration::ZERO)).await??;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries().len(), 1_000);
    for table in tables {
        in_time(table.sync()).await?;
        assert_eq!(table.get("0")?, Some(1_000));
    }
    Ok(())
}

#[actix::test]
async fn keys_that_were_given_up_for_room_are_read_back_or_else_their_reader_fails()
-> Result<(), Error> {
    let (publisher, topic) = lasting_topic(2).await?;
    let (broker, group) = (with_room(10).await?, unique("group"));
    let new_among = async |partition, numbers| {
        publisher.send(requests(&topic, partition, numbers, Duration::ZERO)).await??;
        Ok::<_, Error>(drain(&broker, &topic, &group, partition).await?.len())
    };
    assert_eq!([new_among(0, 0..8).await?, new_among(1, 0..8).await?], [8, 8]);
    assert_eq!([new_among(0, 0..9).await?, new_among(1, 0..9).await?], [1, 1]);

    Other::at(servers()).delete_records(&topic, 17).await;
    for error in [new_among(0, 0..1).await.unwrap_err(), new_among(1, 9..11).await.unwrap_err()] {
        assert!(error.to_string().contains("limit idempotency_keys"), "{error}");
    }
    Ok(())
}

#[actix::test]
async fn a_new_process_reads_back_once_and_not_for_each_poll() -> Result<(), Error> {
    let ((publisher, topic), group) = (lasting_topic(1).await?, unique("group"));
    publisher.send(requests(&topic, 0, 0..1_000, Duration::ZERO)).await??;
    publisher.send(Commit::new(&topic, &group, 0, 1_000)).await??;
    let proxy = Proxy::start(servers()).await;
    let broker = connect(&proxy.address).await;
    let (fetched, fetched_bytes) = tokio::sync::watch::channel(0);
    proxy.change_replies(move |key, reply| {
        fetched.send_modify(|bytes| *bytes += if key == FETCH { reply.len() } else { 0 });
    });
    for n in 1_000..1_020 {
        for numbers in [n - 1_000..n - 999, n..n + 1] {
            publisher.send(requests(&topic, 0, numbers, Duration::ZERO)).await??;
        }
        let polled = broker.send(Poll::new(&topic, &group, 0, 10)).await??;
        assert_eq!(values(&polled), [format!("{n:<2000}")]);
        broker.send(Commit::new(&topic, &group, 0, polled.next_offset())).await??;
    }
    let window_bytes = 2_000_000;
    assert!((window_bytes..2 * window_bytes).contains(&*fetched_bytes.borrow()));
    Ok(())
}

#[actix::test]
async fn a_different_request_is_given_once_by_poll_over_http_and_by_the_line_server()
-> Result<(), Box<dyn std::error::Error>> {
    let ((broker, topic), other) = (lasting_topic(1).await?, Other::at(servers()));
    for value in ["first", "first", "second", "second", "first"] {
        other.publish(&topic, value.as_bytes(), &[(KEY, "req")]);
    }
    let group = unique("group");
    let polled = broker.send(Poll::new(&topic, &group, 0, 10)).await??;
    assert_eq!(values(&polled), ["first", "second"]);

    let request = format!("POST /topics/{topic}/groups/{group}/poll?partition=0");
    let page = crate::support::serve(&broker).send(&request, "").await.json(200).await;
    assert_eq!((page["records"].as_array().unwrap().len(), page["next"].as_u64()), (2, Some(5)));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let server = LineServer::open(&broker, &topic, &group).await?;
    actix::spawn(server.run_until(listener, std::future::pending()));
    client.write_all(b"FETCH 0 0\nFETCH 0 1\nFETCH 0 3\n").await?;
    let mut lines = BufReader::new(client).lines();
    for expected in ["MSG 0 first", "MSG 2 second", "EMPTY"] {
        assert_eq!(in_time(lines.next_line()).await?.unwrap(), expected);
    }
    Ok(())
}

#[actix::test]
async fn a_read_back_is_not_lost_with_a_caller_that_gives_up() -> Result<(), Error> {
    let ((direct, topic), group) = (lasting_topic(1).await?, unique("group"));
    for value in ["<first>", "<second>"] {
        direct.send(Publish::new(&topic, value).idempotency_key(value)).await??;
    }
    direct.send(Commit::new(&topic, &group, 0, 1)).await??;
    let proxy = Proxy::start(servers()).await;
    let (read_back, downloads) = (proxy.hold(Way::Reply, FETCH, "<first>"), Journal::new());
    let noted = downloads.clone();
    proxy.change_replies(move |key, reply| {
        if key == FETCH && find(reply, b"<first>").is_some() {
            noted.push(());
        }
    });
    let broker = connect(&proxy.address).await;
    let poll = || broker.send(Poll::new(&topic, &group, 0, 1));
    let given_up = poll();
    read_back.reached().await;
    drop(given_up);
    broker.send(partix::DescribeTopic::new(&topic)).await??;
    read_back.release();
    assert_eq!(values(&poll().await??), ["<second>"]);

    let after_giving_up = downloads.entries().len();
    connect(&proxy.address).await.send(Poll::new(&topic, &group, 0, 1)).await??;
    assert_eq!(downloads.entries().len(), 2 * after_giving_up);
    Ok(())
}
