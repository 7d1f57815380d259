//! What passes between partix and a broker when records are published and read.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use partix::{Consumer, Error, Fetch, Position, Publish, PublishBatch, RecordStream};

use crate::backend::{servers, topic, unique};
use crate::proxy::{FETCH, PRODUCE, Proxy, find};
use crate::support::{caught_up, connect, next_value, record};

#[actix::test]
async fn a_reader_that_waits_for_a_record_downloads_it_once() -> Result<(), Error> {
    let ((broker, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let proxied = connect(&proxy.address).await;
    let (consumer, seen) = record(Consumer::builder(&proxied, &topic, unique("group"))).await?;
    caught_up(&consumer).await?;
    let (fetched, (count, size)) = (proxy.count_fetched_bytes(), (20, 200_000));
    for sent in 1..=count {
        broker.send(Publish::new(&topic, vec![b'x'; size])).await??;
        seen.until_len(sent).await;
    }
    assert!(*fetched.borrow() < count * size * 5 / 4, "{}", *fetched.borrow());
    Ok(())
}

/// Kafka 3.6 and 3.7 give tiered storage only as long as the fetch may wait.
#[actix::test]
async fn every_fetch_allows_time_to_read_from_tiered_storage() -> Result<(), Error> {
    let ((broker, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let waits = Arc::new(Mutex::new(Vec::new()));
    let noted = waits.clone();
    proxy.watch_requests(move |key, request| {
        // After the client's name come the header's tags and the replica's id.
        if let (FETCH, Some(name)) = (key, find(request, b"partix")) {
            let wait = &request[name + 11..][..4];
            noted.lock().unwrap().push(i32::from_be_bytes(wait.try_into().unwrap()));
        }
    });
    broker.send(Publish::new(&topic, "a")).await??;
    let proxied = connect(&proxy.address).await;
    assert_eq!(proxied.send(Fetch::new(&topic, 0, 0, 1)).await??.len(), 1);
    assert_eq!(*waits.lock().unwrap(), [5_000]);
    let mut stream = RecordStream::open(&proxied, &topic, Position::Earliest).await?;
    assert_eq!(next_value(&mut stream).await?, "a");
    assert!(waits.lock().unwrap().iter().all(|&wait| wait > 0));
    Ok(())
}

/// The broker's answer is changed to the one that it gives for a batch that it has had before.
#[actix::test]
async fn a_publish_that_is_acknowledged_with_no_offset_gets_no_id() -> Result<(), Error> {
    const DUPLICATE_SEQUENCE: i16 = 46;
    let ((_, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let broker = connect(format!("{}?linger.ms=500", proxy.address)).await;
    broker.send(Publish::new(&topic, "first")).await??;
    let is_changing = Arc::new(AtomicBool::new(true));
    let changes = is_changing.clone();
    proxy.change_replies(move |key, reply| {
        let stored_at_1 = [&[0; 6][..], &1i64.to_be_bytes()].concat();
        if let (PRODUCE, true, Some(at)) =
            (key, changes.load(Ordering::Relaxed), find(reply, &stored_at_1))
        {
            reply[at + 4..at + 6].copy_from_slice(&DUPLICATE_SEQUENCE.to_be_bytes());
            reply[at + 6..at + 14].copy_from_slice(&(-1i64).to_be_bytes());
        }
    });
    // These share a batch, in which librdkafka counts on from -1.
    let (one, two) = futures::join!(
        broker.send(Publish::new(&topic, "a")),
        broker.send(PublishBatch::new(&topic, ["b", "c"]))
    );
    for error in [one?.unwrap_err(), two?.unwrap_err()] {
        assert!(matches!(error, Error::OutcomeUnknown { .. }), "{error}");
    }
    is_changing.store(false, Ordering::Relaxed);
    assert_eq!(broker.send(Publish::new(&topic, "d")).await??.offset(), 4);
    Ok(())
}
