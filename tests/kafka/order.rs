//! Messages whose replies nobody waits for take effect in the order that they were sent, as in memory.

use futures::future::{join_all, try_join};
use partix::{
    Commit, CreateTopic, DeleteTopic, DescribeTopic, Error, Fetch, Lag, Poll, Position, Publish,
    PublishBatch, RegisterGroup, Seek,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::backend::{broker, servers, topic, unique};
use crate::common::{Journal, in_time, values};
use crate::proxy::{PRODUCE, Proxy, Way};
use crate::support::connect;

#[actix::test]
async fn a_read_sees_the_publishes_and_the_creation_that_were_sent_before_it() -> Result<(), Error>
{
    let (broker, topic, group) = (broker().await, unique("topic"), unique("group"));
    broker.do_send(CreateTopic::new(&topic, 1));
    broker.do_send(Publish::new(&topic, "a"));
    assert_eq!(values(&broker.send(Fetch::new(&topic, 0, 0, 9)).await??), ["a"]);
    broker.do_send(Publish::new(&topic, "b"));
    broker.do_send(Commit::new(&topic, &group, 0, 2));
    broker.do_send(Publish::new(&topic, "c"));
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 1);
    Ok(())
}

#[actix::test]
async fn a_publish_goes_to_the_topic_that_was_made_anew_before_it() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    broker.send(Publish::new(&topic, "old")).await??;
    broker.do_send(DeleteTopic::new(&topic));
    broker.do_send(CreateTopic::new(&topic, 2));
    broker.send(Publish::new(&topic, "new").partition(0)).await??;
    assert_eq!(broker.send(DescribeTopic::new(&topic)).await??.partitions.len(), 2);
    assert_eq!(values(&broker.send(Fetch::new(&topic, 0, 0, 9)).await??), ["new"]);
    Ok(())
}

#[actix::test]
async fn a_seek_to_the_end_skips_what_was_sent_before_it_and_nothing_after() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.do_send(RegisterGroup::new(&topic, &group));
    broker.do_send(Publish::new(&topic, "before"));
    broker.do_send(Seek::new(&topic, &group, Position::Latest));
    broker.do_send(Publish::new(&topic, "after"));
    assert_eq!(values(&broker.send(Poll::new(&topic, &group, 0, 9)).await??), ["after"]);
    Ok(())
}

#[actix::test]
async fn a_publish_that_waits_for_its_topic_holds_up_no_other_topics() -> Result<(), Error> {
    const CREATE_TOPICS: i16 = 19;
    let ((_, other), slow) = (topic(1).await, unique("topic"));
    let proxy = Proxy::start(servers()).await;
    let (broker, creation) =
        (connect(&proxy.address).await, proxy.hold(Way::Request, CREATE_TOPICS, &*slow));
    broker.do_send(CreateTopic::new(&slow, 1));
    let waiting = broker.send(Publish::new(&slow, "a"));
    broker.send(Publish::new(&other, "b")).await??;
    creation.release();
    waiting.await?.map(drop)
}

/// Large publishes have a producer of their own, and two producers keep no order between them.
#[actix::test]
async fn large_and_small_publishes_are_stored_in_the_order_that_they_were_sent() -> Result<(), Error>
{
    let (broker, topic) = topic(1).await;
    let mut end = 0;
    for sizes in [[3_000, 1, 3_000, 1], [1, 3_000, 1, 3_000], [3_000, 1, 1, 1]] {
        let publish = |size| broker.send(PublishBatch::new(&topic, vec!["a"; size]));
        for (ids, size) in join_all(sizes.map(publish)).await.into_iter().zip(sizes) {
            let offsets = Vec::from_iter(ids??.iter().map(|id| id.offset()));
            assert_eq!(offsets, Vec::from_iter(end..end + size as u64));
            end += size as u64;
        }
    }
    Ok(())
}

/// Publishes `late` records, whose request reaches Kafka only after `newer` more have been stored.
async fn overtake(late: usize, newer: usize) -> Result<(), Error> {
    let ((_, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let broker = connect(format!("{}?message.timeout.ms=5000", proxy.address)).await;
    let requests = Journal::new();
    let journal = requests.clone();
    proxy.watch_requests(move |key, request| {
        if key == PRODUCE {
            journal.push(request.to_vec());
        }
    });
    let _never_released = proxy.hold(Way::Request, PRODUCE, "late");
    let given_up = broker.send(PublishBatch::new(&topic, vec!["late"; late])).await?;
    assert!(matches!(given_up, Err(Error::OutcomeUnknown { .. })), "{given_up:?}");

    let held = requests.entries().remove(0);
    let ids = broker.send(PublishBatch::new(&topic, vec!["newer"; newer])).await??;
    let mut kafka = TcpStream::connect(servers()).await.unwrap();
    kafka.write_u32(held.len() as u32).await.unwrap();
    kafka.write_all(&held).await.unwrap();
    in_time(kafka.read_u32()).await.unwrap();
    let end = broker.send(DescribeTopic::new(&topic)).await??.partitions[0].end;
    assert_eq!(end, ids[newer - 1].offset() + 1, "{late} records, and then {newer}");
    Ok(())
}

#[actix::test]
async fn a_publish_that_timed_out_is_not_stored_after_a_later_one_of_another_size()
-> Result<(), Error> {
    try_join(overtake(3_000, 1), overtake(1, 3_000)).await.map(drop)
}
