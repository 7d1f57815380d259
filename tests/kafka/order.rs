//! Messages whose replies nobody waits for take effect in the order that they were sent, as in memory.

use partix::{
    Commit, CreateTopic, DeleteTopic, DescribeTopic, Error, Fetch, Lag, Poll, Position, Publish,
    RegisterGroup, Seek,
};

use crate::backend::{broker, topic, unique};
use crate::common::values;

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
