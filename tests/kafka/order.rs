//! Messages whose replies nobody waits for take effect in the order that they were sent, as in memory.

use partix::{
    Commit, CreateTopic, DeleteTopic, DescribeTopic, Error, Fetch, Lag, Poll, Position, Publish,
    RegisterGroup, Seek,
};

use crate::backend::{broker, servers, topic, unique};
use crate::common::values;
use crate::proxy::{Proxy, Way};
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
