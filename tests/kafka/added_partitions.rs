//! What runs while partitions are added to its topic goes on, and uses them.

use std::collections::BTreeMap;
use std::future::{pending, ready};

use actix::Addr;
use partix::{
    Broker, CaughtUp, Delivery, DescribeTopic, Error, Fault, Fetch, InjectFault, LineReader,
    LineServer, NewRecord, Producer, Publish, PublishBatch, Record,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::backend::{broker, servers, topic, unique};
use crate::common::{Journal, in_time, text};
use crate::others::Other;
use crate::support::serve;

async fn grow(topic: &str, partitions: usize) {
    Other::at(servers()).add_partitions(topic, partitions).await;
}

async fn all_records(broker: &Addr<Broker>, topic: &str) -> Result<Vec<Record>, Error> {
    let mut all = Vec::new();
    for held in broker.send(DescribeTopic::new(topic)).await??.partitions {
        let mut next = 0;
        while next < held.end {
            let records = broker.send(Fetch::new(topic, held.partition, next, 10_000)).await??;
            next = records.next_offset();
            all.extend(records);
        }
    }
    Ok(all)
}

#[actix::test]
async fn a_producer_sends_each_key_where_a_publish_does() -> Result<(), Error> {
    let (broker, topic) = topic(2).await;
    let producer = Producer::open(&broker, &topic).await?;
    producer.send("before").await?;
    grow(&topic, 5).await;
    broker.send(DescribeTopic::new(&topic)).await??;

    let mut used = [false; 5];
    for key in (0..40).map(|n| n.to_string()) {
        let sent = producer.send(NewRecord::new("v").key(&key)).await?;
        let published = broker.send(Publish::new(&topic, "v").key(&key)).await??;
        assert_eq!(sent.partition(), published.partition(), "key {key}");
        used[sent.partition() as usize] = true;
    }
    assert_eq!(used, [true; 5]);
    Ok(())
}

#[actix::test]
async fn a_producer_loses_and_reorders_nothing_that_it_had_queued() -> Result<(), Error> {
    const RECORDS: usize = 12_000;
    let (broker, topic) = topic(2).await;
    let producer = Producer::open(&broker, &topic).await?;
    grow(&topic, 5).await;
    broker.send(DescribeTopic::new(&topic)).await??;
    // Several batches that were placed by the old count wait behind the first.
    let delay = Fault::Slow(std::time::Duration::from_millis(500));
    broker.send(InjectFault::publishes(&topic, delay)).await??;
    for number in 0..RECORDS {
        let record = NewRecord::new(format!("{number:01000}"));
        let record = match number % 20 {
            0 => record.key("pinned").partition(0),
            1 => record.key("also pinned").partition(1),
            key => record.key(key.to_string()),
        };
        in_time(producer.enqueue(record)).await?;
    }
    in_time(producer.flush()).await?;

    let mut by_key = BTreeMap::<String, Vec<(u32, usize)>>::new();
    for record in all_records(&broker, &topic).await? {
        let place = (record.partition(), text(record.value()).parse().unwrap());
        by_key.entry(text(record.key().unwrap())).or_default().push(place);
    }
    assert_eq!(by_key.len(), 20);
    for (key, found) in by_key {
        let (partition, first) = match &*key {
            "pinned" => (0, 0),
            "also pinned" => (1, 1),
            _ => {
                let published = broker.send(Publish::new(&topic, "v").key(&key)).await??;
                (published.partition(), key.parse().unwrap())
            }
        };
        let expected = (first..RECORDS).step_by(20).map(|number| (partition, number));
        assert!(found.into_iter().eq(expected), "key {key}");
    }
    Ok(())
}

#[actix::test]
async fn a_record_may_name_a_partition_as_soon_as_it_is_added() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    let producer = Producer::open(&broker, &topic).await?;
    producer.send("before").await?;
    let naming = |partition| NewRecord::new("v").partition(partition);

    grow(&topic, 2).await;
    assert_eq!(producer.send(naming(1)).await?.partition(), 1);
    let refused = producer.send(naming(2)).await.unwrap_err();
    assert!(matches!(refused, Error::UnknownPartition { partitions: 2, .. }), "{refused}");
    grow(&topic, 3).await;
    assert_eq!(broker.send(PublishBatch::new(&topic, [naming(2)])).await??[0].partition(), 2);
    Ok(())
}

async fn serve_lines(broker: &Addr<Broker>, topic: &str) -> Result<String, Error> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = LineServer::open(broker, topic, unique("group")).await?;
    actix::spawn(server.run_until(listener, pending()));
    Ok(address)
}

#[actix::test]
async fn a_line_server_serves_and_counts_added_partitions() -> Result<(), Error> {
    let (serving, topic) = topic(1).await;
    let address = serve_lines(&serving, &topic).await?;
    let mut link = BufReader::new(TcpStream::connect(address).await.unwrap());
    let mut ask = async |request: &str| {
        let mut reply = String::new();
        link.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        in_time(link.read_line(&mut reply)).await.unwrap();
        reply.trim_end().to_owned()
    };
    assert_eq!(ask("PARTITIONS").await, "PARTITIONS 1");

    grow(&topic, 2).await;
    broker().await.send(Publish::new(&topic, "added").partition(1)).await??;
    assert_eq!(ask("COMMITTED 1").await, "0");
    assert_eq!(ask("FETCH 1 0").await, "MSG 0 added");
    assert_eq!(ask("COMMIT 1 1").await, "OK");
    assert_eq!(ask("COMMITTED 1").await, "1");
    assert!(ask("FETCH 2 0").await.starts_with("ERR"));
    grow(&topic, 3).await;
    assert_eq!(ask("PARTITIONS").await, "PARTITIONS 3");
    Ok(())
}

#[actix::test]
async fn a_line_reader_that_follows_all_partitions_reads_added_ones() -> Result<(), Error> {
    let ((broker, topic), seen) = (topic(1).await, Journal::new());
    broker.send(Publish::new(&topic, "first")).await??;
    let journal = seen.clone();
    let note = move |delivery: Delivery| {
        journal.push(delivery.partition());
        ready(Ok(()))
    };
    let builder = LineReader::tcp(serve_lines(&broker, &topic).await?, 1).all_partitions();
    let reader = builder.follow().start(note).await?;
    in_time(reader.consumer().send(CaughtUp)).await??;

    grow(&topic, 2).await;
    broker.send(Publish::new(&topic, "v").partition(1)).await??;
    in_time(reader.consumer().send(CaughtUp)).await??;
    assert_eq!(seen.entries(), [0, 1]);
    grow(&topic, 3).await;
    broker.send(Publish::new(&topic, "v").partition(2)).await??;
    assert_eq!(seen.until_len(3).await, [0, 1, 2]);
    Ok(())
}

#[actix::test]
async fn an_event_stream_goes_on_from_an_id_that_has_fewer_partitions() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    broker.send(Publish::new(&topic, "seen")).await??;
    let (http, events) = (serve(&broker), format!("/topics/{topic}/events?from=earliest"));
    let id = http.get(&events).await.message().await.id;
    grow(&topic, 2).await;
    broker.send(Publish::new(&topic, "added").partition(1)).await??;

    let next = http.with("Last-Event-ID", &id).get(&events).await.message().await;
    assert_eq!((&*next.name, &next.data["value"]), ("", &"added".into()));
    assert!(next.id.ends_with(":1,1"), "{}", next.id);
    Ok(())
}
